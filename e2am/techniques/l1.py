"""L1 sparsity on matrices and kernels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from e2am.common.settings import Positive
from e2am.training.hooks import Technique
from e2am.training.state import Training


def shrink(weight: Tensor, mean_square: Tensor, step: Tensor | float, eps: Tensor | float) -> None:
    """Move each weight toward zero, and not past it, by step / (√mean_square + eps).

    A weight that never had a gradient is left alone: zeroing it would only flatter the count.
    """
    root = mean_square.sqrt()
    reach = root.sign().div_(root.add_(eps)).mul_(step)
    weight.sub_(torch.clamp(weight, torch.neg(reach, out=root), reach, out=reach))


def _weights(training: Training) -> Iterator[tuple[Tensor, dict[str, Tensor], dict[str, Any]]]:
    """Each weight that Adam has updated, with Adam's state for it and its group."""
    for optimizer in training.optimizers:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if weight.ndim > 1 and "exp_avg_sq" in optimizer.state.get(weight, ()):
                    yield weight, optimizer.state[weight], group


@dataclass
class L1(Technique):
    mode: Literal["proximal", "penalty"]
    strength: Annotated[Positive, Field(le=1)]

    @torch.no_grad()
    def before_update(self, training: Training) -> None:
        if self.mode == "penalty":
            # The gradient of strength · Σ|w|, added here so that it counts once an update.
            for weight in training.model.parameters():
                if weight.ndim > 1 and weight.grad is not None:
                    weight.grad.add_(weight.sign(), alpha=self.strength)

    @torch.no_grad()
    def after_update(self, training: Training) -> None:
        if self.mode == "proximal":
            for weight, state, group in _weights(training):
                # Each weight's own count, which lags if it was frozen. It stays on the device.
                unbias = (1 - group["betas"][1] ** state["step"]).sqrt()
                step = group["lr"] * self.strength * unbias
                shrink(weight, state["exp_avg_sq"], step, group["eps"] * unbias)

    def evidence(self, training: Training) -> dict[str, Any]:
        zeros = live = 0
        for optimizer in training.optimizers:
            for weight, state in optimizer.state.items():
                if weight.ndim > 1:  # Muon's weights count too, though the step leaves them alone.
                    moved = state.get("exp_avg_sq", state.get("momentum")) != 0
                    live += int(torch.count_nonzero(moved))
                    zeros += int(torch.count_nonzero((weight == 0) & moved))
        return {
            "acted": zeros > 0 if self.mode == "proximal" else live > 0,
            "zeros": zeros,
            "weights_with_gradient": live,
            "sparsity": zeros / live if live else None,
        }
