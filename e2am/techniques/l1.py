"""L1 sparsity on matrices and kernels."""

from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from e2am.common.settings import Share
from e2am.models.torch_adapter import foreach
from e2am.training.hooks import Technique
from e2am.training.state import Training

# The weights are taken in this many lots. Fewer would need more memory for their intermediates.
LOTS = 4


class Shrinkage(NamedTuple):
    weight: Tensor
    mean_square: Tensor
    step: float
    eps: float


def shrink(lot: list[Shrinkage]) -> None:
    """Move each weight toward zero, and not past it, by step / (√mean_square + eps).

    A weight that never had a gradient is left alone: zeroing it would only flatter the count.
    """
    weights, mean_squares, steps, epsilons = map(list, zip(*lot, strict=True))
    roots = foreach("sqrt", mean_squares)
    reaches = foreach("sign", roots)
    foreach("add_", roots, epsilons)
    foreach("div_", reaches, roots)
    del roots
    foreach("mul_", reaches, steps)
    moves = foreach("neg", reaches)
    foreach("maximum_", moves, weights)
    foreach("minimum_", moves, reaches)
    foreach("sub_", weights, moves)


def shrink_evenly(weights: list[Tensor], step: float) -> None:
    """Move each weight toward zero by `step`, and not past it."""
    moves = foreach("clamp_min", weights, -step)
    foreach("clamp_max_", moves, step)
    foreach("sub_", weights, moves)


def _lots(weights: list[Tensor]) -> list[list[int]]:
    """The weights' indices, in runs of about equal size. A GPU takes a run in one kernel."""
    if all(weight.is_cpu for weight in weights):
        # One at a time, its intermediates stay in the processor's cache.
        return [[index] for index in range(len(weights))]
    ends = list(accumulate(weight.numel() for weight in weights))
    by_lot = groupby(range(len(weights)), key=lambda index: LOTS * (ends[index] - 1) // ends[-1])
    return [list(indices) for _, indices in by_lot]


def _is_adams(state: dict[str, Any], group: dict[str, Any]) -> bool:
    return {"exp_avg_sq", "step"} <= state.keys() and {"betas", "eps"} <= group.keys()


def _has_had_gradient(weight: Tensor, state: dict[str, Any]) -> Tensor:
    """By the optimiser's averages. If it keeps none, every weight that is trained counts."""
    for name in ("exp_avg_sq", "momentum", "momentum_buffer", "exp_avg"):
        if isinstance(average := state.get(name), Tensor) and average.shape == weight.shape:
            return average != 0
    return torch.full_like(weight, weight.requires_grad, dtype=torch.bool)


@dataclass
class L1(Technique):
    mode: Literal["proximal", "penalty"]
    strength: Share

    def start(self, training: Training) -> None:
        # By weight, Adam's count of its updates, and the state that was counted.
        self._counts: dict[Tensor, tuple[int, dict]] = {}

    @torch.no_grad()
    def before_update(self, training: Training) -> None:
        if self.mode == "penalty":
            # The gradient of strength · Σ|w|, added here so that it counts once an update.
            parameters = training.model.parameters()
            weights: list[Tensor] = [w for w in parameters if w.ndim > 1 and w.grad is not None]
            for lot in _lots(weights):
                signs = foreach("sign", [weights[index] for index in lot])
                gradients: list = [weights[index].grad for index in lot]
                foreach("add_", gradients, signs, alpha=self.strength)

    @torch.no_grad()
    def after_update(self, training: Training) -> None:
        if self.mode != "proximal":
            return
        updated = [
            (weight, optimizer.state[weight], group)
            for optimizer in training.optimizers
            for group in optimizer.param_groups
            for weight in group["params"]
            if weight.ndim > 1 and _is_adams(optimizer.state.get(weight, {}), group)
        ]
        self._count_updates({weight: state for weight, state, _ in updated})
        shrinkages = []
        for weight, state, group in updated:
            unbias = (1 - group["betas"][1] ** self._counts[weight][0]) ** 0.5
            step, eps = group["lr"] * self.strength * unbias, group["eps"] * unbias
            shrinkages.append(Shrinkage(weight, state["exp_avg_sq"], step, eps))
        for lot in _lots([shrinkage.weight for shrinkage in shrinkages]):
            shrink([shrinkages[index] for index in lot])
        for optimizer in training.optimizers:
            if not getattr(optimizer, "normalises_updates", False):
                self._shrink_the_rest(optimizer)

    def _shrink_the_rest(self, optimizer: torch.optim.Optimizer) -> None:
        """Those of an optimiser that, like SGD, has no separate scale for each weight."""
        for group in optimizer.param_groups:
            trained = (w for w in group["params"] if w.ndim > 1 and w.grad is not None)
            weights = [weight for weight in trained if weight not in self._counts]
            # Momentum multiplies the steps that a steady gradient takes.
            step = group["lr"] * self.strength / max(1 - group.get("momentum", 0), 0.01)
            for lot in _lots(weights):
                shrink_evenly([weights[index] for index in lot], step)

    def _count_updates(self, states: dict[Tensor, dict]) -> None:
        """Adam's counts are on the device, so they are read only when its state is new."""
        new = {}
        for weight, state in states.items():
            count, counted_state = self._counts.get(weight, (0, None))
            if state is counted_state:
                self._counts[weight] = count + (weight.grad is not None), state
            else:
                new[weight] = state
        if new:
            counts = torch.stack([torch.as_tensor(state["step"]) for state in new.values()])
            self._counts |= zip(new, zip(counts.tolist(), new.values(), strict=True), strict=True)

    def evidence(self, training: Training) -> dict[str, Any]:
        zeros = live = 0
        for optimizer in training.optimizers:
            for weight in (w for group in optimizer.param_groups for w in group["params"]):
                # Those with normalised updates count too, though the step leaves them alone.
                if weight.ndim > 1 and (weight in optimizer.state or not optimizer.state):
                    moved = _has_had_gradient(weight, optimizer.state.get(weight, {}))
                    live += int(torch.count_nonzero(moved))
                    zeros += int(torch.count_nonzero((weight == 0) & moved))
        return {
            "acted": zeros > 0 if self.mode == "proximal" else live > 0,
            "zeros": zeros,
            "weights_with_gradient": live,
            "sparsity": zeros / live if live else None,
        }
