"""Automatic mixed precision, where the hardware has a 16-bit type."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal

import torch

from e2am.common.errors import UserError
from e2am.models.torch_adapter import batch_norms, foreach
from e2am.training.device import all_have_bfloat16, native_dtype
from e2am.training.hooks import Lever, Technique
from e2am.training.state import Training


def _running_statistics(training: Training) -> list[torch.Tensor]:
    buffers = (buffer for norm in batch_norms(training.model) for buffer in norm.buffers())
    return [buffer for buffer in buffers if buffer.is_floating_point()]


@dataclass
class Amp(Technique):
    dtype: Literal["auto", "bfloat16", "float16"]

    lever = Lever(changes_training=True)

    def unavailable(self, device: torch.device) -> str | None:
        if device.type == "mps" and self.dtype != "bfloat16" and torch.__version__ < "2.8":
            return "float16 on an Apple GPU needs the loss scaling of torch 2.8 or newer"
        if self.dtype == "auto" and native_dtype(device) is None:
            return "this hardware has no fast 16-bit type, so training stays in float32"
        return None

    def start(self, training: Training) -> None:
        self._device_type = training.device.type
        chosen: str = self.dtype
        if chosen == "auto":
            chosen = "bfloat16" if all_have_bfloat16(training.device, training.ranks) else "float16"
        training.precision = chosen
        self._dtype = getattr(torch, training.precision)
        with self.forward_context():
            if not torch.is_autocast_enabled(self._device_type):
                raise UserError(f"techniques.amp.dtype={chosen} is not supported on this device.")
        self._scaler: torch.amp.GradScaler | None = None
        self.state["skipped_steps"] = 0
        self._statistics: list[torch.Tensor] = []

    def before_step(self, training: Training) -> None:
        """A forward pass that overflows would spoil BatchNorm's statistics for good."""
        if self._dtype == torch.float16 and (statistics := _running_statistics(training)):
            self._statistics = foreach("mul", statistics, 1)

    def forward_context(self) -> AbstractContextManager:
        return torch.autocast(self._device_type, self._dtype)

    def adjust_loss(self, loss: torch.Tensor) -> torch.Tensor:
        if self._dtype != torch.float16:
            return loss
        if self._scaler is None:  # Made late, so that it can take a resumed run's scale.
            self._scaler = torch.amp.GradScaler(self._device_type)
            self._scaler.load_state_dict(self.state.setdefault("scaler", self._scaler.state_dict()))
        # Exactly 1, unless the loss is infinite: its gradients may then be finite, and must not be.
        return self._scaler.scale(loss * (1 + 0 * loss.detach()))

    def accept_gradients(self, training: Training) -> bool:
        if self._scaler is None:
            return True
        for optimizer in training.optimizers:
            self._scaler.unscale_(optimizer)
        self._scaler.update()
        # This waits for the device: the schedule and the other techniques must know of a skip.
        before, self.state["scaler"] = self.state["scaler"], self._scaler.state_dict()
        overflowed = self.state["scaler"]["scale"] < before["scale"]
        self.state["skipped_steps"] += overflowed
        if overflowed:
            for now, earlier in zip(_running_statistics(training), self._statistics, strict=True):
                now.copy_(torch.where(now.isfinite(), now, earlier))
        return not overflowed

    def evidence(self, training: Training) -> dict[str, Any]:
        skipped = self.state["skipped_steps"]
        return {"acted": True, "dtype": training.precision, "skipped_steps": skipped}
