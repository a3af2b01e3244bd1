"""Progressive unfreezing: a pretrained model learns from its head down."""

import math
from dataclasses import dataclass
from typing import Any

from e2am.common.settings import Share
from e2am.training.hooks import Stages, Technique
from e2am.training.state import Training


@dataclass
class Unfreeze(Technique):
    stages: Stages
    until_fraction: Share

    work_follows = ("share",)

    def start(self, training: Training) -> None:
        self._frozen = 0
        by_module = (list(module.parameters(recurse=False)) for module in training.model.modules())
        layers = [layer for each in by_module if (layer := [p for p in each if p.requires_grad])]
        # The new head always learns. It is the last layer, and whatever else timm calls one.
        named: Any = getattr(training.model, "get_classifier", tuple)()
        heads: tuple = named if isinstance(named, tuple) else (named,)
        in_head = {id(parameter) for head in heads for parameter in head.parameters()}
        body = [layer for layer in layers[:-1] if id(layer[0]) not in in_head]
        self._body = body if training.pretrained else []
        self.state["updates_partly_frozen"] = 0

    def before_step(self, training: Training) -> None:
        """Set before every step, so that a resumed run is frozen as it was."""
        done = max(training.epochs_done / training.settings.epochs, training.progress.budget_used)
        stages_left = max(0, self.stages - math.floor(self.stages * done / self.until_fraction))
        frozen = round(len(self._body) * stages_left / self.stages)
        if frozen != self._frozen:
            self._frozen = frozen
            for index, layer in enumerate(self._body):
                for parameter in layer:
                    parameter.requires_grad_(index >= frozen)

    def after_update(self, training: Training) -> None:
        self.state["updates_partly_frozen"] += self._frozen > 0

    def evidence(self, training: Training) -> dict[str, Any]:
        return {"acted": self.state["updates_partly_frozen"] > 0, **self.state}

    def work_signature(self) -> int:
        return self._frozen
