"""What a technique can do. Its settings are its dataclass fields."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from e2am.common.settings import Count, Settings

if TYPE_CHECKING:
    import torch

    from e2am.data import Dataset
    from e2am.training.state import Training, TrainSettings

# Each stage of a step's work is compiled anew, and torch gives up after eight.
Stages = Annotated[Count, Field(le=7)]


class Description(NamedTuple):
    """What a report's methods say of a technique in one run, beside its name and settings."""

    schedule: str | None = None  # "The schedule was ..."
    optimizer: str | None = None  # "with AdamW, and ..."
    optimizer_note: str | None = None
    unused_settings: Collection[str] = ()


class Lever(NamedTuple):
    """How `e2am profile` treats a setting that may do the same training for less."""

    # Whether the weights come out differently, by more than float32's rounding.
    changes_training: bool
    # Of the levers with one purpose, only the best is advised.
    purpose: str | None = None
    # Whether its first step may take minutes.
    starts_slowly: bool = False


@dataclass
class Technique(Settings):
    """Hooks run in the order below: first the built-in techniques', and then the user's.

    Those after `evidence` are no part of a run: they describe the technique to whoever asks.
    """

    # For errors: how it helps when memory runs out, and whether it trains an integer model.
    out_of_memory_advice: ClassVar[str | None] = None
    quantizes_model: ClassVar[bool] = False
    # Whether a CUDA graph may hold its part of the forward and backward passes.
    can_be_captured: ClassVar[bool] = True
    # For the report: how it helps a GPU that mostly waits for the host.
    waiting_gpu_advice: ClassVar[str | None] = None
    # If set, `e2am profile` measures what switching it on would save.
    lever: ClassVar[Lever | None] = None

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

    @property
    def work_follows(self) -> Collection[str]:
        """What changes the work of its forward and backward passes: "share" (of the run), "epoch".

        A user's technique that does not say may follow both.
        """
        return () if type(self).__module__.startswith("e2am.techniques.") else ("share", "epoch")

    def work_signature(self) -> Hashable:
        """After `before_step`, a value that changes when that work does. If in doubt, each time."""
        return object() if self.work_follows else None

    def memory_bytes(self, dataset: Dataset) -> int:
        """The most that it holds beside the model's needs, for a sweep to plan with."""
        return 0

    @staticmethod
    def describe(settings: dict[str, Any], evidence: dict[str, Any]) -> Description:
        """Of a stored run, which may lack any key. A user's technique is never asked."""
        return Description()
