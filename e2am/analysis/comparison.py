"""One arm against another, paired by seed where runs have one, and the verdict."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from statistics import fmean

from e2am.analysis import confounders, pairing, stats
from e2am.analysis.arms import Arm
from e2am.analysis.judged_energy import judged_energy
from e2am.analysis.noise import COSTS, Noise
from e2am.analysis.pairing import Match, Timing, total
from e2am.analysis.quality import ACCURACY, Quality
from e2am.results.store import Run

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
    # The change in what the study is scored by: its accuracy, perplexity or loss.
    quality: stats.Effect | None = None
    # The reference's mean of that.
    reference_quality: float | None = None
    # The SD of the drift that its intervals allow for, if its runs were apart in time.
    drift_allowance: float | None = None
    # What else could have made a change in this direction.
    other_cause: str | None = None


def _acted(arm: Arm, names: frozenset[str]) -> bool:
    records = (run.record.techniques.get(name) for run in arm.runs for name in names)
    return any(evidence.acted for evidence in records if evidence)


def _change_in(quality: Quality, arm: Arm, reference: Arm) -> stats.Effect | None:
    return stats.difference([a - b for a, b in pairing.pairs(arm, reference, total(quality.total))])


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
        result.reason = "one run"
    elif energy is None or energy.p is None:
        result.reason = "no energy reading"
    return result


def _numbered_by_time(arm: Arm) -> Arm:
    """With 0, 1, 2 as the seeds of its runs, to see whether they alternated with another's."""
    runs = enumerate(sorted(arm.runs, key=pairing.start_sec))
    return replace(arm, runs=[Run(r.model_copy(update={"seed": n}), []) for n, (r, _) in runs])


def compare(arm: Arm, reference: Arm, noise: Noise, quality: Quality = ACCURACY) -> Comparison:
    """The changes. Where no `reason` already settles the verdict, `judge` gives it."""
    if arm.is_imported:
        return _unpaired(arm, reference, noise)
    matches = noise.match(arm, reference)
    energy, time = (noise.change(arm, reference, matches, cost) for cost in COSTS)
    if unreadable := confounders.of_readings(arm, reference):
        energy = None
    timings = {match.timing for match in matches.values()}
    settings_are_the_point = arm.variant == reference.variant or arm.is_command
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
    )
    if scores := pairing.by_seed(reference, total(quality.total)):
        result.reference_quality = fmean(scores.values())
    pooled = noise.pooled(arm, reference, matches, judged_energy)
    if variance := stats.variance_of(pairing.log_ratios(matches, judged_energy), pooled):
        result.energy_sd, result.degrees_of_freedom = math.sqrt(variance.value), variance.degrees
    switched = arm.techniques ^ reference.techniques
    if arm.diverged or reference.diverged:
        result.reason = "a run diverged"
    elif arm.failed or reference.failed:
        result.reason = "a run failed"
    elif result.seeds < 2:
        result.reason = "one seed" if result.seeds else "no seed in common"
    elif switched and not (_acted(arm, switched) or _acted(reference, switched)):
        result.verdict, result.reason = Verdict.DID_NOT_ACT, ", ".join(sorted(switched))
    elif result.energy is None or result.energy.p is None:
        result.reason = unreadable or "no energy reading"
    elif other_cause := confounders.of_circumstances(matches, math.log1p(result.energy.change)):
        result.other_cause = other_cause
    if result.reason == "one seed" and result.energy:
        result.more_seeds = FEW_SEEDS - 1  # One seed shows no scatter, so this is the least.
    return result


def judge(
    comparisons: list[Comparison], noise: Noise, margin: float, quality: Quality = ACCURACY
) -> None:
    """Holm's correction runs over all the comparisons that are still open."""
    tested = [(c, c.energy) for c in comparisons if c.reason is None and c.energy]
    adjusted = stats.holm([energy.p or 0.0 for _, energy in tested])
    how_worse = f"with a higher {quality.name}" if quality.lower_is_better else "less accurate"
    for (comparison, energy), p in zip(tested, adjusted, strict=True):
        comparison.p_holm = p
        apart = not comparison.in_turns and noise.twins_apart.names
        twins = noise.twins_apart if apart else noise.twins_in_turns
        floor, size = math.log1p(twins.gap or 0), abs(math.log1p(energy.change))
        # Not corrected: here a correction would only help a loss of accuracy to hide.
        worse = quality.is_worse(comparison.quality)
        is_within = -margin <= (energy.low or 0) and (energy.high or 0) <= margin
        if comparison.other_cause in (confounders.SHARED_COUNTER, confounders.WAIT_POLICY):
            comparison.reason = comparison.other_cause
        elif is_within:
            comparison.verdict, comparison.reason = (
                Verdict.NO_DIFFERENCE,
                f"within {100 * margin:g}%",
            )
            if worse:
                comparison.reason += f", but {how_worse}"
        elif comparison.other_cause == confounders.OTHER_LOAD:
            comparison.reason = comparison.other_cause
        elif p >= stats.ALPHA:
            if comparison.drift_allowance:
                comparison.reason = "the runs did not alternate"
            elif (energy.low or 0) * (energy.high or 0) > 0:  # Else that interval would puzzle.
                comparison.reason = "after correction"
        elif comparison.other_cause:
            comparison.reason = comparison.other_cause
        elif size <= _floor_for(comparison.seeds, floor):
            comparison.reason = "within the noise floor"
        elif energy.change > 0:
            comparison.verdict = Verdict.COSTS
        elif worse:
            comparison.verdict = Verdict.LESS_ACCURATE
            comparison.reason = how_worse if quality.lower_is_better else None
        else:
            comparison.verdict = Verdict.SAVES
            if quality.may_be_worse(comparison.quality, comparison.reference_quality or 0):
                comparison.reason = (
                    f"may have a higher {quality.name}"
                    if quality.lower_is_better
                    else "may be less accurate"
                )
        is_open = comparison.verdict is Verdict.CANNOT_TELL and comparison.energy_sd is not None
        is_confounded = comparison.reason and comparison.reason == comparison.other_cause
        # More runs of the same kind would meet the same drift or load.
        if is_open and not (is_confounded or comparison.drift_allowance):
            alpha = stats.ALPHA / len(tested)
            comparison.more_seeds = _more_seeds(comparison, size, floor, margin, alpha)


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
