"""Finds the stored run that a trainer's checkpoint belongs to, and what it had cost by then."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from e2am.common import files
from e2am.energy import Usage
from e2am.results.record import Record
from e2am.results.store import Epoch, Store

CHECKPOINTS_FILE = "checkpoints.json"
_BUDGET = ("epochs", "max_epochs", "max_steps")
# By each figure of a Usage, the curve's column that it grows in step with. Others follow the time.
_FOLLOWS = {"energy_j": "energy_j", "cpu_time_sec": "cpu_time_sec", "cpu_energy_j": "cpu_time_sec"}


class ResumePoint(BaseModel):
    """How far a fit had come at a step from which it may resume."""

    epochs_done: float
    ledger: dict[str, Any]


_BY_STEP = TypeAdapter(dict[int, ResumePoint])


class NoEarlierPart(Exception):
    """The message says why."""


@dataclass
class EarlierPart:
    record: Record
    points: list[Epoch]
    checkpoints: dict[int, ResumePoint]
    resumed: ResumePoint
    # Whether the fit is the rest of this run. Otherwise it is a new one with the same beginning.
    is_continued: bool


def save_checkpoints(folder: Path, checkpoints: dict[int, ResumePoint]) -> None:
    files.write_text(folder / CHECKPOINTS_FILE, _BY_STEP.dump_json(checkpoints).decode() + "\n")


def _load_checkpoints(folder: Path) -> dict[int, ResumePoint]:
    try:
        return _BY_STEP.validate_json((folder / CHECKPOINTS_FILE).read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValidationError):
        raise NoEarlierPart(f"the earlier run's {CHECKPOINTS_FILE} cannot be read") from None


def find_earlier_part(store: Store, fit: Record, step: int, run_id: str | None) -> EarlierPart:
    """`run_id` is the one that the checkpoint names, if any."""
    records = store.records()
    record = _named_run(records, fit, run_id) if run_id else _likely_run(store, records, fit, step)
    checkpoints, points = _load_checkpoints(store.folder(record)), store.epochs(record)
    resumed = checkpoints.get(step) or _from_curve(record, points, checkpoints, step)
    if resumed is None:
        raise NoEarlierPart("the earlier run's cost up to that step is not stored")
    is_continued = not record.finished or _was_paused(record, points, fit, step)
    if not is_continued:
        checkpoints = {at: checkpoint for at, checkpoint in checkpoints.items() if at <= step}
    points = [point for point in points if point["step"] <= step]
    return EarlierPart(record, points, checkpoints, resumed, is_continued)


def _conditions(record: Record) -> dict[str, Any]:
    """What the parts of one run share. The checkpoint brings the model and the rate with it."""
    settings = record.config.get("train", {})
    # The cards that one process spreads over are counted only at its end.
    hardware = {key: value for key, value in record.hardware.items() if key != "gpus"}
    return {
        "variant": (record.method_group, record.variant_name),
        "data set": record.dataset_name,
        "seed": record.seed,
        "settings": {k: v for k, v in settings.items() if k not in (*_BUDGET, "lr", "batch_size")},
        "batch size": settings.get("batch_size"),
        "precision": record.precision,
        "hardware": hardware,
        "energy source": (record.energy.first_source or record.energy.source, record.energy.pue),
    }


def _differences(record: Record, fit: Record) -> list[str]:
    theirs = _conditions(record)
    return [name for name, value in _conditions(fit).items() if value != theirs[name]]


def _named_run(records: list[Record], fit: Record, run_id: str) -> Record:
    record = next((record for record in records if record.run_id == run_id), None)
    if record is None:
        raise NoEarlierPart("the earlier run is not in this results folder")
    if differences := _differences(record, fit):
        raise NoEarlierPart(f"the earlier run differs in its {' and '.join(differences)}")
    return record


def _likely_run(store: Store, records: list[Record], fit: Record, step: int) -> Record:
    """Of the runs that were stored before checkpoints named theirs.

    Their rate, batch size and precision are those that were asked for, and not always those used.
    """
    candidates = [
        record
        for record in records
        if record.model_name == fit.model_name
        and set(_differences(record, fit)) <= {"batch size", "precision"}
        and not store.is_claimed(record)
        and _from_curve(record, store.epochs(record), _load_checkpoints(store.folder(record)), step)
    ]
    rate = fit.config["train"].get("lr")
    exact = [
        record
        for record in candidates
        if not _differences(record, fit) and record.config["train"].get("lr") == rate
    ]
    if not exact and len(candidates) != 1:
        raise NoEarlierPart("no stored run is known to be its earlier part")
    return sorted(exact or candidates, key=lambda record: not record.finished)[-1]


def _from_curve(
    record: Record, points: list[Epoch], checkpoints: dict[int, ResumePoint], step: int
) -> ResumePoint | None:
    """For a step from before the run kept `checkpoints`. Its phases keep their shares."""
    point = next((point for point in points if point.get("step") == step), None)
    if point is None or any(at <= step for at in checkpoints) or "train" not in record.phases:
        return None
    if (record.error or "").startswith("it resumed at") or points[0]["epochs_done"] > 1:
        return None  # It lacks its own beginning.
    phases = {name: Usage(**usage) for name, usage in record.phases.items()}  # type: ignore[arg-type]
    total = asdict(sum(phases.values(), Usage()))

    def by_then(figure: str, value: float | None) -> float | None:
        followed = _FOLLOWS.get(figure, "time_sec")
        return (
            value and total[followed] and value * point[f"cumulative_{followed}"] / total[followed]
        )

    kept = {
        name: {figure: by_then(figure, value) for figure, value in asdict(usage).items()}
        for name, usage in phases.items()
    }
    ledger = {"phases": kept, "trained_before": kept["train"]}
    return ResumePoint(epochs_done=point["epochs_done"], ledger=ledger)


def _was_paused(record: Record, points: list[Epoch], fit: Record, step: int) -> bool:
    """It was asked to stop within the same budget, as before pre-emption, and goes on from there.

    Hugging Face's trainer may then make one more step after its checkpoint.
    """
    before, now = ([run.config["train"].get(key) for key in _BUDGET] for run in (record, fit))
    if before != now or not points or step < points[-1]["step"] - 1:
        return False
    epochs, max_epochs, max_steps = (limit or float("inf") for limit in now)
    return points[-1]["epochs_done"] < min(epochs, max_epochs) and points[-1]["step"] < max_steps
