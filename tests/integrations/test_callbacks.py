"""The callbacks, in the real trainers. Each batch spends a known amount of CPU time."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import e2am
from e2am.recording import metric_names
from tests.support import frameworks
from tests.support.frameworks import STEP_SEC, VALIDATION_SEC, stored
from tests.support.processes import python
from tests.support.runs import ROOT, rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def check_against(meter, model):
    """Two epochs of four steps, each with two batches of validation and a checkpoint."""
    (record, curve), (row,) = stored(), rows()
    assert (row["variant_name"], row["seed"], row["epochs_run"]) == ("mine", "5", "2")
    assert (row["batch_size"], row["precision"]) == ("8", "float32")
    assert record.totals.num_parameters == sum(p.numel() for p in model.parameters())
    assert record.totals.peak_ram_mb == pytest.approx(meter.peak_ram_mb, rel=0.1)
    seconds = {name: phase["cpu_time_sec"] for name, phase in record.phases.items()}
    assert seconds.keys() == {"train", "validate", "checkpoint"}
    assert (
        seconds["train"] > 8 * STEP_SEC - 0.03 and seconds["validate"] > 4 * VALIDATION_SEC - 0.03
    )
    assert seconds["validate"] + seconds["checkpoint"] < seconds["train"]
    # The Meter also has the trainer's setting up, and the callback's storing of the run.
    whole = meter.read()
    assert 0.8 * whole.cpu_time_sec < record.totals.cpu_time_sec <= whole.cpu_time_sec
    if "cpu:estimated" in meter.source:
        watts = record.totals.cpu_energy_j / record.totals.cpu_time_sec
        assert watts == pytest.approx(whole.cpu_energy_j / whole.cpu_time_sec)
    assert record.energy.source == meter.source and record.energy.warnings == []
    assert [(point["epoch"], point["step"]) for point in curve] == [(1, 4), (2, 8)]
    assert sum(p["train_time_sec"] for p in curve) == pytest.approx(
        record.totals.train_time_sec, rel=0.1
    )
    return record, curve


def test_hugging_face_agrees_with_a_meter(hf_callback, monkeypatch):
    frameworks.hugging_face(type(hf_callback)(results_dir="warm"), max_steps=1).train()
    monkeypatch.setattr(frameworks, "STEP_SEC", 0.2)
    trainer = frameworks.hugging_face(hf_callback, lora=True)
    with e2am.Meter(country="FRA") as meter:
        trainer.train()
    record, curve = check_against(meter, trainer.model)
    history = trainer.state.log_history
    for column, key in {
        "train_loss": "loss",
        "val_loss": "eval_loss",
        "lr": "learning_rate",
    }.items():
        assert [point[column] for point in curve] == [log[key] for log in history if key in log]
    assert record.totals.best_accuracy == curve[-1]["val_accuracy"]
    assert "from validation" in record.data_warnings[0]

    tested = trainer.predict(frameworks.examples(7, 2)).metrics
    trainer.evaluate()
    after, _ = stored()
    assert (after.totals.best_accuracy, after.totals.loss, after.data_warnings) == (
        tested["test_accuracy"],
        tested["test_loss"],
        [],
    )
    assert after.totals.total_energy_j == record.totals.total_energy_j
    assert hf_callback.row["loss"] == float(rows()[0]["loss"]) == tested["test_loss"]


def test_hugging_face_by_steps_keeps_the_best_models_score(hf_callback):
    by_steps = {
        "eval_strategy": "steps",
        "save_strategy": "steps",
        "eval_steps": 3,
        "save_steps": 3,
    }
    worst = {"metric_for_best_model": "loss", "greater_is_better": True}
    trainer = frameworks.hugging_face(
        hf_callback, **by_steps, **worst, load_best_model_at_end=True, eval_on_start=True
    )
    trainer.train()
    record, curve = stored()
    assert [point["step"] for point in curve] == [3, 4, 6, 8]
    assert [point["epochs_done"] for point in curve] == [0.75, 1, 1.5, 2]
    assert record.totals.loss == pytest.approx(trainer.evaluate()["eval_loss"])


def test_hugging_face_hides_no_divergence_and_a_lost_folder_ends_no_fit(hf_callback, caplog):
    trainer = frameworks.hugging_face(hf_callback, eval_strategy="no", num_train_epochs=1)
    trainer.model.classifier.weight.data.fill_(float("nan"))
    trainer.train()
    assert (stored()[0].status, rows()) == ("diverged", [])

    def block_the_folder(*_):
        shutil.rmtree("results", ignore_errors=True)
        Path("results").touch()

    trainer.model.register_forward_pre_hook(block_the_folder)
    assert trainer.train().global_step == 4 and "cannot store the run" in caplog.text


@pytest.mark.parametrize(
    ("names", "named", "expected", "doubts"),
    [
        (["val_top5_acc", "val_acc_top1"], {}, {"accuracy": 1}, 0),
        (["val_acc5", "val_acc@1", "val_f1_macro"], {}, {"accuracy": 1, "final_f1_score": 2}, 0),
        (["val_kl_loss", "val_total_loss"], {}, {"loss": 1}, 0),
        (["loss/val", "val_MulticlassAccuracy", "lossless"], {}, {"loss": 0, "accuracy": 1}, 0),
        (["val_a_loss", "val_b_loss"], {}, {"loss": 0}, 1),
        (["val_a_loss", "val_b_loss"], {"loss": "b_loss"}, {"loss": 1}, 0),
        (["val_acc"], {"accuracy": "typo"}, {}, 1),
    ],
)
def test_metrics_are_found_by_their_names(names, named, expected, doubts):
    scores = metric_names.read({name: n for n, name in enumerate(names)}, {"loss": None} | named)
    assert (scores.figures, len(scores.doubts)) == (expected, doubts)


def test_lightning_agrees_with_a_meter(lightning_callback, monkeypatch):
    warm, arguments = frameworks.lightning_fit(type(lightning_callback)(results_dir="warm"))
    warm.fit(*arguments)
    monkeypatch.setattr(frameworks, "STEP_SEC", 0.2)
    trainer, arguments = frameworks.lightning_fit(lightning_callback, num_sanity_val_steps=1)
    with e2am.Meter(country="FRA") as meter:
        trainer.fit(*arguments)
    record, curve = check_against(meter, arguments[0])
    logged = {name: value.item() for name, value in trainer.callback_metrics.items()}
    last = [curve[-1][column] for column in ("train_loss", "val_loss", "val_accuracy", "lr")]
    assert last == [logged["train/loss"], logged["val/loss"], logged["val/acc"], 0.1]
    assert (record.model_name, record.totals.loss) == ("Net", logged["val/loss"])

    (tested,) = trainer.test(arguments[0], frameworks.loader(7, 2), verbose=False)
    trainer.test(type(arguments[0])(), frameworks.loader(9, 3), verbose=False)
    after, _ = stored()
    assert (after.totals.best_accuracy, after.totals.loss, after.data_warnings) == (
        tested["test/acc"],
        tested["test/loss"],
        [],
    )


def test_lightning_stores_a_failure_with_its_curve(lightning_callback):
    trainer, arguments = frameworks.lightning_fit(lightning_callback)
    arguments[0].fails_at = 5
    with pytest.raises(RuntimeError, match="a bad batch"):
        trainer.fit(*arguments)
    record, curve = stored()
    assert (record.status, len(curve), rows()) == ("failed", 1, [])
    assert record.error.endswith("(a bad batch).")


def test_bad_arguments_are_refused_before_training(lightning_callback, tmp_path):
    (tmp_path / "file").touch()
    for arguments in ({"country": "XYZ"}, {"results_dir": "file"}, {"variant": ""}, {"seed": "a"}):
        with pytest.raises(e2am.UserError):
            type(lightning_callback)(**arguments)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
@pytest.mark.parametrize("framework", ["transformers", "lightning"])
def test_two_ranks_make_one_row(framework):
    pytest.importorskip(framework)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}
    result = python(*torchrun, "-m", "tests.support.frameworks", framework, env=environment)
    assert result.returncode == 0, result.stderr
    (row,), (record, curve) = rows(), stored()
    printed = [json.loads(line)["energy"] for line in re.findall(r'{"energy.*?}', result.stdout)]
    assert printed == [float(row["total_energy_j"])] * 2
    assert (record.hardware["ranks"], row["batch_size"], len(curve)) == (2, "16", 2)
    # Each rank makes half of the eight steps.
    assert record.phases["train"]["cpu_time_sec"] > 8 * STEP_SEC - 0.03
