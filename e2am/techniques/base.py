"""What a technique can do. Its settings are its dataclass fields."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from e2am.settings import Settings

if TYPE_CHECKING:
    import torch

    from e2am.training.state import Training, TrainSettings


@dataclass
class Technique(Settings):
    """Hooks run in the order below, and across techniques in the order of the config."""

    @cached_property
    def state(self) -> dict[str, Any]:
        """Numbers, text, lists and tensors that a checkpoint keeps."""
        return {}

    def unavailable(self, device: torch.device) -> str | None:
        """Why it cannot act on this device. If there is a reason, no other hook is called."""
        return None

    def check(self, model: torch.nn.Module, settings: TrainSettings) -> None:
        """Raise a UserError if it cannot serve this run. Nothing has started yet."""

    def start(self, training: Training) -> None:
        """Set up. On a resume, `state` is then replaced by the saved one."""

    def forward_context(self) -> AbstractContextManager:
        """Entered around each forward pass, in training and in evaluation."""
        return nullcontext()

    def adjust_loss(self, loss: torch.Tensor) -> torch.Tensor:
        """What to call `backward` on."""
        return loss

    def accept_gradients(self, training: Training) -> bool:
        """False drops this update: weights and schedule stay as they are."""
        return True

    def lr_factor(self, training: Training) -> float:
        """Multiplies the learning rate of the coming update."""
        return 1.0

    def before_update(self, training: Training) -> None:
        """The gradients are complete."""

    def after_update(self, training: Training) -> None:
        """The optimiser has stepped."""

    def end_epoch(self, training: Training) -> None:
        """`training.progress.epochs[-1]` is the epoch's row, and may be given further numbers.

        A row with `provisional` set is of a model that the run will not deliver. Later epochs need
        not beat it to be the best, and it reaches no target.
        """

    def evidence(self, training: Training) -> dict[str, Any]:
        """What it did, for the record. `acted` says whether it did anything at all."""
        raise NotImplementedError(f"{type(self).__name__} needs an evidence() method")
