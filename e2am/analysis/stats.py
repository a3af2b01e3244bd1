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


def critical_t(degrees: int) -> float:
    return float(stdtrit(degrees, 1 - ALPHA / 2))


def difference(changes: Sequence[float]) -> Effect | None:
    """Student's t on the changes within pairs."""
    found = spread(changes)
    if found is None or found.sd is None:
        return Effect(found.mean) if found else None
    degrees, error = len(changes) - 1, found.sd / math.sqrt(len(changes))
    p = 2 * stdtr(degrees, -abs(found.mean) / error) if error else float(found.mean == 0)
    margin = critical_t(degrees) * error
    return Effect(found.mean, found.mean - margin, found.mean + margin, float(p))


def ratio(log_ratios: Sequence[float]) -> Effect | None:
    """The same for costs, whose noise grows with their size. −0.25 means a quarter less."""
    effect = difference(log_ratios)
    if effect is None:
        return None
    # Two wildly different pairs can give a bound past the largest float.
    low, high = (b and math.expm1(min(b, 700)) for b in (effect.low, effect.high))
    return Effect(math.expm1(effect.change), low, high, effect.p)


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted


def root_mean_square(values: Sequence[float]) -> float:
    return math.sqrt(fmean(value * value for value in values))
