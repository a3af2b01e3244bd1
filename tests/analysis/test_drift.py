"""Neither drift nor other load passes for an effect, in whatever order the runs were made."""

import math

import numpy as np
import pytest
import scipy.stats

from e2am.analysis import cohorts, study
from e2am.analysis.comparison import Reason
from e2am.analysis.confounders import Confounder
from tests.support import drifting
from tests.support.drifting import comparisons, run

WOBBLE = (1.0, 1.002, 0.999, 1.001, 0.998)


def in_order(order, joules, **fields_by_name):
    """`order` is as in `a0 b0 b1 a1`, where `a` is the baseline, and `A` its control."""
    runs = []
    for at, (letter, seed) in enumerate(order.split()):
        name = "baseline" if letter in "aA" else letter
        fields = {"control": letter == "A", **fields_by_name.get(letter, {})}
        cost = joules[letter] * WOBBLE[int(seed)] ** (ord(letter) % 3)
        runs.append(run(name, int(seed), cost, at, **fields))
    return runs


APART, ALTERNATING = "a0 a1 a2 b0 b1 b2", "a0 b0 b1 a1 a2 b2"


@pytest.mark.parametrize(
    ("order", "allowance"),
    [
        (APART, 0.1),
        ("a0 a1 a2 b2 b1 b0", 0.1),
        ("a0 a1 b0 b1 a2 b2 b3 a3 a4 b4", 0.04),
        ("a0 a1 b1 b0", 0.1),
        (ALTERNATING, None),
        ("a0 b0 a1 b1 a2 b2", None),
        ("a0 c0 b0 b1 c1 a1 c2 a2 b2", None),
        ("a0 a1 a2 b0 A0 A1 b1 b2 A2", None),
    ],
)
def test_only_runs_that_did_not_alternate_get_an_allowance(order, allowance):
    found = comparisons(in_order(order, {"a": 100, "A": 100, "b": 93, "c": 100}))["b"]
    assert found.drift_allowance == pytest.approx(allowance)
    assert found.verdict == ("cannot tell" if allowance else "saves")
    assert (found.reason is Reason.NOT_ALTERNATED) == bool(allowance)


def test_the_allowance_is_a_normal_error_beside_the_seeds_own():
    energy = comparisons(in_order(APART, {"a": 100, "b": 60}))["b"].energy
    expected = scipy.stats.norm.interval(0.95, math.log(0.6), 0.1)
    assert [energy.low, energy.high] == pytest.approx(np.expm1(expected), abs=0.001)


def test_a_large_saving_keeps_its_verdict_unless_repeats_show_more_drift():
    assert comparisons(in_order(APART, {"a": 100, "b": 60}))["b"].verdict == "saves"
    days_later = [run("b", seed, 60, 1000 + seed) for seed in range(3)]
    found = comparisons(in_order("a0 a1 a2", {"a": 100}) + days_later)["b"]
    assert (found.verdict, found.drift_allowance) == ("saves", 0.15)
    repeats = [run("baseline", seed, 150, seed - 100) for seed in range(3)]
    found = comparisons(repeats + in_order(APART, {"a": 100, "b": 70}))["b"]
    assert found.drift_allowance == pytest.approx(math.log(1.5), abs=0.01)
    assert found.verdict == "cannot tell"


def test_a_control_without_turns_takes_the_drift_out():
    order = "a0 c0 c1 a1 a2 c2 b0 A0 A1 b1 b2 A2"
    runs = in_order(order, {"a": 100, "c": 50, "A": 91, "b": 91})
    (found,) = study.analyse_all(cohorts.gather(runs))
    later, baseline, _ = found.variants
    assert later.vs_baseline.verdict == "no difference"
    assert later.figures["total_energy_j"].mean == pytest.approx(100, rel=0.005)
    assert baseline.figures["total_energy_j"].mean == pytest.approx(100, rel=0.005)
    (against_c,) = study.analyse_all(cohorts.gather(runs), baseline="c")
    through = against_c.variants[0].vs_baseline
    assert (through.energy.change, through.drift_allowance) == (pytest.approx(1, abs=0.01), None)


@pytest.mark.parametrize("order", [APART, ALTERNATING])
@pytest.mark.parametrize("load", [{"other_load_cores": 1.8}, {"other_gpu_processes": 1}])
def test_a_change_that_other_load_could_have_made_gets_no_verdict(order, load):
    loads = {"b": {"totals": load}, "a": {"totals": dict.fromkeys(load, 0)}}
    found = comparisons(in_order(order, {"a": 100, "b": 174.7}, **loads))["b"]
    assert (found.verdict, found.reason) == ("cannot tell", Confounder.OTHER_LOAD)
    assert found.more_seeds is None
    in_spite_of_it = comparisons(in_order(order, {"a": 100, "b": 60}, **loads))["b"]
    assert in_spite_of_it.verdict == "saves"


def test_one_quiet_seed_hides_no_load_and_a_grid_claims_nothing_from_it():
    def made(x, y, seed):
        is_loaded = x and y and seed
        totals = {"other_load_cores": 2.0 if is_loaded else 0.0}
        joules, settings = (175 if is_loaded else 100) + x + seed / 10, {"train": {"x": x, "y": y}}
        return run("v", seed, joules, 4 * seed + 2 * x + y, totals=totals, config=settings)

    runs = [made(x, y, seed) for seed in range(5) for x in (0, 1) for y in (0, 1)]
    (found,) = study.analyse_all(cohorts.gather(runs))
    assert found.variants[-1].vs_baseline.reason == Confounder.OTHER_LOAD
    assert [effect.energy.low for effect in found.effects] == [None] * 3


def test_a_smaller_share_of_a_busy_processor_is_no_saving():
    span = {"began": 0, "ended": 1, "counters": ["cpu"], "billed_by_share": ["cpu"]}
    busy = {"totals": {"other_load_cores": 1}, "energy": {"source": "cpu:rapl", "spans": [span]}}
    runs = in_order(ALTERNATING, {"a": 100, "b": 50}, b=busy, a={"totals": {"other_load_cores": 0}})
    assert comparisons(runs)["b"].reason == Confounder.OTHER_LOAD


def test_a_steady_drift_is_no_effect_where_one_variant_always_comes_second():
    def verdict(factor):
        names = ["baseline", "b"] * 3
        costs = [100 * 0.97**at * (factor if at % 2 else 1) for at in range(6)]
        return comparisons([run(n, at // 2, costs[at], at) for at, n in enumerate(names)])["b"]

    assert (verdict(1).verdict, verdict(1).reason) == ("cannot tell", Confounder.STEADY_DRIFT)
    assert (verdict(0.8).verdict, verdict(1.1).verdict) == ("saves", "costs")


@pytest.mark.parametrize(
    ("field", "reason"),
    [("overlapped", Confounder.SHARED_COUNTER), ("passive_waits", Confounder.WAIT_POLICY)],
)
def test_runs_that_were_metered_otherwise_are_not_judged(field, reason):
    found = comparisons(in_order(ALTERNATING, {"a": 100, "b": 180}, b={field: True}))["b"]
    assert (found.verdict, found.reason) == ("cannot tell", reason)


def test_nothing_is_the_cheapest_for_having_met_a_faster_machine():
    def cheapest(order):
        runs = in_order(order, {"a": 100, "b": 91})
        for record, epochs in runs:
            spent = record.totals.total_energy_j
            epochs.append({"epoch": 1, "val_accuracy": 0.8, "cumulative_energy_j": spent})
        return study.analyse_all(cohorts.gather(runs))[0].cheapest

    assert (cheapest(APART), cheapest(ALTERNATING)) == (None, "b")


def test_a_grids_effects_allow_for_drift_too():
    cells = [(x, y) for x in (0, 1) for y in (0, 1)]
    runs = [
        run("v", seed, 100 - 9 * x + seed / 100, 3 * n + seed, config={"train": {"x": x, "y": y}})
        for n, (x, y) in enumerate(cells)
        for seed in range(3)
    ]
    (found,) = study.analyse_all(cohorts.gather(runs))
    assert len(found.effects) == 3 and all(e.energy.low < 0 < e.energy.high for e in found.effects)


def test_three_seeds_in_turns_find_five_per_cent_among_eight_variants():
    assert drifting.rates(40, "in turns", factor=0.95)["found"] >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize("order", drifting.ORDERS)
def test_simulated_studies_keep_their_error_rates_beside_a_noisy_variant(order):
    """The limits are three standard errors beyond 95% and 5%. The benchmark runs more."""
    rates = drifting.rates(500, order, noisier=5)
    assert rates["covered"] >= 0.92 and rates["false"] <= 0.08
