"""What a user wrote and stored with format 1's release keeps working."""

import csv
import importlib
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

import e2am
from e2am.commands import export, report
from e2am.common.settings import flatten
from e2am.data import open_dataset
from e2am.energy import Meter
from e2am.overrides import compose
from e2am.results.store import Store
from e2am.runs import job
from e2am.runs.config import parse
from e2am.training import device
from tests.support.runs import EARLIER_DEFAULTS, ROOT, rows, weights

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"
STACK = ["+variant=my_stack", "data=digits", "model=my_net"]


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.fixture(autouse=True)
def users_folder_and_machine(tmp_path, monkeypatch, users_imports):
    """The hardware and libraries are part of a run's identity, so they pass for the user's."""
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    edit("mine.py", "e2am.techniques.base", "e2am")  # The changelog's upgrade steps.
    edit("script.py", ".glance()", ".read()")
    (then,) = Store("unbroken").records()
    monkeypatch.setattr(device, "describe", lambda *_: then.hardware)
    monkeypatch.setattr(job, "version", then.versions.get)
    estimates = [("cpu", "estimated"), ("ram", "estimated")]
    by_scope = property(
        lambda m: [("gpu", "unavailable")] if m.settings.scope == "gpu" else estimates
    )
    monkeypatch.setattr(Meter, "methods", by_scope)


def stored(seed, root="results"):
    return next(record for record in Store(root).records() if record.seed == seed)


def curve(record, root="results"):
    keys = ("epoch", "train_loss", "val_loss", "lr", "images", "error")
    return [epoch[key] for epoch in Store(root).epochs(record) for key in keys]


def assert_like_the_releases(record, released, root):
    """Within rounding, since another CPU adds in another order."""
    assert list(Store("results").epochs(record)[0]) == list(Store(root).epochs(released)[0])
    assert record.techniques["every_hook"] == released.techniques["every_hook"]
    assert list(record.techniques) == list(released.techniques)
    if torch.__version__ >= "2.14":  # The oldest that we support draws other random numbers.
        assert curve(record) == pytest.approx(curve(released, root), rel=1e-3)
        torch.testing.assert_close(weights(record), weights(released, root), atol=1e-3, rtol=0)


def with_the_first_green(line):
    """As the changelog tells users to."""
    line = re.sub(
        r"=green_no_(\w+)", r"=green_v1 variant.name=green_no_\1 variant.without=[\1]", line
    )
    return re.sub(r"\+variant=green$", "+variant=green_v1 variant.name=green", line)


def with_the_changelogs_overrides(line):
    """Tuned recipes, and the studies that set a rate, need none."""
    assert EARLIER_DEFAULTS in (ROOT / "CHANGELOG.md").read_text("utf-8")
    is_tuned = re.search("green|decayed_baseline|early_exit|quantization", line)
    return line if is_tuned else f"{line} {EARLIER_DEFAULTS}"


def test_todays_defaults_give_the_released_keys(monkeypatch):
    """A changed key would make every user's finished sweep run again."""
    digits = open_dataset(parse(compose.requests([["data=digits"]])[0].config).data)
    monkeypatch.setattr(job, "open_dataset", lambda _: digits)
    released = json.loads(Path("keys.json").read_text())
    lines = [with_the_changelogs_overrides(with_the_first_green(line)) for line in released]
    requests = compose.requests([["device=cpu", *line.split()] for line in lines])
    builder = job.JobBuilder(reuse_models=True)
    keys = [builder.build(parse(request.config)).record.config_key for request in requests]
    assert dict(zip(released, keys, strict=True)) == released


def test_a_finished_run_is_skipped_and_the_table_keeps_its_values():
    before = rows()
    assert e2am.run(*STACK, "seed=0")["run_id"] == stored(0).run_id
    assert [{column: row[column] for column in before[0]} for row in rows()] == before
    assert list(rows()[0])[: len(before[0])] == list(before[0])


def test_a_new_seed_joins_the_released_ones_and_any_further_edit_is_trained():
    e2am.run(*STACK, "seed=2")
    assert stored(2).config["model"] == stored(0).config["model"]
    released = stored(0).run_id
    edit("mine.py", "Dropout(0.1)", "Dropout(0.25)")
    del sys.modules["mine"]
    assert e2am.run(*STACK, "seed=0")["run_id"] != released


def test_an_interrupted_run_resumes():
    interrupted = stored(1)
    row = e2am.run(*STACK, "seed=1")
    assert (row["run_id"], row["resumed_from_epoch"]) == (interrupted.run_id, 2)
    assert stored(1).phases["prepare"].items() >= interrupted.phases["prepare"].items()
    assert_like_the_releases(stored(1), stored(1, "unbroken"), "unbroken")


def test_the_users_script_and_technique_give_what_they_gave():
    Path("results").rename("released")
    frame = runpy.run_path("script.py")["frame"]
    assert sorted(frame.variant_name) == ["my_loop", "my_stack"]
    assert_like_the_releases(stored(0), stored(0, "released"), "released")
    with Path("released/results.csv").open() as file:
        released = next(row for row in csv.DictReader(file) if row["variant_name"] == "my_loop")
    own = next(row for row in rows() if row["variant_name"] == "my_loop")
    assert [key for key, value in released.items() if value and not own[key]] == []
    for key in ("best_accuracy", "epochs", "epochs_run", "pue", "carbon_intensity_g_per_kwh"):
        assert own[key] == released[key]


def test_the_report_reads_all_of_it(capsys):
    report.main(["--json"])
    sets = json.loads(capsys.readouterr().out)["sets"]
    curves = {variant["name"]: len(variant["curve"]) for s in sets for variant in s["variants"]}
    assert curves == {"my_stack": 4, "my_loop": 2}


def test_a_study_made_before_turns_gives_the_changes_that_the_release_printed(capsys):
    report.main(["ablation", "--json"])
    (study,) = json.loads(capsys.readouterr().out)["sets"]
    compared = {variant["name"]: variant["vs_baseline"] for variant in study["variants"]}
    for name, verdict, printed in [
        ("M2_amp_only", "did not act", [-16.0, -46.8, 32.6]),
        ("M6_eag_only", "cannot tell", [-18.1, -39.4, 10.5]),
    ]:
        energy = compared[name]["energy"]
        # The release's were of the total, with the guess at RAM.
        changes = [100 * energy[key] for key in ("change", "low", "high")]
        assert changes == pytest.approx(printed, abs=1.5)
        assert compared[name]["verdict"] == verdict
    assert "| 2/3 runs |" in Path("ablation/report/report.md").read_text("utf-8")


def test_an_exported_folder_takes_more_runs_and_loses_nothing(capsys):
    before = Path("dataset/e2am/records.jsonl").read_text().splitlines()
    export.main(["results", "unbroken", "--out", "dataset"])
    assert "Added 1 run to dataset, making 3" in capsys.readouterr().out
    after = Path("dataset/e2am/records.jsonl").read_text().splitlines()
    for old, new in zip(map(json.loads, before), map(json.loads, after), strict=False):
        assert flatten(old).items() <= flatten(new).items()


@pytest.mark.parametrize(
    "path",
    [
        *(f"e2am.{name}" for name in ("Meter", "Technique", "UserError", "load_results", "run")),
        *("e2am.cli.main", "e2am.train.main", "hydra_plugins.e2am_plugin.FreshProcessLauncher"),
    ],
)
def test_released_names_can_be_imported(path):
    module, _, name = path.rpartition(".")
    assert callable(getattr(importlib.import_module(module), name))
