"""Paired intervals and Holm's correction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.special import stdtr, stdtrit

ALPHA = 0.05


@dataclass
class Spread:
    mean: float
    sd: float | None


@dataclass
class Effect:
    """A mean change with its 95% interval and two-sided p-value, if there are two pairs or more."""

    change: float
    low: float | None = None
    high: float | None = None
    p: float | None = None


def spread(values: Sequence[float]) -> Spread | None:
    if not values:
        return None
    return Spread(fmean(values), float(np.std(values, ddof=1)) if len(values) > 1 else None)


def critical_t(degrees: float) -> float:
    return float(stdtrit(degrees, 1 - ALPHA / 2))


def difference(changes: Sequence[float]) -> Effect | None:
    """Student's t on the changes within pairs."""
    sample = spread(changes)
    if sample is None or sample.sd is None:
        return Effect(sample.mean) if sample else None
    return _t_test(sample.mean, sample.sd / math.sqrt(len(changes)), len(changes) - 1)


def welch(*samples: tuple[Spread, int]) -> Effect:
    """The first sample's mean less the second's, when they cannot be paired."""
    parts = [((sample.sd or 0) ** 2 / count, count - 1) for sample, count in samples]
    variance = sum(part for part, _ in parts)
    degrees = 1 / sum((part / variance) ** 2 / free for part, free in parts) if variance else 1
    return _t_test(samples[0][0].mean - samples[1][0].mean, math.sqrt(variance), degrees)


def _t_test(mean: float, error: float, degrees: float) -> Effect:
    p = 2 * stdtr(degrees, -abs(mean) / error) if error else float(mean == 0)
    margin = critical_t(degrees) * error
    return Effect(mean, mean - margin, mean + margin, float(p))


def from_logs(effect: Effect) -> Effect:
    """A change in logs as a relative one: −0.25 means a quarter less."""

    def relative(value: float) -> float:
        return math.expm1(min(value, 700))  # Two wild pairs can give a bound past any float.

    low, high = (bound and relative(bound) for bound in (effect.low, effect.high))
    return Effect(relative(effect.change), low, high, effect.p)


def ratio(log_ratios: Sequence[float]) -> Effect | None:
    """The paired change for costs, whose noise grows with their size."""
    effect = difference(log_ratios)
    return effect and from_logs(effect)


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted


def root_mean_square(values: Sequence[float]) -> float:
    return math.sqrt(fmean(value * value for value in values))
