"""What a technique can do. Its settings are its dataclass fields."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from e2am.common.settings import Settings

if TYPE_CHECKING:
    import torch

    from e2am.training.state import Training, TrainSettings


@dataclass
class Technique(Settings):
    """Hooks run in the order below: first the built-in techniques', and then the user's."""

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

    def before_step(self, training: Training) -> None:
        """The batches of one update are about to be trained on."""

    def adjust_batch(
        self, training: Training, images: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """What to train on. The labels may become a row of class probabilities each."""
        return images, labels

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

    def before_evaluation(self, training: Training) -> None:
        """The model as this leaves it is what is scored, and kept if it is the best."""

    def after_evaluation(self, training: Training) -> None:
        """Undo `before_evaluation`. This hook alone runs in reverse order."""

    def end_epoch(self, training: Training) -> None:
        """`training.progress.epochs[-1]` is the epoch's row."""

    def evidence(self, training: Training) -> dict[str, Any]:
        """What it did, for the record. `acted` says whether it did anything at all."""
        raise NotImplementedError(f"{type(self).__name__} needs an evidence() method")
