"""Quantization-aware training of the MAX78000 networks."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import nn

from e2am.common.errors import UserError, unknown
from e2am.common.settings import Count, Positive, Share
from e2am.models.max78000.networks import Network
from e2am.training.hooks import Technique
from e2am.training.state import Training, TrainSettings

# As in the published recipe: 210 of 300 epochs in float, and this quantile below 8 bits.
FLOAT_SHARE, LOW_BIT_QUANTILE = 0.7, 0.985


@dataclass
class Qat(Technique):
    bits: Literal[1, 2, 4, 8, "mixed"]
    layers: dict[str, Literal[1, 2, 4, 8]]
    # Folding needs the statistics that BatchNorm gathers in a float epoch.
    start_epoch: Annotated[Count, Field(ge=2)] | None
    shift_quantile: Share | None
    narrow_biases: bool
    lr_scale: Positive

    work_follows = ("epoch",)
    quantizes_model = True

    def check(self, model: nn.Module, settings: TrainSettings) -> None:
        if not isinstance(model, Network):
            raise UserError(
                "qat trains the MAX78000 networks: use model=simplenet, nas or nas_large. "
                "Other models train in float, and `e2am quantize` makes them int8."
            )
        for name in self.layers.keys() - model.layers():
            raise unknown("layer in techniques.qat.layers", name, model.layers())
        if (first := self.start_epoch or 2) > settings.epochs:
            raise UserError(
                f"qat can begin in epoch {first}, after float training, "
                f"but train.epochs={settings.epochs}."
            )

    def start(self, training: Training) -> None:
        assert isinstance(training.model, Network)
        self._network = training.model
        self.state["first_epoch"] = None

    def before_step(self, training: Training) -> None:
        """It begins with a step, so that a run which ends first keeps its float model."""
        if not self.state["first_epoch"] and self._is_due(training):
            self._begin(training)

    def before_evaluation(self, training: Training) -> None:
        if self.state["first_epoch"]:
            for layer in self._network.layers().values():
                layer.settle()

    def _is_due(self, training: Training) -> bool:
        epochs, progress = training.settings.epochs, training.progress
        # Between epochs alone do all ranks hold the same BatchNorm statistics.
        if progress.images_done or not progress.epochs:
            return False
        # A stopping rule may bring the end nearer than planned.
        ending = progress.last_epoch < epochs or "provisional" in progress.epochs[-1]
        planned = self.start_epoch or int(FLOAT_SHARE * epochs + 1e-9) + 1
        return ending or progress.budget_used >= FLOAT_SHARE or len(progress.epochs) + 1 >= planned

    def _begin(self, training: Training) -> None:
        network = self._network
        policy = network.mixed_bits if self.bits == "mixed" else [self.bits] * len(network.layers())
        widths = dict(zip(network.layers(), policy, strict=True)) | self.layers
        quantile = self.shift_quantile or (1.0 if min(widths.values()) == 8 else LOW_BIT_QUANTILE)
        for name, layer in network.layers().items():
            layer.quantize(widths[name], widths[name] if self.narrow_biases else 8, quantile)
        for optimizer in training.optimizers:
            optimizer.state.clear()  # Its moments are of weights at another scale.
        training.discard_epochs()
        self.state["first_epoch"] = len(training.progress.epochs) + 1

    def lr_factor(self, training: Training) -> float:
        return self.lr_scale if self.state["first_epoch"] else 1.0

    def end_epoch(self, training: Training) -> None:
        row, target = training.progress.epochs[-1], training.settings.target_accuracy
        if not self.state["first_epoch"] and target and row["val_accuracy"] >= target:
            training.add_columns(provisional=1)  # The target is for the quantized model.

    def evidence(self, training: Training) -> dict[str, Any]:
        bits = {name: layer.bits for name, layer in self._network.layers().items()}
        return {"acted": bool(self.state["first_epoch"]), **self.state, "bits": bits}

    def work_signature(self) -> bool:
        return bool(self.state["first_epoch"])
