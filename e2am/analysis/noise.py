"""What a cohort's runs say about its noise and its drift, and the intervals that follow."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import pairwise

from e2am.analysis import pairing, stats
from e2am.analysis.arms import Arm
from e2am.analysis.judged_energy import judged_energy
from e2am.analysis.pairing import Match, Measure, Seed, Timing
from e2am.common.grouping import grouped
from e2am.results.record import Kind
from e2am.results.store import Run

COSTS = (judged_energy, pairing.total("total_time_sec"))
# The SD of the log-ratio of equal work that ran at different times is taken to be at least this:
# within a day, and on different days, when the room, the neighbours and the software differ too.
MIN_DRIFT, MIN_DRIFT_OVER_DAYS = 0.1, 0.15
_ANOTHER_DAY_SEC = 12 * 3600


@dataclass
class Twins:
    gaps: list[float] = field(default_factory=list)
    names: list[tuple[str, str]] = field(default_factory=list)

    @property
    def gap(self) -> float | None:
        """The typical difference in energy between two runs of one configuration and seed."""
        return math.expm1(stats.root_mean_square(self.gaps)) if self.gaps else None


def has_fixed_work(arm: Arm) -> bool:
    """A run that ends early does less work, and misses some of the drift."""
    return all(
        record.totals.epochs_run == arm.settings.get("train.epochs")
        and not record.totals.stopped_by
        for record, _ in arm.runs_and_controls
    )


def _share_apart(matches: dict[Seed, Match]) -> float:
    """Of the seeds, those whose drift may be one and the same, and so show in no scatter."""
    apart = sum(match.timing is Timing.APART for match in matches.values())
    # The rest may only be the one at which one arm's runs ended and the other's began.
    if 2 * apart > len(matches) or apart == len(matches) - 1 > 0:
        return 1.0
    return apart / len(matches) if apart > 1 else 0.0


class Noise:
    def __init__(self, arms: list[Arm], alpha: float = stats.ALPHA) -> None:
        """`alpha` is the share of its intervals that may miss."""
        self.alpha = alpha
        pairing.assign_blocks(arms)
        self.links = [
            arm for arm in arms if arm.controls or any(len(b) > 1 for b in arm.blocks.values())
        ]
        fixed = [arm for arm in arms if has_fixed_work(arm)]
        self._pooled = {cost: _pooled_variance(fixed, cost, _by_turns) for cost in COSTS}
        no_turns = [arm for arm in fixed if not arm.blocks]
        self._pooled_by_seed = {cost: _pooled_variance(no_turns, cost, _by_seed) for cost in COSTS}
        self.twins_in_turns, self.twins_apart = self._find_twins(arms)
        gaps = self.twins_apart.gaps + [gap for arm in arms for gap in _gaps_of_repeats(arm)]
        self._drift_seen = stats.root_mean_square(gaps) if gaps else 0.0

    @property
    def twins(self) -> Twins:
        """Those that give the noise floor."""
        return self.twins_in_turns if self.twins_in_turns.names else self.twins_apart

    def allowance(self, matches: dict[Seed, Match]) -> float:
        """The SD of the drift that all of these seeds may share."""
        apart = [match for match in matches.values() if match.timing is Timing.APART]
        seconds = max((abs(match.difference(pairing.start_sec) or 0) for match in apart), default=0)
        least = MIN_DRIFT_OVER_DAYS if seconds > _ANOTHER_DAY_SEC else MIN_DRIFT
        return max(least, self._drift_seen) * _share_apart(matches)

    def match(self, arm: Arm, reference: Arm) -> dict[Seed, Match]:
        return pairing.match_runs(arm, reference, self.links)

    def change(
        self, arm: Arm, reference: Arm, matches: dict[Seed, Match], measure: Measure
    ) -> stats.Effect | None:
        """The arm's cost over its reference's, less one."""
        ratios, drift = pairing.log_ratios(matches, measure), self.allowance(matches)
        pooled = self.pooled(arm, reference, matches, measure)
        effect = stats.ratio(ratios, pooled, drift, self.alpha)
        alternated = all(match.timing is Timing.ALTERNATED for match in matches.values())
        if effect and alternated and has_fixed_work(arm) and has_fixed_work(reference):
            # Among many comparisons, some seeds agree by luck. The other variants show by how much.
            pooled = self._pooled_by_seed.get(measure)
            effect.p = (stats.ratio(ratios, pooled, alpha=self.alpha) or effect).p
        return effect

    def pooled(
        self, arm: Arm, reference: Arm, matches: dict[Seed, Match], measure: Measure
    ) -> stats.Variance | None:
        """The variance that all variants share, if it holds for these runs."""
        same_turns = all(match.timing is Timing.SAME_TURNS for match in matches.values())
        applies = same_turns and has_fixed_work(arm) and has_fixed_work(reference)
        return self._pooled.get(measure) if applies else None

    def _find_twins(self, arms: list[Arm]) -> tuple[Twins, Twins]:
        """Those that took turns together, and those that took none."""
        in_turns, apart = Twins(), Twins()
        # Runs of a user's code may differ in ways that their records do not show.
        trained = [arm for arm in arms if arm.runs and arm.kind is Kind.TRAINER]
        alike = grouped(trained, lambda arm: str(sorted(arm.settings.items())))
        kinds = [(in_turns, {Timing.SAME_TURNS}), (apart, {Timing.ALTERNATED, Timing.APART})]
        for a, b in (pair for same in alike.values() for pair in pairwise(same)):
            matches = self.match(a, b)
            for twins, timings in kinds:
                chosen = {seed: m for seed, m in matches.items() if m.timing in timings}
                if gaps := pairing.log_ratios(chosen, judged_energy):
                    twins.gaps += gaps
                    twins.names.append((a.name, b.name))
        return in_turns, apart


def _gaps_of_repeats(arm: Arm) -> list[float]:
    """The log-ratio of each run, or control, to the one of the same seed before it."""
    by_seed = defaultdict(list)
    for run in sorted(arm.runs_and_controls, key=pairing.start_sec):
        if (joules := judged_energy(run)) and joules > 0:
            by_seed[run.record.seed].append(math.log(joules))
    return [later - earlier for logs in by_seed.values() for earlier, later in pairwise(logs)]


def _by_turns(arm: Arm) -> list[tuple[Hashable, Run]]:
    return [entry for by_block in arm.blocks.values() for entry in by_block.items()]


def _by_seed(arm: Arm) -> list[tuple[Hashable, Run]]:
    return [(run.record.seed, run) for run in arm.runs]


def _pooled_variance(
    arms: list[Arm], measure: Measure, in_blocks: Callable[[Arm], list[tuple[Hashable, Run]]]
) -> stats.Variance | None:
    """Of the log-ratio of two runs in one block."""
    cells = [
        (number, block, math.log(cost))
        for number, arm in enumerate(arms)
        for block, run in in_blocks(arm)
        if (cost := measure(run)) and cost > 0
    ]
    # Fitting a search's thousands of single runs would take long, and leave nothing over.
    residual = stats.residual_variance(cells) if len(cells) > len(arms) else None
    if residual is None:
        return None
    # Repeats of a seed are no further evidence about seeds.
    seeds = {run.record.seed for arm in arms for _, run in in_blocks(arm)}
    most = (len({number for number, *_ in cells}) - 1) * (len(seeds) - 1)
    return stats.Variance(2 * residual.value, min(residual.degrees, most)) if most else None
