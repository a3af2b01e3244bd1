"""Intervals, paired and unpaired, and Holm's correction."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
# The normal quantile of the power, 80%, at which a number of seeds is said to be enough.
POWER_Z = 0.84
MAX_SEEDS = 1000
# With so many, Student's t is the normal distribution.
_NORMAL_DEGREES = 1e6


@dataclass
class Spread:
    mean: float
    sd: float | None


@dataclass
class Effect:
    """A mean change with its interval and two-sided p-value, if there are two pairs or more."""

    change: float
    low: float | None = None
    high: float | None = None
    p: float | None = None

    @property
    def excludes_zero(self) -> bool:
        return (self.low or 0) * (self.high or 0) > 0


@dataclass
class Variance:
    value: float
    degrees: float


def spread(values: Sequence[float]) -> Spread | None:
    if not values:
        return None
    return Spread(fmean(values), float(np.std(values, ddof=1)) if len(values) > 1 else None)


def critical_t(degrees: float, alpha: float = ALPHA) -> float:
    return float(stdtrit(degrees, 1 - alpha / 2))


def residual_variance(cells: Sequence[tuple[Hashable, Hashable, float]]) -> Variance | None:
    """Of (treatment, block, value), what is left once each treatment and block has its effect."""
    if not cells:
        return None
    columns: dict[tuple, int] = {}
    places = [[columns.setdefault((k, cell[k]), len(columns)) for k in (0, 1)] for cell in cells]
    design, values = np.zeros((len(cells), len(columns))), np.array([cell[2] for cell in cells])
    np.put_along_axis(design, np.array(places), 1, axis=1)
    effects, _, rank, _ = np.linalg.lstsq(design, values, rcond=None)
    if (degrees := len(cells) - int(rank)) < 1:
        return None
    return Variance(float(((values - design @ effects) ** 2).sum() / degrees), degrees)


def variance_of(
    changes: Sequence[float], pooled: Variance | None = None, alpha: float = ALPHA
) -> Variance | None:
    """The sample's or the pool's, whichever gives the wider interval.

    Few seeds cannot show that one variant is noisier than the rest, so the pool never narrows.
    """
    return max(_variances(changes, pooled), key=lambda v: _half_width(v, alpha), default=None)


def _variances(changes: Sequence[float], pooled: Variance | None) -> list[Variance]:
    if len(changes) < 2:
        return []
    sample = Variance(float(np.var(changes, ddof=1)), len(changes) - 1)
    return [sample, pooled] if pooled and pooled.degrees > sample.degrees else [sample]


def _half_width(variance: Variance, alpha: float) -> float:
    return critical_t(variance.degrees, alpha) * math.sqrt(variance.value)


def difference(
    changes: Sequence[float],
    pooled: Variance | None = None,
    drift: float = 0.0,
    alpha: float = ALPHA,
) -> Effect | None:
    """Student's t on the changes within pairs. `drift` is the SD of an error that all share."""
    if len(changes) < 2:
        return Effect(changes[0]) if changes else None
    errors = [Variance(v.value / len(changes), v.degrees) for v in _variances(changes, pooled)]
    effect = _t_test(fmean(changes), errors, drift, alpha)
    if len(errors) > 1 and (effect.p or 0) < alpha:
        # Both intervals exclude zero. Two degrees of freedom would survive no correction for the
        # number of comparisons, so that is left to the pool's, with the larger of the variances.
        larger = max(error.value for error in errors)
        effect.p = _t_test(effect.change, [Variance(larger, errors[1].degrees)], drift).p
    return effect


def welch(*samples: tuple[Spread, int], drift: float = 0.0) -> Effect:
    """The first sample's mean less the second's, when they cannot be paired."""
    error = _sum([Variance((sample.sd or 0) ** 2 / count, count - 1) for sample, count in samples])
    return _t_test(samples[0][0].mean - samples[1][0].mean, [error], drift)


def _sum(parts: list[Variance]) -> Variance:
    """With Satterthwaite's degrees of freedom."""
    whole = sum(part.value for part in parts)
    weight = sum((part.value / whole) ** 2 / part.degrees for part in parts) if whole else 1
    return Variance(whole, min(1 / weight, _NORMAL_DEGREES) if weight else _NORMAL_DEGREES)


def _t_test(mean: float, errors: list[Variance], drift: float, alpha: float = ALPHA) -> Effect:
    """The widest interval and the highest p that any of these variances of the mean gives."""
    if drift:
        errors = errors + [_sum([error, Variance(drift**2, math.inf)]) for error in errors]
    margin = max(_half_width(error, alpha) for error in errors)
    p = max(
        2 * stdtr(error.degrees, -abs(mean) / math.sqrt(error.value)) if error.value else mean == 0
        for error in errors
    )
    return Effect(mean, mean - margin, mean + margin, float(p))


def from_logs(effect: Effect) -> Effect:
    """A change in logs as a relative one: −0.25 means a quarter less."""

    def relative(value: float) -> float:
        return math.expm1(min(value, 700))  # Two wild pairs can give a bound past any float.

    low, high = (bound and relative(bound) for bound in (effect.low, effect.high))
    return Effect(relative(effect.change), low, high, effect.p)


def ratio(
    log_ratios: Sequence[float],
    pooled: Variance | None = None,
    drift: float = 0.0,
    alpha: float = ALPHA,
) -> Effect | None:
    """The paired change for costs, whose noise grows with their size."""
    effect = difference(log_ratios, pooled, drift, alpha)
    return effect and from_logs(effect)


def unpaired_ratio(
    costs: Sequence[float], references: Sequence[float], drift: float = 0.0
) -> Effect | None:
    """The change in the geometric mean, with Welch's interval if each side has two or more."""
    logs = [[math.log(cost) for cost in side if cost > 0] for side in (costs, references)]
    ours, theirs = map(spread, logs)
    if ours is None or theirs is None:
        return None
    if ours.sd is None or theirs.sd is None:
        return from_logs(Effect(ours.mean - theirs.mean))
    return from_logs(welch((ours, len(logs[0])), (theirs, len(logs[1])), drift=drift))


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted


def root_mean_square(values: Sequence[float]) -> float:
    return math.sqrt(fmean(value * value for value in values))
