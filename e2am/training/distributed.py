"""The processes of one run under torchrun. A lone process is one rank, and sends nothing.

Every rank must make the same calls in the same order. Gradients go over NCCL between GPUs; all else
goes over gloo, so that agreeing on something never waits for a GPU.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from e2am.common import torchrun
from e2am.energy.process import machine_id

T = TypeVar("T")


class _Step(nn.Module):
    """The model's parameters, with whatever forward pass the techniques have chosen."""

    def __init__(self, model: nn.Module, step: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.step = model, lambda images: step(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.step(images)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    nodes: int = 1
    group: Any = None

    @property
    def leads(self) -> bool:
        """The first rank alone reads and writes the results folder."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def from_leader(self, make: Callable[[], T]) -> T:
        """What `make` gives on the first rank, which alone calls it."""
        box: list[Any] = [make() if self.leads else None]
        if self.size > 1:
            dist.broadcast_object_list(box, 0, self.group)
        return box[0]

    def all_reduce_max(self, *numbers: int) -> list[int]:
        """Of each number, the highest that any rank has. Cheap enough for every update."""
        if self.size == 1:
            return list(numbers)
        together = torch.tensor(numbers, dtype=torch.int64)
        dist.all_reduce(together, dist.ReduceOp.MAX, self.group)
        return together.tolist()

    def replicate(
        self, model: nn.Module, forward: Callable[[Tensor], Tensor], device: torch.device
    ) -> DistributedDataParallel:
        return DistributedDataParallel(
            _Step(model, forward),
            process_group=dist.new_group(backend="nccl") if device.type == "cuda" else self.group,
            # Techniques freeze and fold layers as a run goes, and a user's model may skip some.
            find_unused_parameters=True,
        )

    def leave(self) -> None:
        if self.size > 1:
            dist.barrier(self.group)
            dist.destroy_process_group()


ALONE = Ranks()


@cache
def join() -> Ranks:
    if torchrun.size() == 1:
        return ALONE
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return Ranks(
        torchrun.rank(),
        torchrun.size(),
        int(os.environ["LOCAL_RANK"]),
        local_size,
        int(os.environ.get("GROUP_WORLD_SIZE", torchrun.size() // local_size)),
        dist.new_group(backend="gloo"),
    )


def framework_ranks() -> Ranks:
    """The processes that its trainer has already joined."""
    if not (dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
        return ALONE
    ranks = Ranks(dist.get_rank(), dist.get_world_size(), group=dist.new_group(backend="gloo"))
    return replace(ranks, nodes=len(set(ranks.gather(machine_id()))))
