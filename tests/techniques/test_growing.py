"""`grow` and `resize`, against stock timm."""

import pytest
import timm
import torch

from e2am import UserError
from e2am.results.store import Store
from e2am.techniques import grow
from e2am.training import budget
from tests.support.runs import PRETRAINED, build_trainer, on, save_pretrained, train, weights

MODELS = {
    "convnextv2_atto": {"depths": [2, 1, 3, 1]},
    "convnext_atto": {"depths": [2, 1, 3, 1]},
    "resnet10t": {"layers": [2, 1, 3, 1], "channels": [8, 8, 16, 16]},
    "resnet14t": {"layers": [2, 1, 3, 1], "channels": [8, 8, 16, 16]},
}
DEEP = ["+model.args.depths=[2,1,3,1]", *on("grow")]


def overrides(name):
    args = [f"+model.args.{key}={value}".replace(" ", "") for key, value in MODELS[name].items()]
    return [f"model.name={name}", *args, *on("grow"), "data.train_limit=64"]


def stock(name, state):
    model = timm.create_model(name, num_classes=10, **MODELS[name])
    model.load_state_dict(state)
    return model.eval()


@pytest.mark.parametrize("name", MODELS)
def test_skipping_is_exact_and_every_block_ends_up_contributing(name):
    trainer = build_trainer(*overrides(name), "train.epochs=1", "train.batch_size=8")
    start = {key: value.clone() for key, value in trainer.model.state_dict().items()}
    images, runs = torch.randn(4, 3, 32, 32), []
    blocks = [block for stage in grow.residual_stages(trainer.model) for block in stage.values()]
    for block in blocks:
        next(block.children()).register_forward_hook(lambda *_: runs.append(1))
    depths = []
    for _ in trainer.train_epoch():
        runs.clear()
        with torch.no_grad():
            ours = trainer.model.eval()(images)
            torch.testing.assert_close(ours, stock(name, trainer.model.state_dict())(images))
        depths.append(len(runs))
        trainer.model.train()
    # Eight updates, and waves at a quarter, a half and three quarters, each two updates ahead.
    assert depths == [5, 5, 6, 6, 7, 7, 7, 7]
    whole = stock(name, trainer.model.state_dict())
    assert [key for key, value in whole.named_parameters() if torch.equal(value, start[key])] == []
    for block in (block for stage in grow.residual_stages(whole) for block in stage.values()):
        if grow.last_layer(block):
            hook = block.register_forward_hook(lambda _, inputs, output: inputs[0])
            without = whole(images)
            hook.remove()
            assert not torch.equal(without, whole(images))


def test_the_record_says_when_each_block_joined_and_only_the_whole_model_is_kept():
    late = ["techniques.grow.first_fraction=0.5", "techniques.grow.last_fraction=0.9"]
    record = train(*DEEP, *late, "train.epochs=3", "techniques.grow.start_depths=[1,1,1,1]")
    assert record.techniques["grow"].joined_after_updates == {
        "stages.0.blocks.1": 7,
        "stages.2.blocks.1": 11,
        "stages.2.blocks.2": 15,
    }
    assert [epoch["provisional"] for epoch in Store("results").epochs(record)] == [1, 1, None]
    assert record.totals.best_epoch == 3 and all(w.any() for w in weights(record).values())


def test_a_target_that_is_reached_early_brings_all_blocks_in():
    record = train(*DEEP, "train.epochs=50", "train.target_accuracy=0.01")
    assert (record.totals.epochs_run, record.totals.stopped_by) == (2, "target_accuracy")
    assert set(record.techniques["grow"].joined_after_updates.values()) == {6}


@pytest.mark.parametrize("allowed", [20, 30, 40])
def test_a_short_budget_leaves_the_late_blocks_time_to_train(allowed):
    late = ["techniques.grow.first_fraction=0.92", "techniques.grow.last_fraction=0.92"]
    small = ["train.batch_size=2", "data.val_limit=10", "data.test_limit=10"]
    trainer = build_trainer(*DEEP, *late, *small, "train.epochs=100")
    training, spent = trainer.training, 0
    joined = training.techniques["grow"].state["joined_after"]
    for _ in trainer.train_epoch():
        spent += 3 if joined else 1
        budget.watch(training, {"max_energy_j": spent / allowed})
    assert training.progress.stopped_by == "max_energy_j" and len(joined) == 3
    assert training.progress.updates - max(joined.values()) >= 2


def test_a_budget_too_short_to_grow_in_is_warned_of(caplog):
    train(*DEEP, "train.epochs=100", "train.max_minutes=1e-9")
    assert "max_minutes ended the run before 3 of the blocks that grow adds" in caplog.text


def test_where_growing_does_not_apply():
    save_pretrained()
    for model in (PRETRAINED, ["model.name=fastnet"]):
        assert not train(*model, *on("grow"), "train.epochs=1").techniques["grow"].acted
    silu = timm.create_model("resnet18", act_layer="silu")
    assert [grow.last_layer(block) for block in silu.layer1] == [[], []]
    with pytest.raises(UserError, match=r"4 stages, which have \[2, 1, 3, 1\]"):
        train(*DEEP, "techniques.grow.start_depths=[1,1]")


def test_images_grow_in_training_alone():
    trainer = build_trainer(*on("resize"), "model.name=fastnet", "data.train_limit=80")
    seen = []
    trainer.model.register_forward_pre_hook(lambda m, x: seen.append((m.training, x[0].shape[-1])))
    trainer.fit()
    assert [size for training, size in seen if training] == [16, 16, 21, 21, 27, 27, *[32] * 4]
    assert {size for training, size in seen if not training} == {32}


def test_only_sizes_that_the_model_takes_are_used():
    assert not train(*on("resize")).techniques["resize"].acted
    record = train(*on("resize"), "data.image_size=48")
    assert record.techniques["resize"].updates_by_size == {"32": 5, "40": 3, "48": 4}
