"""Verdicts on runs that took turns, on a simulated machine whose speed drifts."""

import math

import numpy as np
import pytest
import scipy.signal
import scipy.stats

from e2am.analysis import cohorts, study
from e2am.report import caveats
from tests.support import simulated

M0, M1, M3, M4 = "M0_baseline_fp32", "M1_cache_only", "M3_grad_accum_only", "M4_l1_sparsity_only"
M6, C0 = "M6_eag_only", "C0_baseline"
NAMES, TURNS = (M0, M1, M3, M4, C0), 300


def run(name, seed, joules, group="g", **fields):
    fields = {"train": {"epochs": 1}, "turn_group": group and f"{group}{seed}", **fields}
    return simulated.run(name, seed, joules, epochs=1, **fields)


def drifting_study(random, factors, in_turns=True, seeds=3):
    """A turn's cost wanders by 15%, with a memory of a whole run, and jitters by 5% besides."""
    steps = random.normal(0, 0.15 * math.sqrt(2 / TURNS), seeds * len(NAMES) * TURNS)
    drift = scipy.signal.lfilter([1], [1, -(1 - 1 / TURNS)], steps)
    costs = np.exp(drift + random.normal(0, 0.05, len(drift))).reshape(seeds, -1)
    runs = []
    for seed in range(seeds):
        if in_turns:
            totals = random.permuted(costs[seed].reshape(TURNS, -1), axis=1).sum(0)
        else:
            totals = random.permutation(costs[seed].reshape(-1, TURNS).sum(1))
        for name, joules in zip(NAMES, totals, strict=True):
            runs.append(run(name, seed, joules * factors.get(name, 1), "g" if in_turns else None))
    return runs


def compared(runs):
    (only,) = study.analyse_all(cohorts.gather(runs))
    return {variant.name: variant.vs_baseline for variant in only.variants if variant.vs_baseline}


@pytest.mark.parametrize("in_turns", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_intervals_cover_the_truth_and_no_effect_seldom_saves(in_turns):
    random = np.random.default_rng(0)
    studies = [compared(drifting_study(random, {}, in_turns)).values() for _ in range(250)]
    covered = [pair.energy.low < 0 < pair.energy.high for pairs in studies for pair in pairs]
    assert 0.935 <= np.mean(covered) < 0.99
    assert np.mean([any(pair.verdict == "saves" for pair in pairs) for pairs in studies]) <= 0.05


def test_turns_find_a_planted_cost_that_runs_one_after_another_miss():
    random = np.random.default_rng(1)
    turns, apart = (
        [compared(drifting_study(random, {M4: 1.05}, in_turns)) for _ in range(40)]
        for in_turns in (True, False)
    )
    assert np.mean([pairs[M4].verdict == "costs" for pairs in turns]) >= 0.9
    assert np.mean([pairs[M4].energy.low < 0.05 < pairs[M4].energy.high for pairs in turns]) >= 0.9
    assert np.mean([pairs[M1].verdict == "no difference" for pairs in turns]) >= 0.8
    assert np.mean([pairs[M4].verdict == "cannot tell" for pairs in apart]) >= 0.9
    assert all(pairs[M1].more_seeds for pairs in apart if pairs[M1].verdict == "cannot tell")


def test_the_pooled_error_is_that_of_a_two_way_analysis_of_variance():
    logs = np.array([[0, 0.010, -0.008], [0.02, 0.025, 0.016], [0.11, 0.1, 0.09], [0, 0.02, 0.01]])
    runs = [run(NAMES[n], s, math.exp(logs[n, s])) for n in range(4) for s in range(3)]
    residuals = logs - logs.mean(0) - logs.mean(1, keepdims=True) + logs.mean()
    error = math.sqrt(2 * (residuals**2).sum() / 6 / 3)
    expected = scipy.stats.t.interval(0.95, 6, (logs[1] - logs[0]).mean(), error)
    energy = compared(runs)[M1].energy
    assert [energy.low, energy.high] == pytest.approx(np.expm1(expected))


def test_a_variant_that_stops_early_or_scatters_more_keeps_its_own_interval():
    runs = drifting_study(np.random.default_rng(0), {})
    baseline = [r.record.totals.total_energy_j for r in runs if r.record.variant_name == M0]
    for seed, joules in enumerate(baseline):
        runs.append(run(M6, seed, joules * (0.5 + seed / 1000), totals={"epochs_run": 0}))
        runs.append(run("M5_adaptive_lr_only", seed, joules * (1 + seed / 10)))
    degrees = {name[:2]: pair.degrees_of_freedom for name, pair in compared(runs).items()}
    assert degrees == {"M1": 10, "M3": 10, "M4": 10, "M5": 2, "M6": 2}


def test_controls_carry_a_comparison_across_groups_and_count_in_no_mean():
    runs = []
    for seed, (early, late) in enumerate([(100, 150), (110, 70), (90, 200)]):
        runs += [run(C0, seed, early), run("C1_cache", seed, 0.9 * early)]
        runs += [
            run(C0, seed, late, "h", control=True),
            run("C2_cache_amp", seed, 0.45 * late, "h"),
        ]
    (only,) = study.analyse_all(cohorts.gather(runs))
    baseline, _, added = only.variants
    assert (baseline.runs, baseline.figures["total_energy_j"].mean) == (3, 100)
    assert (added.vs_baseline.energy.change, added.vs_baseline.in_turns) == (
        pytest.approx(-0.55),
        True,
    )
    assert (added.vs_previous.energy.change, added.vs_previous.in_turns) == (
        pytest.approx(-0.5),
        True,
    )


def test_the_noise_floor_is_from_twins_that_shared_a_group():
    runs = [run(M0, s, 100) for s in range(3)] + [run(C0, s, 101) for s in (0, 1)]
    (only,) = study.analyse_all(cohorts.gather([*runs, run(C0, 2, 150, "other")]))
    assert only.noise.twins.gap == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("kept_sec", "launch", "in_turns"),
    [(0.52, "a", True), (0.1, "a", False), (None, "a", False), (0.5, "b", False)],
)
def test_runs_that_resumed_apart_did_not_share_their_drift(kept_sec, launch, in_turns):
    def resumed(name, kept, launch):
        cut = {"resumed_from_epoch": 0, "lost": {}, "restart": {}}
        return run(
            name, 0, 70, interruptions=[cut | {"kept_time_sec": kept, "resumed_with": launch}]
        )

    assert compared([resumed(M0, 0.5, "a"), resumed(M1, kept_sec, launch)])[M1].in_turns == in_turns


def test_repeats_buy_no_degrees_of_freedom():
    noise = np.random.default_rng(0)
    runs = [run(n, s, noise.normal(100), g) for n in (M0, M4) for s in range(3) for g in "abcd"]
    assert compared(runs)[M4].degrees_of_freedom == 2


def test_a_variant_that_met_a_faster_machine_is_not_the_cheapest():
    runs = [run(M0, seed, 100) for seed in range(3)]
    runs += [run(M0, seed, 80, "h", control=True) for seed in range(3)]
    runs += [run(M4, seed, 84, "h") for seed in range(3)]
    (only,) = study.analyse_all(cohorts.gather(runs))
    assert only.cheapest == M0


def test_the_notes_say_how_far_the_groups_drifted_apart():
    runs = [run(M0, seed, 100) for seed in range(3)]
    runs += [run(M0, seed, 100 + 10 * seed, "h", control=True) for seed in range(3)]
    runs += [run(C0, seed, 1.01 * (100 + 10 * seed), "h") for seed in range(3)]
    (only,) = study.analyse_all(cohorts.gather(runs))
    notes = " ".join(caveats.notes(only, only))
    assert "within one group, controls included, differ in energy by 1.0%" in notes
    assert "differed by up to 20.0% between groups" in notes


def test_runs_that_were_billed_for_two_tests_are_named():
    early_best = {"totals": {"best_epoch": 1, "epochs_run": 2}}
    runs = [run(M0, seed, 100, **early_best) for seed in range(2)]
    runs += [run(M1, 0, 100, **early_best, second_test={"energy_j": 5}), run(M4, 0, 100)]
    (only,) = study.analyse_all(cohorts.gather(runs))
    (note,) = (
        note for note in caveats.notes(only, only) if "second pass over the test set" in note
    )
    assert note.endswith(f": {M0} (2 runs).")


def test_the_seeds_that_are_asked_for_do_settle_it():
    """Three seeds that show the true effect and scatter exactly, and then as many as they ask."""

    def verdict(changes):
        runs = [run(M0, seed, 100, None) for seed in range(len(changes))]
        runs += [run(M4, seed, 100 * math.exp(change), None) for seed, change in enumerate(changes)]
        return compared(runs)[M4]

    seeds, random = 3 + verdict([0.0, 0.05, 0.1]).more_seeds, np.random.default_rng(0)
    settled = [verdict(random.normal(0.05, 0.05, seeds)).verdict == "costs" for _ in range(100)]
    assert np.mean(settled) == pytest.approx(0.8, abs=0.12)
