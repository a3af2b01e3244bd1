"""Muon (Jordan et al., 2024): momentum, orthogonalised, for the hidden matrices."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from e2am.common.settings import Count, Fraction, Positive
from e2am.techniques.amp import all_have_bfloat16
from e2am.training.hooks import Technique
from e2am.training.state import Training

# The published quintic, which drives singular values to about 1 as fast as it can.
_A, _B, _C = 3.4445, -4.7750, 2.0315
# The root mean square of a typical AdamW update, so that one learning rate serves both.
_ADAM_RMS = 0.2


def orthogonalise(matrices: Tensor, steps: int) -> Tensor:
    """Each of a stack of wide matrices, with its singular values moved toward 1."""
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True, dtype=torch.float32)
    x = matrices / norms.clamp(min=1e-20).to(matrices.dtype)
    for _ in range(steps):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x


class MuonOptimizer(torch.optim.Optimizer):
    """Torch's own takes no kernels, and works in bfloat16 even where that is emulated."""

    def __init__(self, params: list, dtype: torch.dtype, **defaults: Any) -> None:
        super().__init__(params, defaults)
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[tuple(sorted(weight.flatten(1).shape))].append(weight)
            for (short, long), weights in by_shape.items():
                stack = weights[0].new_empty((len(weights), short, long), dtype=self._dtype)
                for weight, slot in zip(weights, stack, strict=True):
                    _shaped_like(weight, slot).copy_(self._nesterov(weight, group["momentum"]))
                rate = group["lr"] * _ADAM_RMS * math.sqrt(long)
                for weight, update in zip(
                    weights, orthogonalise(stack, group["steps"]), strict=True
                ):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(_shaped_like(weight, update), alpha=rate)

    def _nesterov(self, weight: Tensor, momentum: float) -> Tensor:
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        return weight.grad.lerp_(state["momentum"].lerp_(weight.grad, 1 - momentum), momentum)


def _shaped_like(weight: Tensor, wide: Tensor) -> Tensor:
    """A view of a wide matrix, transposed if the weight is tall."""
    return (wide if len(wide) == len(weight) else wide.T).unflatten(1, weight.shape[1:])


@dataclass
class Muon(Technique):
    lr_scale: Positive
    momentum: Fraction
    steps: Count
    max_side: Count

    def start(self, training: Training) -> None:
        layers = [m for m in training.model.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        # The first and last layers, and depthwise kernels, are no maps between hidden features.
        hidden = [m.weight for m in layers[1:-1] if getattr(m, "groups", 1) == 1]
        chosen = {
            id(w): w for w in hidden if w.requires_grad and min(w.flatten(1).shape) <= self.max_side
        }
        self._matrices = len(chosen)
        # Float16 has too little range for the iteration's first step.
        self._dtype = "bfloat16" if all_have_bfloat16(training) else "float32"
        if not chosen:
            return
        optimizer = MuonOptimizer(
            list(chosen.values()),
            getattr(torch, self._dtype),
            lr=training.settings.lr * self.lr_scale,
            weight_decay=training.settings.weight_decay,
            momentum=self.momentum,
            steps=self.steps,
        )
        training.add_optimizer(optimizer)

    def evidence(self, training: Training) -> dict[str, Any]:
        return {"acted": self._matrices > 0, "matrices": self._matrices, "dtype": self._dtype}
