"""A few real steps of a job, scaled up to the whole run."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np

from e2am.data import Dataset
from e2am.data.feeds import DecodingFeed
from e2am.energy import Usage
from e2am.training import checkpoint, stopping
from e2am.training import device as devices
from e2am.training.evaluation import evaluate
from e2am.training.job import Job
from e2am.training.ledger import Ledger
from e2am.training.loop import train_epoch
from e2am.training.state import Training

# Steps are timed for at least this long, which spans many ticks of an energy counter.
PROBE_SEC = 3.0
# The probe's epoch has about this many images, so that starting an epoch is a small part of it.
PROBE_IMAGES = {"cpu": 768, "cuda": 8192, "mps": 4096}


def _sample(dataset: Dataset, train: int, val: int) -> Dataset:
    """The first images of the training and validation splits, and one test image."""
    kept = dataset.train[:train], dataset.val[:val], dataset.test[:1]
    indices, ends = np.concatenate(kept), np.cumsum([len(span) for span in kept]).tolist()
    return dataclasses.replace(
        dataset,
        rows=dataset.rows[indices],
        labels=dataset.labels[indices],
        train=range(ends[0]),
        val=range(ends[0], ends[1]),
        test=range(ends[1], ends[2]),
    )


def _epoch(training: Training) -> None:
    training.progress.images_done = 0
    for _ in train_epoch(training):
        pass


def forecast(job: Job) -> tuple[Usage, float]:
    """The metered window to the last epoch or the budget, and the seconds of checks before it."""
    whole, settings = job.dataset, job.config.train
    # A multiple of the images in an update, for any usual number of batches in one.
    unit = settings.batch_size * 2
    images = max(unit, PROBE_IMAGES[job.device.type] // unit * unit)
    job.dataset = part = _sample(whole, images, images // 2)
    job.check()
    ledger = Ledger(job.meter)
    with devices.prepared(job.device, settings.threads), job.meter:
        part.check()
        decoding_the_rest = ledger.lap() * (len(whole) / len(part) - 1)
        training = job.start_training()
        start = ledger.lap()
        if not isinstance(training.batches.feed, DecodingFeed):
            start += decoding_the_rest
        # As late in a run, when a technique that eases into its work has it all to do.
        training.progress.budget_used = 0.99
        next(train_epoch(training))
        evaluate(training, part.val[: settings.batch_size])
        warm_up = ledger.lap()
        rounds = 0
        while not rounds or ledger.total.time_sec < PROBE_SEC:
            _epoch(training)
            ledger.charge("train")
            evaluate(training, part.val)
            ledger.charge("validate")
            rounds += 1
        checkpoint.note_best(training)
        with tempfile.TemporaryDirectory() as folder:
            checkpoint.write_best(Path(folder), training)
        saving = ledger.lap()
    per_image = ledger.phases["train"] * (1 / rounds / len(part.train))
    per_evaluated = ledger.phases["validate"] * (1 / rounds / len(part.val))
    total = per_image * (settings.epochs * len(whole.train))
    # The test set is scored once or twice, as the last epoch is the best or not.
    total += per_evaluated * (settings.epochs * len(whole.val) + 1.5 * len(whole.test))
    every = settings.checkpoint_every_sec
    checkpoints = total.time_sec // every if every else settings.epochs - 1
    # A checkpoint holds four copies of the weights: the last, the best, and Adam's two.
    total += saving * (settings.keep_weights + 4 * checkpoints)
    total += start + warm_up
    over = max([1.0, *filter(None, stopping.shares(settings, job.meter, total).values())])
    return total * (1 / over), decoding_the_rest.time_sec
