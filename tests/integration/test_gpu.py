"""These need a real GPU, and skip without one."""

import pytest
import torch

from e2am.training import device
from tests.support.engine import assert_match, pair
from tests.support.runs import build_trainer, one_epoch, same_weights, train, weights

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")

GPUS = [pytest.param("cuda", marks=cuda), pytest.param("mps", marks=mps)]


@pytest.mark.parametrize("gpu", GPUS)
def test_the_full_stack_learns(gpu):
    record = train(
        f"device={gpu}", "+variant=M7_full_e2am", "data.train_limit=900", "train.epochs=8"
    )
    assert record.totals.best_accuracy > 0.6
    assert record.techniques["cache"].place == "device"


@pytest.mark.parametrize("gpu", GPUS)
def test_the_fast_engine_matches(gpu):
    stock, fast = (model.to(gpu) for model in pair("convnextv2_tiny"))
    with device.prepared(device.choose(gpu), None):
        assert_match(stock, fast, torch.randn(4, 3, 32, 32, device=gpu), 1e-3)


@cuda
def test_nvml_reads_the_card_and_each_peak_is_its_own():
    large, little = (
        train("device=cuda", "train.epochs=30", "data.train_limit=900", f"train.batch_size={size}")
        for size in (900, 32)
    )
    assert little.totals.peak_vram_mb < large.totals.peak_vram_mb
    assert 5 < little.totals.gpu_energy_j / little.totals.total_time_sec < 1500
    assert little.energy.source.startswith("gpu:nvml")


@cuda
def test_cache_changes_no_weight():
    a, b = (train("device=cuda", f"+variant={name}") for name in ("C0_baseline", "C1_cache"))
    assert same_weights(weights(a), weights(b))


@cuda
def test_no_sync_inside_a_step():

    trainer = build_trainer("device=cuda", "+variant=M7_full_e2am", "techniques.amp.enabled=false")
    one_epoch(trainer).end_epoch(trainer.validate())
    steps = trainer.train_epoch()
    next(steps)  # The epoch's order is copied to the device once, in its first step.
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(steps)) == 2
    finally:
        torch.cuda.set_sync_debug_mode("default")
