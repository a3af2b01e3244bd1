"""What a fit really uses, read from its optimisers, its loader and its weights."""

from collections import Counter
from collections.abc import Iterable, Sized
from dataclasses import dataclass
from typing import Any

import torch

from e2am.integrations.splits import Split
from e2am.results.record import Optimizer


@dataclass
class EpochSize:
    """Over all ranks."""

    batches: int
    batch_size: int
    # What the sampler gives. With fewer, the last batch is short; with more, some are left out.
    samples: int

    def samples_in(self, epochs: float) -> int:
        whole, batches = divmod(round(epochs * self.batches), self.batches)
        per_epoch = min(self.batches * self.batch_size, self.samples)
        return whole * per_epoch + min(batches * self.batch_size, per_epoch)


@dataclass
class Facts:
    """What a trainer says of its fit, as its first step is about to begin."""

    model: str
    seed: int | None
    precision: str
    settings: dict[str, Any]
    libraries: dict[str, str]
    optimizers: list[torch.optim.Optimizer]
    training_data: list[Split]
    # Above 0 if it resumes. The checkpoint then names its run, unless the callback did not see it.
    step: int
    resumed_run_id: str | None
    # Whether no rank holds the whole model.
    is_sharded: bool
    epoch_size: EpochSize | None = None
    rate_is_stated: bool = False


def first_group(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    return next((group for group in optimizer.param_groups if group["params"]), {})


def peak_rates(optimizers: Iterable[torch.optim.Optimizer]) -> list[Optimizer]:
    """Each optimiser's class, and its first group's rate before a schedule lowers it."""
    rates = []
    for optimizer in optimizers:
        group = first_group(optimizer)
        # Adafactor may have no rate.
        if rate := max(float(group.get(key) or 0) for key in ("max_lr", "initial_lr", "lr")):
            while hasattr(optimizer, "optimizer"):  # The trainers wrap the user's.
                optimizer = optimizer.optimizer
            rates.append(Optimizer(name=type(optimizer).__name__, lr=rate))
    return rates


class PeakRates:
    """A cyclic schedule, or a warm-up that the user wrote, shows its peak only as it goes."""

    def __init__(self, optimizers: list[torch.optim.Optimizer]) -> None:
        self._optimizers = optimizers
        # By the optimiser's number, the highest rate that a step has used.
        self._highest: dict[int, float] = {}

    def follow(self, stored: list[Optimizer]) -> None:
        if len(self._optimizers) == len(stored):
            for number, optimizer in enumerate(self._optimizers):
                rate = first_group(optimizer).get("lr")
                if isinstance(rate, float):  # Reading a tensor would wait for the GPU.
                    stored[number].lr = max(stored[number].lr, rate)
                    self._highest[number] = max(rate, self._highest.get(number, 0))

    def drop_scales(self, stored: list[Optimizer]) -> None:
        """The rate that a schedule multiplies may be only a scale, as in Noam's."""
        for number, rate in self._highest.items():
            if 0 < rate < stored[number].lr / 2:
                stored[number].lr = rate


def batch_size(loader: Any) -> int | None:
    """On one rank. None where batches have no stated size."""
    while loader is not None and not getattr(loader, "batch_size", None):
        loader = getattr(loader, "batch_sampler", None)
    return None if loader is None else int(loader.batch_size)


def sampler_length(loader: Any) -> int | None:
    """The samples that its batches are drawn from. None for a stream, or for uneven batches."""
    while loader is not None and not isinstance(loader, torch.utils.data.BatchSampler):
        loader = getattr(loader, "batch_sampler", None)
    # A subclass may fill its batches by another rule.
    if type(loader) is torch.utils.data.BatchSampler and isinstance(loader.sampler, Sized):
        return len(loader.sampler)
    return None


def weights_dtype(model: torch.nn.Module) -> str:
    """That of most of them: adapters and norms are often kept in float32."""
    counts: Counter[torch.dtype] = Counter()
    for weights in model.parameters():
        if weights.is_floating_point() and not torch.nn.parameter.is_lazy(weights):
            counts[weights.dtype] += weights.numel()
    dtype = max(counts, key=counts.__getitem__, default=torch.get_default_dtype())
    return str(dtype).removeprefix("torch.")
