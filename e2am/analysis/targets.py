"""The energy that runs took to reach an accuracy, and whether one variant clearly took least."""

import math
from collections import defaultdict
from functools import cmp_to_key

from e2am.analysis import pairing, stats
from e2am.analysis.arms import Arm
from e2am.results.store import Epoch, Run


def _held(run: Run) -> list[tuple[Epoch, float]]:
    """Each epoch with the accuracy that it and the next one both had. A spike is not held."""
    epochs = [epoch for epoch in run.epochs if not epoch.get("provisional")]
    scores = [epoch.get("val_accuracy") or 0 for epoch in epochs]
    return [(epoch, min(scores[n : n + 2])) for n, epoch in enumerate(epochs)]


def energy_to(target: float) -> pairing.Measure:
    return lambda run: next(
        (epoch.get("cumulative_energy_j") for epoch, held in _held(run) if held >= target), None
    )


def default(arms: list[Arm], baselines: list[Arm]) -> float | None:
    """What the runs were given, or the highest whole percent that each baseline run holds."""
    given = {arm.settings.get("train.target_accuracy") for arm in arms}
    if len(given) == 1 and None not in given:
        return given.pop()

    def reached(arm: Arm) -> float:
        return min((max((held for _, held in _held(r)), default=0) for r in arm.runs), default=0)

    by_model = defaultdict(list)
    for arm in baselines:
        by_model[arm.settings.get("model.name")].append(reached(arm))
    best = min(map(max, by_model.values()), default=0) or max(map(reached, arms))
    return math.floor(100 * best + 1e-9) / 100 or None


def clearly_cheapest(
    ranked: list[tuple[float, Arm]], target: float, links: list[Arm], noise_floor: float
) -> Arm | None:
    """Of the arms that reached it, with their mean joules. It must lead each of the others."""
    measure = energy_to(target)

    def paired(a: tuple[float, Arm], b: tuple[float, Arm]) -> int:
        # Runs of different groups met different drift, which their plain means still hold.
        ratios = pairing.log_ratios(a[1], b[1], measure, links).values
        return -1 if (sum(ratios) if ratios else a[0] - b[0]) < 0 else 1

    _, best = min(ranked, key=cmp_to_key(paired))
    # A twin is the same configuration under another name. Someone's own loops may hide differences.
    trained_here = best.record and best.record.engine
    rivals = [
        arm
        for _, arm in ranked
        if arm is not best and not (trained_here and arm.settings == best.settings)
    ]
    for rival in rivals:
        lead = stats.ratio(pairing.log_ratios(best, rival, measure, links).values)
        if not (lead and lead.p is not None and lead.p * len(rivals) < stats.ALPHA):
            return None
        if -lead.change <= noise_floor:
            return None
    return best if len(pairing.by_seed(best, measure)) > 1 else None
