"""The training steps of one epoch. Nothing here waits for the device."""

import math
from collections.abc import Iterator
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from e2am.training.state import Training


def train_epoch(training: Training) -> Iterator[None]:
    """Trains the rest of the current epoch. Yields after each update, where a run can be saved."""
    progress, batch_size = training.progress, training.settings.batch_size
    total = len(training.batches.dataset.train)
    epoch, ranks = len(progress.epochs), training.ranks
    batches = training.batches.training(
        epoch, batch_size, progress.images_done, ranks.rank, ranks.size
    )
    training.model.train()
    while progress.images_done < total and not progress.stopped_by:
        group_size = min(batch_size * training.batches_per_update, total - progress.images_done)
        for batches_left in reversed(range(math.ceil(group_size / batch_size))):
            with training.accumulating() if batches_left else nullcontext():
                _backward(training, *next(batches), group_size)
        _update(training)
        progress.images_done += group_size
        yield


def _backward(training: Training, images: Tensor, labels: Tensor, group_size: int) -> None:
    if len(labels) == 1:
        # One sample has no batch statistics. Only an epoch's last batch is ever this short.
        for module in training.model.modules():
            if isinstance(module, _BatchNorm):
                module.eval()
    with training.forward_context():
        logits = training.forward(images)
    smoothing = training.settings.label_smoothing or 0.0
    summed = F.cross_entropy(logits.float(), labels, reduction="sum", label_smoothing=smoothing)
    training.progress.tally += torch.stack([summed.detach(), (logits.argmax(1) == labels).sum()])
    loss = summed / (group_size / training.ranks.size)  # The ranks' gradients are averaged.
    for technique in training.techniques.values():
        loss = technique.adjust_loss(loss)
    loss.backward()


def _update(training: Training) -> None:
    progress, techniques = training.progress, training.techniques.values()
    accepted = [technique.accept_gradients(training) for technique in techniques]
    if all(accepted):
        progress.lr_factor = math.prod(technique.lr_factor(training) for technique in techniques)
        for technique in techniques:
            technique.before_update(training)
        for optimizer in training.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["initial_lr"] * progress.lr_factor
            optimizer.step()
        progress.updates += 1
        for technique in techniques:
            technique.after_update(training)
    training.model.zero_grad()
