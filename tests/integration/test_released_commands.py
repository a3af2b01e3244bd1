"""A comparison that the release stored opens, stays finished and takes further seeds."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from e2am.commands import compare, report
from e2am.launch import command_plan
from e2am.results.store import Store
from tests.support.runs import ROOT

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
    report.main(["--json"])
    assert_the_released_verdict(capsys.readouterr().out)


def test_it_is_skipped_when_repeated(released, capsys):
    compare.main([*LINE, "--seeds=2"])
    assert_the_released_verdict(capsys.readouterr().out)
    assert Store("results").records() == released


def test_it_takes_a_further_seed(released):
    compare.main([*LINE, "--seeds=3"])
    version = released[0].command.version
    assert [(r.seed, r.command.version) for r in added(released)] == [(2, version)] * 2
