"""Studies that add seeds until they are decided: their looks, their rounds and their errors."""

import math
from operator import methodcaller

import numpy as np
import pytest
import scipy.stats

from e2am.analysis import cohorts, rounds, stats, study
from e2am.analysis.comparison import Reason
from e2am.analysis.looks import LOOKS
from e2am.results import sharing
from e2am.results.record import Look
from tests.support import deciding, drifting, simulated


def machine(*factors, noisier=1.0, seed=0):
    return deciding.Machine(np.random.default_rng(seed), factors, noisier)


def runs_with(changes, seeds=None, looks=LOOKS, **fields):
    """By variant, each seed's log-ratio to the baseline."""
    count = max(map(len, changes.values()))
    return [
        drifting.run(
            name, seed, 1e5 * math.exp(value), at, turn_group=f"g{at}", looks=looks, **fields
        )
        for name, values in ({"baseline": [0] * count} | changes).items()
        for at, (seed, value) in enumerate(zip(seeds or range(count), values, strict=False))
    ]


def next_round(runs):
    steps = rounds.rounds(12, [0, 1, 2], lambda: study.analyse_all(cohorts.gather(runs)))
    next(steps)
    step = next(steps, None)
    return step and [arm.name for arm in step.arms]


OPEN = [0.0, 0.03, 0.06]


def test_the_looks_share_the_five_percent():
    assert sum(look.alpha for look in LOOKS) == pytest.approx(stats.ALPHA)


@pytest.mark.parametrize(
    ("looks", "level", "seeds"),
    [([], 0.95, 7), (LOOKS, 0.99, 5), ([Look(seeds=6, alpha=0.02)], 0.98, 6)],
)
def test_an_interval_is_that_of_the_stored_plans_last_look(looks, level, seeds):
    changes = [0.01, 0.05, -0.03, 0.02, 0.04, -0.05, 0.3]
    runs = runs_with({"v": changes}, looks=looks)
    oracle = scipy.stats.ttest_1samp(changes[:seeds], 0).confidence_interval(level)
    for version in (runs, sharing.share(runs)):
        found = drifting.comparisons(version)["v"]
        assert (found.energy.low, found.energy.high) == pytest.approx(np.expm1(oracle))
        assert found.seeds == seeds


def test_a_verdict_stays_whatever_later_seeds_bring():
    early = {"v": [0.1, 0.101, 0.102], "w": [0.0, 0.01, 0.02]}
    first = drifting.comparisons(runs_with(early))["v"]
    later = {"v": [*early["v"], -0.3, 0.3], "w": [*early["w"], 0.5, -0.5]}
    assert first.verdict == "costs"
    assert drifting.comparisons(runs_with(later))["v"] == first


def test_more_seeds_narrow_an_interval_that_was_decided():
    found = drifting.comparisons(runs_with({"v": [0.1, 0.101, 0.102, 0.1, 0.101]}))["v"]
    assert (found.verdict, found.seeds) == ("costs", 5)


def test_a_lower_seed_that_comes_later_waits_for_the_next_look():
    found = drifting.comparisons(runs_with({"v": [*OPEN, 0.9]}, seeds=[7, 42, 1234, 0]))["v"]
    assert found.energy.change == pytest.approx(math.expm1(0.03))


def test_there_is_no_verdict_before_the_first_look():
    found = drifting.comparisons(runs_with({"v": [0.5, 0.5001]}))["v"]
    assert (found.verdict, found.reason) == ("cannot tell", Reason.BEFORE_FIRST_LOOK)


def test_no_difference_is_corrected_for_the_number_of_comparisons():
    far = [-0.0016, 0.0, 0.0016]
    assert drifting.comparisons(runs_with({"v": far}))["v"].verdict == "no difference"
    found = drifting.comparisons(runs_with({f"v{n}": far for n in range(20)}))["v0"]
    assert (found.verdict, found.reason) == ("cannot tell", Reason.AFTER_CORRECTION)


def test_only_the_open_variants_and_their_baseline_go_on():
    done = machine(1, 1.015, 1.3).until_decided(30, first_seeds=[42, 7])
    verdicts = [pair.verdict for pair in done.compared.values()]
    assert verdicts[::2] == ["no difference", "costs"] and verdicts[1] != "cannot tell"
    assert done.seeds["v3"] == 3 < done.seeds["v2"] <= done.seeds["baseline"]
    assert [seed for name, seed in done.runs if name == "baseline"][:5] == [42, 7, 43, 44, 45]


def test_a_limit_is_kept_and_raising_it_gives_the_same_study():
    raised = machine(1.02, noisier=9).until_decided(7)
    assert raised.seeds["v1"] == 5
    assert raised.until_decided(20).compared == machine(1.02, noisier=9).until_decided(20).compared
    assert raised.seeds["v1"] > 5


def test_another_question_adds_seeds_past_a_verdict():
    def is_clear_of_the_limit(pair):
        return not pair.energy.low <= 0.29 <= pair.energy.high

    assert machine(1.3).until_decided(100).seeds["v1"] == 3
    asked = machine(1.3).until_decided(100, question=is_clear_of_the_limit)
    assert asked.seeds["v1"] > 3 and asked.compared["v1"].energy.low > 0.29


@pytest.mark.parametrize("fault", ["diverged", "shared counter", "apart", "missing seed"])
def test_no_seed_is_spent_where_none_can_help(fault):
    runs = runs_with({"v": OPEN})
    assert next_round(runs) == ["baseline", "v"]
    if fault == "diverged":
        runs.append(drifting.run("v", 3, 1, 3, status="diverged"))
    elif fault == "shared counter":
        runs[-1].record.overlapped = True
    elif fault == "missing seed":
        runs.pop()
    else:
        runs = [
            drifting.run(r.variant_name, r.seed, r.totals.total_energy_j, at, looks=LOOKS)
            for at, (r, _) in enumerate(runs)
        ]
    assert next_round(runs) is None


def test_an_open_step_takes_its_previous_step_and_its_baseline_along():
    joules = {
        "C0_baseline": [1000] * 3,
        "C1_cache": [500, 502, 504],
        "C2_cache_amp": [500, 510, 520],
        "C3_cache_amp_gradaccum": [100, 101, 102],
    }
    runs = [
        simulated.run(name, seed, value, looks=LOOKS)
        for name, values in joules.items()
        for seed, value in enumerate(values)
    ]
    assert next_round(runs) == list(joules)[:3]


@pytest.mark.parametrize("seed", range(3))
def test_the_quick_simulation_is_the_whole_analysis(seed):
    quick, whole = (machine(1, 1.015, 1.1, noisier=2, seed=seed) for _ in range(2))
    assert quick.quickly_until_decided(12).compared == whole.until_decided(12).compared
    assert quick.seeds == whole.seeds


def test_looking_often_makes_few_false_verdicts():
    """A twin so noisy that most studies take every look."""
    found = deciding.rates(200, methodcaller("quickly_until_decided", 12), [1], noisier=8)
    assert found["runs"] > 20
    assert found["false"] <= 0.05 and found["covered"] >= 0.95
