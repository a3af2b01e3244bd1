"""What a user trained and exported with commit 20f2f45 opens, is skipped, resumes and merges."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import e2am
from e2am.commands import export, report
from e2am.common.settings import flatten
from e2am.energy import Meter
from e2am.results.store import Store
from e2am.runs import job
from e2am.training import device
from tests.support.runs import ROOT, rows, weights

FIXTURES = ROOT / "tests" / "fixtures" / "release_20f2f45" / "training"
LICENCE = "licence-4711"


@pytest.fixture(autouse=True)
def users_folder_and_machine(tmp_path, monkeypatch, users_imports):
    """The hardware and libraries are part of a run's identity, so they pass for the user's."""
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    (then,) = Store("cut").records()
    monkeypatch.setenv("MY_LICENCE", LICENCE)
    monkeypatch.setattr(device, "describe", lambda *_: then.hardware)
    monkeypatch.setattr(job, "version", then.versions.get)
    estimates = [("cpu", "estimated"), ("ram", "estimated")]
    monkeypatch.setattr(Meter, "methods", property(lambda _: estimates))


def run(folder, *overrides):
    return e2am.run("+experiment=small", f"results_dir={folder}", *overrides)


def comparisons(printed):
    """With the change in time, since the release's change in energy held the guess at RAM."""
    (study,) = json.loads(printed)["sets"]
    return {
        variant["name"]: (compared["verdict"], round(compared["time"]["change"], 9))
        for variant in study["variants"]
        if (compared := variant["vs_baseline"])
    }


@pytest.mark.parametrize("folder", ["sweep", "dataset"])
def test_turns_and_controls_give_the_released_verdicts(folder, capsys):
    report.main([folder, "--json"])
    released = comparisons(Path("verdicts.json").read_text())
    assert comparisons(capsys.readouterr().out) == released and len(released) == 2
    assert sum(record.control for record in Store("sweep").records()) == 2


def test_a_finished_run_is_skipped_until_its_variable_changes(monkeypatch):
    before = rows("sweep")
    assert run("sweep", "+variant=C1_cache", "seed=1")["run_id"] in {r["run_id"] for r in before}
    assert [{key: row[key] for key in before[0]} for row in rows("sweep")] == before
    monkeypatch.setenv("MY_LICENCE", "another")
    run("sweep", "+variant=C1_cache", "seed=1")
    assert len(rows("sweep")) == len(before) + 1


def test_a_cut_run_resumes_to_the_weights_of_an_unbroken_one():
    (cut,) = Store("cut").records()
    row = run("cut", "+variant=C1_cache")
    assert (row["run_id"], row["resumed_from_epoch"]) == (cut.run_id, 1)
    assert LICENCE not in Path("cut/runs", cut.run_id, "run.json").read_text()
    if torch.__version__ >= "2.14":  # The oldest that we support draws other random numbers.
        run("unbroken", "+variant=C1_cache")
        (unbroken,) = Store("unbroken").records()
        expected = weights(unbroken, "unbroken")
        torch.testing.assert_close(weights(cut, "cut"), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("source", ["sweep", "elsewhere"])
def test_a_new_seed_joins_its_variant_in_the_released_dataset(source, capsys):
    before = Path("dataset/e2am/records.jsonl").read_text().splitlines()
    run(source, "+variant=C1_cache", "seed=2")
    export.main([source, "--out", "dataset"])
    assert "Added 1 run to dataset, making 9" in capsys.readouterr().out
    after = map(json.loads, Path("dataset/e2am/records.jsonl").read_text().splitlines())
    by_id = {record["run_id"]: flatten(record) for record in after}
    for old in map(json.loads, before):
        assert flatten(old).items() <= by_id[old["run_id"]].items()
    report.main(["dataset", "--json"])
    (study,) = json.loads(capsys.readouterr().out)["sets"]
    assert sorted(variant["seeds"] for variant in study["variants"]) == [2, 2, 3]
