"""A comparison that the release stored opens, stays finished and takes further seeds."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from e2am.commands import compare, report
from e2am.compare import command_plan
from e2am.compare.code_versions import CodeVersions
from e2am.processes import turns
from e2am.results.store import Store
from tests.support.runs import ROOT, rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="was stored on Linux")

FIXTURE = ROOT / "tests" / "fixtures" / "release_20f2f45" / "commands"
LINE = ["sh work.sh {steps} {seed}", "--param=steps=300000,100000", "--json"]


@pytest.fixture(autouse=True)
def released(own_folder, monkeypatch):
    """The machine is part of a run's identity, so this one passes for the user's."""
    shutil.copytree(FIXTURE, Path(), dirs_exist_ok=True)
    records = Store("results").records()
    machine = {key: value for key, value in records[0].hardware.items() if key != "device"}
    monkeypatch.setattr(command_plan, "describe_machine", lambda: machine)
    monkeypatch.setattr(command_plan.nvml, "cards", list)
    return records


def added(released):
    known = {record.run_id for record in released}
    return [record for record in Store("results").records() if record.run_id not in known]


def assert_the_released_verdict(printed):
    (study,) = json.loads(printed)["sets"]
    compared = study["variants"][1]["vs_baseline"]
    assert (compared["reference"], compared["verdict"]) == ("steps=300000", "saves")
    change = [round(100 * compared["energy"][key], 1) for key in ("change", "low", "high")]
    assert change == [-65.8, -67.7, -63.8]
    assert "at the same accuracy" in study["conclusion"][0]


def test_it_reports_the_same_verdict(capsys):
    report.main(["--json", "--with-commands"])
    assert_the_released_verdict(capsys.readouterr().out)


def test_it_is_skipped_when_repeated(released, capsys):
    compare.main([*LINE, "--seeds=2"])
    assert_the_released_verdict(capsys.readouterr().out)
    assert Store("results").records() == released


def test_it_is_skipped_where_a_gpu_would_rule_out_turns(released, capsys, monkeypatch):
    monkeypatch.setattr(turns, "gpu_is_visible", lambda: True)
    compare.main([*LINE, "--seeds=2"])
    assert_the_released_verdict(capsys.readouterr().out)
    assert Store("results").records() == released


def test_it_takes_a_further_seed(released):
    compare.main([*LINE, "--seeds=3"])
    version = released[0].command.version
    assert [(r.seed, r.command.version) for r in added(released)] == [(2, version)] * 2


@pytest.mark.parametrize(("year", "reasons"), [(2000, set()), (2200, {"helper.sh changed"})])
def test_code_that_is_newer_than_its_runs_makes_them_stale(released, year, reasons):
    Path("helper.sh").write_text("true")
    os.utime("helper.sh", (0, (year - 1970) * 365 * 86400))
    versions = CodeVersions(Path("results"), LINE[0], {"all": ["sh work.sh"]})
    versions.choose({"all": released})
    assert set(versions.reasons.values()) == reasons


def test_a_pattern_is_read_from_the_logs_without_a_run(released):
    def accuracies(*flags):
        compare.main([*LINE, "--seeds=2", *flags])
        assert not added(released)
        return sorted(row["best_accuracy"] for row in rows())

    assert accuracies(r"--quality=score: (\d+)/(\d+)") == ["0.85", "0.85", "0.855", "0.855"]
    assert Store("results").records()[0].command.arguments[-1].startswith("--quality=score")
    assert accuracies() == ["0.9", "0.9", "0.91", "0.91"]


@pytest.mark.parametrize(
    ("pattern", "said"),
    [
        ("top1 (.*)", "No quality was read, so the comparison is of energy alone: --quality match"),
        (None, "No accuracy was read from steps=100000, so the comparison is of energy alone: add"),
    ],
)
def test_a_verdict_without_quality_says_so(released, capsys, pattern, said):
    store = Store("results")
    for record in (record for record in released if record.position):
        record.totals.best_accuracy = None
        store.save(record)
        (store.folder(record) / "train.log").write_text("Accuracy: 120/200 (60%)")
    compare.main([*LINE, "--seeds=2", *([f"--quality={pattern}"] if pattern else [])])
    verdict, advice = json.loads(capsys.readouterr().out)["sets"][0]["conclusion"]
    assert verdict.endswith("a verdict of energy alone.") and advice.startswith(said)


@pytest.mark.parametrize("in_turns", [True, False])
def test_each_version_meets_the_baseline_of_its_own_time(released, capsys, in_turns):
    store = Store("results")
    for record in released:
        record.turn_group = record.turn_group if in_turns else None
        store.save(record)
        record.run_id, record.started_at = f"later-{record.run_id}", "2200-01-01T00:00:00+00:00"
        record.turn_group = record.turn_group and f"later-{record.turn_group}"
        record.command.version = "later"
        record.totals.cpu_energy_j *= 6 if record.position else 3
        store.save(record)
    report.main(["--json", "--with-commands"])
    (study,) = json.loads(capsys.readouterr().out)["sets"]
    changes = {
        (
            v["name"][-6:],
            v["vs_baseline"]["reference"][-6:],
            round(v["vs_baseline"]["energy"]["change"], 2),
        )
        for v in study["variants"]
        if not v["is_baseline"]
    }
    assert changes == {("8a060)", "8a060)", -0.66), ("later)", "later)", -0.32)}
