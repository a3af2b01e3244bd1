import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from e2am.results.store import Store
from e2am.techniques.eag import gradient
from e2am.training.state import Training
from tests.support.runs import config, on, train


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
    data = SimpleNamespace(dataset=SimpleNamespace(classes=range(10)), device=torch.device("cpu"))
    state = Training(
        torch.nn.Linear(1, 1), data, config(f"train.epochs={len(accuracies)}").train, {}
    )
    progress = state.progress
    progress.lr_factor = lr_factor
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


def test_joules_wait_for_as_long_as_a_gpus_counter_needs():
    def after(count):
        """Epochs of 0.3 s at 100 W, on a counter that is up to 10 J behind."""
        epochs = [
            {
                "val_accuracy": 0.01 * n,
                "cumulative_time_sec": 0.3 * n,
                "cumulative_energy_j": 30 * n - 10 * (n % 3 == 0),
            }
            for n in range(1, count + 1)
        ]
        return gradient(epochs, 5, 0)

    assert after(17).unit == "hour"
    for count in range(18, 24):
        assert (after(count).recent, after(count).unit) == (pytest.approx(120, rel=0.025), "wh")
