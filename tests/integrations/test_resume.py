"""A fit that is cut and resumes is one run, with each step paid for once."""

import os
import shutil
import signal

import pytest

from e2am.energy import Meter, Usage
from e2am.results.store import Store
from tests.support import frameworks
from tests.support.frameworks import last_checkpoint, stored
from tests.support.runs import rows

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("quick_batches"),
]


def another(callback, variant="mine", **arguments):
    """As a restarted script would make it."""
    return type(callback)(variant, dataset="tokens", country="FRA", **arguments)


def cut_lightning(callback, step, *others, ckpt_path=None, **settings):
    trainer, arguments = frameworks.lightning_fit(callback, *others, **settings)
    arguments[0].fails_at = step
    with pytest.raises(RuntimeError, match="a bad batch"):
        trainer.fit(*arguments, ckpt_path=ckpt_path)


def resume_lightning(callback, path=None, **settings):
    trainer, arguments = frameworks.lightning_fit(callback, **settings)
    trainer.fit(*arguments, ckpt_path=path or last_checkpoint())
    return trainer


def assert_whole(callback, steps, resumed_from_epochs):
    (record, curve), (row,) = stored(), rows()
    assert callback.row["run_id"] == row["run_id"]
    assert [point["step"] for point in curve] == steps
    assert [cut.resumed_from_epoch for cut in record.interruptions] == resumed_from_epochs
    assert sum(point["train_time_sec"] for point in curve) <= record.totals.train_time_sec + 1e-9
    so_far = [point["cumulative_time_sec"] for point in curve] + [record.totals.total_time_sec]
    assert so_far == sorted(so_far) and "several" not in row["warnings"]
    return record


def test_hugging_face_twice_over_pays_for_each_step_once(hf_callback, monkeypatch):
    """Each step is made to count as one joule."""
    trainer, steps = frameworks.hugging_face(hf_callback, num_train_epochs=3), []
    trainer.model.classifier.register_forward_hook(lambda layer, *_: steps.append(layer.training))
    for reading in ("read", "read_cheaply"):

        def read(meter):
            first = vars(meter).setdefault("first_step", sum(steps))
            return Usage(time_sec=sum(steps) - first, energy_j=sum(steps) - first)

        monkeypatch.setattr(Meter, reading, read)
    start = Meter.start
    monkeypatch.setattr(Meter, "start", lambda meter: (meter.read(), start(meter))[1])
    for step, resume in [(6, None), (9, True)]:
        frameworks.fail_at(trainer, step)
        with pytest.raises(RuntimeError, match="a bad batch"):
            trainer.train(resume)
    trainer.train(True)
    record = assert_whole(hf_callback, [4, 8, 12], [1, 2])
    assert (record.totals.total_energy_j, record.totals.epochs_run) == (12, 3)
    assert [cut.lost["energy_j"] for cut in record.interruptions] == [2, 1]
    assert [point["energy_j"] for point in stored()[1]] == [4, 4, 4]


@pytest.mark.slow
def test_hugging_face_keeps_the_best_models_score_from_an_earlier_part(hf_callback):
    settings = {"metric_for_best_model": "accuracy", "load_best_model_at_end": True}
    # The same each time, so that the first epoch stays the best.
    settings["parts"] = lambda _: {"compute_metrics": lambda _: {"accuracy": 0.5}}
    trainer = frameworks.hugging_face(hf_callback, **settings)
    frameworks.fail_at(trainer, 5)
    with pytest.raises(RuntimeError, match="a bad batch"):
        trainer.train()
    callback = another(hf_callback)
    frameworks.hugging_face(callback, eval_on_start=True, **settings).train(True)
    record = assert_whole(callback, [4, 8], [1])
    assert record.totals.loss == stored()[1][0]["val_loss"]


@pytest.mark.slow
def test_hugging_faces_checkpoint_just_before_preemption(hf_callback):
    trainer = frameworks.hugging_face(hf_callback, save_strategy="no", enable_jit_checkpoint=True)
    manager = next(c.jit_manager for c in trainer.callback_handler.callbacks if "JIT" in str(c))

    def request(*_):
        manager.is_checkpoint_requested = trainer.state.global_step == 2

    trainer.model.register_forward_pre_hook(request)
    assert trainer.train().global_step == 3
    frameworks.hugging_face(hf_callback, save_strategy="no").train(True)
    assert_whole(hf_callback, [4, 8], [0])


@pytest.mark.parametrize(
    ("settings", "cut_at", "steps", "epoch"),
    [
        ({"val_check_interval": 0.5}, 7, [2, 4, 6, 8], 1),
        ({"val_check_interval": 0.5}, 5, [2, 4, 6, 8], 1),
        ({"check_val_every_n_epoch": 2, "max_epochs": 4}, 9, [4, 8, 12, 16], 2),
    ],
)
def test_lightning_from_its_default_checkpoint(lightning_callback, settings, cut_at, steps, epoch):
    cut_lightning(lightning_callback, cut_at, **settings)
    callback = another(lightning_callback)
    trainer = resume_lightning(callback, **settings)
    record = assert_whole(callback, steps, [epoch])
    assert record.totals.loss == trainer.callback_metrics["val/loss"].item()
    assert record.totals.epochs_run == steps[-1] / 4


def test_lightnings_checkpoint_between_an_epochs_last_step_and_its_validation(lightning_callback):
    from lightning.pytorch.callbacks import ModelCheckpoint

    cut_lightning(lightning_callback, 5, ModelCheckpoint(every_n_train_steps=4))
    resume_lightning(lightning_callback)
    record = assert_whole(lightning_callback, [4, 8], [1])
    assert record.interruptions[0].kept_time_sec >= stored()[1][0]["cumulative_time_sec"]


def test_lightnings_checkpoint_on_an_error(lightning_callback):
    from lightning.pytorch.callbacks import OnExceptionCheckpoint

    cut_lightning(lightning_callback, 6, OnExceptionCheckpoint("checkpoints"))
    resume_lightning(lightning_callback, "checkpoints/on_exception.ckpt")
    assert stored()[0].status == "completed" and lightning_callback.row["resumed_from_epoch"] == 1


def test_a_run_that_was_cut_after_its_last_checkpoint_is_completed(lightning_callback):
    trainer, arguments = frameworks.lightning_fit(lightning_callback)
    arguments[0].on_train_end = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        trainer.fit(*arguments)
    resume_lightning(lightning_callback)
    assert assert_whole(lightning_callback, [4, 8], [2]).totals.loss == stored()[1][1]["val_loss"]


@pytest.mark.parametrize("from_checkpoint", [True, False])
def test_a_larger_budget_makes_another_cumulative_row(lightning_callback, from_checkpoint):
    trainer, arguments = frameworks.lightning_fit(lightning_callback, max_epochs=1)
    trainer.fit(*arguments)
    (first,), (_, beginning) = rows(), stored()
    if from_checkpoint:
        resume_lightning(lightning_callback)
    else:
        trainer.fit_loop.max_epochs = 2
        trainer.fit(*arguments)
    store, row = Store("results"), lightning_callback.row
    assert len(rows()) == 2 and first in rows()
    (record,) = (record for record in store.records() if record.run_id == row["run_id"])
    curve = store.epochs(record)
    assert (row["epochs"], row["epochs_run"], len(curve), curve[:1]) == (2, 2, 2, beginning)
    assert row["total_time_sec"] > float(first["total_time_sec"])
    assert record.interruptions[0].lost["time_sec"] == 0


@pytest.mark.slow
def test_a_checkpoint_is_added_to_its_own_run_alone(lightning_callback, caplog):
    cut_lightning(lightning_callback, 5)
    path, (mine, _) = shutil.copy(last_checkpoint(), "mine.ckpt"), stored()
    cut_lightning(another(lightning_callback), 5)

    def assert_no_row(reason, callback):
        resume_lightning(callback, path)
        assert (callback.row, rows()) == (None, []) and reason in caplog.text

    assert_no_row("differs in its variant", another(lightning_callback, "other"))
    assert_no_row("differs in its settings", another(lightning_callback, settings={"rank": 8}))
    assert_no_row("not in this results folder", another(lightning_callback, results_dir="new"))
    with Store("results").claim(mine):
        assert_no_row("still running", lightning_callback)
    resume_lightning(lightning_callback, path)
    assert [row["run_id"] for row in rows()] == [mine.run_id]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks, to spare the imports")
def test_after_sigkill(lightning_callback):
    trainer, arguments = frameworks.lightning_fit(lightning_callback)
    arguments[0].killed_at = 5
    if not (child := os.fork()):
        try:
            trainer.fit(*arguments)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    callback = another(lightning_callback)
    resume_lightning(callback)
    assert_whole(callback, [4, 8], [1])
