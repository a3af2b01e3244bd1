import csv
import errno
import math

import numpy as np
import pytest
import timm
import torch
from helpers import ROOT, config, on, one_epoch, rows, same_weights, train, training, weights
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score
from torch.utils._python_dispatch import TorchDispatchMode

from e2am.errors import Diverged, UserError
from e2am.launch import compose
from e2am.results.store import Store
from e2am.training import execution
from e2am.training import run as runs
from e2am.training.evaluation import macro_f1

with (ROOT / "results" / "reference" / "published.csv").open() as file:
    PUBLISHED = list(csv.DictReader(file))
WORDS = {"cache": "cache", "amp": "amp", "grad_accum": "accum", "adaptive_lr": "adaptive"}
WORDS |= {"l1": "l1", "eag": "eag"}


@pytest.mark.parametrize("published", PUBLISHED, ids=lambda row: row["variant_name"])
def test_a_variant_changes_its_techniques_and_nothing_else(published):
    name = published["variant_name"]
    variant, plain = config(f"+variant={name}"), config()
    assert variant.label() == (published["method_group"], name)
    assert variant.enabled() == [t for t, word in WORDS.items() if word in name or "full" in name]
    for entry in variant.techniques.values():
        entry["enabled"] = False
    variant.variant = None
    assert variant == plain


def test_a_changed_variant_is_custom():
    assert config().label() == ("custom", "custom_none")
    assert config("+variant=C1_cache", *on("l1")).label() == ("custom", "custom_cache_l1")
    off = "techniques.cache.enabled=false"
    assert config("+variant=C2_cache_amp", off).label() == ("custom", "custom_amp")
    assert config("+variant=C1_cache", *on("cache")).label()[1] == "C1_cache"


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


def test_best_is_chosen_on_validation_and_scored_on_test(monkeypatch):
    real, validation = execution.evaluate, iter([0.2, 0.9, 0.9, 0.5])
    last = {}

    def rigged(state, span):
        if span == state.batches.dataset.val:
            last.update({k: v.clone() for k, v in state.model.state_dict().items()})
            return real(state, span)._replace(accuracy=next(validation))
        return real(state, span)

    monkeypatch.setattr(execution, "evaluate", rigged)
    record = train("train.epochs=4", "data.test_limit=200")
    batches = training("data.test_limit=200").batches
    images, labels = next(batches.plain(batches.dataset.test, 200))

    def guesses(state_dict):
        stock = timm.create_model("test_convnext", num_classes=10).eval()
        stock.load_state_dict(state_dict)
        return stock(images).argmax(1)

    totals = record.totals
    assert totals.best_epoch == 2
    assert totals.best_accuracy == accuracy_score(labels, guesses(weights(record)))
    assert totals.final_accuracy == accuracy_score(labels, guesses(last)) != totals.best_accuracy
    assert totals.final_f1_score == pytest.approx(f1_score(labels, guesses(last), average="macro"))


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1))
def test_macro_f1_is_scikit_learns(pairs):
    truth, guessed = np.array(pairs).T
    assert macro_f1(truth, guessed) == pytest.approx(f1_score(truth, guessed, average="macro"))


def test_a_seed_repeats_and_another_differs():
    first, again, other = train(), train("repeat=true"), train("seed=1")
    assert first.run_id != again.run_id
    assert same_weights(weights(first), weights(again))
    assert not same_weights(weights(first), weights(other))


def test_no_host_sync_inside_a_step():
    class NoSync(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            waits = ("_local_scalar_dense", "nonzero", "masked_select", "is_nonzero", "equal")
            assert op.__name__.split(".")[0] not in waits
            return op(*args, **(kwargs or {}))

    state = training(
        "+variant=M7_full_e2am", "techniques.amp.dtype=bfloat16", "data.train_limit=40"
    )
    with NoSync():
        one_epoch(state)
    assert state.progress.updates == 2


def test_a_last_batch_of_one_trains_with_batchnorm():
    state = training("model.name=test_resnet", "data.train_limit=17")
    seen = []
    state.model.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    one_epoch(state)
    assert (seen, state.progress.updates) == ([16, 1], 2)
    state.progress.images_done = 0
    one_epoch(state)
    assert state.model.bn1.num_batches_tracked == 2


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
    monkeypatch.setattr(runs, "Preparer", lambda **_: pytest.fail("work began"))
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
    monkeypatch.setattr(execution, "train_epoch", failure)
    with pytest.raises(UserError, match=message):
        train()
    assert ([r.status for r in Store("results").records()], rows()) == (["failed"], [])


def test_a_batch_too_large_for_ram_is_refused_before_linux_kills_the_run(monkeypatch):
    import psutil

    real = psutil.virtual_memory()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: real._replace(available=2**20))
    with pytest.raises(UserError, match="a batch needs over"):
        train("train.batch_size=96")


def test_the_published_study_follows_the_published_recipe():
    jobs, _ = compose.expand(["+experiment=published", "seed=0"])
    requests = compose.requests(jobs)
    assert len(requests) == 15
    for values in (request.config for request in requests):
        doubled = "amp" in values["variant"]["techniques"]
        assert values["train"]["batch_size"] == (128 if doubled else 64)
        assert values["energy"]["scope"] == "gpu"
        assert values["energy"]["carbon_intensity_g_per_kwh"] == 475
