"""A learning rate that reaches zero just as the budget ends, in epochs, joules, CO2 or time."""

from dataclasses import dataclass
from typing import Any

from e2am.common.settings import Fraction
from e2am.training.hooks import Description, Technique
from e2am.training.state import Training


@dataclass
class BudgetLr(Technique):
    warmup_fraction: Fraction
    hold_fraction: Fraction

    def __post_init__(self) -> None:
        if self.warmup_fraction + self.hold_fraction >= 1:
            raise ValueError("warmup_fraction and hold_fraction leave no time to decay")

    def lr_factor(self, training: Training) -> float:
        total = training.settings.epochs * training.epoch_updates
        # The middle of the coming update, so that neither the first nor the last is wasted.
        done = max((training.progress.updates + 0.5) / total, training.progress.budget_used)
        rise = done / self.warmup_fraction if self.warmup_fraction else 1.0
        fall = (1 - done) / (1 - self.warmup_fraction - self.hold_fraction)
        return max(0.0, min(rise, 1.0, fall))

    def evidence(self, training: Training) -> dict[str, Any]:
        progress = training.progress
        return {"acted": progress.updates > 1, "final_lr_factor": progress.lr_factor}

    @staticmethod
    def describe(settings: dict[str, Any], evidence: dict[str, Any]) -> Description:
        warm_up = "a linear warm-up and " if settings.get("warmup_fraction") else ""
        return Description(schedule=f"{warm_up}a linear decay to zero")
