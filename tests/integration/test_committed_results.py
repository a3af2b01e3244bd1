"""The committed results are records as a release wrote them. Every later one must read them."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from e2am.audit import audit
from e2am.commands import export, report
from e2am.common.settings import flatten
from e2am.overrides import compose
from e2am.results import table
from e2am.results.commands import repeating
from e2am.results.identity import config_key
from e2am.results.store import Store
from e2am.runs.config import parse
from tests.support.runs import ROOT

NAMES = ("ablation", "early_exit", "green", "green_v1", "frontier", "quantization", "mission")

FOLDERS = [ROOT / "results" / name for name in NAMES]

ABLATION = FOLDERS[0]

MISSION = ROOT / "results/mission"


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_committed_records_open_whole_and_give_their_table(folder):
    store = Store(folder)
    records = {record.run_id: record for record in store.records()}
    with store.table_path.open(encoding="utf-8") as file:
        committed = list(csv.DictReader(file))
    assert committed and not store.skipped
    for expected in committed:
        record = records[expected["run_id"]]
        found = {
            key: "" if value is None else str(value) for key, value in table.row(record).items()
        }
        assert expected.items() <= found.items()
        assert len(store.epochs(record)) == record.totals.epochs_run
        assert config_key(record) == record.config_key


def test_the_manual_has_the_figures_of_the_banking77_records(capsys):
    report.main([str(ROOT / "results/banking77"), "--json", "--out", "rebuilt"])
    (study,) = json.loads(capsys.readouterr().out)["sets"]
    page = (ROOT / "docs/findings.md").read_text("utf-8").replace("−", "-")
    assert [variant["seeds"] for variant in study["variants"]] == [3] * 4
    for compared in (variant["vs_baseline"] for variant in study["variants"][1:]):
        change, low, high = (100 * compared["energy"][key] for key in ("change", "low", "high"))
        assert f"{change:+.1f}% [{low:+.1f}, {high:+.1f}] | {compared['verdict']} |" in page


def test_runs_of_the_first_green_are_repeated_by_it():
    lines = repeating(Store(ROOT / "results/frontier").records())
    jobs = [job for line in lines for job in compose.expand(shlex.split(line)[2:])[0]]
    configs = [parse(request.config) for request in compose.requests(jobs)]
    repeated = {(config.label()[1], config.seed): config for config in configs}
    for record in Store(ROOT / "results/frontier").records():
        config = repeated[record.variant_name, record.seed]
        assert set(config.enabled()) == set(record.techniques)
        assert config.train.lr == record.config["train"]["lr"] and not config.variant.revision


@pytest.mark.parametrize("name", ["ablation", "early_exit", "quantization"])
def test_the_manuals_command_for_a_study_has_the_settings_of_its_records(name):
    page = (ROOT / "docs/findings.md").read_text("utf-8").replace("\\\n", "")
    line = re.search(rf"e2am train (\+experiment={name}[^#`\n]*)", page)[1]
    jobs = [job for job in compose.expand(shlex.split(line))[0] if "seed=0" in job]
    configs = {c.label()[1]: c.stored() for c in (parse(r.config) for r in compose.requests(jobs))}
    for record in Store(ROOT / "results" / name).records():
        made, stored = flatten(configs[record.variant_name]["train"]), record.config["train"]
        assert {key: made[key] for key in stored} == stored and not made["warmup_updates"]


def default_run(variant):
    (record,) = (r for r in Store(MISSION).records() if r.variant_name.startswith(variant))
    return record


def manuals_row(title):
    lines = (ROOT / "docs/findings.md").read_text("utf-8").splitlines()
    (row,) = (line for line in lines if line.startswith(f"| {title} |"))
    return [cell.strip() for cell in row.split("|")[2:-1]]


def test_the_default_settings_reach_at_least_the_published_accuracy():
    record = default_run("C4")
    (request,) = compose.requests([[f"+variant={record.variant_name}"]])
    defaults = parse(request.config).stored()
    del defaults["train"]["tf32"]  # A run on a CPU does not store it.
    assert defaults == record.config
    published = pd.read_csv(ROOT / "results/reference/published.csv").set_index("variant_name")
    assert record.totals.best_accuracy >= published.best_accuracy[record.variant_name]


def test_the_manual_has_the_figures_of_the_full_run():
    totals = default_run("C4").totals
    best, final, f1, minutes, energy, _ = manuals_row("e2am, seed 0")
    assert (best, final) == (f"{totals.best_accuracy:.2%}", f"{totals.final_accuracy:.2%}")
    assert f1 == f"{totals.final_f1_score:.3f}"
    assert minutes == f"{totals.total_time_sec / 60:.0f} min"
    assert energy.startswith(f"{totals.total_energy_j / 1000:.1f} kJ")
    for page in ("README.md", "docs/findings.md"):
        assert f"**{best}" in (ROOT / page).read_text("utf-8")


@pytest.mark.parametrize("variant", ["C4", "M0"])
def test_the_manual_has_the_curve_of_the_default_run(variant):
    epochs = Store(MISSION).epochs(default_run(variant))
    curve = {row["epoch"]: f"{row['val_accuracy']:.1%}" for row in epochs}
    assert manuals_row(variant) == [curve.get(int(epoch), "") for epoch in manuals_row("Epoch")]


def test_the_committed_report_is_what_the_records_give():
    report.main([str(ABLATION), "--out", "rebuilt"])
    assert Path("rebuilt/report.md").read_bytes() == (ABLATION / "report/report.md").read_bytes()
    summary = pd.read_csv(ABLATION / "report/summary.csv")
    pd.testing.assert_frame_equal(pd.read_csv("rebuilt/summary.csv")[summary.columns], summary)


def test_the_committed_dataset_holds_every_run_and_takes_more(capsys):
    shutil.copytree(ABLATION / "dataset", "dataset")
    export.main([str(ABLATION), str(ROOT / "results/early_exit"), "--out", "dataset"])
    assert "Added 6 runs to dataset, making 54" in capsys.readouterr().out


def test_the_ablation_has_only_the_faults_that_the_manual_states():
    findings = audit(str(ABLATION / "results.csv")).findings
    page = (ROOT / "docs/findings.md").read_text("utf-8")
    stated = {"effect_within_noise", "technique_did_nothing", "empty_column"}
    assert {f["rule"] for f in findings} == {rule for rule in stated if f"`{rule}`" in page}
    summary = pd.read_csv(ABLATION / "report/summary.csv").set_index("variant_name")
    (noisy,) = (f["message"] for f in findings if f["variants"] == ["M6_eag_only"])
    assert f"its {summary.vs_baseline_energy_change['M6_eag_only']:+.1%} in energy" in noisy
    messages = " ".join(f["message"] for f in findings if f["rule"] == "empty_column")
    assert "gpu_energy_j" in messages
    for seldom_filled in ("stopped_by", "packed_bytes", "loss", "perplexity"):
        assert seldom_filled not in messages


def test_the_manual_has_the_ablations_answer_figures_and_verdicts(capsys):
    report.main([str(ABLATION), "--json", "--out", "rebuilt"])
    (study,) = json.loads(capsys.readouterr().out)["sets"]
    readme = (ROOT / "README.md").read_text("utf-8").splitlines()
    assert set(study["conclusion"]) <= set(readme)
    text = (ROOT / "docs/findings.md").read_text("utf-8").replace("−", "-").replace("**", "")
    individual = [variant["vs_baseline"] for variant in study["variants"][1:8]]
    for number, compared in enumerate(individual, start=1):
        row = next(line for line in text.splitlines() if line.startswith(f"| M{number}"))
        change, low, high = (100 * compared["energy"][key] for key in ("change", "low", "high"))
        assert f"{change:+.1f} [{low:+.1f}, {high:+.1f}] | {compared['verdict']}" in row
