"""Graphed runs against eager ones, on pretend graphs."""

import copy
import gc
import itertools
import random
import signal
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from e2am import Technique
from e2am.common.errors import Interrupted
from e2am.results.sharing import share
from e2am.results.store import Run, Store
from e2am.runs.metered_training import MeteredTraining
from e2am.techniques import BUILT_IN, built_in, cuda_graph
from e2am.training.graphs import replayer
from tests.support import pretend_graph
from tests.support.graphed import (
    BATCHES,
    GRAPHED,
    Net,
    assert_replayed,
    build,
    outcome,
    same_as_eager,
)
from tests.support.runs import NEEDS, on, same_weights, save_pretrained, train, weights

FLOAT16 = [*on("amp"), "techniques.amp.dtype=float16"]
OTHERS = [name for name in BUILT_IN if name != "cuda_graph"]
# So that each stage lasts until it is replayed.
STAGES = {
    "grow": ["techniques.grow.waves=1"],
    "resize": ["techniques.resize.stages=1"],
    "unfreeze": ["techniques.unfreeze.stages=1", "techniques.unfreeze.until_fraction=0.5"],
}


@pytest.fixture(autouse=True)
def pretend_graphs(monkeypatch):
    pretend_graph.install(monkeypatch.setattr)
    monkeypatch.setattr(pretend_graph, "alive", type(pretend_graph.alive)())
    monkeypatch.setattr(cuda_graph.CudaGraph, "unavailable", lambda *_: None)


@dataclass
class Steady(Technique):
    work_follows = ()

    def evidence(self, training):
        return {"acted": True}


def settings_for(name):
    needs = [text for text in NEEDS.get(name, []) if not text.startswith("data.train_limit")]
    return [*on(name), *needs, *STAGES.get(name, [])]


@pytest.mark.slow
@pytest.mark.parametrize("more", [[], [*on("grad_accum"), *FLOAT16]], ids=["plain", "float16 sums"])
@pytest.mark.parametrize("name", OTHERS)
def test_every_technique_gives_the_same_weights_and_scores(name, more):
    save_pretrained()
    settings = settings_for(name)
    chooses_model = name in (*STAGES, "bias_lr", "qat", "muon", "identity_init")
    evidence = same_as_eager(*dict.fromkeys(settings + more), model=None if chooses_model else Net)
    if built_in(name).can_be_captured:
        assert evidence["reason"] is None and evidence["replays"] >= 5
    else:
        assert evidence["reason"] == f"another technique cannot be captured ({name})"


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param([], id="plain"),
        pytest.param([*on("grad_accum"), "techniques.grad_accum.steps=3"], id="accumulation"),
        pytest.param([*on("amp", "ema"), "techniques.amp.dtype=bfloat16"], id="cached casts"),
        pytest.param([*on("mixup"), "train.label_smoothing=0.1"], id="soft targets"),
        pytest.param(["data.train_limit=45", "optimizer=sgd"], id="a last batch of one"),
    ],
)
def test_replays_give_the_eager_weights_and_scores(overrides):
    assert_replayed(same_as_eager(*overrides, model=Net))


def test_the_graphs_follow_a_loss_scale_that_falls():
    class Overflow(Steady):
        def before_step(self, training):
            if training.progress.images_done == 28:  # A replay in each epoch.
                training.techniques["amp"]._scaler._scale.fill_(2.0**40)
                training.techniques["amp"].state["scaler"]["scale"] = 2.0**40
            elif training.progress.images_done == 32:
                training.techniques["amp"]._scaler._scale.fill_(64.0)
                training.techniques["amp"].state["scaler"]["scale"] = 64.0

        def evidence(self, training):
            assert training.techniques["amp"].state["skipped_steps"] >= 2
            return {"acted": True}

    assert_replayed(same_as_eager(*FLOAT16, model=Net, technique=Overflow))


def test_a_change_of_work_brings_new_graphs_and_frees_the_stale_ones():
    class Thaw(Steady):
        def before_step(self, training):
            self._is_late = training.epochs_done > 1.2
            training.model.conv.requires_grad_(self._is_late)

        def after_update(self, training):
            assert len(pretend_graph.alive) <= 2

        def work_signature(self):
            return self._is_late

    gc.disable()  # A card's memory cannot wait for the collector.
    try:
        assert_replayed(same_as_eager(model=Net, technique=Thaw), stages=2)
    finally:
        gc.enable()


def counting(net, x):
    net.calls = getattr(net, "calls", 0) + 1
    return x * 2 if net.calls > 10 else x


def counting_out_of_sight():
    calls = itertools.count()
    return Net(lambda net, x: x * (1 + next(calls) / 100))


def with_a_generator():
    net = Net(lambda net, x: x * 0 if net.draws.random() < 0.05 else x)
    net.draws = random.Random(0)
    return net


def rebinding(net, x):
    net.mean = 0.9 * getattr(net, "mean", 0) + 0.1 * x.detach().mean()
    return x - net.mean


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        # As stochastic depth: the draw seldom changes the output.
        (partial(Net, lambda _, x: x * 0 if random.random() < 0.15 else x), "(Python's random)"),
        (partial(Net, lambda _, x: x * 0 if np.random.rand() < 0.1 else x), "(numpy.random)"),
        (with_a_generator, "draws random numbers on the host (Random"),
        (partial(Net, counting), "changes a value in Python (Net.calls)"),
        (partial(Net, rebinding), "changes a value in Python (Net.mean)"),
        (counting_out_of_sight, "the operations differ"),
        (partial(Net, lambda _, x: x / 2 if x.mean() > 0.4 else x), "waits for the host"),
    ],
    ids=["random", "numpy", "generator", "counter", "new tensor", "hidden counter", "reading"],
)
def test_python_that_a_replay_would_leave_out_is_caught_before_any_capture(model, reason, caplog):
    evidence = same_as_eager(model=model)
    assert reason in evidence["reason"] and reason in caplog.text
    assert (evidence["acted"], evidence["captures"]) == (False, 0)


def test_a_technique_that_counts_its_losses_sees_them_all():
    class Counts(Steady):
        def adjust_loss(self, loss):
            self.state["losses"] = self.state.get("losses", 0) + 1
            return loss

        def evidence(self, training):
            return {"acted": True, **self.state}

    assert "(Counts.state)" in same_as_eager(model=Net, technique=Counts)["reason"]


def test_a_counter_on_the_device_is_replayed_and_no_check_advances_it():
    class Fades(Steady):
        def start(self, training):
            self._factor = torch.ones(())

        def adjust_loss(self, loss):
            return loss * self._factor.mul_(0.9)

    assert_replayed(same_as_eager(model=Net, technique=Fades))


@pytest.mark.parametrize("change", ["dropout", "scoring", "new weights"])
def test_a_change_that_nobody_announced_is_caught_by_the_next_check(change):
    class Silent(Steady):
        def end_epoch(self, training):
            if change == "dropout":
                training.model.dropout.p += 1e-6
            elif change == "scoring":
                training.model.twist = lambda net, x: x if net.training else x * 1.000001
            else:
                training.model.head.weight.data = training.model.head.weight.data.clone()

    evidence = same_as_eager(model=Net, technique=Silent)
    assert evidence["acted"] and "the operations differ" in evidence["reason"]
    assert not pretend_graph.alive


def spoil_replays(monkeypatch, operator, factor):
    replay = pretend_graph.Graph.replay

    def scaled(*args, **kwargs):
        return tree_map_only(torch.Tensor, lambda x: x * factor, operator(*args, **kwargs))

    def spoilt(graph):
        graph.tape = [(scaled if each == operator else each, *rest) for each, *rest in graph.tape]
        replay(graph)

    monkeypatch.setattr(pretend_graph.Graph, "replay", spoilt)


@pytest.mark.parametrize("operator", ["convolution_backward", "addmm"])
def test_a_replay_that_is_wrong_by_a_hundredth_is_never_used(operator, monkeypatch):
    spoil_replays(monkeypatch, getattr(torch.ops.aten, operator).default, 1.01)
    evidence = same_as_eager(model=Net)
    assert (evidence["reason"], evidence["replays"]) == ("a replay differed from the eager pass", 0)


def test_rounding_differences_are_tolerated(monkeypatch):
    spoil_replays(monkeypatch, torch.ops.aten.convolution_backward.default, 1 + 1e-5)
    assert_replayed(outcome(build(*GRAPHED, model=Net))[-1])


def reads_in_a_capture(net, x):
    if pretend_graph.generator.is_capturing:
        random.random()
        x.sum().item()
    return x


def fills_memory_in_a_capture(net, x):
    if pretend_graph.generator.is_capturing:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return x


def fills_memory_beside_a_graph(net, x):
    if pretend_graph.alive and not pretend_graph.generator.is_capturing:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return x


def fills_memory_in_a_short_batch(net, x):
    return fills_memory_beside_a_graph(net, x) if len(x) < 4 else x


@pytest.mark.parametrize(
    ("twist", "reason"),
    [
        (reads_in_a_capture, "a capture failed (CUDA error: operation not permitted"),
        (fills_memory_in_a_capture, "the card has too little memory"),
        (fills_memory_beside_a_graph, "the card has too little memory"),
        (fills_memory_in_a_short_batch, "the card has too little memory"),
    ],
)
def test_after_a_failure_the_pass_is_repeated_eagerly(twist, reason):
    assert same_as_eager(model=partial(Net, twist))["reason"].startswith(reason)
    assert pretend_graph.streams == [pretend_graph.DEFAULT_STREAM]
    assert not pretend_graph.generator.is_capturing and not pretend_graph.alive and gc.isenabled()


def test_a_models_error_is_raised_as_it_is():
    with pytest.raises(ZeroDivisionError):
        build(*GRAPHED, model=partial(Net, lambda *_: 1 / 0)).fit()


def test_a_technique_that_does_not_describe_its_work_keeps_the_run_eager():
    class Silent(Technique):
        evidence = Steady.evidence

    evidence = outcome(build(*GRAPHED, model=Net, technique=Silent))[-1]
    assert "(mine needs work_signature" in evidence["reason"] and evidence["captures"] == 0


@pytest.mark.parametrize("batches", [1, 5])
def test_work_that_keeps_changing_is_not_captured_for_ever(batches, monkeypatch):
    class Restless(Steady):
        def before_step(self, training):
            self._stage = training.progress.updates // batches

        def work_signature(self):
            return self._stage

    monkeypatch.setattr(cuda_graph, "MAX_SHORT_STAGES", 3)
    evidence = same_as_eager(model=Net, technique=Restless)
    assert "changes too often" in evidence["reason"] and evidence["captures"] <= 4
    assert not pretend_graph.alive


def test_several_ranks_stay_eager():
    training = build(*GRAPHED, model=Net).training
    training.ranks = SimpleNamespace(size=2)
    for _ in range(5):
        training.forward_backward(torch.randn(4, 3, 32, 32), torch.arange(4), 4)
    evidence = training.techniques["cuda_graph"].evidence(training)
    assert (evidence["reason"], evidence["captures"]) == ("the run has several ranks", 0)


def test_a_graph_that_no_check_can_judge_is_given_up(monkeypatch):
    monkeypatch.setattr(replayer, "MAX_OVERFLOWS", 3)
    net = Net()
    net.register_buffer("largest", torch.tensor(torch.inf))
    net.twist = lambda net, x: (net.largest.clamp_(min=0), x)[1]
    evidence = same_as_eager(model=lambda: copy.deepcopy(net))
    assert "not finite" in evidence["reason"] and not evidence["acted"]


def cut_after(monkeypatch, images, *overrides):
    after_update = MeteredTraining.after_update

    def stop(self):
        if self.progress.epochs and self.progress.images_done >= images:
            self.stop.number = signal.SIGTERM
        after_update(self)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(MeteredTraining, "after_update", stop)
        train(*overrides)


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        [name for name in OTHERS if name not in (*NEEDS, "budget_lr")] + ["alt_flip", "grow"],
        ["budget_lr", "resize"],
        ["bias_lr"],
        ["unfreeze"],
        ["qat"],
    ],
    ids="+".join,
)
def test_a_cut_run_resumes_to_the_eager_weights(names, monkeypatch):
    save_pretrained()
    settings = [*BATCHES, *(text for name in names for text in settings_for(name))]
    settings += ["techniques.amp.dtype=float16", "train.epochs=3"]
    eager = train(*settings, "results_dir=eager")
    cut_after(monkeypatch, 24, *settings, *GRAPHED)
    cut_after(monkeypatch, 46, *settings, *GRAPHED)  # It then validates before it takes a step.
    resumed = train(*settings, *GRAPHED)
    assert same_weights(weights(resumed), weights(eager, "eager"))
    scores = [
        [(row["train_loss"], row["val_loss"]) for row in Store(root).epochs(record)]
        for record, root in ((eager, "eager"), (resumed, "results"))
    ]
    assert scores[0] == scores[1]
    evidence = resumed.techniques["cuda_graph"]
    assert evidence.reason is None and evidence.captures >= 4 and evidence.acted


class Calls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += 1
        return operator(*args, **kwargs or {})


def calls_in_a_step(*overrides):
    """From cropping the cached batch to the optimiser's update."""
    steps = build(*overrides).train_epoch()
    for _ in range(4):
        next(steps)
    with Calls() as calls:
        next(steps)
    return calls.count


@pytest.mark.parametrize(
    "model", ["test_convnext", pytest.param("convnextv2_tiny", marks=pytest.mark.slow)]
)
def test_a_graphed_step_makes_at_most_40_operator_calls(model):
    settings = [f"model.name={model}", "engine=stock"]
    assert calls_in_a_step(*settings, *GRAPHED) <= 40 < 200 < calls_in_a_step(*settings)


def test_without_a_card_it_is_inactive(monkeypatch):
    monkeypatch.undo()
    assert cuda_graph.CudaGraph().unavailable(torch.device("cpu")) == "it needs a CUDA GPU"
    assert cuda_graph.CudaGraph().unavailable(torch.device("cuda")) is None


def test_an_export_has_the_reason_without_its_details(monkeypatch):
    def fail():
        raise RuntimeError("no file /home/someone")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", fail)
    record = train(*GRAPHED, "train.epochs=1")
    assert record.techniques["cuda_graph"].reason == "a capture failed (no file /home/someone)"
    (shared,) = share([Run(record, [])])
    assert shared.record.techniques["cuda_graph"].reason == "a capture failed"


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_that_the_model_does_not_hold_is_watched(make):
    def model():
        generator = make(1)
        return Net(lambda _, x: x * 0.5 if generator.random() < 0.1 else x)

    evidence = same_as_eager(model=model)
    assert "random numbers on the host" in evidence["reason"] and evidence["captures"] == 0


def test_a_change_in_the_last_epoch_is_caught_and_its_replays_are_doubted(caplog):
    class Late(Steady):
        def before_step(self, training):
            if training.epochs_done > training.settings.epochs - 0.5:
                training.model.dropout.p = 0.5

    *_, evidence = outcome(build(*GRAPHED, model=Net, technique=Late))
    assert evidence["reason"] and evidence["doubtful_replays"] > 0
    assert "may have differed" in caplog.text


def test_another_number_of_batches_in_an_update_brings_a_new_graph():
    class Doubling(Steady):
        def end_epoch(self, training):
            training.batches_per_update *= 2

    assert same_as_eager(model=Net, technique=Doubling)["reason"] is None
