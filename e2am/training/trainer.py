"""The Trainer, from the whole fit down to one batch. Nothing in a step waits for the device."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

from e2am.common.errors import Diverged, UserError
from e2am.data.batches import Batch
from e2am.models.torch_adapter import batch_norms
from e2am.training import evaluation
from e2am.training.evaluation import Scores
from e2am.training.state import EpochRow, Training

# Mixed precision drops an update whose loss overflowed. This many in a row are a divergence.
MAX_OVERFLOWS_IN_A_ROW = 10


class Observer:
    """What a fit tells whoever watches it. This one ignores it all."""

    def after_update(self) -> None:
        """A point at which the run can be saved or stopped."""

    def before_validation(self) -> None:
        """The epoch's training steps are done."""

    def after_validation(self) -> EpochRow:
        """Gives what the epoch cost, for its row."""
        return {}

    def after_epoch(self) -> None:
        """The epoch's row is complete."""


class Trainer:
    def __init__(self, training: Training) -> None:
        self.training, self.model, self.progress = training, training.model, training.progress
        self.techniques = list(training.techniques.values())

    def fit(self, observer: Observer | None = None) -> None:
        observer = observer or Observer()
        while len(self.progress.epochs) < self.progress.last_epoch:
            for _ in self.train_epoch():
                observer.after_update()
            observer.before_validation()
            scores = self.validate()
            self.end_epoch(scores | observer.after_validation())
            observer.after_epoch()
        if self.progress.overflows_in_a_row > 1:  # It ended before it could recover.
            self._check_finite(math.nan, len(self.progress.epochs))
        self._check_finite(self.progress.epochs[-1]["train_loss"], len(self.progress.epochs))

    def train_epoch(self) -> Iterator[None]:
        """Trains the rest of the current epoch, and yields after each update."""
        training, progress, ranks = self.training, self.progress, self.training.ranks
        total, batch_size = len(training.batches.dataset.train), training.settings.batch_size
        batches = training.batches.training(
            len(progress.epochs), batch_size, progress.images_done, ranks.rank, ranks.size
        )
        self.model.train()
        # An epoch that has begun makes one update at least, so that it has a loss to report.
        while progress.images_done < total and not (progress.stopped_by and progress.images_done):
            images = min(batch_size * training.batches_per_update, total - progress.images_done)
            self.train_step(batches, images)
            progress.images_done += images
            yield

    def train_step(self, batches: Iterator[Batch], step_images: int) -> None:
        """One update, from as many batches as hold `step_images` over all ranks."""
        training, batch_size = self.training, self.training.settings.batch_size
        for technique in self.techniques:
            technique.before_step(training)
        tally_before = self.progress.tally.clone()
        for images_left in range(step_images, 0, -batch_size):
            # A short last batch may leave this rank a filler alone, which has no label.
            is_filler = images_left <= training.ranks.rank
            with training.accumulating() if images_left > batch_size else nullcontext():
                self.train_batch(*next(batches), step_images, is_filler)
        if self.update():
            self.progress.overflows_in_a_row = 0
        else:
            self._forget_overflow(tally_before, step_images)

    def train_batch(
        self, images: Tensor, labels: Tensor, step_images: int, is_filler: bool
    ) -> None:
        training, targets = self.training, labels
        if not is_filler:
            for technique in self.techniques:
                images, targets = technique.adjust_batch(training, images, targets)
            if len(images) != len(labels):
                raise UserError("a technique's adjust_batch must keep the number of images.")
        if len(labels) == 1:
            # One sample has no batch statistics. Only an epoch's last batch is ever this short.
            for norm in batch_norms(self.model):
                norm.eval()
        loss, logits = training.forward_backward(images, targets, step_images)
        self.progress.tally += torch.stack([loss, (logits.argmax(1) == labels).sum()])

    def update(self) -> bool:
        """Whether the techniques accepted it."""
        training, progress = self.training, self.progress
        accepted = [technique.accept_gradients(training) for technique in self.techniques]
        if all(accepted):
            scheduled = math.prod(t.lr_factor(training) for t in self.techniques)
            ceiling = training.settings.highest_lr_factor(progress.updates)
            progress.lr_factor = min(scheduled, ceiling)
            for technique in self.techniques:
                technique.before_update(training)
            for optimizer in training.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = group["initial_lr"] * progress.lr_factor
                optimizer.step()
            progress.updates += 1
            for technique in self.techniques:
                technique.after_update(training)
        self.model.zero_grad()
        return all(accepted)

    def _forget_overflow(self, tally_before: Tensor, step_images: int) -> None:
        """A dropped update changed no weight, so its loss is no divergence unless that lasts."""
        progress = self.progress
        (overflowed,) = self.training.ranks.all_reduce_max(not math.isfinite(progress.tally[0]))
        if not overflowed:
            progress.overflows_in_a_row = 0
            return
        progress.tally.copy_(tally_before)
        progress.images_overflowed += step_images
        progress.overflows_in_a_row += 1
        if progress.overflows_in_a_row >= MAX_OVERFLOWS_IN_A_ROW:
            self._check_finite(math.nan)

    def training_scores(self) -> tuple[float, float]:
        """The current epoch's mean loss and accuracy so far. This waits for the device."""
        tallies = self.training.ranks.gather(self.progress.tally.tolist())
        losses, correct = zip(*tallies, strict=True)
        self._check_finite(sum(losses))
        images = self.progress.images_done - self.progress.images_overflowed or math.nan
        return sum(losses) / images, sum(correct) / images

    def validate(self) -> EpochRow:
        """Scores the current epoch, and keeps its weights if it is the best so far."""
        progress, epoch = self.progress, len(self.progress.epochs) + 1
        train_loss, train_accuracy = self.training_scores()
        rivals = [row["val_accuracy"] for row in progress.epochs if not row.get("provisional")]
        with self.evaluating():
            scores = evaluation.score(self.training, self.training.batches.dataset.val)
            self._check_finite(scores.loss)
            if scores.accuracy > max(rivals, default=-1):
                progress.best_epoch = epoch
                self.keep_as_best()
        return {
            "epoch": epoch,
            "train_loss": train_loss,
            "train_accuracy": train_accuracy,
            "val_loss": scores.loss,
            "val_accuracy": scores.accuracy,
            "lr": self.training.peak_rates()[0][1] * progress.lr_factor,
        }

    def end_epoch(self, row: EpochRow) -> None:
        progress, target = self.progress, self.training.settings.target_accuracy
        row["images"], progress.images_done = progress.images_done, 0
        progress.epochs.append(row)
        progress.tally.zero_()
        progress.images_overflowed = 0
        for technique in self.techniques:
            technique.end_epoch(self.training)
        if target is not None and row["val_accuracy"] >= target and not row.get("provisional"):
            self.training.request_stop("target_accuracy")
        if progress.stopped_by:
            self.training.stop_after_epoch(row["epoch"])

    def evaluate(self, span: range, best: bool = False) -> Scores:
        """Scores the last weights on a split, or loads the best epoch's and scores those."""
        with self.evaluating():
            if best:
                self.model.load_state_dict(self.progress.best_weights)
            return evaluation.score(self.training, span)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self.model.eval()
        self.training.take_leaders_buffers()
        for technique in self.techniques:
            technique.before_evaluation(self.training)
        yield
        for technique in reversed(self.techniques):
            technique.after_evaluation(self.training)

    def keep_as_best(self) -> None:
        """Copy the weights to RAM, into the same tensors each time."""
        best = self.progress.best_weights
        for name, tensor in self.model.state_dict().items():
            if name not in best:
                best[name] = torch.empty(tensor.shape, dtype=tensor.dtype)
            best[name].copy_(tensor)

    def _check_finite(self, loss: float, epoch: int | None = None) -> None:
        if not math.isfinite(loss):
            raise Diverged(
                f"the run diverged: its loss became {loss} in epoch "
                f"{epoch or len(self.progress.epochs) + 1}. It adds no row. Try a lower train.lr."
            )
