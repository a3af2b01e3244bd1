"""One arm against another, paired by seed, and the verdict."""

import math
from dataclasses import dataclass
from enum import Enum

from e2am.analysis import pairing, stats
from e2am.analysis.arms import Arm
from e2am.analysis.pairing import Noise, total

# A mean loss beyond a point is remarked on, even where the seeds cannot confirm it.
NOTABLE_ACCURACY = 0.01
DEFAULT_MARGIN = 0.02
# With this few, the seeds may agree by luck, so a change must also pass the noise floor.
FEW_SEEDS = 3


class Verdict(str, Enum):
    SAVES = "saves"
    LESS_ACCURATE = "saves but is less accurate"
    COSTS = "costs"
    NO_DIFFERENCE = "no difference"
    CANNOT_TELL = "cannot tell"
    DID_NOT_ACT = "did not act"
    SEE_TARGET = "see energy to target"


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
    # Whether every seed's runs took turns, together or through a control.
    in_turns: bool = False
    # Of one seed's log-ratio of energy, as the interval takes it.
    energy_sd: float | None = None
    degrees_of_freedom: float | None = None
    # About how many would settle a `cannot tell`, if more seeds can.
    more_seeds: int | None = None


def _acted(arm: Arm, names: frozenset[str]) -> bool:
    records = (run.record.techniques.get(name) for run in arm.runs for name in names)
    return any(evidence.acted for evidence in records if evidence)


def compare(arm: Arm, reference: Arm, noise: Noise) -> Comparison:
    """The changes. Where no `reason` already settles the verdict, `judge` gives it."""
    energy, time = (pairing.log_ratios(arm, reference, c, noise.links) for c in pairing.COSTS)
    fixed_work = pairing.has_fixed_work(arm) and pairing.has_fixed_work(reference)
    poolable = fixed_work and not time.linked and not time.apart
    energy_pool, time_pool = (noise.pooled[cost] if poolable else None for cost in pairing.COSTS)
    result = Comparison(
        reference.name,
        len(pairing.pairs(arm, reference, lambda _: 1.0)),
        stats.ratio(energy.values, energy_pool),
        stats.ratio(time.values, time_pool),
        stats.difference([a - b for a, b in pairing.pairs(arm, reference, total("best_accuracy"))]),
        # Between runs of one variant, the settings are what is being compared.
        arm.differences(reference) if arm.variant != reference.variant else [],
        in_turns=bool(time.values) and not time.apart,
    )
    if variance := stats.variance_of(energy.values, energy_pool):
        result.energy_sd, result.degrees_of_freedom = math.sqrt(variance.value), variance.degrees
    switched = arm.techniques ^ reference.techniques
    if arm.diverged or reference.diverged:
        result.reason = "a run diverged"
    elif result.seeds < 2:
        result.reason = "one seed" if result.seeds else "no seed in common"
    elif switched and not (_acted(arm, switched) or _acted(reference, switched)):
        result.verdict, result.reason = Verdict.DID_NOT_ACT, ", ".join(sorted(switched))
    elif result.energy is None or result.energy.p is None:
        result.reason = "no energy reading"
    if result.seeds == 1 and result.energy and not (arm.diverged or reference.diverged):
        result.more_seeds = FEW_SEEDS - 1  # One seed shows no scatter, so this is the least.
    return result


def judge(comparisons: list[Comparison], noise: Noise, margin: float) -> None:
    """Holm's correction runs over all the comparisons that are still open."""
    tested = [(c, c.energy) for c in comparisons if c.reason is None and c.energy]
    adjusted = stats.holm([energy.p or 0.0 for _, energy in tested])
    for (comparison, energy), p in zip(tested, adjusted, strict=True):
        comparison.p_holm, accuracy = p, comparison.accuracy
        apart = not comparison.in_turns and noise.twins_apart.names
        twins = noise.twins_apart if apart else noise.twins_in_turns
        floor, size = math.log1p(twins.gap or 0), abs(math.log1p(energy.change))
        # Not corrected: here a correction would only help a loss of accuracy to hide.
        worse = accuracy is not None and accuracy.high is not None and accuracy.high < 0
        if -margin <= (energy.low or 0) and (energy.high or 0) <= margin:
            comparison.verdict, comparison.reason = (
                Verdict.NO_DIFFERENCE,
                f"within {100 * margin:g}%",
            )
            if worse:
                comparison.reason += ", but less accurate"
        elif p >= stats.ALPHA:
            if (energy.p or 0) < stats.ALPHA:  # Else an interval clear of zero would puzzle.
                comparison.reason = "after correction"
        elif size <= _floor_for(comparison.seeds, floor):
            comparison.reason = "within the noise floor"
        elif energy.change > 0:
            comparison.verdict = Verdict.COSTS
        else:
            comparison.verdict = Verdict.LESS_ACCURATE if worse else Verdict.SAVES
            if accuracy and not worse and accuracy.change < -NOTABLE_ACCURACY:
                comparison.reason = "may be less accurate"
        if comparison.verdict is Verdict.CANNOT_TELL:
            alpha = stats.ALPHA / len(tested)
            comparison.more_seeds = _more_seeds(comparison, size, floor, margin, alpha)


def _floor_for(seeds: int, floor: float) -> float:
    return floor * math.sqrt(min(1, FEW_SEEDS / seeds))


def _more_seeds(pair: Comparison, size: float, floor: float, margin: float, alpha: float) -> int:
    """Until a change of this size would probably get a verdict, of either kind."""
    sd = max(pair.energy_sd or 0, floor)
    degrees_a_seed = (pair.degrees_of_freedom or 1) / (pair.seeds - 1)
    for more in range(1, stats.MAX_SEEDS):
        seeds = pair.seeds + more
        error, degrees = sd / math.sqrt(seeds), degrees_a_seed * (seeds - 1)
        shows = size > (stats.critical_t(degrees, alpha) + stats.POWER_Z) * error
        within = size + (stats.critical_t(degrees) + stats.POWER_Z) * error < math.log1p(margin)
        if within or (shows and size > _floor_for(seeds, floor)):
            return more
    return stats.MAX_SEEDS
