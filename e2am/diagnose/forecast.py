"""A few real steps of a job, scaled up to the whole run."""

import dataclasses
import logging
import tempfile
import time
from collections.abc import Sequence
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
from e2am.training import budget, checkpoint, fast_forward
from e2am.training.trainer import Trainer

log = logging.getLogger(__name__)

# Steps are timed for at least this long, which spans many ticks of an energy counter.
PROBE_SEC = 3.0
# The probe's epoch has about this many images, so that starting an epoch is a small part of it.
PROBE_IMAGES = {"cpu": 768, "cuda": 8192, "mps": 4096}
# Steps are timed as at these shares of the run, each of which stands for an equal part of it.
LATE = [0.99]
THROUGHOUT = [*((part + 0.5) / 10 for part in range(9)), *LATE]


def estimate_jobs(
    configs: list[Config],
    import_sec: float,
    added: Sequence[tuple[Config, bool]] = (),
    checks: preflight.Preflight | None = None,
) -> list[dict[str, Any]]:
    """An entry for each job. Seeds and twins share a probe.

    `added` has the baselines that would run beside them, each with whether it is a control.
    """
    checks, entries = checks or preflight.Preflight(), []
    probed: dict[str, dict[str, Any]] = {}
    for number, (config, control) in enumerate([*((config, False) for config in configs), *added]):
        job, found = checks.check(config)
        finished = found and found.finished and not control
        key = str({**config.stored(), "seed": None, "variant": None}) + str(job.record.data)
        entry = {"variant_name": job.record.variant_name, "seed": config.seed}
        entry |= {"added": number >= len(configs), "control": control}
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


def _time_steps(trainer: Trainer, ledger: Ledger, seconds: float) -> tuple[Usage, Usage, Usage]:
    """The cost of warming up, and then that of training on one image, and of evaluating one."""
    training, batch_size = trainer.training, trainer.training.settings.batch_size
    data = training.batches.dataset
    size = min(batch_size * training.batches_per_update, len(data.train))
    trainer.model.train()
    trainer.train_step(training.batches.training(0, batch_size), size)
    trainer.evaluate(data.val[:batch_size])
    warm_up, trained, evaluated, rounds = ledger.lap(), Usage(), Usage(), 0
    while not rounds or trained.time_sec + evaluated.time_sec < seconds:
        trainer.model.train()
        batches = training.batches.training(0, batch_size)
        for done in range(0, len(data.train), size):
            trainer.train_step(batches, min(size, len(data.train) - done))
        trained += ledger.lap()
        trainer.evaluate(data.val)
        evaluated += ledger.lap()
        rounds += 1
    return (
        warm_up,
        trained * (1 / rounds / len(data.train)),
        evaluated * (1 / rounds / len(data.val)),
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
        by_share = [each for each in trainer.techniques if "share" in each.work_follows]
        by_epoch = [each for each in trainer.techniques if "epoch" in each.work_follows]
        moments = THROUGHOUT if by_share or by_epoch else LATE
        updates = settings.epochs * training.epoch_updates * len(whole.train) / len(part.train)
        per_image = per_evaluated = Usage()
        for moment in moments:
            # A used budget would also start a technique that waits for a later epoch.
            if by_share or not by_epoch or budget.is_set(settings):
                training.use_budget(moment)
            if by_epoch:
                fast_forward.skip_epochs(training, int(moment * settings.epochs), by_epoch)
            fast_forward.skip_updates(training, int(moment * updates))
            warm_up, trained, evaluated = _time_steps(trainer, ledger, PROBE_SEC / len(moments))
            start += warm_up
            per_image += trained * (1 / len(moments))
            per_evaluated += evaluated * (1 / len(moments))
        trainer.keep_as_best()
        with tempfile.TemporaryDirectory() as folder:
            checkpoint.write_best(Path(folder), training)
        saving = ledger.lap()
    total = per_image * (settings.epochs * len(whole.train))
    total += per_evaluated * (settings.epochs * len(whole.val) + len(whole.test))
    every = settings.checkpoint_every_sec
    checkpoints = total.time_sec // every if every else settings.epochs - 1
    # A checkpoint holds four copies of the weights: the last, the best, and Adam's two.
    total += saving * (settings.keep_weights + 4 * checkpoints)
    total += start
    shares = budget.shares(settings, total.time_sec, total.energy_j, job.meter.co2_kg(total))
    over = max([1.0, *filter(None, shares.values())])
    return total * (1 / over), decoding_the_rest.time_sec
