"""Warm-up, then a learning rate that falls."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from e2am.common.settings import Count, Fraction, Positive
from e2am.training.hooks import Description, Technique
from e2am.training.state import Training

# As in torch's OneCycleLR: the share of updates that rise, and the first and last rates.
_RISING_SHARE, _FIRST, _LAST = 0.3, 1 / 25, 1 / 25e4
_DECAYS = {
    "cosine": "a cosine decay",
    "plateau": "a cut whenever validation stalls",
    "step": "a decay in steps",
    "one_cycle": "one cycle",
}


def _one_cycle(done: int, total: int) -> float:
    peak_at = _RISING_SHARE * total - 1
    if done < peak_at:
        start, end, share = _FIRST, 1.0, done / peak_at
    else:
        start, end, share = 1.0, _LAST, (done - peak_at) / (total - 1 - peak_at)
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


@dataclass
class AdaptiveLr(Technique):
    schedule: Literal["cosine", "plateau", "step", "one_cycle"]
    warmup_fraction: Fraction
    plateau_patience: Count
    plateau_factor: Annotated[Positive, Field(lt=1)]
    step_epochs: Count | None = None
    step_factor: Annotated[Positive, Field(lt=1)] | None = None

    def start(self, training: Training) -> None:
        self.state.update(changed=False, level=1.0, stale_epochs=0)

    def lr_factor(self, training: Training) -> float:
        done, total = training.progress.updates, training.settings.epochs * training.epoch_updates
        warmup = round(self.warmup_fraction * total)
        if self.schedule == "one_cycle":
            factor = _one_cycle(done, total)
        elif done < warmup:
            factor = (done + 1) / (warmup + 1)
        elif self.schedule == "cosine":
            factor = (1 + math.cos(math.pi * (done - warmup) / (total - warmup))) / 2
        elif self.schedule == "step":
            epochs = self.step_epochs or math.ceil(training.settings.epochs / 3)
            factor = (self.step_factor or 0.1) ** (len(training.progress.epochs) // epochs)
        else:
            factor = self.state["level"]
        self.state["changed"] |= factor != 1
        return factor

    def end_epoch(self, training: Training) -> None:
        improved = training.progress.best_epoch == len(training.progress.epochs)
        self.state["stale_epochs"] = 0 if improved else self.state["stale_epochs"] + 1
        if self.state["stale_epochs"] >= self.plateau_patience:
            self.state.update(level=self.state["level"] * self.plateau_factor, stale_epochs=0)

    def evidence(self, training: Training) -> dict[str, Any]:
        rates = [epoch["lr"] for epoch in training.progress.epochs]
        return {"acted": self.state["changed"], "lr_by_epoch": rates}

    @staticmethod
    def describe(settings: dict[str, Any], evidence: dict[str, Any]) -> Description:
        chosen = settings.get("schedule", "")
        others = tuple(f"{schedule}_" for schedule in _DECAYS if schedule != chosen)
        text = _DECAYS.get(chosen, chosen)
        if "_target_" in settings:  # A user's class ran under this name.
            text = "the authors' own"
        elif settings.get("warmup_fraction") and chosen != "one_cycle":
            text = f"a linear warm-up and {text}"
        return Description(text, unused_settings=[k for k in settings if k.startswith(others)])
