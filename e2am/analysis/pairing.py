"""Which runs of two arms are set against each other, and how noisy such pairs are.

Runs that took turns met the same drift. They form a block, as in a randomised block design.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from e2am.analysis import stats
from e2am.analysis.arms import Arm
from e2am.results.record import Record
from e2am.results.store import Run

# Runs of a group are still in step if each resume found them within this share of one another.
MAX_LAG = 0.1

Measure = Callable[[Run], float | None]


def total(name: str) -> Measure:
    return lambda run: getattr(run.record.totals, name)


def judged_energy(run: Run) -> float | None:
    """What verdicts rest on. A guess at the host would blur a measurement with plain time."""
    record = run.record
    joules = [
        getattr(record.totals, f"{part}_energy_j", None) for part in record.energy.measured_parts
    ]
    if not joules:
        return record.totals.total_energy_j
    return None if None in joules else record.energy.pue * sum(filter(None, joules))


COSTS = (judged_energy, total("total_time_sec"))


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


def _resumes(record: Record) -> dict[str | None, float]:
    """By launch, the share of the run that was done before it, since it last began from nothing."""
    resumes: dict[str | None, float] = {}
    for interruption in record.interruptions:
        share = (interruption.kept_time_sec or 0) / (record.totals.total_time_sec or math.inf)
        resumes = {**resumes, interruption.resumed_with: share} if share else {}
    return resumes


def _in_step(a: Record, b: Record) -> bool:
    ours, theirs = _resumes(a), _resumes(b)
    # A run that took no part in a launch was done by then.
    return all(abs(ours.get(at, 1) - theirs.get(at, 1)) <= MAX_LAG for at in ours | theirs)


def assign_blocks(arms: list[Arm]) -> None:
    """Give each arm its runs by block. Those of a group that fell out of step form another."""
    first_runs: dict[str, list[Record]] = defaultdict(list)
    for arm in arms:
        for run in arm.runs + arm.controls:
            if group := run.record.turn_group:
                if not any(_in_step(run.record, first) for first in first_runs[group]):
                    first_runs[group].append(run.record)
                number = [_in_step(run.record, first) for first in first_runs[group]].index(True)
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
        self.pooled = {cost: _pooled_variance(fixed, cost) for cost in COSTS}
        self.twins_in_turns, self.twins_apart = Twins(), Twins()
        alike = defaultdict(list)
        for arm in arms:
            # Runs of someone's own loop may differ in ways that their records do not show.
            if arm.runs and arm.runs[0].record.engine:
                alike[str(sorted(arm.settings.items()))].append(arm)
        for a, b in (pair for same in alike.values() for pair in pairwise(same)):
            ratios = log_ratios(a, b, judged_energy, self.links)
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
    if residual is None:
        return None
    # Repeats of a seed are no further evidence about seeds.
    seeds = {seed for arm in arms for seed in arm.blocks}
    most = (len({number for number, *_ in cells}) - 1) * (len(seeds) - 1)
    return stats.Variance(2 * residual.value, min(residual.degrees, most))
