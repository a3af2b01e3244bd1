import pytest
from pytest import approx

from e2am.diagnose import spans, stages
from e2am.diagnose.layers import LayerTimer
from e2am.diagnose.probe import Probe
from e2am.diagnose.stopwatch import Stopwatch
from e2am.runs.job import JobBuilder
from e2am.training.trainer import Trainer
from tests.support import planted
from tests.support.runs import config, on, same_weights

MODEL = planted.model(image_sec=0.01, forward_sec=0.2, backward_sec=0.3, hook_sec=0.05)


def measure(probe, seconds=8):
    with probe.started():
        step = stages.measure(probe, seconds)
    return step, {stage.name: stage.energy_j for stage in step.stages}


@pytest.mark.parametrize(
    "hook", ["before_step", "adjust_batch", "forward_context", "adjust_loss", "after_update"]
)
def test_each_planted_cost_is_found_in_its_place(pretend_probe, hook):
    step, joules = measure(pretend_probe(*MODEL, *planted.technique(hook=hook, seconds=0.4)))
    seconds = {"data": 0.16, "forward": 0.2, "backward": 0.35, "optimizer": 0, "slow": 0.4}
    assert joules == approx({name: 4 * value for name, value in seconds.items()})
    assert (step.energy_j, step.time_sec, step.stages_share) == approx((4.44, 1.11, 1))
    (layer,) = step.layers
    assert (layer.name, layer.forward_j, layer.backward_j) == ("dear", approx(0.8), approx(1.4))


def test_with_a_counter_each_stage_has_its_own_power(pretend_probe):
    probe = pretend_probe(*MODEL, *planted.technique(seconds=0.4))
    probe.job.meter.watts = {0.01: 10, 0.2: 100, 0.3: 200, 0.05: 200, 0.4: 30}
    step, joules = measure(probe)
    assert joules == approx(
        {"data": 1.6, "forward": 20, "backward": 70, "optimizer": 0, "slow": 12}
    )
    assert step.energy_j == approx(103.6)


def test_work_outside_every_stage_shows_in_the_sum(pretend_probe, monkeypatch):
    probe, train_step = pretend_probe(*planted.model(forward_sec=0.3)), Trainer.train_step
    monkeypatch.setattr(Trainer, "train_step", lambda *a: planted.spend(0.1) or train_step(*a))
    assert measure(probe)[0].stages_share == approx(0.75)


def test_an_accumulated_step_has_all_of_its_batches(pretend_probe):
    accumulation = [*on("grad_accum"), "techniques.grad_accum.steps=3"]
    step, joules = measure(pretend_probe(*MODEL, *accumulation, *planted.technique(seconds=0.4)))
    assert step.images == 48
    assert [joules[name] for name in ("data", "forward", "slow")] == approx([1.92, 2.4, 1.6])


@pytest.mark.parametrize("settings", [{"every": 2}, {"from_share": 0.5}])
def test_a_cost_that_half_of_the_steps_have_counts_half(pretend_probe, settings):
    probe = pretend_probe(
        *planted.model(forward_sec=0.5), *planted.technique(seconds=0.2, **settings)
    )
    step, joules = measure(probe, seconds=40)
    assert joules["slow"] == approx(0.4, rel=0.1) and step.stages_share == approx(1, abs=0.02)


def test_a_techniques_optimiser_and_augmentation_are_its_own():
    probe = Probe(JobBuilder().build(config(*on("muon", "randaugment", "cache"))))
    with probe.started():
        found = {span for span, _ in spans.owners(probe)}
    assert {("muon", "step"), ("randaugment", "augment"), ("optimizer", "step")} <= found
    assert "cache" not in {span.stage for span in found}


def test_timing_changes_no_weight_and_leaves_nothing_behind():
    def weights(is_timed):
        probe = Probe(JobBuilder().build(config(*on("mixup", "ema", "l1"))))
        with probe.started():
            watch, training = Stopwatch(probe.job.device), probe.training
            if not is_timed:
                probe.train(1), probe.train(1)
                return training.model.state_dict()
            with spans.timed(probe, watch):
                probe.train(1)
            with LayerTimer(training, watch).attached():
                probe.train(1)
        assert training.forward is training.model and "forward_backward" not in vars(training)
        assert not any(layer._forward_hooks for layer in training.model.modules())
        return training.model.state_dict()

    assert same_weights(weights(True), weights(False))
