"""The energy that runs took to reach a quality, and whether one variant clearly took least."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from functools import cmp_to_key
from typing import Any

from e2am.analysis import confounders, pairing, stats
from e2am.analysis.arms import Arm
from e2am.analysis.judged_energy import CUMULATIVE, judged_curve, judged_energy
from e2am.analysis.noise import Noise
from e2am.analysis.quality import Quality
from e2am.common.grouping import grouped
from e2am.results.record import Kind
from e2am.results.store import Epoch, Run

# These three are in accuracy, or else shares of a loss.
# How far a last epoch may be better than all that could confirm it.
_MAX_JUMP = 0.03
# Missing the target by less than the first is never telling. By the second, one seed is enough.
_NEAR_MISS, _WIDE_MISS = 0.01, 0.05
# Standard errors above chance, within which an accuracy shows no learning.
_CHANCE_ERRORS = 3
# Of a default target for a loss.
_DIGITS = 3


@dataclass(frozen=True)
class Target:
    quality: Quality
    value: float


def _merit(quality: Quality, score: float) -> float:
    """Higher is better. It is its own inverse."""
    return -score if quality.lower_is_better else score


def _scale(quality: Quality, score: float) -> float:
    return abs(score) if quality.lower_is_better else 1


def _held(run: Run, quality: Quality) -> list[tuple[Epoch, float]]:
    """Each validation with the merit that it and the next one both had. A spike is not held.

    The last has no next one, so the one before it or the test must bear it out.
    """
    curve = [epoch for epoch in judged_curve(run) if not epoch.get("provisional")]
    epochs = [epoch for epoch in curve if epoch.get(quality.column) is not None]
    merits = [_merit(quality, epoch[quality.column]) for epoch in epochs]
    held = [min(merits[n : n + 2]) for n in range(len(merits))]
    if merits and (tested := getattr(run.record.totals, quality.total)) is not None:
        confirmed = max([_merit(quality, tested), *merits[-2:-1]])
        if merits[-1] > confirmed + _MAX_JUMP * _scale(quality, confirmed):
            held[-1] = confirmed
    return list(zip(epochs, held, strict=True))


def _peak(run: Run, quality: Quality) -> float:
    return max((held for _, held in _held(run, quality)), default=-math.inf)


def energy_to(target: Target) -> pairing.Measure:
    quality, wanted = target.quality, _merit(target.quality, target.value)
    return lambda run: next(
        (epoch.get(CUMULATIVE) for epoch, held in _held(run, quality) if held >= wanted), None
    )


def given_to_runs(arms: list[Arm], quality: Quality) -> float | None:
    given = {arm.settings.get("train.target_accuracy") for arm in arms}
    return given.pop() if len(given) == 1 and not quality.lower_is_better else None


def is_chance(target: float, arms: list[Arm], quality: Quality) -> bool:
    """Whether guessing could reach it, on a validation set of that size."""

    def luckiest_guess(data: dict[str, Any]) -> float:
        if not data.get("classes"):
            return 0
        chance, images = 1 / data["classes"], data.get("val_images") or math.inf
        return chance + _CHANCE_ERRORS * math.sqrt(chance * (1 - chance) / images)

    return not quality.lower_is_better and target <= max(
        luckiest_guess(arm.record.data) for arm in arms
    )


def default(arms: list[Arm], baselines: list[Arm], quality: Quality) -> float | None:
    """The best round figure that each baseline run holds. If one learnt nothing, any variant's."""

    def reached(arm: Arm) -> float:
        return min((_peak(run, quality) for run in arm.runs), default=-math.inf)

    by_model = grouped(baselines, lambda arm: arm.settings.get("model.name"))
    best = min((max(map(reached, same)) for same in by_model.values()), default=-math.inf)
    if best in (0, -math.inf) or is_chance(best, arms, quality):
        best = max(map(reached, arms))
    if best == -math.inf:
        return None
    if quality.lower_is_better:
        return float(Context(_DIGITS, ROUND_CEILING).create_decimal(str(-best))) or None
    return math.floor(100 * best + 1e-9) / 100 or None


def lead(arm: Arm, rival: Arm, target: Target, noise: Noise) -> stats.Effect | None:
    """Its change in energy to the target. A run that never got there counts with its total."""

    def at_least(run: Run) -> float | None:
        return energy_to(target)(run) or judged_energy(run)

    return unconfounded_change(arm, rival, noise, at_least)


def unconfounded_change(
    arm: Arm, rival: Arm, noise: Noise, measure: Callable[[Run], float | None]
) -> stats.Effect | None:
    """None if something beside the variant could have made it."""
    if confounders.in_readings(arm, rival):
        return None
    matches = noise.match(arm, rival)
    change = noise.change(arm, rival, matches, measure)
    if change and confounders.in_circumstances(matches, math.log1p(change.change)):
        return None
    return change


def is_clear(saving: stats.Effect | None, rivals: int, least_lead: float, alpha: float) -> bool:
    if not saving or saving.p is None:
        return False
    return saving.p * rivals < alpha and -saving.change > least_lead


def _falls_short(arm: Arm, target: Target) -> bool:
    quality, value = target.quality, target.value
    peaks = pairing.by_seed(arm, lambda run: _peak(run, quality)).values()
    misses = [(_merit(quality, value) - peak) / _scale(quality, value) for peak in peaks]
    if arm.diverged or max(misses) > _WIDE_MISS:
        return True
    gap = stats.difference(misses)
    return bool(gap and (gap.low or 0) > 0 and gap.change > _NEAR_MISS)


def clearly_cheapest(
    joules: dict[Arm, float], arms: list[Arm], target: Target, noise: Noise, least_lead: float
) -> Arm | None:
    """Of those that reached it, with their mean joules. It must lead each other arm that might."""
    measure = energy_to(target)

    def paired(a: Arm, b: Arm) -> int:
        ratios = pairing.log_ratios(noise.match(a, b), measure)
        return -1 if (sum(ratios) if ratios else joules[a] - joules[b]) < 0 else 1

    best = min(joules, key=cmp_to_key(paired))
    # A twin is the same configuration under another name. A user's code may hide differences.
    twins = [arm for arm in arms if best.kind is Kind.TRAINER and arm.settings == best.settings]
    others = [arm for arm in arms if arm.runs and arm is not best and arm not in twins]
    rivals = [arm for arm in others if not _falls_short(arm, target)]
    leads = (lead(best, rival, target, noise) for rival in rivals)
    if not all(is_clear(saving, len(rivals), least_lead, noise.alpha) for saving in leads):
        return None
    return best if len(pairing.by_seed(best, measure)) > 1 else None
