"""What a reader meets first in a report: its answer, its labels, its unit and its captions."""

import csv
import json
import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from e2am.analysis import cohorts, study
from e2am.commands import report
from e2am.common.errors import UserError
from e2am.report import formats, point_labels
from tests.support import simulated

M0, M2, M4 = "M0_baseline_fp32", "M2_amp_only", "M4_l1_sparsity_only"


def section(runs, target=None, baseline=None):
    studies = study.analyse_all(cohorts.gather(runs), target, baseline)
    return formats.Report(studies).sections[0]


def ablation(factors, names=simulated.VARIANTS, seed=0, **fields):
    return simulated.study(np.random.default_rng(seed), factors, seeds=5, names=names, **fields)


def test_the_answer_is_by_technique():
    saves, together, costs, *rest = section(ablation({"amp": 0.6, "l1": 1.2})).conclusion
    assert re.match(r"AMP saves (39|40|41)\.\d% of the energy", saves)
    assert re.match(r"The best combination, C[234] ", together)
    assert re.match(r"L1 sparsity costs (1[789]|2[012])\.\d% more energy", costs)
    assert all(name in " ".join(rest) for name in ("data caching", "early exit", "adaptive LR"))


def test_the_answer_gives_no_credit_to_a_technique_that_did_not_act():
    names = ["C0_baseline", "C3_cache_amp_gradaccum"]
    first = section(ablation({"cache": 0.7}, names, inactive=["amp"])).conclusion[0]
    assert "less energy" in first and first.endswith("; its AMP did not act.")


def test_a_cumulative_study_credits_the_step_that_made_the_change():
    names = [name for name in simulated.VARIANTS if name.startswith("C")]
    first = section(ablation({"grad_accum": 0.7}, names)).conclusion[0]
    assert re.match(r"Gradient accumulation saves .* when added to C2 cache \+ AMP", first)


@pytest.mark.parametrize("seed", range(6))
def test_five_sentences_name_every_technique_with_its_direction(seed):
    titles = {"cache": "data caching", "amp": "AMP", "grad_accum": "gradient accumulation"}
    titles |= {"l1": "L1 sparsity", "adaptive_lr": "adaptive LR", "eag": "early exit"}
    random = np.random.default_rng(seed)
    factors = {name: random.choice([0.7, 1, 1.3]) for name in titles}
    answer = section(ablation(factors, seed=seed)).conclusion
    assert len(re.findall(r"\.(?: |$)", " ".join(answer))) == len(answer) <= 5
    for name, factor in factors.items():
        said = next(text for text in answer if titles[name].lower() in text.lower())
        assert re.search({0.7: "save", 1.3: "cost", 1: "Still open|stays the same"}[factor], said)


def exact(joules, accuracies=None):
    """Three seeds of each variant, by the start of its name, with next to no noise."""
    names = {code: next(n for n in simulated.VARIANTS if n.startswith(code)) for code in joules}
    accuracies = accuracies or {}
    return [
        simulated.run(names[code], seed, joules[code] + 0.1 * seed, accuracies.get(code, 0.8))
        for code in joules
        for seed in range(3)
    ]


def test_a_loss_of_accuracy_is_in_the_answer_although_energy_stays_the_same():
    answer = section(exact({"M0": 1000, "M5": 1001}, {"M5": 0.5})).conclusion
    assert answer[0].endswith("with adaptive LR (which is 30.0 points less accurate).")


def test_a_technique_that_is_free_alone_and_costs_in_the_stack_is_said_to_cost():
    joules = {"M0": 1000, "M4": 1001, "C0": 1000, "C4": 1001, "C5": 1400}
    answer = " ".join(section(exact(joules)).conclusion)
    assert "L1 sparsity costs 39.9% more energy when added to C4" in answer
    assert answer.count("L1 sparsity") == 1


def test_a_baseline_with_techniques_is_named():
    runs = exact({"M0": 1000, "M2": 700, "C1": 990, "C2": 600, "C3": 500})
    answer = " ".join(section(runs, baseline=M2).conclusion)
    assert "Data caching saves 14.3% of the energy when added to M2 AMP" in answer
    assert "C3 cache + AMP + accumulation uses 28.6% less energy than M2 AMP" in answer


def test_a_target_that_was_asked_for_keeps_its_place_in_a_full_answer():
    joules = {"M0": 1000, "M2": 700, "M4": 1200, "M5": 1001, "M7": 600}
    runs = [*exact(joules), simulated.run("M1_cache_only", 0, 990)]
    answer = section(runs, target=0.5).conclusion
    assert len(answer) == 5 and "50% validation accuracy" in answer[-1]


def test_two_strengths_of_a_technique_are_not_spoken_of_as_one():
    runs = [simulated.run(n, s, j + s) for n, j in ((M0, 900), (M4, 1200)) for s in range(3)]
    runs += (weak := [simulated.run(M4, seed, 1000 + seed) for seed in range(3)])
    for record, _ in weak:
        record.config["techniques"]["l1"]["strength"] = 1e-6
    answer = section(runs).conclusion
    assert [text[:7] for text in answer] == ["M4 L1 ("] * 2


def test_labels_reach_what_people_read_and_leave_the_names_for_programs(capsys):
    simulated.save(ablation({"amp": 0.6}, [M0, M2]))
    report.main([f"--label={M2}=<b>bf16</b> = fast", "--json"])
    (found,) = json.loads(capsys.readouterr().out)["sets"]
    assert found["conclusion"][0].startswith("<b>bf16</b> = fast uses")
    named = [(variant["name"], variant["label"]) for variant in found["variants"]]
    assert named == [(M0, "M0 baseline"), (M2, "<b>bf16</b> = fast")]
    with Path("results/report/summary.csv").open(encoding="utf-8") as file:
        assert [(row["variant_name"], row["label"]) for row in csv.DictReader(file)] == named
    page = Path("results/report/report.html").read_text("utf-8")
    assert "&lt;b&gt;bf16" in page and "<b>" not in page and M2 not in page
    assert "bf16" in Path("results/report/pareto.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["AMP"], "takes OLD=NEW"),
        (["M2_amp=AMP"], M2),
        ([f"{M2}= "], "a label that no other has"),
        ([f"{M2}=same", f"{M0}=same"], "a label that no other has"),
    ],
)
def test_a_bad_label_is_refused_before_anything_is_written(labels, cause):
    simulated.save(ablation({}, [M0, M2]))
    with pytest.raises(UserError, match=cause):
        report.main([f"--label={text}" for text in labels])
    assert not Path("results/report").exists()


def test_runs_without_a_variant_are_known_by_what_sets_them_apart():
    rates = [simulated.run("custom_none", 0, train={"lr": rate}) for rate in (0.1, 0.2)]
    assert [v.label for v in section(rates).study.variants] == ["train.lr=0.1", "train.lr=0.2"]
    both = simulated.run("custom_cache_amp", 0)
    for name in ("cache", "amp"):
        both.record.config["techniques"][name]["enabled"] = True
    found = section([simulated.run("custom_none", 0), both]).study.variants
    assert [variant.label for variant in found] == ["no techniques", "data caching + AMP"]


@pytest.mark.parametrize(("joules", "unit"), [(1200, "J"), (1.2e6, "kJ")])
def test_a_page_has_one_unit_of_energy(joules, unit):
    sizes = {M0: joules, M2: joules / 2}
    totals = {"trained_samples": 45_000}
    simulated.save(
        simulated.run(name, seed, size + seed, totals=totals)
        for name, size in sizes.items()
        for seed in range(3)
    )
    report.main([])
    for name in ("report.md", "curves.svg", "pareto.svg"):
        text = Path("results/report", name).read_text("utf-8")
        assert set(re.findall(r"(?<=[ (])(?:[mkM]?J|kWh)\b", text)) == {unit}


@pytest.mark.parametrize(
    ("accuracy", "target", "is_given"), [(0.13, None, False), (0.8, 0.1, False), (0.3, None, True)]
)
def test_no_energy_is_given_to_a_target_that_guessing_reaches(accuracy, target, is_given):
    data = {"classes": 10, "val_images": 100}
    runs = [simulated.run(n, s, accuracy=accuracy, data=data) for n in (M0, M2) for s in range(3)]
    found = section(runs, target)
    assert any(variant.energy_to_target_j for variant in found.study.variants) == is_given
    assert ("guessing could reach" in " ".join(found.conclusion + found.notes)) != is_given


def test_captions_and_methods_say_only_what_applies():
    simulated.save(simulated.run(name, 0, joules) for name, joules in ((M0, 900), (M2, 500)))
    report.main([])
    text = Path("results/report/report.md").read_text("utf-8")
    for absent in ("grey band", "95%", "± SD", "PUE of", "Holm", "Any "):
        assert absent not in text
    assert "Accuracy against energy" in text


@pytest.mark.parametrize("seed", range(3))
def test_the_labels_of_crowded_points_overlap_nothing(seed):
    random = np.random.default_rng(seed)
    points = [tuple(random.normal(centre, 0.02)) for centre in [(0, 0)] * 7 + [(1, 1)] * 8]
    figure = Figure(figsize=(7, 4.9), layout="constrained")
    axes = figure.add_subplot()
    axes.plot(*zip(*points, strict=True), "o")
    axes.margins(0.12)
    point_labels.place(figure, axes, points, [f"variant number {n}" for n in range(15)])
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in axes.texts]
    assert len(boxes) == 15 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert not any(box.count_contains(axes.transData.transform(points)) for box in boxes)
