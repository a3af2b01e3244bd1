"""Muon (Jordan et al., 2024): momentum, orthogonalised, for the hidden matrices."""

import logging
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from e2am.common.settings import Count, Fraction, Positive, Share
from e2am.models import stats
from e2am.models.engine.products import linear
from e2am.models.torch_adapter import foreach
from e2am.training.device import all_have_bfloat16
from e2am.training.hooks import Description, Technique
from e2am.training.state import Training

log = logging.getLogger(__name__)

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


def whitening(matrix: Tensor, steps: int) -> Tensor:
    """The symmetric W for which W @ matrix is what `orthogonalise` gives, if its norm is 1.

    The same iteration, but on the small Gram matrix. It needs float32. All of its products are
    with a transpose, which `linear` has the fastest library for.
    """
    gram = linear(matrix, matrix, None)
    whole = None
    for steps_left in reversed(range(steps)):
        factor = linear(gram, gram, None).mul_(_C).add_(gram, alpha=_B)
        factor.diagonal().add_(_A)
        whole = factor if whole is None else linear(factor, whole, None)
        if steps_left:
            gram = linear(linear(factor, gram, None), factor, None)
    assert whole is not None
    return whole


def _sides(weight: Tensor) -> tuple[int, int]:
    """Of the weight as a matrix, the shorter one first."""
    rows, columns = len(weight), weight.numel() // len(weight)
    return min(rows, columns), max(rows, columns)


def _rate(group: dict[str, Any], long_side: int) -> float:
    if group.get("fixed_norm"):
        return group["lr"]
    return group["lr"] * _ADAM_RMS * math.sqrt(long_side)


class MuonOptimizer(torch.optim.Optimizer):
    """Torch's Muon takes no kernels, and works in bfloat16 even where that is emulated."""

    # So the size of a gradient says nothing of the step that it causes.
    normalises_updates = True

    def __init__(self, params: list, dtype: torch.dtype, **defaults: Any) -> None:
        super().__init__(params, defaults)
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            self._turn_gradients_into_nesterovs(weights, group["momentum"])
            if group.get("fixed_norm"):
                for weight in weights:
                    # The norm of an orthogonal matrix, and so about that of an update.
                    weight.mul_(math.sqrt(_sides(weight)[0]) / weight.norm().clamp(min=1e-20))
            else:
                foreach("mul_", weights, 1 - group["lr"] * group["weight_decay"])
            if group.get("refresh_every"):
                for weight in weights:
                    self._update_with_kept_whitening(weight, group)
                continue
            # A matrix and its transpose are orthogonalised together.
            by_sides: dict[tuple, dict] = defaultdict(lambda: defaultdict(list))
            for weight in weights:
                by_sides[_sides(weight)][weight.shape].append(weight)
            for (_, long), by_shape in by_sides.items():
                self._update(list(by_shape.values()), group["steps"], _rate(group, long))

    def _turn_gradients_into_nesterovs(self, weights: list[Tensor], momentum: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        gradients: list = [weight.grad for weight in weights]
        momenta = [self.state[weight]["momentum"] for weight in weights]
        foreach("lerp_", momenta, gradients, 1 - momentum)
        foreach("lerp_", gradients, momenta, momentum)

    def _update(self, alike: list[list[Any]], steps: int, rate: float) -> None:
        """Each list in `alike` has weights of one shape, and all have the same two sides."""
        stacks = [torch.stack([w.grad for w in weights]).contiguous() for weights in alike]
        matrices = [stack.flatten(2) for stack in stacks]
        wide = [m.mT if m.shape[1] > m.shape[2] else m for m in matrices]
        updates = orthogonalise(torch.cat(wide).to(self._dtype), steps).split(list(map(len, alike)))
        for weights, stack, view, update in zip(alike, stacks, wide, updates, strict=True):
            view.copy_(update)  # Back in the weights' layout and type.
            foreach("sub_", weights, stack.unbind(), alpha=rate)

    def _update_with_kept_whitening(self, weight: Any, group: dict[str, Any]) -> None:
        state, matrix = self.state[weight], weight.grad.flatten(1)
        is_tall = matrix.shape[0] > matrix.shape[1]
        refreshes = state.setdefault("updates", 0) % group["refresh_every"] == 0
        state["updates"] += 1
        if refreshes:
            matrix = matrix / matrix.norm().clamp(min=1e-20)
            wide = matrix.T.contiguous() if is_tall else matrix
            state["whitening"] = whitening(wide, group["steps"])
        kept = state["whitening"]
        update = linear(matrix, kept, None) if is_tall else linear(kept, matrix.T, None)
        if refreshes:
            state["norm"] = update.norm()
        else:  # A gradient in a direction that was weak before must not make the step larger.
            update *= state["norm"] / update.norm().clamp(min=1e-20)
        weight.sub_(update.view(weight.shape), alpha=_rate(group, max(matrix.shape)))


@dataclass
class Muon(Technique):
    lr_scale: Positive
    momentum: Fraction
    steps: Count
    max_side: Count
    refresh_every: Count | None = None
    relative_step: Share | None = None

    def start(self, training: Training) -> None:
        layers = [m for m in training.model.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        # The first and last layers, and depthwise kernels, are no maps between hidden features.
        hidden = [m.weight for m in layers[1:-1] if getattr(m, "groups", 1) == 1]
        chosen = {
            id(w): w for w in hidden if w.requires_grad and min(w.flatten(1).shape) <= self.max_side
        }
        normalised: set[int] = set()
        if self.relative_step:
            image_size = training.batches.dataset.image_size
            normalised = set(map(id, stats.weights_before_batch_norms(training.model, image_size)))
        free = [weight for key, weight in chosen.items() if key not in normalised]
        fixed = [weight for key, weight in chosen.items() if key in normalised]
        self._matrices, self._fixed = len(chosen), len(fixed)
        if self.relative_step and not fixed:
            log.warning("muon's relative_step has no effect: no hidden layer feeds a BatchNorm.")
        # Float16 has too little range for the iteration's first step.
        has_bfloat16 = all_have_bfloat16(training.device, training.ranks)
        self._dtype = "bfloat16" if has_bfloat16 else "float32"
        if not chosen:
            return
        groups: list[dict[str, Any]] = [
            {"params": free},
            {"params": fixed, "lr": self.relative_step, "fixed_norm": True},
        ]
        optimizer = MuonOptimizer(
            [group for group in groups if group["params"]],
            getattr(torch, self._dtype),
            lr=training.settings.lr * self.lr_scale,
            weight_decay=training.settings.weight_decay,
            momentum=self.momentum,
            steps=self.steps,
            refresh_every=self.refresh_every,
        )
        training.add_optimizer(optimizer)

    def evidence(self, training: Training) -> dict[str, Any]:
        # A later technique may have replaced the optimisers.
        acted = any(isinstance(optimizer, MuonOptimizer) for optimizer in training.optimizers)
        evidence = {"acted": acted, "matrices": self._matrices, "dtype": self._dtype}
        return evidence | ({"fixed_norm_matrices": self._fixed} if self.relative_step else {})

    @staticmethod
    def describe(settings: dict[str, Any], evidence: dict[str, Any]) -> Description:
        optimizer = "Muon for the hidden matrices" if evidence.get("acted") else None
        if not (fixed := evidence.get("fixed_norm_matrices")):
            return Description(optimizer=optimizer, unused_settings=["relative_step"])
        note = "with a relative step, those before a BatchNorm had a fixed norm and no decay"
        unused = ["lr_scale"] if fixed == evidence.get("matrices") else []
        return Description(optimizer=optimizer, optimizer_note=note, unused_settings=unused)
