"""Whether a job is skipped, resumed or started. What cannot be read is never replaced."""

import json
from pathlib import Path
from typing import Any

from e2am.common.errors import CannotResume
from e2am.results.identity import is_same_run
from e2am.results.record import FORMAT_VERSION, Record
from e2am.results.store import Store
from e2am.training import checkpoint
from e2am.training.distributed import Ranks


def decide(job: Record, stored: list[Record], repeat: bool | int, store: Store) -> Record | None:
    """An identical finished run, for which the job is skipped, or else the cut one it resumes."""
    earlier = [run for run in stored if is_same_run(run, job) and run.control == job.control]
    finished = [run for run in earlier if run.finished]
    if not job.control and repeat is not True and len(finished) > repeat:
        return finished[-1]
    for run in reversed(earlier):
        # A control that is part done is of use only to the group that it began in.
        elsewhere = job.control and run.turn_group != job.turn_group
        if not run.finished and not (elsewhere and checkpoint.exists(store.folder(run))):
            return run
    return None


def read_checkpoint(interrupted: Record | None, job: Record, store: Store) -> dict[str, Any] | None:
    """None if the run has to start from its beginning. It changes nothing on disk."""
    if interrupted:
        return checkpoint.read(store.folder(interrupted))
    if not job.control:
        _check_unreadable_records(job, store)
    return None


def starting_state(
    interrupted: Record | None, job: Record, store: Store, ranks: Ranks
) -> dict[str, Any] | None:
    """For a job that holds its claim. Every rank gets the same checkpoint, or the same refusal."""

    def read() -> dict[str, Any] | CannotResume | None:
        try:
            return read_checkpoint(interrupted, job, store)
        except checkpoint.Damaged as damage:
            checkpoint.set_aside(damage)
            return None
        except CannotResume as refusal:
            return refusal

    state = ranks.from_leader(read)
    if isinstance(state, CannotResume):
        raise state
    return state


def _check_unreadable_records(job: Record, store: Store) -> None:
    """The store passes over such a record, and its run's work would then be done a second time."""
    variant_and_seed = "-".join(job.run_id.split("-")[2:-1])
    for folder in sorted(store.root.glob(f"runs/*-{variant_and_seed}-*")):
        if checkpoint.exists(folder) and (reason := _obstacle(folder / "run.json", job)):
            raise checkpoint.refusal(folder, reason)


def _obstacle(path: Path, job: Record) -> str | None:
    """Why a record that may be this job's cannot be read here and now."""
    try:
        stored = json.loads(path.read_bytes())
        is_newer = stored["format_version"] > FORMAT_VERSION
    except (FileNotFoundError, ValueError, LookupError, TypeError, RecursionError):
        return None  # No e2am could resume it, and a new run takes a new folder.
    except OSError as error:
        return f"its run.json cannot be read: {error.strerror}"
    is_same_job = stored.get("config_key", job.config_key) == job.config_key
    return "its run.json is from a newer e2am" if is_newer and is_same_job else None
