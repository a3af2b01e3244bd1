"""What a technique sees of a run, and what it may ask of it. docs/extending.md lists both."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict, cast

import torch
import torch.nn.functional as F
from pydantic import Field, StrictBool
from torch import Tensor, nn

from e2am.common.settings import Count, Fraction, NonNegative, Positive, Settings, Share
from e2am.data.batches import Batches
from e2am.training import optimizers
from e2am.training.distributed import ALONE, Ranks
from e2am.training.kernels import Kernels
from e2am.training.optimizers import OptimizerSettings

if TYPE_CHECKING:
    from e2am.training.hooks import Technique

# As a share of the rate. From zero, a run that ends within its warm-up would learn little.
WARMUP_START = 0.1


@dataclass
class TrainSettings(Settings):
    epochs: Count
    batch_size: Count
    lr: Positive
    weight_decay: NonNegative
    label_smoothing: Fraction | None
    target_accuracy: Share | None
    max_energy_j: Positive | None
    max_co2_g: Positive | None
    max_minutes: Positive | None
    threads: Annotated[Count, Field(le=1024)] | None
    checkpoint_every_sec: NonNegative
    keep_weights: bool
    tf32: StrictBool | Literal["convolutions"] = "convolutions"
    deterministic: bool = True
    warmup_updates: Count | None = None

    @property
    def kernels(self) -> Kernels:
        return Kernels(self.tf32, self.deterministic)

    def highest_lr_factor(self, updates: int) -> float:
        """The warm-up is a ceiling, so that a schedule with a slower one is left as it is."""
        if self.warmup_updates is None or updates >= self.warmup_updates:
            return math.inf
        return WARMUP_START + (1 - WARMUP_START) * updates / self.warmup_updates


class EpochRow(TypedDict, total=False):
    """A line of epochs.csv. The costs are there when the run is metered."""

    epoch: int
    train_loss: float
    train_accuracy: float
    val_loss: float
    val_accuracy: float
    lr: float
    energy_j: float | None
    train_time_sec: float
    cumulative_energy_j: float | None
    cumulative_time_sec: float
    cumulative_cpu_time_sec: float
    val_energy_j: float | None
    val_time_sec: float
    ram_mb: float
    images: int
    provisional: int


@dataclass
class Progress:
    """How far the run has come. Only this package writes it, and a checkpoint keeps all of it."""

    last_epoch: int
    # The current epoch's summed loss and correct answers, of this rank. It stays on the device.
    tally: Tensor
    images_done: int = 0
    # Those of them that are not in the tally, since their loss overflowed; and such steps in a row.
    images_overflowed: int = 0
    overflows_in_a_row: int = 0
    updates: int = 0
    lr_factor: float = 1.0
    # Of a budget in joules, CO2 or time: 0 at the first update, and 1 when training must end.
    budget_used: float = 0.0
    # The images, and each budget's share, that the first slow updates took.
    warmed_up: dict[str, Any] = field(default_factory=dict)
    stopped_by: str | None = None
    epochs: list[EpochRow] = field(default_factory=list)
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)


class Training:
    """In `start`, a technique may replace `optimizers`, `forward` and `batches_per_update`.

    It may also wrap `forward_backward` and `predict`, which do all the model's work on a batch.
    """

    def __init__(
        self,
        model: nn.Module,
        batches: Batches,
        settings: TrainSettings,
        techniques: dict[str, Technique],
        pretrained: bool = False,
        ranks: Ranks = ALONE,
        optimizer: OptimizerSettings | None = None,
    ) -> None:
        self.device = batches.device
        self.model = model.to(self.device)
        self.batches, self.settings, self.techniques = batches, settings, techniques
        self.optimizers = [optimizers.build(model, settings.lr, settings.weight_decay, optimizer)]
        self.pretrained, self.ranks = pretrained, ranks
        # This rank's share of a whole batch.
        self.own_batch_size = len(range(ranks.rank, settings.batch_size, ranks.size))
        self.forward: Callable[[Tensor], Tensor] = self.model
        self.batches_per_update = 1
        self.precision = "float32"
        self.progress = Progress(settings.epochs, torch.zeros(2, device=self.device))
        self.replica: nn.parallel.DistributedDataParallel | None = None
        for technique in techniques.values():
            technique.start(self)
        for group in (group for each in self.optimizers for group in each.param_groups):
            group["initial_lr"] = group["lr"]
        if ranks.size > 1:
            self.forward = self.replica = ranks.replicate(self.model, self.forward, self.device)

    @property
    def epoch_updates(self) -> int:
        images = self.settings.batch_size * self.batches_per_update
        return math.ceil(len(self.batches.dataset.train) / images)

    @property
    def epochs_done(self) -> float:
        """Whole epochs, and the share of the current one whose updates are done."""
        share = self.progress.images_done / len(self.batches.dataset.train)
        return len(self.progress.epochs) + share

    def peak_rates(self) -> list[tuple[str, float]]:
        """Each optimiser that has parameters, and its first group's rate before any schedule."""
        rates = []
        for optimizer in self.optimizers:
            if group := next((g for g in optimizer.param_groups if g["params"]), None):
                rates.append((type(optimizer).__name__, float(group["initial_lr"])))
        return rates

    def add_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """It takes its parameters over from the other optimisers."""
        taken = {id(p) for group in optimizer.param_groups for p in group["params"]}
        for other in self.optimizers:
            for group in other.param_groups:
                group["params"] = [p for p in group["params"] if id(p) not in taken]
        self.optimizers.append(optimizer)

    def request_stop(self, reason: str) -> None:
        """Train no further than the current update. Validation and the test still follow."""
        self.progress.stopped_by = reason

    def stop_after_epoch(self, epoch: int) -> None:
        self.progress.last_epoch = min(self.progress.last_epoch, max(epoch, 1))

    def use_budget(self, share: float) -> None:
        """Move the schedules that follow a budget on to this share of it."""
        self.progress.budget_used = max(self.progress.budget_used, share)

    def add_columns(self, **numbers: float | Tensor | None) -> None:
        """To the row of the epoch that ended last."""
        for name, value in numbers.items():
            number = value.item() if isinstance(value, Tensor) else value
            cast(dict, self.progress.epochs[-1])[name] = number

    def discard_epochs(self) -> None:
        """Before more training: the epochs so far become provisional, and none is the best."""
        for row in self.progress.epochs:
            row["provisional"] = 1
        self.progress.best_weights.clear()

    def forward_backward(
        self, images: Tensor, targets: Tensor, step_images: int
    ) -> tuple[Tensor, Tensor]:
        """Adds a batch's share to the update's gradients. Gives its summed loss, and its logits."""
        with self.forward_context():
            logits = self.forward(images)
        smoothing = self.settings.label_smoothing or 0.0
        total = F.cross_entropy(logits.float(), targets, reduction="sum", label_smoothing=smoothing)
        loss = total / (step_images / self.ranks.size)  # The ranks' gradients are averaged.
        for technique in self.techniques.values():
            loss = technique.adjust_loss(loss)
        loss.backward()
        return total.detach(), logits.detach()

    def predict(self, images: Tensor) -> Tensor:
        """The logits of a batch that is being scored, inside `forward_context`."""
        return self.model(images).float()

    @contextmanager
    def forward_context(self) -> Iterator[None]:
        with ExitStack() as stack:
            for technique in self.techniques.values():
                stack.enter_context(technique.forward_context())
            yield

    def accumulating(self) -> AbstractContextManager:
        """Inside it, gradients stay on this rank."""
        return self.replica.no_sync() if self.replica else nullcontext()

    def take_leaders_buffers(self) -> None:
        """The ranks differ in their BatchNorm statistics, and all must score the same model."""
        if self.replica:
            for buffer in self.model.buffers():
                torch.distributed.broadcast(buffer, 0, self.replica.process_group)
