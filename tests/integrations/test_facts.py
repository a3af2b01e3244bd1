"""A row has the rate, batch size and precision that were used, and a fit without steps has none."""

import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler

from e2am.results.store import Store
from tests.support import frameworks
from tests.support.frameworks import last_checkpoint, stored

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("quick_batches"),
]
BRIEF = {"max_steps": 2, "eval_strategy": "no", "save_strategy": "no"}


def test_hugging_faces_optimiser_and_the_environments_precision(hf_callback, monkeypatch):
    def parts(model):
        return {"optimizers": (torch.optim.RMSprop(model.parameters(), 0.03), None)}

    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    frameworks.hugging_face(hf_callback, parts=parts, warmup_steps=1, **BRIEF).train()
    record, _ = stored()
    assert (hf_callback.row["lr"], hf_callback.row["precision"]) == (0.03, "bfloat16")
    assert (record.optimizers[0].name, record.config["train"]["lr"]) == ("RMSprop", 0.03)


@pytest.mark.parametrize("settings", [({}, {"bf16": True}), ({"bf16": True}, {})])
@pytest.mark.slow
def test_the_precision_when_another_trainer_was_made_since(hf_callback, settings):
    trainer, seen = frameworks.hugging_face(hf_callback, **BRIEF, **settings[0]), set()
    frameworks.hugging_face(None, **settings[1])
    trainer.model.classifier.register_forward_hook(lambda *call: seen.add(str(call[2].dtype)))
    trainer.train()
    assert seen == {f"torch.{hf_callback.row['precision']}"}


@pytest.mark.slow
def test_the_batch_size_that_fitted_in_memory(hf_callback):
    trainer, sizes = frameworks.hugging_face(hf_callback, auto_find_batch_size=True, **BRIEF), []

    def run_out(model, args, kwargs):
        sizes.append(len(kwargs["input_ids"]))
        if sizes[-1] > 7:
            raise RuntimeError("CUDA out of memory.")

    trainer.model.register_forward_pre_hook(run_out, with_kwargs=True)
    trainer.train()
    assert stored()[0].config["train"]["batch_size"] == sizes[-1] < 8


@pytest.mark.parametrize(
    "schedule",
    [
        lambda sgd: torch.optim.lr_scheduler.OneCycleLR(sgd, 0.5, total_steps=8),
        lambda sgd: torch.optim.lr_scheduler.CyclicLR(sgd, 0.1, 0.5, step_size_up=1),
    ],
)
def test_lightnings_peak_rate_batch_sampler_and_weights(lightning_callback, schedule):
    trainer, (model, *_) = frameworks.lightning_fit(lightning_callback, max_epochs=1)
    model.layer = torch.nn.LazyLinear(2, dtype=torch.float64)
    model.layer.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    model.spare = torch.nn.Linear(1, 1, dtype=torch.float64)
    sgd = torch.optim.SGD(model.parameters(), 0.1)
    model.configure_optimizers = lambda: ([sgd], [{"scheduler": schedule(sgd), "interval": "step"}])
    examples = frameworks.examples(12, 0)
    batches = BatchSampler(SequentialSampler(examples), 3, drop_last=False)
    trainer.fit(model, DataLoader(examples, batch_sampler=batches))
    row = lightning_callback.row
    assert (row["lr"], row["batch_size"], row["precision"]) == (0.5, 3, "float64")


def test_lightning_stores_nothing_without_steps(lightning_callback):
    from lightning.pytorch.tuner import Tuner

    trial, arguments = frameworks.lightning_fit(lightning_callback, fast_dev_run=True)
    trial.fit(*arguments)
    trainer, arguments = frameworks.lightning_fit(lightning_callback)
    Tuner(trainer).lr_find(*arguments, num_training=3, update_attr=False)
    assert (Store("results").records(), lightning_callback.row) == ([], None)

    trainer.fit(*arguments)
    row, before = lightning_callback.row, stored()
    trainer.fit(*arguments)
    again, others = frameworks.lightning_fit(lightning_callback)
    again.fit(*others, ckpt_path=last_checkpoint())
    trial.test(arguments[0], frameworks.loader(7, 2), verbose=False)
    assert (lightning_callback.row, stored()) == (row, before) and row["epochs_run"] == 2
    (tested,) = trainer.test(arguments[0], frameworks.loader(7, 2), verbose=False)
    assert lightning_callback.row["loss"] == tested["test/loss"]


@pytest.mark.parametrize("budget", [{"max_steps": 2}, {"num_train_epochs": 1}])
def test_hugging_face_stores_nothing_for_a_resume_at_the_last_step(hf_callback, budget):
    trainer = frameworks.hugging_face(hf_callback, **budget)
    trainer.train()
    row, before = hf_callback.row, stored()
    trainer.train(resume_from_checkpoint=True)
    assert (hf_callback.row, stored()) == (row, before) and row


def test_a_rate_that_is_only_a_scale_and_a_scheduled_accumulation(lightning_callback):
    from lightning.pytorch.callbacks import GradientAccumulationScheduler

    scheduler = GradientAccumulationScheduler({0: 2})
    trainer, (net, *loaders) = frameworks.lightning_fit(lightning_callback, scheduler)
    optimizer = torch.optim.Adam(net.parameters(), 1.0)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 1e-3 / (epoch + 1))
    net.configure_optimizers = lambda: ([optimizer], [schedule])
    trainer.fit(net, *loaders)
    assert lightning_callback.row["lr"] == 1e-3
    assert frameworks.stored()[0].config["train"]["batches_per_update"] == 2
