import pytest
import timm
import torch

from e2am.common.errors import UserError
from e2am.energy import Meter, Usage
from e2am.results.store import Store
from tests.support.runs import config, on, rows, same_weights, train, weights


def test_a_target_accuracy_ends_the_run_when_first_reached():
    record = train("train.target_accuracy=0.7", "train.epochs=30")
    *earlier, last = (epoch["val_accuracy"] for epoch in Store("results").epochs(record))
    assert max(earlier) < 0.7 <= last
    assert rows()[0]["stopped_by"] == "target_accuracy"


@pytest.fixture
def steady_meter(monkeypatch):
    """An image costs 0.01 s and 1 J to train on, and a third of that to score."""
    images = [0.0]

    def count(module, inputs):
        if isinstance(module, timm.models.ConvNeXt):
            images[0] += len(inputs[0]) * (1 if module.training else 1 / 3)

    def sample(*_, **__):
        return Usage(time_sec=images[0] / 100, energy_j=images[0])

    monkeypatch.setattr(Meter, "_sample", sample)
    monkeypatch.setattr(Meter, "read_cheaply", Meter.read)
    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        yield


@pytest.mark.parametrize(
    "budget", ["max_energy_j=900", f"max_co2_g={900 / 3.6e6 * 475}", "max_minutes=0.15"]
)
def test_a_budget_is_spent_and_not_exceeded_and_the_schedule_ends_with_it(steady_meter, budget):
    record = train(f"train.{budget}", "train.epochs=1000", *on("budget_lr"))
    assert 850 < record.totals.total_energy_j <= 900
    assert record.totals.stopped_by == budget.partition("=")[0]
    rates = [epoch["lr"] for epoch in Store("results").epochs(record)]
    assert max(rates) > 1.5e-3 and rates[-1] < 1e-4


def test_a_slow_start_does_not_end_a_budget_early(steady_meter, monkeypatch):
    steady = Meter._sample
    warm_up = lambda used: used + Usage(energy_j=400 * (used.energy_j > 0))  # noqa: E731
    monkeypatch.setattr(Meter, "_sample", lambda *_, **__: warm_up(steady()))
    assert 850 < train("train.max_energy_j=900", "train.epochs=1000").totals.total_energy_j <= 900


def test_a_budget_that_is_not_reached_changes_nothing():
    plain, record = train(), train("train.max_minutes=600")
    assert same_weights(weights(plain), weights(record)) and record.totals.stopped_by is None


def test_a_budget_in_joules_needs_a_meter():
    with pytest.raises(UserError, match="needs an energy reading"):
        train("train.max_energy_j=5", "energy.scope=gpu")
    with pytest.raises(UserError, match="no time to decay"):
        config("techniques.budget_lr.hold_fraction=0.95")
