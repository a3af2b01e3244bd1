"""A few real steps of a job, scaled up to the whole run."""

import dataclasses
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from e2am.data import Dataset
from e2am.data.feeds import DecodingFeed
from e2am.energy import Usage
from e2am.energy.ledger import Ledger
from e2am.runs import preflight
from e2am.runs.config import Config
from e2am.runs.failures import explained
from e2am.runs.job import Job, JobBuilder
from e2am.training import budget, checkpoint

log = logging.getLogger(__name__)

# Steps are timed for at least this long, which spans many ticks of an energy counter.
PROBE_SEC = 3.0
# The probe's epoch has about this many images, so that starting an epoch is a small part of it.
PROBE_IMAGES = {"cpu": 768, "cuda": 8192, "mps": 4096}


def of_jobs(configs: list[Config], import_sec: float) -> list[dict[str, Any]]:
    """An entry for each job. Seeds and twins share a probe."""
    checks, entries = preflight.Preflight(), []
    probed: dict[str, dict[str, Any]] = {}
    for config in configs:
        job, finished = checks.check(config)
        key = str({**config.stored(), "seed": None, "variant": None}) + str(job.record.data)
        entry = {"variant_name": job.record.variant_name, "seed": config.seed}
        if not finished and key not in probed:
            log.info("Probing %s.", job.record.variant_name)
            began = time.perf_counter()
            job = JobBuilder().build(config)
            build_sec = time.perf_counter() - began
            try:
                usage, check_sec = _probe(job)
            except Exception as error:
                raise explained(error, config) from None
            probed[key] = {
                "time_sec": usage.time_sec,
                "energy_j": usage.energy_j,
                "co2_kg": job.meter.co2_kg(usage),
                "startup_sec": import_sec + build_sec + check_sec,
                "energy_source": job.meter.source,
                "probe": len(probed),
            }
        entries.append(entry | {"finished": bool(finished)} | ({} if finished else probed[key]))
    return entries


def _sample(dataset: Dataset, train: int, val: int) -> Dataset:
    """The first images of the training and validation splits, and one test image."""
    kept = dataset.train[:train], dataset.val[:val], dataset.test[:1]
    indices, ends = np.concatenate(kept), np.cumsum([len(span) for span in kept]).tolist()
    return dataclasses.replace(
        dataset,
        rows=dataset.rows[indices],
        known_digests=None,
        labels=dataset.labels[indices],
        train=range(ends[0]),
        val=range(ends[0], ends[1]),
        test=range(ends[1], ends[2]),
    )


def _probe(job: Job) -> tuple[Usage, float]:
    """The metered window to the last epoch or the budget, and the seconds of checks before it."""
    whole, settings = job.dataset, job.config.train
    # A multiple of the images in an update, for any usual number of batches in one.
    unit = settings.batch_size * 2
    images = max(unit, PROBE_IMAGES[job.device.type] // unit * unit)
    job.dataset = _sample(whole, images, images // 2)
    preflight.check_batches(job)
    job.dataset = part = _sample(whole, images, images // 2)  # Not yet checked, so as to time that.
    ledger = Ledger(job.meter)
    with job.metered():
        part.digests()
        decoding_the_rest = ledger.lap() * (len(whole) / len(part) - 1)
        trainer = job.build_trainer()
        training, start = trainer.training, ledger.lap()
        if not isinstance(training.batches.feed, DecodingFeed):
            start += decoding_the_rest
        # As late in a run, when a technique that eases into its work has it all to do.
        training.use_budget(0.99)
        size = min(settings.batch_size * training.batches_per_update, len(part.train))
        trainer.model.train()
        trainer.train_step(training.batches.training(0, settings.batch_size), size)
        trainer.evaluate(part.val[: settings.batch_size])
        warm_up = ledger.lap()
        rounds = 0
        while not rounds or ledger.total.time_sec < PROBE_SEC:
            trainer.model.train()
            batches = training.batches.training(0, settings.batch_size)
            for done in range(0, len(part.train), size):
                trainer.train_step(batches, min(size, len(part.train) - done))
            ledger.charge("train")
            trainer.evaluate(part.val)
            ledger.charge("validate")
            rounds += 1
        trainer.keep_as_best()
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
    shares = budget.shares(settings, total.time_sec, total.energy_j, job.meter.co2_kg(total))
    over = max([1.0, *filter(None, shares.values())])
    return total * (1 / over), decoding_the_rest.time_sec
