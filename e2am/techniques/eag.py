"""Early exit on the energy-accuracy gradient: validation accuracy gained per joule."""

from dataclasses import dataclass
from statistics import fmean, linear_regression
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from e2am.settings import Count, Fraction, Positive, Whole
from e2am.techniques.base import Technique
from e2am.training.state import Training

# Energy counters tick up to 100 ms apart, so a shorter window's joules are mostly rounding.
MIN_WINDOW_SEC = 1.0
# A learning rate above this share of its peak has not decayed yet.
DECAYED = 0.1


class Gradient(NamedTuple):
    recent: float
    average: float
    unit: str


def gradient(epochs: list[dict[str, Any]], window: int, chance: float) -> Gradient:
    """Points of accuracy per Wh (or per hour): lately, and on average since chance level."""
    first, last = epochs[-window], epochs[-1]

    def spent(column: str) -> float:
        known = first[column] is not None and last[column] is not None
        return last[column] - first[column] if known else 0.0

    column, unit = "cumulative_time_sec", "hour"
    if spent(column) >= MIN_WINDOW_SEC and spent("cumulative_energy_j") > 0:
        column, unit = "cumulative_energy_j", "wh"
    points = [100 * epoch["val_accuracy"] for epoch in epochs[-window:]]
    # Fitted against the epoch's number, which no meter's noise can blur.
    gain = linear_regression(range(window), points).slope * (window - 1)
    average = (fmean(points) - 100 * chance) / last[column]
    return Gradient(3600 * gain / spent(column), 3600 * average, unit)


@dataclass
class Eag(Technique):
    window: Annotated[Count, Field(ge=2)]
    patience: Count
    min_epochs: Count
    fraction: Fraction
    min_points_per_wh: Positive | None
    cooldown_epochs: Whole

    def start(self, training: Training) -> None:
        self.state.update(gradients=[], low_epochs=0, reason=None, decided_at=None)

    def end_epoch(self, training: Training) -> None:
        progress, done = training.progress, len(training.progress.epochs)
        if done < self.window:
            return
        found = gradient(progress.epochs, self.window, 1 / len(training.batches.dataset.classes))
        progress.epochs[-1][f"eag_points_per_{found.unit}"] = found.recent
        self.state["gradients"].append({"epoch": done, **found._asdict()})
        threshold = self.fraction * max(found.average, 0)
        if self.min_points_per_wh is not None and found.unit == "wh":
            threshold = max(threshold, self.min_points_per_wh)
        self.state["low_epochs"] = self.state["low_epochs"] + 1 if found.recent <= threshold else 0
        if self.state["low_epochs"] < self.patience or done < self.min_epochs:
            return
        stop = done + (self.cooldown_epochs if progress.lr_factor > DECAYED else 0)
        if self.state["decided_at"] is None and stop < progress.last_epoch:
            progress.last_epoch = stop
            self.state["decided_at"] = done
            self.state["reason"] = (
                f"the gain fell to {found.recent:.3g} points per {found.unit}, "
                f"against a threshold of {threshold:.3g}"
            )

    def lr_factor(self, training: Training) -> float:
        if self.state["decided_at"] is None:
            return 1.0
        return (training.progress.last_epoch - training.epochs_done) / self.cooldown_epochs

    def evidence(self, training: Training) -> dict[str, Any]:
        acted = self.state["decided_at"] is not None
        return {
            "acted": acted,
            "stop_epoch": training.progress.last_epoch if acted else None,
            "decided_at_epoch": self.state["decided_at"],
            "reason": self.state["reason"] or "the epochs ran out first",
            "gradient_by_epoch": self.state["gradients"],
        }
