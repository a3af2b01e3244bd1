"""The main effects and two-way interactions of a full grid."""

import math
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

from e2am.analysis import confounders, pairing, stats
from e2am.analysis.arms import Arm, by_value, leading_keys, shown, varying_keys
from e2am.analysis.judged_energy import judged_energy
from e2am.analysis.means import Means
from e2am.analysis.noise import Noise
from e2am.analysis.pairing import Seed
from e2am.analysis.quality import ACCURACY, Quality

Cell = tuple[str, ...]


class Level(NamedTuple):
    """A setting's value, beside the baseline's."""

    key: str
    value: str
    baseline: str


@dataclass
class GridEffect:
    """One setting's, averaged over the others. Of two, what they do beyond their main effects."""

    levels: list[Level]
    energy: stats.Effect | None
    accuracy: stats.Effect | None
    # In what the study is scored by.
    quality: stats.Effect | None

    @property
    def is_interaction(self) -> bool:
        return len(self.levels) > 1


def _with_switches(arms: list[Arm]) -> list[Arm]:
    """A technique that is off has no settings, but here that is one of its levels."""
    switches = {f"techniques.{name}.enabled": False for arm in arms for name in arm.techniques}
    return [replace(arm, settings=switches | arm.settings) for arm in arms]


def grid_effects(
    arms: list[Arm], baseline: Arm, noise: Noise, means: Means, quality: Quality
) -> list[GridEffect]:
    """Empty unless two settings or more were run in every combination, once each."""
    given, given_baseline = arms, baseline
    *arms, baseline = _with_switches([*arms, baseline])
    keys = leading_keys(arms, varying_keys(arms))

    def cell(arm: Arm) -> Cell:
        return tuple(shown(arm.settings.get(key)) for key in keys)

    cells = {cell(arm): arm for arm in arms if arm.runs and not (arm.diverged or arm.failed)}
    values: list[list[Any]] = [[arm.settings.get(key) for arm in arms] for key in keys]
    levels = [list(dict.fromkeys(map(shown, sorted(column, key=by_value)))) for column in values]
    if len(keys) < 2 or not len(arms) == len(cells) == math.prod(map(len, levels)):
        return []
    first = cell(baseline)
    log_joules = {
        place: {s: math.log(j) for s, j in means.costs(arm, judged_energy).items() if j > 0}
        for place, arm in cells.items()
    }
    others = [arm for arm in given if arm is not given_baseline]
    is_confounded = any(_has_another_cause(arm, given_baseline, noise) for arm in others)
    drift = max(noise.allowance(noise.match(arm, given_baseline)) for arm in others)
    changes = [(n, level) for n in range(len(keys)) for level in levels[n] if level != first[n]]
    pairs = [(a, b) for a, b in combinations(changes, 2) if a[0] != b[0]]
    effects = []
    for term in [*((change,) for change in changes), *pairs]:
        inside = [c for c in cells if all(c[n] in (level, first[n]) for n, level in term)]
        # Plus where an even number of the term's settings is at its first level.
        signs = {c: (-1) ** sum(c[n] == first[n] for n, _ in term) * 2 ** len(term) for c in inside}
        # An interaction is the difference of two changes, which drift independently.
        energy = stats.ratio(_contrast(log_joules, signs), drift=drift * math.sqrt(len(term)))
        if energy and is_confounded:
            energy = stats.Effect(energy.change)
        accuracy, score = (
            stats.difference(_contrast(_scores(cells, kind), signs)) for kind in (ACCURACY, quality)
        )
        changed = [Level(keys[n], level, first[n]) for n, level in term]
        effects.append(GridEffect(changed, energy, accuracy, score))
    return effects


def _has_another_cause(arm: Arm, baseline: Arm, noise: Noise) -> bool:
    matches = noise.match(arm, baseline)
    ratios = pairing.log_ratios(matches, judged_energy)
    cause = confounders.in_circumstances(matches, fmean(ratios)) if ratios else None
    # A trend explains a small change by chance, and such a change moves no effect much.
    is_harmless = cause in (None, confounders.Confounder.STEADY_DRIFT)
    return bool(confounders.in_readings(arm, baseline)) or not is_harmless


def _scores(cells: dict[Cell, Arm], quality: Quality) -> dict[Cell, dict[Seed, float]]:
    return {cell: pairing.by_seed(arm, pairing.total(quality.total)) for cell, arm in cells.items()}


def _contrast(values: dict[Cell, dict[Seed, float]], weights: dict[Cell, int]) -> list[float]:
    """One value for each seed that every cell has."""
    seeds = set.intersection(*(set(values[cell]) for cell in weights))
    return [fmean(w * values[cell][seed] for cell, w in weights.items()) for seed in seeds]
