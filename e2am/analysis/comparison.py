"""One arm against another, paired by seed, and the verdict."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise
from statistics import fmean

from e2am.analysis import stats
from e2am.analysis.cohorts import Arm
from e2am.results.store import Run

# A mean loss beyond a point is remarked on, even where the seeds cannot confirm it.
NOTABLE_ACCURACY = 0.01

Measure = Callable[[Run], float | None]


class Verdict(str, Enum):
    SAVES = "saves"
    LESS_ACCURATE = "saves but is less accurate"
    COSTS = "costs"
    CANNOT_TELL = "cannot tell"
    DID_NOT_ACT = "did not act"
    SEE_TARGET = "see energy to target"


def total(name: str) -> Measure:
    return lambda run: getattr(run.record.totals, name)


def by_seed(arm: Arm, measure: Measure) -> dict[int | None, float]:
    """Repeats of a seed are averaged: they are not further evidence about seeds."""
    values = defaultdict(list)
    for run in arm.runs:
        if (value := measure(run)) is not None:
            values[run.record.seed].append(value)
    return {seed: fmean(repeats) for seed, repeats in values.items()}


def _pairs(arm: Arm, reference: Arm, measure: Measure) -> list[tuple[float, float]]:
    ours, theirs = by_seed(arm, measure), by_seed(reference, measure)
    return [(value, theirs[seed]) for seed, value in ours.items() if seed in theirs]


def log_ratios(arm: Arm, reference: Arm, measure: Measure) -> list[float]:
    return [math.log(a / b) for a, b in _pairs(arm, reference, measure) if a > 0 and b > 0]


@dataclass
class Comparison:
    reference: str
    seeds: int
    energy: stats.Effect | None
    time: stats.Effect | None
    accuracy: stats.Effect | None
    confounded_by: list[str]
    verdict: Verdict = Verdict.CANNOT_TELL
    reason: str | None = None
    p_holm: float | None = None


def _acted(arm: Arm, names: frozenset[str]) -> bool:
    records = (run.record.techniques.get(name) for run in arm.runs for name in names)
    return any(evidence.acted for evidence in records if evidence)


def compare(arm: Arm, reference: Arm) -> Comparison:
    """The changes. Where no `reason` already settles the verdict, `judge` gives it."""
    result = Comparison(
        reference.name,
        len(_pairs(arm, reference, lambda _: 1.0)),
        stats.ratio(log_ratios(arm, reference, total("total_energy_j"))),
        stats.ratio(log_ratios(arm, reference, total("total_time_sec"))),
        stats.difference([a - b for a, b in _pairs(arm, reference, total("best_accuracy"))]),
        # Between runs of one variant, the settings are what is being compared.
        arm.differences(reference) if arm.variant != reference.variant else [],
    )
    switched = arm.techniques ^ reference.techniques
    if arm.diverged or reference.diverged:
        result.reason = "a run diverged"
    elif result.seeds < 2:
        result.reason = "one seed" if result.seeds else "no seed in common"
    elif switched and not (_acted(arm, switched) or _acted(reference, switched)):
        result.verdict, result.reason = Verdict.DID_NOT_ACT, ", ".join(sorted(switched))
    elif result.energy is None or result.energy.p is None:
        result.reason = "no energy reading"
    return result


def judge(comparisons: list[Comparison], noise_floor: float | None) -> None:
    """Holm's correction runs over all the comparisons that are still open."""
    tested = [(c, c.energy) for c in comparisons if c.reason is None and c.energy]
    adjusted = stats.holm([energy.p or 0.0 for _, energy in tested])
    for (comparison, energy), p in zip(tested, adjusted, strict=True):
        comparison.p_holm, accuracy = p, comparison.accuracy
        if p >= stats.ALPHA:
            if (energy.p or 0) < stats.ALPHA:  # Else an interval clear of zero would puzzle.
                comparison.reason = "after correction"
        elif abs(math.log1p(energy.change)) <= math.log1p(noise_floor or 0):
            comparison.reason = "within the noise floor"
        elif energy.change > 0:
            comparison.verdict = Verdict.COSTS
        else:
            # Not corrected: here a correction would only help a loss of accuracy to hide.
            worse = accuracy is not None and accuracy.high is not None and accuracy.high < 0
            comparison.verdict = Verdict.LESS_ACCURATE if worse else Verdict.SAVES
            if accuracy and not worse and accuracy.change < -NOTABLE_ACCURACY:
                comparison.reason = "may be less accurate"


def noise_floor(arms: list[Arm]) -> tuple[float | None, list[tuple[str, str]]]:
    """The typical energy gap between same-seed runs of twins, and the twins' names."""
    alike = defaultdict(list)
    for arm in arms:
        # Runs of someone's own loop may differ in ways that their records do not show.
        if arm.runs and arm.runs[0].record.engine:
            alike[str(sorted(arm.settings.items()))].append(arm)
    gaps, names = [], []
    for a, b in (pair for twins in alike.values() for pair in pairwise(twins)):
        if ratios := log_ratios(a, b, total("total_energy_j")):
            gaps += ratios
            names.append((a.name, b.name))
    return (math.expm1(stats.root_mean_square(gaps)) if gaps else None), names
