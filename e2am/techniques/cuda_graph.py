"""The forward and backward passes, and scoring, each replayed as one CUDA graph."""

import gc
import logging
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from e2am.models.torch_adapter import foreach
from e2am.training.graphs.capture import Pass, Results
from e2am.training.graphs.replayer import CannotReplay, Replayer
from e2am.training.hooks import Lever, Technique
from e2am.training.state import Training

log = logging.getLogger(__name__)

# A stage is a stretch of the same work. One of fewer batches does not repay its capture.
SHORT_STAGE = 20
# More than all the stages that the built-in techniques can make together.
MAX_SHORT_STAGES = 25


@dataclass
class CudaGraph(Technique):
    waiting_gpu_advice = "techniques.cuda_graph.enabled=true launches a step's kernels in one call."
    lever = Lever(changes_training=False, purpose="launching")

    def unavailable(self, device: torch.device) -> str | None:
        return None if device.type == "cuda" else "it needs a CUDA GPU"

    def start(self, training: Training) -> None:
        self.state.update(captures=0, replays=0, doubtful_replays=0, reason=None)
        self._training, self._stream = training, torch.cuda.Stream()
        self._eager_forward_backward = training.forward_backward
        self._eager_predict = training.predict
        training.forward_backward = self._forward_backward  # type: ignore[method-assign]
        training.predict = self._predict  # type: ignore[method-assign]
        # Of the current stage, by the name of the pass.
        self._replayers: dict[str, Replayer] = {}
        self._signatures: list | None = None
        self._layouts: list | None = None
        self._short_stages = 0
        self._weights: list[Tensor] = []

    def _forward_backward(
        self, images: Tensor, targets: Tensor, step_images: int
    ) -> tuple[Tensor, Tensor]:
        training = self._training
        is_whole = step_images == training.settings.batch_size * training.batches_per_update
        if not self.state["reason"]:
            self._follow_stage([images, targets] if is_whole else [])
        if self.state["reason"]:
            return self._eager_forward_backward(images, targets, step_images)
        if _is_near_the_end(training, step_images) and "training" in self._replayers:
            self._replayers["training"].is_trusted = False  # No later epoch's check would follow.
        function = partial(self._results_and_gradients, step_images=step_images)
        results: Any = self._run("training", function, (images, targets), is_whole)
        loss, logits, *gradients = results
        _add_gradients(self._weights, gradients)
        return loss, logits

    def _results_and_gradients(self, images: Tensor, targets: Tensor, step_images: int) -> Results:
        """This batch's gradients alone, with every `.grad` left as it was."""
        earlier = [weight.grad for weight in self._weights]
        _set_gradients(self._weights, [None] * len(earlier))
        try:
            # Unlike autograd.grad, backward gives each its weight's layout, as fused AdamW needs.
            results = self._eager_forward_backward(images, targets, step_images)
            return [*results, *(weight.grad for weight in self._weights)]
        finally:
            _set_gradients(self._weights, earlier)

    def _predict(self, images: Tensor) -> Tensor:
        if self.state["reason"]:
            return self._eager_predict(images)
        is_whole = len(images) == self._training.own_batch_size
        results: Any = self._run("scoring", self._logits, (images,), is_whole)
        return results[0]

    def _logits(self, images: Tensor) -> Results:
        # A graph must cast the weights itself, or it would keep those of the epoch of its capture.
        torch.clear_autocast_cache()
        try:
            return [self._eager_predict(images)]
        finally:
            torch.clear_autocast_cache()  # What a capture casts has no values yet.

    def _follow_stage(self, whole_batch: list[Tensor]) -> None:
        """Frees the graphs when the work changes."""
        training = self._training
        if obstacle := _obstacle(training):
            self._fall_back(obstacle)
            return
        signatures = [each.work_signature() for each in training.techniques.values()]
        signatures.append(training.batches_per_update)  # The loss is divided by it.
        layouts = [(each.shape, each.stride(), each.dtype) for each in whole_batch] or self._layouts
        if (signatures, layouts) == (self._signatures, self._layouts):
            return
        if ended := self._replayers.get("training"):
            self._short_stages += ended.passes < SHORT_STAGE
        self._signatures, self._layouts = signatures, layouts
        self._replayers.clear()
        groups = (group for each in training.optimizers for group in each.param_groups)
        optimized = (weight for group in groups for weight in group["params"])
        self._weights = list(dict.fromkeys([*training.model.parameters(), *optimized]))
        if self._short_stages >= MAX_SHORT_STAGES:
            self._fall_back("the work changes too often for a capture to pay")

    def _run(
        self, name: str, function: Pass, inputs: tuple[Tensor, ...], is_whole: bool
    ) -> Results:
        try:
            return self._replay(name, function, inputs, is_whole)
        except CannotReplay as refusal:
            results = refusal.results
            if results is not None and (doubtful := self._replayers[name].unchecked):
                self.state["doubtful_replays"] = doubtful
                log.warning("the last %d replays may have differed from eager passes.", doubtful)
            self._fall_back(str(refusal))
        gc.collect()  # The error's frames hold the graph, and the memory of a pass that failed.
        return function(*inputs) if results is None else results

    def _replay(
        self, name: str, function: Pass, inputs: tuple[Tensor, ...], is_whole: bool
    ) -> Results:
        if not is_whole:  # An epoch's short end is not worth a graph's memory.
            replayer = self._replayers.get(name)
            with replayer.undone_on_error() if replayer else nullcontext():
                return function(*inputs)
        if name not in self._replayers:
            self._replayers[name] = Replayer(self._training, function, self._stream)
        replayer = self._replayers[name]
        was_captured = replayer.is_captured
        self.state["replays"] += replayer.is_trusted
        try:
            return replayer(*inputs)
        finally:
            self.state["captures"] += replayer.is_captured and not was_captured

    def _fall_back(self, reason: str) -> None:
        self.state["reason"] = reason
        self._replayers.clear()
        log.warning("cuda_graph is off for the rest of this run, since %s.", reason)

    def before_evaluation(self, training: Training) -> None:
        """So each pass is checked once an epoch, and scoring also before a test."""
        for replayer in self._replayers.values():
            replayer.is_trusted = False

    def evidence(self, training: Training) -> dict[str, Any]:
        acted = self.state["replays"] > 0
        too_short = None if acted else "too few whole batches did the same work"
        return {"acted": acted, **self.state, "reason": self.state["reason"] or too_short}


def _obstacle(training: Training) -> str | None:
    if training.ranks.size > 1:
        return "the run has several ranks"
    for name, technique in training.techniques.items():
        if not technique.can_be_captured:
            return f"another technique cannot be captured ({name})"
        if technique.work_signature() != technique.work_signature():
            cure = f"{name} needs work_signature, or an empty work_follows"
            return f"a technique does not say when its work changes ({cure})"
    return None


def _is_near_the_end(training: Training, step_images: int) -> bool:
    """Whether no whole update follows this one."""
    progress = training.progress
    images_left = len(training.batches.dataset.train) - progress.images_done
    return len(progress.epochs) + 1 == progress.last_epoch and images_left < 2 * step_images


def _set_gradients(weights: list[Tensor], gradients: Results) -> None:
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient


def _add_gradients(weights: list[Tensor], gradients: Results) -> None:
    first: dict[Tensor, Tensor] = {}
    further: dict[Any, Tensor] = {}
    for weight, gradient in zip(weights, gradients, strict=True):
        if gradient is not None and weight.grad is None:
            first[weight] = gradient
        elif gradient is not None:
            further[weight.grad] = gradient
    if further:
        foreach("add_", list(further), list(further.values()))
    if first:  # Copies, since the next replay overwrites the graph's.
        _set_gradients(list(first), foreach("mul", list(first.values()), 1))
