"""Which stored run a job carries on, and whether it can. What cannot be read is never replaced."""

import json
from pathlib import Path
from typing import Any

from e2am.common.errors import CannotResume
from e2am.results.record import FORMAT_VERSION, Record
from e2am.results.store import Store
from e2am.training import checkpoint
from e2am.training.distributed import Ranks


def unfinished_run(earlier: list[Record], wanted: Record, store: Store) -> Record | None:
    """The run to carry on. A control that is part done is of use only to its own group."""
    for record in reversed(earlier):
        elsewhere = wanted.control and record.turn_group != wanted.turn_group
        if not record.finished and not (elsewhere and checkpoint.exists(store.folder(record))):
            return record
    return None


def read_checkpoint(
    interrupted: Record | None, wanted: Record, store: Store
) -> dict[str, Any] | None:
    """None if the run has to start from its beginning. It changes nothing on disk."""
    if interrupted:
        return checkpoint.read(store.folder(interrupted))
    if not wanted.control:
        _check_unreadable_records(wanted, store)
    return None


def starting_state(
    interrupted: Record | None, wanted: Record, store: Store, ranks: Ranks
) -> dict[str, Any] | None:
    """For a job that holds its claim. Every rank gets the same checkpoint, or the same refusal."""

    def read() -> dict[str, Any] | CannotResume | None:
        try:
            return read_checkpoint(interrupted, wanted, store)
        except checkpoint.Damaged as damage:
            checkpoint.set_aside(damage)
            return None
        except CannotResume as refusal:
            return refusal

    state = ranks.from_leader(read)
    if isinstance(state, CannotResume):
        raise state
    return state


def _check_unreadable_records(wanted: Record, store: Store) -> None:
    """The store passes over such a record, and its run's work would then be done a second time."""
    variant_and_seed = "-".join(wanted.run_id.split("-")[2:-1])
    for folder in sorted(store.root.glob(f"runs/*-{variant_and_seed}-*")):
        if checkpoint.exists(folder) and (reason := _obstacle(folder / "run.json", wanted)):
            raise checkpoint.refusal(folder, reason)


def _obstacle(path: Path, wanted: Record) -> str | None:
    """Why a record that may be this job's cannot be read here and now."""
    try:
        stored = json.loads(path.read_bytes())
        is_newer = stored["format_version"] > FORMAT_VERSION
    except (FileNotFoundError, ValueError, LookupError, TypeError, RecursionError):
        return None  # No e2am could resume it, and a new run takes a new folder.
    except OSError as error:
        return f"its run.json cannot be read: {error.strerror}"
    is_same_job = stored.get("config_key", wanted.config_key) == wanted.config_key
    return "its run.json is from a newer e2am" if is_newer and is_same_job else None
