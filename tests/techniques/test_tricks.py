"""Optimisers, schedules, mixup, RandAugment and EMA, against torch's and timm's own."""

import pytest
import timm.optim
import torch
from timm.utils import ModelEmaV3

from e2am import UserError
from tests.support.runs import build_trainer, config, on, one_epoch, same_weights, train, weights


@pytest.mark.parametrize(
    ("name", "kind"),
    [("adamw", torch.optim.AdamW), ("sgd", torch.optim.SGD), ("lion", timm.optim.Lion)],
)
def test_the_optimiser_is_the_librarys_and_decays_only_matrices(name, kind):
    (optimizer,) = one_epoch(build_trainer(f"optimizer={name}")).training.optimizers
    assert type(optimizer) is kind and optimizer.state
    for group in optimizer.param_groups:
        assert {p.ndim > 1 for p in group["params"]} == {group["weight_decay"] > 0}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.name=adamww", "Did you mean adamw"),
        ("+optimizer.args.betaz=1", "betaz"),
        ("+optimizer.args.lr=1", "train.lr"),
        ("optimizer.name=adahessian", "plain step"),
    ],
)
def test_an_optimiser_that_cannot_work_is_refused_at_once(override, message):
    with pytest.raises(UserError, match=message):
        config(override)


@pytest.mark.parametrize("schedule", ["one_cycle", "step"])
def test_the_schedule_is_torchs(schedule):
    own = [
        f"techniques.adaptive_lr.{text}" for text in (f"schedule={schedule}", "warmup_fraction=0")
    ]
    trainer = build_trainer(*on("adaptive_lr"), *own, "train.epochs=3", "data.train_limit=64")
    reference = torch.optim.SGD([torch.zeros(1)], lr=2e-3)
    if schedule == "step":
        oracle = torch.optim.lr_scheduler.StepLR(reference, step_size=4)
    else:
        oracle = torch.optim.lr_scheduler.OneCycleLR(reference, 2e-3, total_steps=12)
    ours, torchs = [], []
    trainer.techniques[0].after_update = lambda training: ours.append(
        training.optimizers[0].param_groups[0]["lr"]
    )
    for _ in range(3):
        one_epoch(trainer).end_epoch(trainer.validate())
    for _ in range(12):
        torchs.append(oracle.get_last_lr()[0])
        reference.step()
        oracle.step()
    assert ours == pytest.approx(torchs)


@pytest.mark.parametrize("switched_off", ["alpha", "cutmix_alpha"])
def test_a_label_is_mixed_as_much_as_its_image(switched_off):
    trainer = build_trainer(*on("mixup"), f"techniques.mixup.{switched_off}=0")
    labels = torch.tensor([0, 1, 2, 3, 4])
    images = labels.float().view(5, 1, 1, 1).repeat(1, 3, 32, 32)
    for _ in range(5):
        mixed, targets = trainer.techniques[0].adjust_batch(
            trainer.training, images.clone(), labels
        )
        torch.testing.assert_close(mixed.mean((1, 2, 3)), targets @ torch.arange(10.0))
    assert trainer.techniques[0].evidence(trainer.training)["acted"]


def test_the_average_is_timms_and_is_what_is_kept():
    trainer = build_trainer("train.epochs=1")
    oracle = ModelEmaV3(trainer.training.model, 0.999, use_warmup=True)
    for update, _ in enumerate(trainer.train_epoch(), 1):
        oracle.update(trainer.training.model, update)
    record = train("train.epochs=1", *on("ema"))
    torch.testing.assert_close(weights(record), dict(oracle.module.state_dict()))
    assert not same_weights(weights(record), trainer.training.model.state_dict())
    assert record.techniques["ema"].updates == 6


def test_the_average_is_as_sparse_as_the_row_says():
    record = train("train.epochs=1", *on("ema", "l1"), "techniques.l1.strength=1e-3")
    zeros = sum(int((w == 0).sum()) for w in weights(record).values() if w.ndim > 1)
    assert zeros >= record.techniques["l1"].zeros > 1000


def test_a_recipes_rate_is_not_silently_given_to_another_optimiser(caplog):
    train("+variant=decayed_baseline", "optimizer=lion", "train.epochs=1")
    assert "suits lion" in caplog.text


def test_they_compose_and_the_cache_changes_nothing():
    tricks = ["optimizer=sgd", *on("mixup", "randaugment", "ema", "grad_accum", "adaptive_lr")]
    record = train(*tricks)
    assert all(evidence.acted for evidence in record.techniques.values())
    assert record.techniques["randaugment"].images == 2 * 96
    assert same_weights(weights(record), weights(train(*tricks, *on("cache"))))
    without = [text for text in tricks if "randaugment" not in text]
    assert not same_weights(weights(record), weights(train(*without)))
