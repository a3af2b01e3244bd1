"""Which runs of two arms are set against each other, and how noisy such pairs are.

Runs that took turns met the same drift. They form a block, as in a randomised block design.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from statistics import fmean

from e2am.analysis import stats
from e2am.analysis.cohorts import Arm
from e2am.results.record import Record
from e2am.results.store import Run

# Runs of a group are still in step if each resume found them within this share of one another.
MAX_LAG = 0.1
COSTS = ("total_energy_j", "total_time_sec")

Measure = Callable[[Run], float | None]


def total(name: str) -> Measure:
    return lambda run: getattr(run.record.totals, name)


def by_seed(arm: Arm, measure: Measure) -> dict[int | None, float]:
    """Repeats of a seed are averaged: they are not further evidence about seeds."""
    values = defaultdict(list)
    for run in arm.runs:
        if (value := measure(run)) is not None:
            values[run.record.seed].append(value)
    return {seed: fmean(repeats) for seed, repeats in values.items()}


def pairs(arm: Arm, reference: Arm, measure: Measure) -> list[tuple[float, float]]:
    ours, theirs = by_seed(arm, measure), by_seed(reference, measure)
    return [(value, theirs[seed]) for seed, value in ours.items() if seed in theirs]


def _resumed_at(record: Record) -> list[float]:
    """The shares of the run that were done at its resumes, since it last began from nothing."""
    shares: list[float] = []
    for interruption in record.interruptions:
        share = (interruption.kept_time_sec or 0) / (record.totals.total_time_sec or math.inf)
        shares = [*shares, share] if share else []
    return shares


def assign_blocks(arms: list[Arm]) -> None:
    """Give each arm its runs by block. Those of a group that fell out of step form another."""
    seen: dict[str, list[list[float]]] = defaultdict(list)
    for arm in arms:
        for run in (run for run in arm.runs + arm.controls if run.record.turn_group):
            group, own = str(run.record.turn_group), _resumed_at(run.record)
            lags = [
                max((abs(a - b) for a, b in zip_longest(own, other, fillvalue=1.0)), default=0)
                for other in seen[group]
            ]
            number = next((n for n, lag in enumerate(lags) if lag <= MAX_LAG), len(lags))
            if number == len(lags):
                seen[group].append(own)
            arm.blocks.setdefault(run.record.seed, {})[group, number] = run


@dataclass
class Ratios:
    """The logs of an arm's cost over its reference's: one for each seed."""

    # Of runs in one block; of runs in two, each set against a third arm's run there; of the rest.
    direct: list[float] = field(default_factory=list)
    linked: list[float] = field(default_factory=list)
    apart: list[float] = field(default_factory=list)

    @property
    def values(self) -> list[float]:
        return self.direct + self.linked + self.apart


def _within_blocks(arm: Arm, other: Arm, seed: int | None, measure: Measure) -> float | None:
    ours, theirs = arm.blocks.get(seed, {}), other.blocks.get(seed, {})
    costs = [
        (measure(run), measure(theirs[block])) for block, run in ours.items() if block in theirs
    ]
    logs = [math.log(a / b) for a, b in costs if a and b and a > 0 and b > 0]
    return fmean(logs) if logs else None


def log_ratios(arm: Arm, reference: Arm, measure: Measure, links: Sequence[Arm] = ()) -> Ratios:
    """`links` are the arms that may have a run in the blocks of both."""
    ratios, theirs = Ratios(), by_seed(reference, measure)
    for seed, ours in by_seed(arm, measure).items():
        steps = [
            (
                _within_blocks(arm, link, seed, measure),
                _within_blocks(link, reference, seed, measure),
            )
            for link in links
        ]
        linked = [a + b for a, b in steps if a is not None and b is not None]
        if (direct := _within_blocks(arm, reference, seed, measure)) is not None:
            ratios.direct.append(direct)
        elif linked:
            ratios.linked.append(fmean(linked))
        elif ours > 0 and theirs.get(seed, 0) > 0:
            ratios.apart.append(math.log(ours / theirs[seed]))
    return ratios


@dataclass
class Twins:
    gaps: list[float] = field(default_factory=list)
    names: list[tuple[str, str]] = field(default_factory=list)

    @property
    def gap(self) -> float | None:
        """The typical difference in energy between two runs of one configuration and seed."""
        return math.expm1(stats.root_mean_square(self.gaps)) if self.gaps else None


def has_fixed_work(arm: Arm) -> bool:
    """A run that ends early does an amount of work of its own, and misses some of the drift."""
    return all(
        record.totals.epochs_run == arm.settings.get("train.epochs")
        and not record.totals.stopped_by
        for record, _ in arm.runs + arm.controls
    )


class Noise:
    """What a cohort's runs say about its noise."""

    def __init__(self, arms: list[Arm]) -> None:
        assign_blocks(arms)
        self.links = [arm for arm in arms if any(len(own) > 1 for own in arm.blocks.values())]
        fixed = [arm for arm in arms if has_fixed_work(arm)]
        self.pooled = {cost: _pooled_variance(fixed, total(cost)) for cost in COSTS}
        self.twins_in_turns, self.twins_apart = Twins(), Twins()
        alike = defaultdict(list)
        for arm in arms:
            # Runs of someone's own loop may differ in ways that their records do not show.
            if arm.runs and arm.runs[0].record.engine:
                alike[str(sorted(arm.settings.items()))].append(arm)
        for a, b in (pair for same in alike.values() for pair in pairwise(same)):
            ratios = log_ratios(a, b, total("total_energy_j"), self.links)
            for twins, gaps in (
                (self.twins_in_turns, ratios.direct),
                (self.twins_apart, ratios.apart),
            ):
                if gaps:
                    twins.gaps += gaps
                    twins.names.append((a.name, b.name))


def _pooled_variance(arms: list[Arm], measure: Measure) -> stats.Variance | None:
    """Of the log-ratio of two runs in one block."""
    cells = [
        (number, block, math.log(cost))
        for number, arm in enumerate(arms)
        for by_block in arm.blocks.values()
        for block, run in by_block.items()
        if (cost := measure(run)) and cost > 0
    ]
    residual = stats.residual_variance(cells)
    return residual and stats.Variance(2 * residual.value, residual.degrees)
