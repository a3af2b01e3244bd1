"""A run is skipped only if the user's code is as it was, and compared as long as it is."""

import json
import sys
from pathlib import Path
from types import ModuleType

import pytest

from e2am.analysis import cohorts
from e2am.commands import report
from e2am.common.errors import UserError
from e2am.results import store
from tests.support.notebook import run_cell
from tests.support.runs import PRETRAINED, on, rows, save_pretrained, train

pytestmark = pytest.mark.usefixtures("users_imports")

NET = """
import torch
from torch import nn
WIDTH, SLOPE = 8, 0.1
def bend(x):
    return torch.where(x > 0, x, SLOPE * x)
class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.model, self.head = nn.Linear(3072, WIDTH), nn.Linear(WIDTH, num_classes)
    def forward(self, x):
        return self.head(bend(self.model(x.flatten(1))))
"""
TARGET = ["+model._target_=mine.Net", "train.epochs=1"]


def in_a_notebook(source, *overrides):
    run_cell(source, vars(sys.modules.setdefault("mine", ModuleType("mine"))))
    return train(*TARGET, *overrides).run_id


def in_a_file(source, *overrides):
    Path("mine.py").write_text(source)
    sys.modules.pop("mine", None)
    return train(*TARGET, *overrides)


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.mark.parametrize("edit", [("8, 0.1", "16, 0.1"), ("0.1", "0.2"), ("x > 0", "x < 0")])
def test_an_edit_in_a_notebook_is_trained_and_a_rerun_cell_is_not(edit):
    first = in_a_notebook(NET)
    assert in_a_notebook("# A comment.\n" + NET + "model = object()\n") == first
    assert in_a_notebook(NET.replace(*edit)) != first


def with_helper(text, *overrides):
    """The slope, and whether a layer has a bias, are in a file that the config does not name."""
    Path("parts.py").write_text(f"def options(): return {text}")
    source = NET.replace("SLOPE * x", "options()[0] * x").replace(
        "WIDTH),", "WIDTH, options()[1]),"
    )
    try:
        return in_a_file(source + "from parts import options\n", *overrides)
    finally:
        del sys.modules["parts"]


def test_an_edit_in_an_imported_file_is_trained():
    assert with_helper("0.1, True").run_id != with_helper("0.2, True").run_id


def test_other_weights_under_the_same_name_are_trained():
    ids = set()
    for _ in range(2):
        save_pretrained()
        ids |= {train(*PRETRAINED, "train.epochs=1").run_id for _ in range(2)}
    assert len(ids) == 2


def sets(*flags, capsys):
    capsys.readouterr()
    report.main(["--json", *flags])
    return json.loads(capsys.readouterr().out)["sets"]


def test_an_unrelated_edit_keeps_the_baseline_and_a_flag_overlooks_any(capsys):
    in_a_file(NET)
    in_a_file(NET + "class Other:\n    pass\n", *on("cache"))
    assert len(cohorts.gather(store.load(["results"])[0])) == 1
    in_a_file(NET.replace("0.1", "0.25"), *on("l1"))
    assert "--same-code" in sets(capsys=capsys)[1]["notes"][0]
    assert len(sets("--same-code", capsys=capsys)) == 1


def test_a_record_with_only_its_files_hash_is_skipped_and_compared():
    older = in_a_file(NET)
    older.code = {}
    store.Store("results").save(older)
    assert in_a_file(NET).run_id == older.run_id
    in_a_file(NET, *on("cache"))
    assert len(cohorts.gather(store.load(["results"])[0])) == 1


def with_bytecode_hash(record, code_hash):
    record.code = {"model": code_hash}
    store.Store("results").save(record)
    return record.run_id


def test_a_hash_of_bytecode_is_skipped_and_later_edits_are_seen():
    released = with_bytecode_hash(with_helper("0.1, True"), "0123456789ab")
    assert with_helper("0.1, True").run_id == released
    assert with_helper("0.2, True").run_id != released
    assert len(cohorts.gather(store.load(["results"])[0])) == 2
    assert with_helper("0.1, True").run_id == released


def test_only_the_latest_hash_of_bytecode_is_taken_for_todays_code():
    outdated, latest = with_helper("0.1, True", "seed=1"), with_helper("0.2, True")
    outdated.started_at = "2020-01-01T00:00:00+00:00"
    latest.started_at = "2021-01-01T00:00:00+00:00"
    with_bytecode_hash(outdated, "0123456789ab")
    with_bytecode_hash(latest, "ba9876543210")
    with pytest.raises(UserError, match=f"{outdated.run_id}; {latest.run_id}"):
        with_helper("0.1, True")  # Edited since, and here back to the earlier code.
    latest.started_at = "2100-01-01T00:00:00+00:00"
    with_bytecode_hash(latest, "ba9876543210")
    assert with_helper("0.2, True", "seed=1").run_id != outdated.run_id
    assert with_helper("0.2, True").run_id == latest.run_id
    assert len(cohorts.gather(store.load(["results"])[0])) == 2


def test_a_hash_of_bytecode_is_not_skipped_if_the_model_has_other_parameters():
    released = with_bytecode_hash(with_helper("0.1, True"), "0123456789ab")
    assert with_helper("0.1, False").run_id != released


SGD = """
from dataclasses import dataclass
import torch, e2am
@dataclass
class Sgd(e2am.Technique):
    momentum: float = 0
    def start(self, training):
        training.optimizers = [torch.optim.SGD(training.model.parameters(), 0.02, self.momentum)]
    def evidence(self, training):
        return {"acted": True}
"""


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_a_replaced_optimisers_rate_is_the_rows_and_l1_works_with_it(momentum):
    entry = {"_target_": "mine.Sgd", "enabled": "true", "momentum": momentum}
    settings = [f"+techniques.sgd.{key}={value}" for key, value in entry.items()]
    record = in_a_file(NET + SGD, *settings, *on("l1", "muon"), "techniques.l1.strength=0.02")
    assert rows()[0]["lr"] == "0.02" and store.Store("results").epochs(record)[0]["lr"] == 0.02
    assert 0 < record.techniques["l1"].sparsity < 1 and not record.techniques["muon"].acted


def test_the_removed_import_is_answered_with_its_replacement():
    with pytest.raises(UserError, match="nothing else, to `from e2am import Technique`"):
        in_a_file("from e2am.techniques.base import Technique\n" + NET)
