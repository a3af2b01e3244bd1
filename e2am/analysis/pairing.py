"""Which runs of two arms are set against each other, so that the machine's drift cancels.

Runs that took turns met the same drift. They form a block, as in a randomised block design.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from functools import cache, lru_cache
from itertools import product
from statistics import fmean

from e2am.analysis.arms import Arm
from e2am.common.grouping import grouped
from e2am.results.record import Record
from e2am.results.store import Run

# Runs of a group are still in step if each resume found them within this share of one another.
MAX_LAG = 0.1
# Records give their start in whole seconds.
_CLOCK_STEP_SEC = 1.0

Measure = Callable[[Run], float | None]
Seed = int | None
RunPairs = list[tuple[Run, Run]]


@cache
def total(name: str) -> Measure:
    return lambda run: getattr(run.record.totals, name)


def _runs_by_seed(runs: Iterable[Run]) -> dict[Seed, list[Run]]:
    return grouped(runs, lambda run: run.record.seed)


def by_seed(arm: Arm, measure: Measure) -> dict[Seed, float]:
    """Repeats of a seed are averaged: they are not further evidence about seeds."""
    values = defaultdict(list)
    for run in arm.runs:
        if (value := measure(run)) is not None:
            values[run.record.seed].append(value)
    return {seed: fmean(repeats) for seed, repeats in values.items()}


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
        for run in arm.runs_and_controls:
            if group := run.record.turn_group:
                if not any(_in_step(run.record, first) for first in first_runs[group]):
                    first_runs[group].append(run.record)
                number = [_in_step(run.record, first) for first in first_runs[group]].index(True)
                arm.blocks.setdefault(run.record.seed, {})[group, number] = run


class Timing(Enum):
    """How two runs of a seed met the machine's drift, from the best to the worst."""

    SAME_TURNS = auto()
    # Each took turns with a run of a third arm.
    LINKED_TURNS = auto()
    # One came straight after the other, or each after or before a run of a third arm.
    ALTERNATED = auto()
    APART = auto()


@dataclass
class Match:
    """One seed's runs of two arms. It has two steps if it goes through a third arm."""

    timing: Timing
    steps: list[RunPairs]

    def difference(self, measure: Measure) -> float | None:
        steps = [[(measure(a), measure(b)) for a, b in step] for step in self.steps]
        known = [[a - b for a, b in step if a is not None and b is not None] for step in steps]
        return sum(map(fmean, known)) if all(known) else None

    def log_ratio(self, measure: Measure) -> float | None:
        def logarithm(run: Run) -> float | None:
            cost = measure(run)
            return math.log(cost) if cost and cost > 0 else None

        return self.difference(logarithm)


def log_ratios(matches: dict[Seed, Match], measure: Measure) -> list[float]:
    ratios = (match.log_ratio(measure) for match in matches.values())
    return [ratio for ratio in ratios if ratio is not None]


def match_runs(arm: Arm, reference: Arm, links: Sequence[Arm] = ()) -> dict[Seed, Match]:
    """For each seed that both have. `links` are the arms that may have run beside both."""
    ours, theirs = _runs_by_seed(arm.runs), _runs_by_seed(reference.runs)
    links = [link for link in links if link is not arm and link is not reference]
    ways = [
        (Timing.SAME_TURNS, _in_one_block, [[arm, reference]]),
        (Timing.LINKED_TURNS, _in_one_block, [[arm, link, reference] for link in links]),
        (Timing.ALTERNATED, _next_in_time, [[arm, reference]]),
        (Timing.ALTERNATED, _next_in_time, [[arm, link, reference] for link in links]),
    ]
    seeds = [seed for seed in ours if seed in theirs]
    found: dict[Seed, Match] = {}
    for timing, find, routes in ways:
        for route in routes if len(found) < len(seeds) else ():
            steps = list(map(find, route, route[1:]))
            for seed in seeds:
                if seed not in found and all(step.get(seed) for step in steps):
                    found[seed] = Match(timing, [step[seed] for step in steps])
    return {
        seed: found.get(seed) or Match(Timing.APART, [list(product(ours[seed], theirs[seed]))])
        for seed in seeds
    }


def _in_one_block(arm: Arm, other: Arm) -> dict[Seed, RunPairs]:
    return {
        seed: [(run, theirs[block]) for block, run in ours.items() if block in theirs]
        for seed, ours in arm.blocks.items()
        if (theirs := other.blocks.get(seed))
    }


def start_sec(run: Run) -> float:
    return _as_seconds(run.record.started_at)


@lru_cache(maxsize=2**16)
def _as_seconds(moment: str) -> float:
    try:
        return datetime.fromisoformat(moment).timestamp()
    except ValueError:
        return 0.0


def _next_in_time(arm: Arm, other: Arm) -> dict[Seed, RunPairs]:
    """Runs of one seed that overlapped, or that had no other run of the two arms between them."""
    ours, theirs = arm.runs_and_controls, other.runs_and_controls
    starts = sorted(map(start_sec, ours + theirs))

    def are_neighbours(pair: tuple[Run, Run]) -> bool:
        first, second = sorted(pair, key=start_sec)
        began, then = start_sec(first), start_sec(second)
        overlapped = then - began <= (first.record.totals.total_time_sec or 0) - _CLOCK_STEP_SEC
        between = bisect_right(starts, then) - bisect_left(starts, began) - 2
        return overlapped or began == then or not between

    found: dict[Seed, RunPairs] = defaultdict(list)
    theirs_by_seed = _runs_by_seed(theirs)
    for seed, runs in _runs_by_seed(ours).items():
        candidates = filter(are_neighbours, product(runs, theirs_by_seed.get(seed, [])))
        # The closest first, so that a control goes before the run that it repeats.
        for a, b in sorted(candidates, key=lambda p: abs(start_sec(p[0]) - start_sec(p[1]))):
            if not any(a is taken_a or b is taken_b for taken_a, taken_b in found[seed]):
                found[seed].append((a, b))
    return found
