"""A higher learning rate for BatchNorm's biases, as in David Page's and Keller Jordan's nets."""

from dataclasses import dataclass
from typing import Any

from e2am.common.settings import Positive
from e2am.models.torch_adapter import batch_norms
from e2am.training.hooks import Technique
from e2am.training.state import Training


@dataclass
class BiasLr(Technique):
    scale: Positive

    def start(self, training: Training) -> None:
        biases = {id(norm.bias) for norm in batch_norms(training.model)}
        self._count, optimizer = 0, training.optimizers[0]
        for group in list(optimizer.param_groups):
            chosen = [p for p in group["params"] if id(p) in biases]
            if chosen:
                group["params"] = [p for p in group["params"] if id(p) not in biases]
                optimizer.add_param_group(
                    group | {"params": chosen, "lr": group["lr"] * self.scale}
                )
                self._count += len(chosen)

    def evidence(self, training: Training) -> dict[str, Any]:
        return {"acted": self._count > 0 and self.scale != 1, "biases": self._count}
