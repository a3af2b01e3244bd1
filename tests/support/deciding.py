"""Simulated studies that add seeds until they are decided, by the product's own loop."""

import math
from collections import Counter
from types import SimpleNamespace

import numpy as np

from e2am.analysis import cohorts, rounds, study
from e2am.analysis.arms import Arm
from e2am.analysis.comparison import DEFAULT_MARGIN
from e2am.analysis.looks import LOOKS, Standings, has_verdict
from e2am.analysis.quality import ACCURACY
from tests.support import drifting


class Machine:
    """Runs take turns, so each seed's drift is common to them. `v1` may be the noisier."""

    def __init__(self, random, factors, noisier=1.0):
        self.random, self.noisier, self.runs = random, noisier, {}
        self.factors = {"baseline": 1.0} | {f"v{n}": f for n, f in enumerate(factors, 1)}
        self.groups = 0

    def run(self, seeds, names=None):
        for seed in seeds:
            if not (left := [n for n in names or self.factors if (n, seed) not in self.runs]):
                continue
            self.groups += 1
            drift = self.random.normal(0, drifting.DRIFT)
            for name in left:
                noise = self.random.normal(
                    0, drifting.NOISE * (self.noisier if name == "v1" else 1)
                )
                joules = 1e5 * self.factors[name] * math.exp(drift + noise)
                self.runs[name, seed] = drifting.run(
                    name, seed, joules, self.groups, turn_group=f"g{self.groups}"
                )

    def analyse(self, question=has_verdict):
        self.studies = study.analyse_all(cohorts.gather(self.runs.values()), question=question)
        return self.studies

    @property
    def compared(self):
        """As of the last analysis."""
        return {v.name: v.vs_baseline for v in self.studies[0].variants if v.vs_baseline}

    @property
    def seeds(self):
        return Counter(name for name, _ in self.runs)

    def fixed(self, seeds):
        self.run(range(seeds))
        self.analyse()
        return self

    def until_decided(self, limit, first_seeds=(0, 1, 2), question=has_verdict):
        for step in rounds.rounds(limit, first_seeds, lambda: self.analyse(question), question):
            self.run(step.seeds, step.arms and [arm.name for arm in step.arms])
            for run in self.runs.values():
                run.record.looks = LOOKS
        return self

    def quickly_until_decided(self, limit):
        """The same, several times as fast: each look is judged once, and no means are made."""
        arms = {name: Arm("custom", name, name, {}, frozenset(), None) for name in self.factors}
        baseline, *others = arms.values()
        pairs = [(arm, baseline) for arm in others]
        standings = Standings(pairs, ACCURACY, DEFAULT_MARGIN, has_verdict)
        looks = iter(LOOKS)

        def analyse():
            for name, arm in arms.items():
                arm.runs = [run for (its_name, _), run in self.runs.items() if its_name == name]
                arm.record = arm.runs[0].record
                arm.record.looks = LOOKS
            standings.take(next(looks))
            variants = [
                SimpleNamespace(name=arm.name, vs_baseline=standings.found[n], vs_previous=None)
                for n, arm in enumerate(others)
            ]
            self.studies = [SimpleNamespace(arms=arms.values(), variants=variants)]
            return self.studies

        for step in rounds.rounds(limit, [0, 1, 2], analyse):
            self.run(step.seeds, step.arms and [arm.name for arm in step.arms])
        return self


def is_false(verdict, factor):
    return {
        "saves": factor >= 1,
        "costs": factor <= 1,
        "no difference": abs(factor - 1) > DEFAULT_MARGIN,
        "cannot tell": False,
    }[verdict]


def rates(studies, procedure, factors, noisier=1.0, seed=0):
    """`procedure` runs one study on a `Machine`. The figures are means over the studies."""
    random, rows = np.random.default_rng(seed), []
    for _ in range(studies):
        machine = Machine(random, factors, noisier)
        procedure(machine)
        found = [(pair, machine.factors[name]) for name, pair in machine.compared.items()]
        covered = [pair.energy.low <= factor - 1 <= pair.energy.high for pair, factor in found]
        rows.append(
            {
                "false": any(is_false(pair.verdict, factor) for pair, factor in found),
                "covered": np.mean(covered),
                "v1 covered": covered[0],
                "decided": all(has_verdict(pair) for pair, _ in found),
                "runs": len(machine.runs),
            }
        )
    return {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}
