"""These need a GPU, and skip without one. test_pretend_gpu.py runs them on a pretend one."""

import os
import random
import signal
from functools import partial

import pytest
import torch

from e2am.common.errors import Interrupted
from e2am.results.commands import repeating
from e2am.results.store import Store
from e2am.runs.metered_training import MeteredTraining
from e2am.techniques import BUILT_IN
from e2am.training import device
from e2am.training.device import mps_works, native_dtype
from tests.support.engine import assert_match, pair
from tests.support.graphed import Net, assert_replayed, build, outcome, same_as_eager
from tests.support.runs import (
    NEEDS,
    build_trainer,
    on,
    one_epoch,
    rows,
    same_weights,
    save_pretrained,
    train,
    weights,
)

PRETEND = "PRETEND_CARD" in os.environ
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
real = pytest.mark.skipif(PRETEND, reason="needs a real card")
mps = pytest.mark.skipif(not mps_works(), reason="needs an Apple GPU")
GPUS = [pytest.param("cuda", marks=cuda), pytest.param("mps", marks=mps)]
# The pretend card has no compiler, not even for the eager backend.
TECHNIQUES = [pytest.param(name, marks=[real] if name == "compile" else []) for name in BUILT_IN]
ON_CUDA = ["device=cuda", "data.workers=0"]


@real
@pytest.mark.parametrize("gpu", GPUS)
def test_the_full_stack_learns(gpu):
    settings = ["+variant=M7_full_e2am", "data.train_limit=900", "train.batch_size=32"]
    record = train(f"device={gpu}", *settings, "train.epochs=8")
    assert record.totals.best_accuracy > 0.5
    assert record.techniques["cache"].place == "device"


@pytest.mark.parametrize("gpu", GPUS)
def test_the_fast_engine_matches(gpu):
    stock, fast = (model.to(gpu) for model in pair("convnextv2_tiny"))
    with device.prepared(device.choose(gpu), None):
        assert_match(stock, fast, torch.randn(4, 3, 32, 32, device=gpu), 1e-3)


@cuda
@real
def test_nvml_reads_the_card_and_each_peak_is_its_own():
    large, little = (
        train(*ON_CUDA, "train.epochs=20", "data.train_limit=900", f"train.batch_size={size}")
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
@pytest.mark.parametrize("name", [*TECHNIQUES, "cache+grad_accum+adaptive_lr+l1+eag"])
def test_each_technique_resumes_to_the_same_weights(name, monkeypatch):
    names = {*name.split("+"), "amp"}
    save_pretrained()
    short = ["data.train_limit=48", "data.val_limit=16", "data.test_limit=16"]
    settings = [*ON_CUDA, *short, *on(*names), *NEEDS.get(name, [])]
    unbroken = train(*settings, "results_dir=unbroken")
    after_update = MeteredTraining.after_update

    def stop_in_the_second_epoch(self):
        if self.progress.epochs and not self.resumes:
            self.stop.number = signal.SIGTERM
        after_update(self)

    monkeypatch.setattr(MeteredTraining, "after_update", stop_in_the_second_epoch)
    with pytest.raises(Interrupted):
        train(*settings)
    resumed = train(*settings)
    assert len(resumed.interruptions) == 1 and names == set(resumed.techniques)
    assert same_weights(weights(resumed), weights(unbroken, "unbroken"))
    assert resumed.precision == (native_dtype(torch.device("cuda")) or "float32")


def waits_in(steps):
    """How often the host waits for the card in these steps."""
    if PRETEND:
        from tests.support.pretend_cuda import waits

        waits.clear()
        return len(list(steps)), waits.total()
    with pytest.warns() as warnings:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            count = len(list(steps))
            torch.ones(1, device="cuda").item()  # Shows that waits are seen.
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return count, sum("called a synchronizing" in str(w.message) for w in warnings) - 1


@cuda
@pytest.mark.parametrize("name", TECHNIQUES)
def test_a_step_waits_for_the_card_only_to_scale_a_float16_loss(name):
    if name in ("mixup", "randaugment"):
        pytest.skip("timm and torchvision copy their random draws to the card")
    save_pretrained()
    needs = [text for text in NEEDS.get(name, []) if not text.startswith("data.train_limit")]
    trainer = build_trainer(*ON_CUDA, *on(name), *needs, "train.epochs=9")
    one_epoch(trainer).end_epoch(trainer.validate())
    steps = trainer.train_epoch()
    next(steps)  # The epoch's order is copied to the card once, in its first step.
    skipped_before = trainer.techniques[0].state.get("skipped_steps")
    count, waits = waits_in(steps)
    assert count >= 2
    if trainer.training.precision == "float16":
        skipped = trainer.techniques[0].state["skipped_steps"] - skipped_before
        assert waits == 2 * count + skipped
    else:
        assert waits == 0


@cuda
@pytest.mark.parametrize("tf32", [False, "convolutions", True])
def test_the_row_says_whether_tf32_was_on(tf32):
    record = train(*ON_CUDA, f"train.tf32={tf32}", "train.deterministic=false", "train.epochs=1")
    in_effect = torch.cuda.get_device_capability() >= (8, 0) and tf32
    assert record.kernels == {"tf32": in_effect, "deterministic": False}
    assert rows()[0]["precision"] == ("tf32" if in_effect else "float32")
    assert Store("results").records()[0].config["train"].get("tf32", False) == (
        tf32 is True or in_effect
    )


@cuda
def test_tf32_convolutions_are_the_default_and_another_run_where_they_act(caplog):
    exact = train(*ON_CUDA, "train.tf32=false", "train.epochs=1")
    assert "tf32" not in exact.config["train"]
    default = train(*ON_CUDA, "train.epochs=1")
    acts = torch.cuda.get_device_capability() >= (8, 0) and not torch.version.hip
    assert default.kernels["tf32"] == (acts and "convolutions")
    assert (default.run_id != exact.run_id) == acts == ("add: train.tf32=false" in caplog.text)
    assert "train.tf32=false" in repeating([exact])[0]


@cuda
@real
def test_float32_is_exact_unless_tf32_is_asked_for():
    x = torch.randn(512, 512, device="cuda")
    exact, errors = x.double() @ x.double(), {}
    for tf32 in (False, True):
        with device.prepared(x.device, None, device.Kernels(tf32)):
            errors[tf32] = float((x @ x - exact).abs().max())
    assert errors[False] < 1e-3
    assert (errors[True] > 1e-2) == (torch.cuda.get_device_capability() >= (8, 0))


SEEN = torch.zeros(1)


def graphed_against_eager(*overrides, **parts):
    with device.prepared(torch.device("cuda", torch.cuda.current_device()), None):
        try:
            return same_as_eager(*ON_CUDA, *overrides, **parts)
        except AssertionError as error:
            first, second = (outcome(build(*ON_CUDA, *overrides, **parts))[0] for _ in range(2))
            if same_weights(first, second):
                raise
            raise AssertionError("two eager runs differ too, so graphs are not to blame") from error


@cuda
@pytest.mark.parametrize(
    ("overrides", "model"),
    [
        pytest.param([], Net, id="dropout and BatchNorm"),
        pytest.param([*on("amp", "ema", "mixup")], Net, id="amp ema mixup"),
        pytest.param(
            [*on("amp", "grad_accum"), "techniques.amp.dtype=float16"], Net, id="float16 sums"
        ),
        pytest.param(["+model.args.drop_path_rate=0.2", "engine=fast"], None, id="fast engine"),
        pytest.param(["model.name=convnextv2_tiny", *on("amp")], None, id="default", marks=real),
        pytest.param(["model.name=test_resnet", *on("muon")], None, id="resnet", marks=real),
    ],
)
def test_graphs_give_the_eager_weights_and_scores(overrides, model):
    assert_replayed(graphed_against_eager(*overrides, model=model))


@cuda
def test_graphs_are_captured_anew_when_the_work_changes():
    settings = [*on("qat"), "model.name=simplenet", "techniques.qat.start_epoch=2"]
    assert_replayed(graphed_against_eager(*settings), stages=2)


@cuda
@pytest.mark.parametrize(
    ("twist", "reason"),
    [
        (lambda _, x: x * 0 if random.random() < 0.1 else x, "(Python's random)"),
        (lambda _, x: x * 0 if torch.rand(()) < 0.1 else x, "(torch's generator on the CPU)"),
        (lambda _, x: x + torch.ones(64).to(x.device), "a pass waits for the host"),
        (lambda _, x: (SEEN.add_(1), x)[1], "a pass waits for the host"),
    ],
    ids=["random", "torch.rand", "a copy", "a write"],
)
def test_a_model_that_needs_the_host_trains_without_graphs(twist, reason):
    assert reason in graphed_against_eager(model=partial(Net, twist))["reason"]


# Last, since a driver that does not recover would fail every later test.
@cuda
def test_after_a_failed_capture_the_card_trains_draws_and_captures_again():
    def spoil(net, x):
        if torch.cuda.is_current_stream_capturing():
            x.sum().item()
        return x

    stream = torch.cuda.current_stream()
    assert "a capture failed" in graphed_against_eager(model=partial(Net, spoil))["reason"]
    assert torch.cuda.current_stream() == stream
    assert_replayed(graphed_against_eager(model=Net))
