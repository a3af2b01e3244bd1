import json
import math

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from e2am.analysis import cohorts, study
from e2am.analysis.comparison import Reason
from e2am.analysis.confounders import Confounder
from e2am.commands import report
from e2am.report import caveats, plots, wording
from tests.support import simulated
from tests.support.simulated import run


def test_recipes_are_compared_by_their_energy_to_an_accuracy(capsys):
    def recipe(name, model, joules, accuracy, epochs):
        fields = {"method_group": "recipes", "model_name": model, "train": {"epochs": epochs}}
        return [simulated.run(name, seed, joules + seed, accuracy, **fields) for seed in range(3)]

    runs = recipe("decayed_baseline", "big", 900, 0.6, 6) + recipe("green", "big", 1000, 0.8, 6)
    simulated.save(runs + recipe("green", "small", 200, 0.9, 8))
    report.main(["--json", "--target", "0.79"])
    (found,) = json.loads(capsys.readouterr().out)["sets"]
    costs = {
        v["name"]: v["energy_to_target_j"] and v["energy_to_target_j"]["mean"]
        for v in found["variants"]
    }
    assert costs == {"decayed_baseline (big)": None, "green (big)": 1001, "green (small)": 201}
    assert found["cheapest"] == "green (small)"
    assert [bool(v["vs_baseline"]) for v in found["variants"]] == [False, True, False]


BASE, AMP, CACHE = "M0_baseline_fp32", "M2_amp_only", "M1_cache_only"


def analyse(runs, **options):
    return study.analyse_all(cohorts.gather(runs), **options)


def variants(runs, **options):
    (found,) = analyse(runs, **options)
    return {variant.name: variant for variant in found.variants}


def test_revisions_of_a_recipe_are_never_pooled_even_with_the_same_settings():
    runs = [run("green", seed, method_group="recipes") for seed in range(5)]
    for record, _ in runs[2:]:
        record.config["variant"] = {"name": "green", "revision": 2}
    assert list(variants(runs)) == ["green (revision=1)", "green (revision=2)"]


def arm(name, joules, accuracies=(0.8, 0.8, 0.8), **fields):
    pairs = enumerate(zip(joules, accuracies, strict=False))
    return [run(name, seed, j, a, **fields) for seed, (j, a) in pairs]


BASELINE = arm(BASE, [1000, 1100, 900])


def test_changes_match_scipys_paired_test():
    ours, scores = [520, 560, 440], [0.81, 0.79, 0.83]
    found = variants(BASELINE + arm(AMP, ours, scores)[::-1])[AMP].vs_baseline
    oracle = scipy.stats.ttest_rel(np.log(ours), np.log([1000, 1100, 900]))
    assert found.energy.p == pytest.approx(oracle.pvalue)
    assert [found.energy.low, found.energy.high] == pytest.approx(
        np.expm1(oracle.confidence_interval())
    )
    interval = scipy.stats.ttest_rel(scores, [0.8] * 3).confidence_interval()
    assert (found.accuracy.low, found.accuracy.high) == pytest.approx(tuple(interval))


def test_a_sweep_over_settings_is_compared_with_the_default():
    sweep = arm("custom_none", [1000, 1100, 900], train={"batch_size": 32})
    small, default = variants(sweep + arm("custom_none", [500, 555, 449])).values()
    found = small.vs_baseline
    assert (found.reference, found.verdict, found.confounded_by) == (default.name, "costs", [])


def test_intervals_cover_the_truth_95_percent_of_the_time():
    random, covered = np.random.default_rng(0), []
    factors = {"amp": 0.55, "l1": 1.1, "grad_accum": 0.9}
    for _ in range(100):
        for name, variant in variants(simulated.study(random, factors, epochs=1)).items():
            if found := variant.vs_baseline:
                on = simulated.VARIANTS[name]["techniques"]
                truth = math.prod(factors.get(technique, 1) for technique in on) - 1
                covered.append(
                    [
                        found.energy.low < truth < found.energy.high,
                        found.accuracy.low < 0 < found.accuracy.high,
                    ]
                )
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.02)


@pytest.mark.slow
def test_studies_without_an_effect_seldom_show_a_saving():
    random = np.random.default_rng(1)

    def any_saving():
        found = variants(simulated.study(random, epochs=1)).values()
        return any(
            c and "saves" in c.verdict for v in found for c in (v.vs_baseline, v.vs_previous)
        )

    assert np.mean([any_saving() for _ in range(200)]) <= 0.05


@pytest.mark.parametrize(
    ("runs", "verdict", "reason"),
    [
        (arm(AMP, [500, 555, 449]), "saves", None),
        (arm(AMP, [500, 555, 449], [0.7, 0.71, 0.69]), "saves but is less accurate", None),
        (arm(AMP, [500, 555, 449], [0.1, 0.7, 0.6]), "saves", "may be less accurate"),
        (arm(AMP, [1500, 1660, 1349]), "costs", None),
        (arm(AMP, [900, 1200, 880]), "cannot tell", None),
        (arm(AMP, [1001, 1098, 902]), "no difference", "within 2%"),
        (arm(AMP, [990, 1089, 891]), "no difference", "within 2%"),
        (
            arm(AMP, [1001, 1098, 902], [0.7, 0.71, 0.7]),
            "no difference",
            "within 2%, but less accurate",
        ),
        (arm(AMP, [500, 555, 449], inactive=["amp"]), "did not act", "amp"),
        (arm(AMP, [500]), "cannot tell", "one seed"),
        (arm(AMP, [500]) + arm(AMP, [501]) + arm(AMP, [499]), "cannot tell", "one seed"),
        ([run(AMP, 7), run(AMP, 8)], "cannot tell", "no seed in common"),
        (arm(AMP, [None] * 3), "cannot tell", "no energy reading"),
        (arm(AMP, [0.0] * 3), "cannot tell", "no energy reading"),
        ([*arm(AMP, [500, 550]), run(AMP, 2, status="diverged")], "cannot tell", "a run diverged"),
        (
            arm(AMP, [970, 1067, 873]) + arm("C0_baseline", [1050, 1040, 950]),
            "cannot tell",
            "within the noise floor",
        ),
    ],
)
def test_verdicts(runs, verdict, reason):
    (found,) = analyse(BASELINE + runs)
    (pair,) = (variant.vs_baseline for variant in found.variants if variant.name == AMP)
    assert (pair.verdict, wording.reason(found, pair)) == (verdict, reason)


def test_every_reason_has_words():
    assert set(wording.REASONS) == {*Reason, *Confounder}


def test_steps_and_twins():
    runs = simulated.study(np.random.default_rng(0), {"amp": 0.5}, seeds=5, inactive=["eag"])
    (found,) = analyse(runs)
    by_id = {variant.name[:2]: variant for variant in found.variants}
    twins = found.noise.twins
    assert [(a[:2], b[:2]) for a, b in twins.names] == [("M0", "C0"), ("M1", "C1"), ("M7", "C6")]
    assert twins.gap == pytest.approx(0.02 * math.sqrt(2), rel=0.4)
    steps = [by_id[f"C{n}"].vs_previous for n in range(1, 7)]
    assert [step.reference[:2] for step in steps] == [f"C{n}" for n in range(6)]
    assert [step.verdict for step in steps] == [
        "no difference",
        "saves",
        *["cannot tell"] * 3,
        "did not act",
    ]
    assert by_id["C6"].vs_baseline.reference == "C0_baseline"
    assert by_id["M7"].vs_baseline.reference == BASE


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"hardware": {"device": "cuda", "gpu": "Another GPU"}}, "hardware"),
        (
            {"energy": {"source": "gpu:nvml_sampled", "carbon_intensity_g_per_kwh": 475}},
            "energy source",
        ),
        ({"data": {"fingerprint": "beef"}}, "data"),
        ({"train": {"epochs": 5}}, "budget"),
        ({"engine": "fast"}, "engine"),
        ({"model_name": "resnet18"}, "model"),
    ],
)
def test_unlike_runs_are_never_compared_and_the_report_says_why(change, why):
    first, second = analyse(BASELINE + arm(AMP, [500, 550], **change))
    assert [len(first.variants), len(second.variants)] == [1, 1]
    assert second.variants[0].vs_baseline is None
    assert f"differs in {why} (" in caveats.notes(second, first)[0]


def test_only_a_real_budget_sets_runs_apart():
    found = variants(BASELINE + arm(AMP, [500, 550], train={"epochs_frozen": 2}))
    assert found[AMP].vs_baseline.confounded_by == ["train.epochs_frozen"]


def test_other_settings_are_not_pooled_and_mark_a_comparison_as_confounded():
    runs = BASELINE + arm(AMP, [500, 550, 450]) + arm(AMP, [300, 330], train={"batch_size": 256})
    found = variants(runs)
    same, doubled = (found[f"{AMP} (train.batch_size={size})"] for size in (128, 256))
    assert (same.vs_baseline.confounded_by, same.seeds) == ([], 3)
    assert doubled.vs_baseline.confounded_by == ["train.batch_size"]


def test_the_cheapest_reaches_the_target_in_every_run_and_never_diverged():
    runs = BASELINE + arm(CACHE, [800, 880, 720])
    runs += [*arm(AMP, [100, 100]), run(AMP, 2, 1.0, status="diverged")]
    runs += arm("M6_eag_only", [100] * 3, [0.8, 0.8, 0.6])
    (found,) = analyse(runs, target=0.69)
    assert found.cheapest == CACHE
    costs = [v.energy_to_target_j and v.energy_to_target_j.mean for v in found.variants]
    assert costs == [750, 600, None, None]
    assert [v.runs_at_target for v in found.variants] == [3, 3, 2, 2]
    assert analyse(runs)[0].target_accuracy == 0.8


def test_a_busy_machine_is_flagged():
    (found,) = analyse([run(BASE, 0, totals={"other_load_cores": 0.9}), run(BASE, 1)])
    notes = caveats.notes(found, found)
    assert f"Other work kept the machine busy during: {BASE} (1 run)." in notes


def test_same_code_is_offered_for_edited_code_and_not_for_a_name_that_mentions_it():
    def first_note(runs):
        first, second = analyse(BASELINE + runs)
        return caveats.notes(second, first)[0]

    edited = arm(AMP, [500, 550])
    for record, _ in edited:
        record.code["model"] = "beef"
    assert "--same-code" in first_note(edited)
    assert "--same-code" not in first_note(arm(AMP, [500, 550], model_name="source_hash"))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1))
def test_pareto_front(points):
    def beaten(p):
        return any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)

    assert plots.pareto_front(points) == sorted({p for p in points if not beaten(p)})
