"""Each technique against an oracle that does not use it."""

import copy
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from e2am.common.errors import Diverged
from e2am.techniques import l1
from e2am.training.device import native_dtype
from tests.support.runs import (
    PRETRAINED,
    build_trainer,
    on,
    one_epoch,
    rows,
    same_weights,
    save_pretrained,
    train,
    weights,
)


@pytest.mark.parametrize(
    "cached",
    [[], ["techniques.cache.place=disk"], ["techniques.cache.max_memory_mb=0.1", "data.workers=1"]],
)
def test_cache_changes_no_weight(cached):
    dropout = "+model.args.drop_path_rate=0.2"
    plain = train("+variant=M0_baseline_fp32", dropout, *cached[1:])
    record = train("+variant=M1_cache_only", dropout, *cached)
    assert same_weights(weights(plain), weights(record))
    evidence = record.techniques["cache"]
    assert (evidence.bytes, evidence.place) == (176 * 3072, "disk" if cached else "ram")


@pytest.mark.parametrize(("cache", "decodes"), [("false", 2 * (96 + 40)), ("true", 176)])
def test_cache_decodes_once(monkeypatch, cache, decodes):
    from e2am.data import decode

    calls, real = [], decode.to_array
    monkeypatch.setattr(decode, "to_array", lambda *args: calls.append(1) or real(*args))
    build_trainer(f"techniques.cache.enabled={cache}").fit()
    assert len(calls) == decodes


def plain_adamw(state):
    model = copy.deepcopy(state.model)
    matrices = [p for p in model.parameters() if p.ndim > 1]
    others = [p for p in model.parameters() if p.ndim <= 1]
    groups = [{"params": matrices}, {"params": others, "weight_decay": 0}]
    return model, matrices, torch.optim.AdamW(groups, 2e-3, weight_decay=0.05)


@pytest.mark.parametrize("mode", [None, "proximal", "penalty"])
def test_accumulation_equals_plain_batches_of_16_and_6(mode):
    sparsity = [*on("l1"), f"techniques.l1.mode={mode}", "techniques.l1.strength=1e-3"]
    trainer = build_trainer(
        *("data.train_limit=22", "train.batch_size=4", "techniques.grad_accum.steps=4"),
        *on("grad_accum"),
        *(sparsity if mode else []),
    )
    # Float64, because Adam blows rounding in a near-zero gradient up to a whole step.
    trainer.model.double().register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    model, matrices, optimizer = plain_adamw(trainer.training)
    batches = list(trainer.training.batches.training(0, 16))
    assert [len(labels) for _, labels in batches] == [16, 6]
    for step, (images, labels) in enumerate(batches, 1):
        loss = F.cross_entropy(model(images), labels)
        if mode == "penalty":
            loss = loss + 1e-3 * sum(p.abs().sum() for p in matrices)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        for p in matrices if mode == "proximal" else []:
            scale = (optimizer.state[p]["exp_avg_sq"] / (1 - 0.999**step)).sqrt()
            shrunk = p.sign() * (p.abs() - 2e-3 * 1e-3 / (scale + 1e-8)).clamp(min=0)
            p.data = torch.where(scale > 0, shrunk, p).detach()
    one_epoch(trainer)
    assert trainer.progress.updates == 2
    torch.testing.assert_close(trainer.model.state_dict(), model.state_dict(), atol=2e-5, rtol=0)


@given(st.lists(st.tuples(st.floats(-1, 1), st.floats(0, 1)), min_size=1), st.floats(1e-6, 1))
def test_shrinking_never_crosses_zero_or_touches_a_dead_weight(pairs, step):
    before, mean_square = torch.tensor(pairs).T
    after = before.clone()
    l1.shrink([l1.Shrinkage(after, mean_square, step, 1e-8)])
    assert (after * before >= 0).all() and (after.abs() <= before.abs()).all()
    assert torch.equal(after[mean_square == 0], before[mean_square == 0])


class CountingCalls(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.calls += 1
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("mode", ["proximal", "penalty"])
def test_l1_adds_at_most_40_operator_calls_to_a_gpus_step(mode, monkeypatch):
    # Each call is a kernel launch there. A CPU is faster with one weight at a time.
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)

    def calls(*overrides):
        steps = build_trainer("model.name=convnextv2_atto", *overrides).train_epoch()
        with CountingCalls() as counting:
            next(steps)
        return counting.calls

    calls()  # A process's first step also fills the engine's caches.
    assert 0 < calls(*on("l1"), f"techniques.l1.mode={mode}") - calls() <= 40


def test_l1_keeps_adams_count_of_each_weights_updates():
    save_pretrained()
    trainer = one_epoch(build_trainer(*on("l1", "unfreeze"), *PRETRAINED, "train.epochs=1"))
    counts = trainer.training.techniques["l1"]._counts.values()
    assert all(count == state["step"] for count, state in counts)
    assert len({count for count, _ in counts}) > 2


def overflowing(calls, *overrides):
    """A float16 trainer in which these forward passes give infinity, ahead of its BatchNorms."""
    settings = [*on("amp"), "techniques.amp.dtype=float16", "model.name=test_resnet"]
    trainer, count = build_trainer(*settings, "train.batch_size=4", *overrides), itertools.count()
    trainer.model.conv1.register_forward_hook(
        lambda _, __, out: out * math.inf if next(count) in calls else out
    )
    return trainer


def test_one_forward_pass_that_overflows_is_no_divergence():
    trainer = overflowing([3], "data.train_limit=24", "train.epochs=1", "data.val_limit=10")
    trainer.fit()
    (epoch,) = trainer.progress.epochs
    assert 1 < epoch["train_loss"] < 5 and math.isfinite(epoch["val_loss"])
    assert all(tensor.isfinite().all() for tensor in trainer.model.state_dict().values())


@pytest.mark.parametrize(("first", "images"), [(2, 96), (0, 12), (4, 12), (1, 4)])
def test_an_overflow_that_lasts_is_one(first, images):
    trainer = overflowing(range(first, 99), f"data.train_limit={images}")
    with pytest.raises(Diverged):
        trainer.fit()
    assert trainer.progress.images_done <= 48


def test_l1_counts_real_zeros_among_weights_with_gradients():
    record = train("+variant=M4_l1_sparsity_only", "train.epochs=1", "model.name=convnextv2_atto")
    matrices = [w for w in weights(record).values() if w.ndim > 1]
    # At 32×32, 40 taps of each third-stage kernel and 48 of each fourth-stage one meet padding.
    dead = 6 * 160 * 40 + 2 * 320 * 48
    evidence = record.techniques["l1"]
    assert evidence.weights_with_gradient == sum(w.numel() for w in matrices) - dead
    assert evidence.zeros == sum(int((w == 0).sum()) for w in matrices) > 0


def test_cosine_schedule_matches_torchs():
    trainer = build_trainer(*on("adaptive_lr"), "train.epochs=1", "train.batch_size=2")
    rates = [trainer.training.optimizers[0].param_groups[0]["lr"] for _ in trainer.train_epoch()]
    optimizer = torch.optim.SGD([torch.zeros(1)], 2e-3)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 46)
    expected = [2e-3 / 3, 4e-3 / 3]
    for _ in range(46):
        expected.append(cosine.get_last_lr()[0])
        optimizer.step()
        cosine.step()
    assert rates == pytest.approx(expected)


def test_plateau_schedule_falls_only_when_validation_stalls():
    record = train(
        *on("adaptive_lr"),
        *("techniques.adaptive_lr.schedule=plateau", "train.lr=1e-12", "train.epochs=6"),
    )
    rates = record.techniques["adaptive_lr"].lr_by_epoch
    assert [rate * 1e12 for rate in rates] == pytest.approx([1, 1, 1, 1, 0.3, 0.3])


def test_amp_without_bfloat16_is_float32_and_inactive(monkeypatch, caplog):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True}, raising=False)
    monkeypatch.setattr(torch, "autocast", lambda *a, **k: pytest.fail("no autocast is due"))
    plain, record = train("+variant=M0_baseline_fp32"), train("+variant=M2_amp_only")
    assert same_weights(weights(plain), weights(record))
    row = next(row for row in rows() if row["variant_name"] == "M2_amp_only")
    assert (row["precision"], row["inactive_techniques"]) == ("float32", "amp")
    assert row["active_techniques"] == ""
    assert "amp is inactive" in caplog.text


@pytest.mark.parametrize(("major", "dtype"), [(6, None), (7, "float16"), (8, "bfloat16")])
def test_amp_takes_what_the_card_has(monkeypatch, major, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 5))
    assert native_dtype(torch.device("cuda", 0)) == dtype


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_an_explicit_dtype_is_obeyed(dtype):
    trainer = build_trainer(*on("amp"), f"techniques.amp.dtype={dtype}", "data.train_limit=16")
    seen = set()
    trainer.model.head.fc.register_forward_hook(lambda _, __, out: seen.add(out.dtype))
    one_epoch(trainer)
    assert seen == {getattr(torch, dtype)}
    assert trainer.training.precision == dtype


def test_an_infinite_float16_gradient_changes_nothing_and_is_counted():
    trainer = build_trainer(*on("amp", "adaptive_lr", "l1"), "techniques.amp.dtype=float16")
    steps = trainer.train_epoch()
    while trainer.progress.updates < 1:
        next(steps)

    def snapshot():
        skips = trainer.training.techniques["amp"].evidence(trainer.training)["skipped_steps"]
        schedule = trainer.training.optimizers[0].param_groups[0]["lr"], trainer.progress.updates
        return copy.deepcopy(trainer.model.state_dict()), schedule, skips

    before = snapshot()
    hook = trainer.model.head.fc.weight.register_hook(lambda grad: grad + math.inf)
    next(steps)
    after = snapshot()
    assert same_weights(before[0], after[0])
    assert after[1:] == (before[1], before[2] + 1)
    hook.remove()
    list(steps)
    assert trainer.progress.updates > 1
    assert all(p.isfinite().all() for p in trainer.model.parameters())


def test_a_technique_that_did_nothing_is_not_claimed():
    train("+variant=M7_full_e2am", "train.batch_size=128", "techniques.amp.dtype=bfloat16")
    assert {"grad_accum", "eag"} <= set(rows()[0]["inactive_techniques"].split("+"))
    assert rows()[0]["active_techniques"].startswith("cache+amp+adaptive_lr")
