"""Making a run seem further on than it is, so that its later steps can be timed."""

from typing import Any, cast

from e2am.training.hooks import Technique
from e2am.training.state import EpochRow, Training


def skip_updates(training: Training, updates_done: int) -> None:
    training.progress.updates = max(training.progress.updates, updates_done)


def skip_epochs(training: Training, epochs_done: int, listeners: list[Technique]) -> None:
    """Their rows are made up: each costs the same, improves a little, and reaches no target."""
    progress = training.progress
    for epoch in range(len(progress.epochs) + 1, epochs_done + 1):
        row: dict[str, Any] = {
            name: epoch if name.startswith("cumulative") else 1
            for name in EpochRow.__annotations__.keys() - {"provisional"}
        }
        row |= dict.fromkeys(("train_loss", "val_loss"), 1 + 1 / epoch)
        row |= dict.fromkeys(("train_accuracy", "val_accuracy"), epoch * 1e-9)
        progress.epochs.append(cast(EpochRow, row | {"epoch": epoch}))
        progress.best_epoch = epoch
        for technique in listeners:
            technique.end_epoch(training)
