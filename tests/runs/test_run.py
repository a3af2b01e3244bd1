import csv
import errno
import math

import pytest
import torch

from e2am.common.errors import Diverged, UserError
from e2am.energy.ledger import Ledger
from e2am.results.store import Store
from e2am.runs import run as runs
from e2am.training import evaluation
from e2am.training.trainer import Trainer
from tests.support.runs import (
    ROOT,
    rows,
    train,
)

with (ROOT / "results" / "reference" / "published.csv").open() as file:
    PUBLISHED = list(csv.DictReader(file))


def test_the_row_and_the_record():
    record = train("+variant=C1_cache", "energy.country=FRA")
    (row,) = rows()
    assert list(row)[:16] == list(PUBLISHED[0])
    joules, totals = float(row["total_energy_j"]), record.totals
    assert joules == pytest.approx(float(row["cpu_energy_j"]) + float(row["ram_energy_j"]))
    assert float(row["total_energy_kwh"]) == pytest.approx(joules / 3.6e6)
    grams = joules / 3.6e6 * float(row["carbon_intensity_g_per_kwh"])
    assert float(row["total_co2_kg"]) == pytest.approx(grams / 1000)
    assert row["peak_vram_mb"] == row["gpu_energy_j"] == row["resumed_from_epoch"] == ""
    assert "estimated" in row["energy_source"]
    assert set(record.phases) == {"prepare", "train", "validate", "checkpoint", "test"}
    assert sum(phase["energy_j"] for phase in record.phases.values()) == pytest.approx(joules)
    curve = Store("results").epochs(record)
    assert sum(epoch["energy_j"] for epoch in curve) == pytest.approx(totals.train_energy_j)
    files = {path.name for path in Store("results").folder(record).iterdir()}
    assert files == {"run.json", "epochs.csv", "best.safetensors", "train.log"}


@pytest.mark.parametrize("best_epoch", [1, 2])
def test_a_run_is_billed_for_one_test_whichever_epoch_was_best(monkeypatch, best_epoch):
    score, charge, charged = evaluation.score, Ledger.charge, []

    def rigged_score(training, span):
        is_best = len(training.progress.epochs) + 1 == best_epoch
        return score(training, span)._replace(accuracy=0.9 if is_best else 0.1)

    def noted_charge(ledger, phase):
        charged.append(phase)
        return charge(ledger, phase)

    monkeypatch.setattr(evaluation, "score", rigged_score)
    monkeypatch.setattr(Ledger, "charge", noted_charge)
    record = train()
    assert record.totals.best_epoch == best_epoch and charged.count("test") == 1
    if best_epoch == 1:
        assert record.second_test["energy_j"] > 0
    else:
        assert record.second_test is None


def test_a_nan_loss_stops_the_run_and_adds_no_row():
    for _ in range(2):
        with pytest.raises(Diverged, match=r"train\.lr"):
            train("train.lr=1e30", "train.epochs=30")
    (record,) = Store("results").records()
    assert (record.status, record.totals.best_accuracy, rows()) == ("diverged", None, [])
    assert math.isfinite(record.totals.total_energy_j)
    assert len(Store("results").epochs(record)) < 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+variant=C4_cache_amp", "Did you mean C4_cache_amp_gradaccum_adaptivelr"),
        ("model=convnextv2_tiy", "Did you mean convnextv2_tiny"),
        ("model.name=resnet81", "Did you mean .*resnet18"),
        ("model.name=resnet18.a1_in1", r"Did you mean resnet18\.a1_in1k"),
        ("+model.args.wings=2", "wings"),
        ("train.epoch=3", r"Did you mean train\.epochs"),
        ("+train.epoch=3", r"unknown setting 'train\.epoch'. Did you mean train\.epochs"),
        ("results_dir=null", "should be set to a folder"),
        ("data=cifar10 data.root='~nobody_/x'", "does not exist"),
        ("train.epochs=0", r"train\.epochs=0.*greater than or equal to 1"),
        ("train.epochs=1.5", "integer"),
        ("train.epochs=true", "number"),
        ("train.lr=nan", "finite"),
        ("train.lr=-1", "greater than 0"),
        ("seed=-1", "seed=-1"),
        ("engine=turbo", "'auto', 'fast' or 'stock'"),
        ("device=gpu", "auto, cpu, cuda"),
        ("device=cuda:63", "CUDA GPU"),
        ("data.val_fraction=1", "less than 1"),
        ("data.image_size=8", "cannot take 8×8"),
        ("data.root=/somewhere", "takes no data.root"),
        ("energy.country=Narnia", "Narnia"),
        ("techniques.grad_accum.steps=0", r"techniques\.grad_accum\.steps=0"),
        ("techniques.amp.enabled=maybe", "true or false"),
        ("+techniques.amps.enabled=true", "Did you mean amp"),
        ("+techniques.l1.strenght=1", r"Did you mean techniques\.l1\.strength"),
        ("model.name=test_resnet train.batch_size=1", "at least two"),
    ],
)
def test_bad_settings_are_named_before_any_work(overrides, message):
    with pytest.raises(UserError, match=message):
        train(*overrides.split())
    assert Store("results").records() == []


def test_an_unwritable_folder_is_refused_before_training(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(runs, "JobBuilder", lambda **_: pytest.fail("work began"))
    with pytest.raises(UserError, match="cannot write to the results folder"):
        train("results_dir=file/results")


def test_someone_elses_results_csv_is_not_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("my,own\n1,2\n")
    with pytest.raises(UserError, match="not e2am's table"):
        train("results_dir=.")
    assert (tmp_path / "results.csv").read_text() == "my,own\n1,2\n"


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (lambda _: torch.empty(2**60, dtype=torch.uint8), r"out of memory.*train\.batch_size"),
        (lambda _: (_ for _ in ()).throw(torch.OutOfMemoryError()), r"train\.batch_size"),
        (lambda _: (_ for _ in ()).throw(OSError(errno.ENOSPC, "No space")), "No space"),
    ],
)
def test_running_out_of_room_is_explained(monkeypatch, failure, message):
    monkeypatch.setattr(Trainer, "train_epoch", failure)
    with pytest.raises(UserError, match=message):
        train()
    assert ([r.status for r in Store("results").records()], rows()) == (["failed"], [])


def test_a_batch_too_large_for_ram_is_refused_before_linux_kills_the_run(monkeypatch):
    import psutil

    real = psutil.virtual_memory()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: real._replace(available=2**20))
    with pytest.raises(UserError, match="a batch needs over"):
        train("train.batch_size=96")
