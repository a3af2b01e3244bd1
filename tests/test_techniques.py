"""Each technique against an oracle that does not use it."""

import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, config, on, one_epoch, rows, same_weights, train, training, weights
from hypothesis import given
from hypothesis import strategies as st

from e2am import techniques
from e2am.results.store import Store
from e2am.techniques import amp, l1
from e2am.training.loop import train_epoch
from e2am.training.state import Progress


def test_every_technique_has_a_config_entry_and_a_section():
    assert set(config().techniques) == set(techniques.names())
    manual = (ROOT / "docs" / "techniques.md").read_text("utf-8")
    loop = (ROOT / "e2am" / "training" / "loop.py").read_text("utf-8")
    for name in techniques.names():
        assert f"## `{name}`" in manual
        assert f"techniques.{name}" not in loop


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


@pytest.mark.parametrize(("cache", "decodes"), [("false", 2 * 96), ("true", 176)])
def test_cache_decodes_once(monkeypatch, cache, decodes):
    from e2am.data import decode

    calls, real = [], decode.to_array
    monkeypatch.setattr(decode, "to_array", lambda *args: calls.append(1) or real(*args))
    state = one_epoch(training(f"techniques.cache.enabled={cache}"))
    state.progress.images_done = 0
    one_epoch(state)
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
    state = training(
        *("data.train_limit=22", "train.batch_size=4", "techniques.grad_accum.steps=4"),
        *on("grad_accum"),
        *(sparsity if mode else []),
    )
    # Float64, because Adam blows rounding in a near-zero gradient up to a whole step.
    state.model.double().register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    model, matrices, optimizer = plain_adamw(state)
    batches = list(state.batches.training(0, 16))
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
    one_epoch(state)
    assert state.progress.updates == 2
    torch.testing.assert_close(state.model.state_dict(), model.state_dict(), atol=2e-5, rtol=0)


@given(st.lists(st.tuples(st.floats(-1, 1), st.floats(0, 1)), min_size=1), st.floats(1e-6, 1))
def test_shrinking_never_crosses_zero_or_touches_a_dead_weight(pairs, step):
    before, mean_square = torch.tensor(pairs).T
    after = before.clone()
    l1.shrink(after, mean_square, step, 1e-8)
    assert (after * before >= 0).all() and (after.abs() <= before.abs()).all()
    assert torch.equal(after[mean_square == 0], before[mean_square == 0])


def test_l1_counts_real_zeros_among_weights_with_gradients():
    record = train("+variant=M4_l1_sparsity_only", "train.epochs=1", "model.name=convnextv2_atto")
    matrices = [w for w in weights(record).values() if w.ndim > 1]
    # At 32×32, 40 taps of each third-stage kernel and 48 of each fourth-stage one meet padding.
    dead = 6 * 160 * 40 + 2 * 320 * 48
    evidence = record.techniques["l1"]
    assert evidence.weights_with_gradient == sum(w.numel() for w in matrices) - dead
    assert evidence.zeros == sum(int((w == 0).sum()) for w in matrices) > 0


def test_cosine_schedule_matches_torchs():
    state = training(*on("adaptive_lr"), "train.epochs=1", "train.batch_size=2")
    rates = [state.optimizers[0].param_groups[0]["lr"] for _ in train_epoch(state)]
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
    real = torch.cpu.get_capabilities()
    lacking = {**real, "avx512_bf16": False, "amx_bf16": False, "bf16": False}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: lacking)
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
    assert amp.native_dtype(torch.device("cuda", 0)) == dtype


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_an_explicit_dtype_is_obeyed(dtype):
    state = training(*on("amp"), f"techniques.amp.dtype={dtype}", "data.train_limit=16")
    seen = set()
    state.model.head.fc.register_forward_hook(lambda _, __, out: seen.add(out.dtype))
    one_epoch(state)
    assert seen == {getattr(torch, dtype)}
    assert state.precision == dtype


def test_an_infinite_float16_gradient_changes_nothing_and_is_counted():
    state = training(*on("amp", "adaptive_lr", "l1"), "techniques.amp.dtype=float16")
    steps = train_epoch(state)
    while state.progress.updates < 1:
        next(steps)

    def snapshot():
        skips = state.techniques["amp"].evidence(state)["skipped_steps"]
        schedule = state.optimizers[0].param_groups[0]["lr"], state.progress.updates
        return copy.deepcopy(state.model.state_dict()), schedule, skips

    before = snapshot()
    hook = state.model.head.fc.weight.register_hook(lambda grad: grad + math.inf)
    next(steps)
    after = snapshot()
    assert same_weights(before[0], after[0])
    assert after[1:] == (before[1], before[2] + 1)
    hook.remove()
    list(steps)
    assert state.progress.updates > 1
    assert all(p.isfinite().all() for p in state.model.parameters())


def test_a_technique_that_did_nothing_is_not_claimed():
    train("+variant=M7_full_e2am", "train.batch_size=128", "techniques.amp.dtype=bfloat16")
    assert {"grad_accum", "eag"} <= set(rows()[0]["inactive_techniques"].split("+"))
    assert rows()[0]["active_techniques"].startswith("cache+amp+adaptive_lr")


def test_early_exit_ends_a_real_run_that_has_levelled_off():
    record = train(*on("eag", "cache"), "train.epochs=100", "data.val_limit=144")
    evidence, curve = record.techniques["eag"], Store("results").epochs(record)
    assert evidence.acted and record.totals.epochs_run == evidence.stop_epoch < 70
    assert evidence.stop_epoch == evidence.decided_at_epoch + 2
    assert curve[-1]["lr"] < 0.1 * curve[-3]["lr"]
    assert record.totals.best_val_accuracy > 0.6


def test_early_exit_spares_a_real_run_that_is_still_learning():
    record = train("train.epochs=16", "train.lr=1e-4", "data.val_limit=144")
    curve = [epoch["val_accuracy"] for epoch in Store("results").epochs(record)]
    assert curve[-1] > curve[-6] + 0.02
    # At an even cost, since a busy machine's slow epochs would make the gain look small.
    assert stop_epoch(curve, lr_factor=1.0) == 16


def stop_epoch(accuracies, seconds=60.0, joules=lambda t: 70 * t, lr_factor=0.0, settings=()):
    """When the early exit would end a run with this validation curve."""
    eag = config(*on("eag"), *settings).build_techniques()["eag"]
    progress = Progress(len(accuracies), None, lr_factor=lr_factor)
    data = SimpleNamespace(dataset=SimpleNamespace(classes=range(10)))
    state = SimpleNamespace(progress=progress, batches=data)
    eag.start(state)
    while (done := len(progress.epochs)) < progress.last_epoch:
        spent = (done + 1) * seconds
        costs = {"cumulative_time_sec": spent, "cumulative_energy_j": joules(spent)}
        progress.epochs.append({"val_accuracy": accuracies[done], **costs})
        eag.end_epoch(state)
    return progress.last_epoch


RISING, LEVEL = np.linspace(0.2, 0.8, 50), np.minimum(np.linspace(0.2, 3.14, 50), 0.8)


@pytest.mark.parametrize(
    "meter",
    [
        {},
        {"seconds": 0.02, "joules": lambda t: 10 * math.floor(t / 0.1)},
        {"joules": lambda t: 0.0},
        {"joules": lambda t: None},
    ],
    ids=["fine", "coarse", "stuck", "absent"],
)
def test_early_exit_follows_the_curve_and_not_the_meter(meter):
    assert stop_epoch(RISING, **meter) == 50
    assert stop_epoch(LEVEL, **meter) == 17
    assert stop_epoch(LEVEL, lr_factor=1.0, **meter) == 19


def test_validation_noise_does_not_end_a_learning_run():
    noise = np.random.default_rng(0).normal(0, 0.006, (20, 50))
    assert [stop_epoch(RISING + row) for row in noise] == [50] * 20


def test_absolute_threshold():
    # 1.22 points an epoch, at 4,200 J an epoch, is 1.05 points per Wh.
    assert stop_epoch(RISING, settings=["techniques.eag.min_points_per_wh=1.0"]) == 50
    assert stop_epoch(RISING, settings=["techniques.eag.min_points_per_wh=1.1"]) == 10
    coarse = {"seconds": 0.02, "joules": lambda t: 10 * math.floor(t / 0.1)}
    assert stop_epoch(RISING, settings=["techniques.eag.min_points_per_wh=1e9"], **coarse) == 50
