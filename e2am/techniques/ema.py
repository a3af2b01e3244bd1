"""A moving average of the weights, by timm. It is what gets evaluated and kept."""

from dataclasses import dataclass
from typing import Any

from timm.utils import ModelEmaV3

from e2am.common.settings import Fraction
from e2am.training.hooks import Technique
from e2am.training.state import Training


@dataclass
class Ema(Technique):
    decay: Fraction

    def start(self, training: Training) -> None:
        self._average: ModelEmaV3 | None = None
        self._shared: dict[str, Any] = {}
        self.state.update(updates=0, weights={})

    def _follow(self, training: Training) -> ModelEmaV3:
        """Made late, and again if the model's layers change, as when BatchNorm is folded."""
        saved, names = self.state["weights"], training.model.state_dict().keys()
        if self._average is None or saved is not self._shared or saved.keys() != names:
            self._average = ModelEmaV3(training.model, self.decay, use_warmup=True)
            self._average.module.zero_grad()
            if saved.keys() == names:  # After a resume.
                self._average.module.load_state_dict(saved)
            else:
                self.state["updates"] = 0
            self.state["weights"] = self._shared = dict(self._average.module.state_dict())
        return self._average

    def after_update(self, training: Training) -> None:
        average = self._follow(training)
        self.state["updates"] += 1
        average.update(training.model, self.state["updates"])

    def before_evaluation(self, training: Training) -> None:
        self._trained = {name: value.clone() for name, value in training.model.state_dict().items()}
        average = self._follow(training).module.state_dict()
        # Weights that were zeroed stay so, or the model that is kept would not be the sparse one.
        sparse = {
            name: value * (self._trained[name] != 0)
            for name, value in average.items()
            if value.ndim > 1
        }
        training.model.load_state_dict(average | sparse)
        training.take_leaders_buffers()

    def after_evaluation(self, training: Training) -> None:
        training.model.load_state_dict(self._trained)
        self._trained = {}

    def evidence(self, training: Training) -> dict[str, Any]:
        updates = self.state["updates"]
        last_decay = self._follow(training).get_decay(updates)
        return {"acted": last_decay > 0, "updates": updates, "last_decay": last_decay}
