"""Quantization-aware training of the MAX78000 networks."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import nn

from e2am.edge.networks import Network
from e2am.errors import UserError, unknown
from e2am.settings import Count, Positive
from e2am.techniques.base import Technique
from e2am.training.state import Training, TrainSettings

# As in the published recipe: 210 of 300 epochs in float, and this quantile below 8 bits.
FLOAT_SHARE, LOW_BIT_QUANTILE = 0.7, 0.985


@dataclass
class Qat(Technique):
    bits: Literal[1, 2, 4, 8, "mixed"]
    layers: dict[str, Literal[1, 2, 4, 8]]
    start_epoch: Count | None
    shift_quantile: Annotated[Positive, Field(le=1)] | None
    narrow_biases: bool
    lr_scale: Positive

    def check(self, model: nn.Module, settings: TrainSettings) -> None:
        if not isinstance(model, Network):
            raise UserError(
                "qat trains the MAX78000 networks: use model=simplenet, nas or nas_large. "
                "Other models train in float, and `e2am quantize` makes them int8."
            )
        for name in self.layers.keys() - model.layers():
            raise unknown("layer in techniques.qat.layers", name, model.layers())
        if (self.start_epoch or 0) > settings.epochs:
            start = f"techniques.qat.start_epoch={self.start_epoch}"
            raise UserError(f"{start}, but train.epochs={settings.epochs}.")

    def start(self, training: Training) -> None:
        assert isinstance(training.model, Network)
        self._training, self._network = training, training.model
        self.state["first_epoch"] = None

    def forward_context(self) -> AbstractContextManager:
        """It begins with a training pass, so that a run which ends first keeps its float model."""
        training, progress = self._training, self._training.progress
        if self.state["first_epoch"] and not self._network.training:
            for layer in self._network.layers().values():
                layer.settle()
        elif not self.state["first_epoch"] and self._network.training:
            done = len(progress.epochs)
            if self.start_epoch:
                due = done + 1 >= self.start_epoch
            else:
                due = done >= int(FLOAT_SHARE * training.settings.epochs + 1e-9)
                # Between epochs alone do all ranks hold the same BatchNorm statistics.
                due |= progress.budget_used >= FLOAT_SHARE and not progress.images_done
            if due:
                self._begin()
        return nullcontext()

    def _begin(self) -> None:
        network, progress = self._network, self._training.progress
        policy = network.mixed_bits if self.bits == "mixed" else [self.bits] * len(network.layers())
        widths = dict(zip(network.layers(), policy, strict=True)) | self.layers
        quantile = self.shift_quantile or (1.0 if min(widths.values()) == 8 else LOW_BIT_QUANTILE)
        for name, layer in network.layers().items():
            layer.quantize(widths[name], widths[name] if self.narrow_biases else 8, quantile)
        for optimizer in self._training.optimizers:
            optimizer.state.clear()  # Its moments are of weights at another scale.
        for epoch in progress.epochs:
            epoch["provisional"] = 1
        progress.best_weights.clear()
        self.state["first_epoch"] = len(progress.epochs) + 1

    def lr_factor(self, training: Training) -> float:
        return self.lr_scale if self.state["first_epoch"] else 1.0

    def evidence(self, training: Training) -> dict[str, Any]:
        bits = {name: layer.bits for name, layer in self._network.layers().items()}
        return {"acted": bool(self.state["first_epoch"]), **self.state, "bits": bits}
