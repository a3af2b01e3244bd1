"""What the loop and the techniques share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from e2am.data.batches import Batches
from e2am.settings import Count, Fraction, NonNegative, Positive, Settings
from e2am.training.ranks import ALONE, Ranks

if TYPE_CHECKING:
    from e2am.techniques.base import Technique


@dataclass
class TrainSettings(Settings):
    epochs: Count
    batch_size: Count
    lr: Positive
    weight_decay: NonNegative
    label_smoothing: Fraction | None
    target_accuracy: Annotated[Positive, Field(le=1)] | None
    max_energy_j: Positive | None
    max_co2_g: Positive | None
    max_minutes: Positive | None
    threads: Annotated[Count, Field(le=1024)] | None
    checkpoint_every_sec: NonNegative
    keep_weights: bool


@dataclass
class Progress:
    """How far the run has come. A checkpoint keeps all of it."""

    last_epoch: int
    # The current epoch's summed loss and correct answers, of this rank. It stays on the device.
    tally: Tensor
    images_done: int = 0
    updates: int = 0
    lr_factor: float = 1.0
    # Of a budget in joules, CO2 or time: 0 at the first update, and 1 when training must end.
    budget_used: float = 0.0
    warmed_up: dict[str, Any] = field(default_factory=dict)
    stopped_by: str | None = None
    epochs: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def adamw(model: nn.Module, lr: float, weight_decay: float) -> torch.optim.Optimizer:
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=lr, fused=True)


class Training:
    """In `start`, a technique may replace `optimizers`, `forward` and `batches_per_update`."""

    def __init__(
        self,
        model: nn.Module,
        batches: Batches,
        settings: TrainSettings,
        techniques: dict[str, Technique],
        pretrained: bool = False,
        ranks: Ranks = ALONE,
    ) -> None:
        self.device = batches.device
        self.model = model.to(self.device)
        self.batches, self.settings, self.techniques = batches, settings, techniques
        self.optimizers = [adamw(model, settings.lr, settings.weight_decay)]
        self.pretrained, self.ranks = pretrained, ranks
        # This rank's share of a whole batch.
        self.own_batch_size = len(range(ranks.rank, settings.batch_size, ranks.size))
        self.forward: Callable[[Tensor], Tensor] = self.model
        self.batches_per_update = 1
        self.precision = "float32"
        self.progress = Progress(settings.epochs, torch.zeros(2, device=self.device))
        for technique in techniques.values():
            technique.start(self)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["initial_lr"] = group["lr"]
        self._replica = None
        if ranks.size > 1:
            self.forward = self._replica = ranks.replicate(model, self.forward, self.device)

    def accumulating(self) -> AbstractContextManager:
        """Inside it, gradients stay on this rank."""
        return self._replica.no_sync() if self._replica else nullcontext()

    def take_leaders_buffers(self) -> None:
        """Each rank has its own BatchNorm statistics, and all must score the same model."""
        if self._replica:
            for buffer in self.model.buffers():
                torch.distributed.broadcast(buffer, 0, self._replica.process_group)

    @property
    def epoch_updates(self) -> int:
        images = self.settings.batch_size * self.batches_per_update
        return math.ceil(len(self.batches.dataset.train) / images)

    @property
    def epochs_done(self) -> float:
        """Whole epochs, and the share of the current one whose updates are done."""
        share = self.progress.images_done / len(self.batches.dataset.train)
        return len(self.progress.epochs) + share

    @contextmanager
    def forward_context(self) -> Iterator[None]:
        with ExitStack() as stack:
            for technique in self.techniques.values():
                stack.enter_context(technique.forward_context())
            yield
