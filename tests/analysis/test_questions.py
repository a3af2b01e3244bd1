"""Reports of questions other than the ablation's, on made-up runs whose answers are known."""

import csv
import itertools
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from e2am.commands import report
from tests.support import simulated
from tests.support.latex import needs_latex
from tests.support.runs import ROOT, on, train
from tests.support.simulated import run

BASE, AMP = "M0_baseline_fp32", "M2_amp_only"


def sets(runs, capsys, *flags):
    simulated.save(runs)
    report.main(["--json", *flags])
    return json.loads(capsys.readouterr().out)["sets"]


def seeds(name, joules, **fields):
    noise = np.random.default_rng(int(joules)).normal(1, 0.002, 3)
    return [run(name, seed, joules * factor, **fields) for seed, factor in enumerate(noise)]


def test_by_puts_sets_into_one_table_with_one_winner(capsys):
    runs = [r for n in (100, 9, 50) for r in seeds(BASE, 10 * n, train={"epochs": n})]
    (study,) = sets(runs, capsys, "--by", "epochs")
    names = [variant["name"] for variant in study["variants"]]
    assert names == [f"{BASE} (train.epochs={n})" for n in (9, 50, 100)]
    assert [variant["is_baseline"] for variant in study["variants"]] == [False, True, False]
    assert study["cheapest"] == names[0]


def test_without_the_default_the_first_value_given_is_the_baseline(capsys):
    given = enumerate((64, 256, 32))
    runs = [r for at, n in given for r in seeds(BASE, n, train={"batch_size": n}, position=at)]
    (study,) = sets(runs, capsys)
    assert [v["name"] for v in study["variants"] if v["is_baseline"]] == [
        f"{BASE} (train.batch_size=64)"
    ]


def test_a_grid_gives_its_main_effects_and_its_interaction(capsys):
    runs = []
    for mixup, ema in itertools.product((False, True), repeat=2):
        for made in seeds(BASE, 1000 * 1.2**mixup * 1.1**ema * 1.5 ** (mixup and ema)):
            made.record.config["techniques"]["mixup"]["enabled"] = mixup
            made.record.config["techniques"]["ema"]["enabled"] = ema
            runs.append(made)
    (study,) = sets(runs, capsys)
    factors = sorted(1 + effect["energy"]["change"] for effect in study["effects"])
    assert factors == pytest.approx([1.1 * 1.5**0.5, 1.2 * 1.5**0.5, 1.5], rel=0.01)


def test_a_lead_within_the_noise_is_not_crowned(capsys):
    runs = [run(BASE, seed, 1000) for seed in range(3)]
    runs += [run(AMP, seed, joules) for seed, joules in enumerate((900, 1050, 960))]
    (study,) = sets(runs, capsys)
    assert study["cheapest"] is None and "No variant is clearly" in study["notes"][0]


@pytest.mark.parametrize(
    ("many", "odd_one", "sentence", "rest"),
    [(600, 1100, "AMP costs", "also saved"), (1400, 900, "AMP saves", "also cost more")],
)
def test_many_changes_one_way_leave_room_for_one_the_other_way(
    many, odd_one, sentence, rest, capsys
):
    alike = [name for name in simulated.VARIANTS if name[0] == "M" and name not in (BASE, AMP)]
    alike.append("C2_cache_amp")
    runs = seeds(BASE, 1000) + seeds(AMP, odd_one)
    runs += [made for n, name in enumerate(alike) for made in seeds(name, many + n)]
    (study,) = sets(runs, capsys)
    assert len(study["conclusion"]) == 5
    assert sum(text.startswith(sentence) for text in study["conclusion"]) == 1
    assert sum(text.endswith(f"{rest}.") for text in study["conclusion"]) == 1


def test_a_spike_does_not_reach_the_target(capsys):
    spiky = seeds(AMP, 500, accuracy=0.5)
    for made in spiky:
        made.epochs[0]["val_accuracy"] = 0.9
    (study,) = sets(seeds(BASE, 1000) + spiky, capsys, "--target", "0.6")
    assert [variant["runs_at_target"] for variant in study["variants"]] == [3, 0]


def test_nor_does_a_spike_in_the_last_epoch(capsys):
    spiky = seeds(AMP, 500, accuracy=0.5)
    for made in spiky:
        made.epochs[-1]["val_accuracy"] = 0.8
    (study,) = sets(seeds(BASE, 1000) + spiky, capsys, "--target", "0.8")
    assert study["cheapest"] == BASE and study["variants"][1]["runs_at_target"] == 0


def test_a_near_miss_by_a_cheaper_variant_leaves_no_winner(capsys):
    (study,) = sets(seeds(BASE, 1000, accuracy=0.801) + seeds(AMP, 500, accuracy=0.799), capsys)
    assert (study["target_accuracy"], study["cheapest"]) == (0.8, None)


def test_leaders_that_tie_are_still_said_to_beat_the_baseline(capsys):
    (study,) = sets(seeds(BASE, 1000) + seeds(AMP, 500) + seeds("M1_cache_only", 500.1), capsys)
    assert [variant["cheaper_to_target"] for variant in study["variants"]] == [False, True, True]
    assert "clearly cheaper than the baseline: M1 cache" in study["notes"][0]


def test_the_methods_say_what_really_acted():
    report.main([str(ROOT / "results/frontier"), "--out", "."])
    text = Path("methods.md").read_text("utf-8")
    assert "amp (which did not act)" in text and "and Muon" in text and "Holm" not in text


@pytest.mark.parametrize("model", ["fastnet_wide", "test_convnext"])
def test_the_methods_follow_muons_evidence_and_name_no_warm_up_without_one(model):
    steps = "techniques.muon.relative_step=0.06", "techniques.budget_lr.warmup_fraction=0"
    train(*on("muon", "budget_lr"), *steps, f"model.name={model}", "train.epochs=1")
    report.main(["results", "--out", "."])
    text = Path("methods.md").read_text("utf-8").replace("\\", "")
    all_fixed = model == "fastnet_wide"
    assert ("fixed norm" in text) == ("relative_step 0.06" in text) == all_fixed
    assert ("lr_scale" in text) != all_fixed
    assert "The schedule was a linear decay to zero." in text


@pytest.mark.parametrize(
    ("border", "words"),
    [({}, "4-pixel border. "), ({"crop_border": "reflect"}, "4-pixel border (reflect). ")],
)
def test_the_methods_name_a_border_that_is_not_black(border, words, capsys):
    runs = seeds(BASE, 1000)
    for each in runs:
        each.record.config["data"] = {"crop_padding": 4, **border}
    (study,) = sets(runs, capsys)
    assert f"from a {words}" in " ".join(study["methods"])


def test_the_methods_of_an_own_loop_claim_nothing_of_e2ams_trainer(capsys):
    (study,) = sets(seeds("mine", 1000, engine=None), capsys)
    text = " ".join(study["methods"])
    assert "own code" in text and "AdamW" not in text and "test images" not in text


@pytest.mark.parametrize(("fields", "label"), [({}, "Test"), ({"engine": None}, "Reported")])
def test_only_the_trainers_accuracy_is_called_a_tests(fields, label, capsys):
    runs = [r for name in "ab" for r in seeds(BASE, 1000, model_name=name, **fields)]
    sets(runs, capsys, "--by", "model")
    assert f"{label} accuracy" in Path("results/report/pareto.svg").read_text("utf-8")


def test_the_ablation_has_the_published_columns_and_a_row_a_variant(capsys):
    sets(seeds(BASE, 1000) + seeds(AMP, 500), capsys)
    with (ROOT / "results/reference/published.csv").open(encoding="utf-8") as file:
        published = next(csv.reader(file))
    with Path("results/report/ablation.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == published
    assert [float(row["total_energy_j"]) for row in rows] == pytest.approx([1000, 500], rel=0.01)


@pytest.mark.slow
@needs_latex
def test_every_table_fits_a_two_column_paper():
    report.main([str(ROOT / "results/ablation"), "--out", ".", "--pdf"])
    inputs = "".join(f"\\input{{{path}}}\\clearpage" for path in Path("tables").glob("*.tex"))
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,adjustbox,rotating}"
    Path("paper.tex").write_text(preamble + r"\begin{document}" + inputs + r"\end{document}")
    result = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True)
    assert result.returncode == 0 and "Overfull" not in result.stdout, result.stdout
    for plot in ("savings", "waterfall", "curves", "pareto"):
        assert b"/Type3" not in Path(f"{plot}.pdf").read_bytes()
