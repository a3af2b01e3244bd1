"""An arm's means, made to agree with the changes that stand beside them.

They are of the seeds that its comparison uses, and its costs are on the first baseline's scale.
"""

import math
from functools import cache
from statistics import fmean

from e2am.analysis import pairing, stats
from e2am.analysis.arms import Arm
from e2am.analysis.cohorts import Cohort
from e2am.analysis.conditions import CARBON
from e2am.analysis.judged_energy import CUMULATIVE, judged_curve, judged_energy
from e2am.analysis.noise import Noise
from e2am.analysis.pairing import Measure, Seed
from e2am.analysis.stats import Spread
from e2am.energy import JOULES_PER_KWH
from e2am.results.record import Kind
from e2am.results.store import Run

# A smaller adjustment is only the difference between two ways of averaging repeats.
_NEGLIGIBLE = 1e-3
# Of a record's totals.
_SCORES = ("best_accuracy", "final_accuracy", "final_f1_score", "loss", "perplexity")
_COSTS = ("total_energy_j", "total_energy_kwh", "total_time_sec")


class Means:
    def __init__(
        self, cohort: Cohort, references: dict[str, Arm], anchor: Arm | None, noise: Noise
    ) -> None:
        """`references` has, by an arm's name, the baseline that it is compared with."""
        arms = cohort.arms
        self._anchor = None if arms[0].kind is Kind.IMPORTED else anchor
        self._seeds = {arm.name: {record.seed for record in arm.records} for arm in arms}
        self._references = references if self._anchor else {}
        self._keep_compared_seeds()
        self._matches = {
            arm.name: noise.match(arm, self._anchor)
            for arm in arms
            if self._anchor and arm is not self._anchor
        }
        # Most figures of an arm drift like one of a few measures.
        self._drift_factors = cache(self._find_drift_factors)
        # The names of the arms whose means are not plain ones, for each reason.
        self.through_controls: dict[str, None] = {}
        self.largest_drift = 0.0
        self.for_missing_seeds: dict[str, None] = {}
        # Where the runs' differ, the one at which all CO2 is stated.
        self.carbon_intensity: float | None = None
        records = [record for arm in [anchor, *arms] if arm for record in arm.records]
        intensities = [record.energy.carbon_intensity_g_per_kwh for record in records]
        if cohort.conditions[CARBON] and len(set(intensities)) > 1:
            self.carbon_intensity = intensities[0]

    def _keep_compared_seeds(self) -> None:
        used: dict[str, set[Seed]] = {}
        for name, reference in self._references.items():
            if common := self._seeds[name] & self._seeds[reference.name]:
                for side in (name, reference.name):
                    used.setdefault(side, set()).update(common)
        self.with_unused_seeds = [name for name in used if used[name] != self._seeds[name]]
        self._seeds |= used

    def total(self, arm: Arm, name: str) -> Spread | None:
        if name == "total_co2_kg":
            return self.cost(arm, self._co2_kg, pairing.total("total_energy_j"))
        if name in _COSTS:
            return self.cost(arm, pairing.total(name))
        if name in _SCORES:
            return self._score(arm, pairing.total(name))
        return stats.spread(list(self._values(arm, pairing.total(name)).values()))

    def _co2_kg(self, run: Run) -> float | None:
        totals = run.record.totals
        if self.carbon_intensity is None or totals.total_energy_j is None:
            return totals.total_co2_kg
        return totals.total_energy_j / JOULES_PER_KWH * self.carbon_intensity / 1000

    def _score(self, arm: Arm, measure: Measure) -> Spread | None:
        ours = self._values(arm, measure)
        theirs = self._values(self._references.get(arm.name, arm), measure)
        shift = 0.0
        if ours and ours.keys() < theirs.keys():
            shift = fmean(theirs.values()) - fmean(theirs[seed] for seed in ours)
            self.for_missing_seeds[arm.name] = None
        return stats.spread([value + shift for value in ours.values()])

    def cost(self, arm: Arm, measure: Measure, drifts_like: Measure | None = None) -> Spread | None:
        ours = self.costs(arm, measure, drifts_like)
        factor = self._for_missing_seeds(arm, drifts_like or measure)
        return stats.spread([value * factor for value in ours.values()])

    def costs(
        self, arm: Arm, measure: Measure, drifts_like: Measure | None = None
    ) -> dict[Seed, float]:
        """By seed, as if the machine had run as it did for the first baseline."""
        factors = self._drift_factors(arm, drifts_like or measure)
        return {seed: v * factors.get(seed, 1) for seed, v in self._values(arm, measure).items()}

    def curve(self, arm: Arm, column: str) -> list[tuple[float, float]]:
        """Mean (judged joules, score) by epoch, while every run lasts."""
        runs = [run for run in arm.runs if run.record.seed in self._seeds[arm.name]]
        drift = self._drift_factors(arm, judged_energy)
        missing_seeds = self._for_missing_seeds(arm, judged_energy)
        factors = [missing_seeds * drift.get(run.record.seed, 1) for run in runs]
        curve = []
        for epochs in zip(*map(judged_curve, runs), strict=False):
            if all(None not in (epoch.get(CUMULATIVE), epoch.get(column)) for epoch in epochs):
                joules = [e[CUMULATIVE] * factor for e, factor in zip(epochs, factors, strict=True)]
                curve.append((fmean(joules), fmean(epoch[column] for epoch in epochs)))
        return curve

    def _values(self, arm: Arm, measure: Measure) -> dict[Seed, float]:
        values = pairing.by_seed(arm, measure)
        return {seed: values[seed] for seed in values if seed in self._seeds[arm.name]}

    def _find_drift_factors(self, arm: Arm, measure: Measure) -> dict[Seed, float]:
        if not self._anchor:
            return {}
        ours, anchors = pairing.by_seed(arm, measure), pairing.by_seed(self._anchor, measure)
        factors = {}
        for seed, match in self._matches.get(arm.name, {}).items():
            ratio = match.log_ratio(measure)
            if ratio is not None and ours.get(seed) and anchors.get(seed):
                factor = math.exp(ratio) * anchors[seed] / ours[seed]
                if abs(factor - 1) > _NEGLIGIBLE:
                    factors[seed], self.through_controls[arm.name] = factor, None
                    if measure is judged_energy:
                        self.largest_drift = max(self.largest_drift, max(factor, 1 / factor) - 1)
        return factors

    def _for_missing_seeds(self, arm: Arm, measure: Measure) -> float:
        """How much dearer all of the reference's seeds are than those that this arm has."""
        ours = self._values(arm, measure)
        theirs = self.costs(self._references.get(arm.name, arm), measure)
        if not (ours and ours.keys() < theirs.keys() and all(theirs.values())):
            return 1.0
        self.for_missing_seeds[arm.name] = None
        return fmean(theirs.values()) / fmean(theirs[seed] for seed in ours)
