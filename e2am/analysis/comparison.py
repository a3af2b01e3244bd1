"""One arm against another, paired by seed where runs have one, and the verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import fmean

from e2am.analysis import confounders, pairing, stats
from e2am.analysis.arms import Arm
from e2am.analysis.confounders import Confounder
from e2am.analysis.gpu_effects import gpu_effect
from e2am.analysis.judged_energy import judged_energy
from e2am.analysis.noise import COSTS, Noise
from e2am.analysis.pairing import Match, Timing, total
from e2am.analysis.quality import ACCURACY, Quality
from e2am.results.record import Kind, Record
from e2am.results.store import Run

DEFAULT_MARGIN = 0.02
# With this few, the seeds may agree by luck, so a change must also pass the noise floor.
FEW_SEEDS = 3


class Verdict(str, Enum):
    """Each value is the name that programs read in the JSON and in summary.csv."""

    SAVES = "saves"
    LESS_ACCURATE = "saves but is less accurate"
    COSTS = "costs"
    NO_DIFFERENCE = "no difference"
    CANNOT_TELL = "cannot tell"
    DID_NOT_ACT = "did not act"
    SEE_TARGET = "see energy to target"


class Reason(Enum):
    """Why there is no verdict, or what qualifies it. A `Confounder` is a reason too."""

    ONE_RUN = auto()
    ONE_SEED = auto()
    NO_COMMON_SEED = auto()
    BEFORE_FIRST_LOOK = auto()
    DIVERGED = auto()
    FAILED = auto()
    INACTIVE = auto()
    NO_READING = auto()
    NOT_ALTERNATED = auto()
    AFTER_CORRECTION = auto()
    WITHIN_NOISE_FLOOR = auto()
    WITHIN_MARGIN = auto()
    WITHIN_MARGIN_BUT_WORSE = auto()
    HIGHER_LOSS = auto()
    MAY_BE_WORSE = auto()
    NO_QUALITY = auto()


@dataclass
class Comparison:
    reference: str
    seeds: int
    energy: stats.Effect | None
    time: stats.Effect | None
    accuracy: stats.Effect | None
    confounded_by: list[str]
    verdict: Verdict = Verdict.CANNOT_TELL
    reason: Reason | Confounder | None = None
    p_holm: float | None = None
    # Whether every seed's runs took turns, together or through a control.
    in_turns: bool = False
    # Of one seed's log-ratio of energy, as the interval takes it.
    energy_sd: float | None = None
    degrees_of_freedom: float | None = None
    # About how many would settle a `cannot tell`, if more seeds can.
    more_seeds: int | None = None
    # The change in what the study is scored by: its accuracy, perplexity or loss.
    quality: stats.Effect | None = None
    # The reference's mean of that.
    reference_quality: float | None = None
    # The SD of the drift that its intervals allow for, if its runs were apart in time.
    drift_allowance: float | None = None
    # What else could have made a change in this direction.
    other_cause: Confounder | None = None
    # The techniques that only one of the two has on.
    switched: frozenset[str] = frozenset()
    # How far a difference in the GPU's state could have moved its energy, as a log-ratio.
    gpu_state_effect: float | None = None
    # At a planned look, that look's part of the 5%. Its intervals of costs have this level.
    alpha: float | None = None


@dataclass
class Family:
    """The comparisons that share a planned look's part of the 5%."""

    size: int
    # Those of them that do not have this look's seeds, and have shown no change.
    absent: int


def can_use_more_seeds(pair: Comparison) -> bool:
    """Not where more runs of the same kind would meet the same fault, drift or load."""
    faults = (Reason.DIVERGED, Reason.FAILED, Reason.INACTIVE, Reason.NO_READING)
    if pair.reason in faults or isinstance(pair.reason, Confounder) or pair.drift_allowance:
        return False
    return pair.energy_sd is not None and pair.verdict is not Verdict.SEE_TARGET


def acted(techniques: Iterable[str], records: list[Record]) -> bool:
    return any(r.techniques[n].acted for n in techniques for r in records if n in r.techniques)


def _change_in(quality: Quality, arm: Arm, reference: Arm) -> stats.Effect | None:
    ours, theirs = (pairing.by_seed(side, total(quality.total)) for side in (arm, reference))
    return stats.difference([ours[seed] - theirs[seed] for seed in ours if seed in theirs])


def _unpaired(arm: Arm, reference: Arm, noise: Noise) -> Comparison:
    """Its `seeds` are the runs of the arm that has fewer."""
    fewer, more = sorted(map(_numbered_by_time, (arm, reference)), key=lambda side: len(side.runs))
    matches = noise.match(more, fewer)
    for run in more.runs[len(fewer.runs) :] if fewer.runs else ():  # Nothing ran beside these.
        matches[run.record.seed] = Match(Timing.APART, [[(run, fewer.runs[-1])]])
    drift = noise.allowance(matches)

    def change(measure: pairing.Measure) -> stats.Effect | None:
        ours, theirs = (pairing.by_seed(side, measure).values() for side in (arm, reference))
        return stats.unpaired_ratio(list(ours), list(theirs), drift)

    energy, time = map(change, COSTS)
    runs = min(len(arm.runs), len(reference.runs))
    result = Comparison(reference.name, runs, energy, time, None, [], drift_allowance=drift or None)
    if runs < 2:
        result.reason = Reason.ONE_RUN
    elif energy is None or energy.p is None:
        result.reason = Reason.NO_READING
    return result


def _numbered_by_time(arm: Arm) -> Arm:
    """With 0, 1, 2 as the seeds of its runs, to see whether they alternated with another's."""
    runs = enumerate(sorted(arm.runs, key=pairing.start_sec))
    return replace(arm, runs=[Run(r.model_copy(update={"seed": n}), []) for n, (r, _) in runs])


def compare(arm: Arm, reference: Arm, noise: Noise, quality: Quality) -> Comparison:
    """The changes. Where no `reason` already settles the verdict, `judge` gives it."""
    if arm.kind is Kind.IMPORTED:
        return _unpaired(arm, reference, noise)
    matches = noise.match(arm, reference)
    energy, time = (noise.change(arm, reference, matches, cost) for cost in COSTS)
    if unreadable := confounders.in_readings(arm, reference):
        energy = None
    timings = {match.timing for match in matches.values()}
    settings_are_the_point = arm.variant == reference.variant or arm.kind is Kind.COMMAND
    result = Comparison(
        reference.name,
        len(matches),
        energy,
        time,
        _change_in(ACCURACY, arm, reference),
        [] if settings_are_the_point else arm.differences(reference),
        in_turns=bool(timings) and timings <= {Timing.SAME_TURNS, Timing.LINKED_TURNS},
        quality=_change_in(quality, arm, reference),
        drift_allowance=noise.allowance(matches) or None,
        switched=arm.techniques ^ reference.techniques,
        gpu_state_effect=max(gpu_effect(matches)) or None,
    )
    if scores := pairing.by_seed(reference, total(quality.total)):
        result.reference_quality = fmean(scores.values())
    pooled = noise.pooled(arm, reference, matches, judged_energy)
    ratios = pairing.log_ratios(matches, judged_energy)
    if variance := stats.variance_of(ratios, pooled, noise.alpha):
        result.energy_sd, result.degrees_of_freedom = math.sqrt(variance.value), variance.degrees
    if arm.diverged or reference.diverged:
        result.reason = Reason.DIVERGED
    elif arm.failed or reference.failed:
        result.reason = Reason.FAILED
    elif result.seeds < 2:
        result.reason = Reason.ONE_SEED if result.seeds else Reason.NO_COMMON_SEED
        if energy:  # One seed shows no scatter, so this is the least.
            result.more_seeds = FEW_SEEDS - 1
    elif result.switched and not acted(result.switched, arm.records + reference.records):
        result.verdict, result.reason = Verdict.DID_NOT_ACT, Reason.INACTIVE
    elif energy is None or energy.p is None:
        result.reason = unreadable or Reason.NO_READING
    else:
        result.other_cause = confounders.in_circumstances(matches, math.log1p(energy.change))
    return result


def judge(
    comparisons: list[Comparison],
    noise: Noise,
    margin: float,
    quality: Quality,
    kind: Kind,
    family: Family | None = None,
) -> None:
    """Holm's correction runs over all the comparisons that are still open."""
    tested = [(c, c.energy) for c in comparisons if c.reason is None and c.energy]
    p_values = [energy.p or 0.0 for _, energy in tested] + [1.0] * (family.absent if family else 0)
    for (pair, energy), p in zip(tested, stats.holm(p_values), strict=False):
        pair.p_holm = p
        apart = not pair.in_turns and noise.twins_apart.names
        twins = noise.twins_apart if apart else noise.twins_in_turns
        floor, size = math.log1p(twins.gap or 0), abs(math.log1p(energy.change))
        # Not corrected: here a correction would only help a loss of accuracy to hide.
        worse = quality.is_worse(pair.quality)
        seems_within_margin = -margin <= (energy.low or 0) and (energy.high or 0) <= margin
        is_within_margin = seems_within_margin and (
            not family or _stays_within(pair, energy, margin, noise.alpha / family.size)
        )
        if pair.other_cause in (Confounder.SHARED_COUNTER, Confounder.WAIT_POLICY):
            pair.reason = pair.other_cause
        elif is_within_margin and (pair.gpu_state_effect or 0) > margin:  # It may hide a change.
            pair.reason = Confounder.GPU_STATE
        elif is_within_margin:
            pair.verdict = Verdict.NO_DIFFERENCE
            pair.reason = Reason.WITHIN_MARGIN_BUT_WORSE if worse else Reason.WITHIN_MARGIN
        elif pair.other_cause is Confounder.OTHER_LOAD:
            pair.reason = pair.other_cause
        elif p >= noise.alpha:
            if pair.drift_allowance:
                pair.reason = Reason.NOT_ALTERNATED
            elif energy.excludes_zero or seems_within_margin:  # Else that interval would puzzle.
                pair.reason = Reason.AFTER_CORRECTION
        elif pair.other_cause:
            pair.reason = pair.other_cause
        elif size <= _floor_for(pair.seeds, floor):
            pair.reason = Reason.WITHIN_NOISE_FLOOR
        elif energy.change > 0:
            pair.verdict = Verdict.COSTS
        elif worse:
            pair.verdict = Verdict.LESS_ACCURATE
            pair.reason = Reason.HIGHER_LOSS if quality.lower_is_better else None
        else:
            pair.verdict = Verdict.SAVES
            if quality.may_be_worse(pair.quality, pair.reference_quality or 0):
                pair.reason = Reason.MAY_BE_WORSE
            elif pair.quality is None and kind is Kind.COMMAND:
                pair.reason = Reason.NO_QUALITY
        if pair.verdict is Verdict.CANNOT_TELL and can_use_more_seeds(pair):
            pair.more_seeds = _more_seeds(pair, size, floor, margin, noise.alpha / len(p_values))


def _stays_within(pair: Comparison, energy: stats.Effect, margin: float, alpha: float) -> bool:
    """By a one-sided test at each edge.

    Given several looks, one of many changes just beyond the margin would otherwise slip inside.
    """
    error = (pair.energy_sd or 0) / math.sqrt(pair.seeds)
    reach = stats.critical_t(pair.degrees_of_freedom or 1, 2 * alpha) * error
    low, high = (math.expm1(math.log1p(energy.change) + side * reach) for side in (-1, 1))
    return -margin <= low and high <= margin


def _floor_for(seeds: int, floor: float) -> float:
    return floor * math.sqrt(min(1, FEW_SEEDS / seeds))


def _more_seeds(pair: Comparison, size: float, floor: float, margin: float, alpha: float) -> int:
    """Until a change of this size would probably get a verdict, of either kind."""
    sd = max(pair.energy_sd or 0, floor)
    for more in range(1, stats.MAX_SEEDS):
        seeds = pair.seeds + more
        error, degrees = sd / math.sqrt(seeds), seeds - 1
        shows = size > (stats.critical_t(degrees, alpha) + stats.POWER_Z) * error
        within = size + (stats.critical_t(degrees) + stats.POWER_Z) * error < math.log1p(margin)
        if within or (shows and size > _floor_for(seeds, floor)):
            return more
    return stats.MAX_SEEDS
