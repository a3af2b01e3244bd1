"""A model, a technique and a loader with costs planted in them.

`spend` is a busy loop, unless a test puts a pretend clock's in its place.
"""

import time
from dataclasses import dataclass

import torch
from torch import nn

import e2am
from e2am.data import Dataset


def spend(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class _InBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, values, seconds):
        context.seconds = seconds
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        spend(context.seconds)
        return gradient, None


class Dear(nn.Module):
    def __init__(self, forward_sec, backward_sec, hook_sec):
        super().__init__()
        self.forward_sec, self.backward_sec, self.hook_sec = forward_sec, backward_sec, hook_sec

    def forward(self, values):
        if not self.training:
            return values
        spend(self.forward_sec)
        values = _InBackward.apply(values, self.backward_sec).clone()
        values.register_hook(lambda _: spend(self.hook_sec))
        return values


def net(num_classes, forward_sec=0.0, backward_sec=0.0, hook_sec=0.0, image_sec=0.0, width=4):
    """`image_sec` goes into the decoding of every image, for the rest of the process."""
    if image_sec:
        decode = Dataset.__getitem__
        Dataset.__getitem__ = lambda *arguments: spend(image_sec) or decode(*arguments)
    model = nn.Sequential()
    model.conv, model.dear = nn.Conv2d(3, width, 3, 2), Dear(forward_sec, backward_sec, hook_sec)
    model.act, model.pool = nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(2)
    model.flatten, model.head = nn.Flatten(), nn.Linear(4 * width, num_classes)
    return model


@dataclass
class Slow(e2am.Technique):
    hook: str = "after_update"
    seconds: float = 0.0
    every: int = 1
    from_share: float = 0.0

    def start(self, training):
        self.calls, self.training = 0, training

    def _spend(self, hook):
        if hook == self.hook:
            self.calls += 1
            if (
                self.calls % self.every == 0
                and self.training.progress.budget_used >= self.from_share
            ):
                spend(self.seconds)

    def end_epoch(self, training):
        self._spend("end_epoch")

    def before_step(self, training):
        self._spend("before_step")

    def adjust_batch(self, training, images, labels):
        self._spend("adjust_batch")
        return images, labels

    def forward_context(self):
        self._spend("forward_context")
        return super().forward_context()

    def adjust_loss(self, loss):
        self._spend("adjust_loss")
        return loss

    def after_update(self, training):
        self._spend("after_update")

    def before_evaluation(self, training):
        self._spend("before_evaluation")

    def evidence(self, training):
        return {"acted": True}

    @property
    def work_follows(self):
        return ("share",) if self.from_share else ()


def model(**costs):
    return [f"+model._target_={__name__}.net", *(f"+model.{k}={v}" for k, v in costs.items())]


def technique(**settings):
    settings |= {"_target_": f"{__name__}.Slow", "enabled": "true"}
    return [f"+techniques.slow.{key}={value}" for key, value in settings.items()]
