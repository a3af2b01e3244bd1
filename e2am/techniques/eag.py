"""Early exit on the energy-accuracy gradient: validation accuracy gained per joule."""

from dataclasses import dataclass
from statistics import fmean, linear_regression
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from e2am.common.settings import Count, Fraction, Positive, Whole
from e2am.training.hooks import Technique
from e2am.training.state import EpochRow, Training

# A GPU's counter ticks every 100 ms, and its joules settle only over about this long.
MIN_METERED_SEC = 5.0
# A learning rate above this share of its peak has not decayed yet.
DECAYED = 0.1


class Gradient(NamedTuple):
    recent: float
    average: float
    unit: str


def _recent_watts(epochs: list[EpochRow], window: int) -> float | None:
    """Over the window, or as much further back as a meter needs. None until there is that much."""
    seconds, joules = epochs[-1]["cumulative_time_sec"], epochs[-1]["cumulative_energy_j"]
    for start in reversed(epochs[: len(epochs) - window + 1]):
        span, before = seconds - start["cumulative_time_sec"], start["cumulative_energy_j"]
        if span >= MIN_METERED_SEC:
            if joules is None or before is None or joules <= before:
                return None
            return (joules - before) / span
    return None


def gradient(epochs: list[EpochRow], window: int, chance: float) -> Gradient:
    """Points of accuracy per Wh (or per hour): lately, and on average since chance level."""
    first, last = epochs[-window], epochs[-1]
    total, unit = last["cumulative_time_sec"], "hour"
    cost = total - first["cumulative_time_sec"]
    if watts := _recent_watts(epochs, window):
        cost, total, unit = cost * watts, last["cumulative_energy_j"] or 0, "wh"
    points = [100 * epoch["val_accuracy"] for epoch in epochs[-window:]]
    # Fitted against the epoch's number, which no meter's noise can blur.
    gain = linear_regression(range(window), points).slope * (window - 1)
    average = (fmean(points) - 100 * chance) / total
    return Gradient(3600 * gain / cost, 3600 * average, unit)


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
        gain = gradient(progress.epochs, self.window, 1 / len(training.batches.dataset.classes))
        training.add_columns(**{f"eag_points_per_{gain.unit}": gain.recent})
        self.state["gradients"].append({"epoch": done, **gain._asdict()})
        threshold = self.fraction * max(gain.average, 0)
        if self.min_points_per_wh is not None and gain.unit == "wh":
            threshold = max(threshold, self.min_points_per_wh)
        self.state["low_epochs"] = self.state["low_epochs"] + 1 if gain.recent <= threshold else 0
        if self.state["low_epochs"] < self.patience or done < self.min_epochs:
            return
        stop = done + (self.cooldown_epochs if progress.lr_factor > DECAYED else 0)
        if self.state["decided_at"] is None and stop < progress.last_epoch:
            training.stop_after_epoch(stop)
            self.state["decided_at"] = done
            self.state["reason"] = (
                f"the gain fell to {gain.recent:.3g} points per {gain.unit}, "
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
