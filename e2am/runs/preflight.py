"""Before any work: whether a job can run, and whether it needs to."""

import logging
from functools import cache

import torch

from e2am.analysis.arms import RECIPES
from e2am.common import limits
from e2am.common.errors import UserError
from e2am.data import splits
from e2am.energy.readers import UNAVAILABLE
from e2am.models import stats
from e2am.models.torch_adapter import batch_norms
from e2am.results.identity import config_key, with_tf32
from e2am.results.record import Record
from e2am.results.store import Store
from e2am.runs import loggers, resume, upgrade
from e2am.runs.config import Config
from e2am.runs.failures import out_of_memory
from e2am.runs.job import Job, JobBuilder

log = logging.getLogger(__name__)


def check_settings(job: Job) -> None:
    settings = job.config.train
    loggers.check_installed(job.config.live_loggers())
    unread = any(method == UNAVAILABLE for _, method in job.meter.methods)
    if unread and (settings.max_energy_j or settings.max_co2_g):
        raise UserError(
            f"a budget in joules or CO2 needs an energy reading, but it is {job.meter.source}. "
            "Change energy.scope, or use train.max_minutes."
        )
    if job.record.method_group == RECIPES and job.config.optimizer.name != "adamw":
        log.warning(
            "a recipe's own rate is for AdamW. Check that train.lr=%g suits %s.",
            settings.lr,
            job.config.optimizer.name,
        )


def check_batches(job: Job) -> None:
    """The slower checks, which a run that is skipped does not need."""
    config, ranks = job.config, job.ranks
    if config.train.batch_size < ranks.size:
        raise UserError(f"train.batch_size is shared by {ranks.size} ranks, and is too small.")
    batch = min(config.train.batch_size, len(job.dataset.train)) // ranks.size
    if batch <= 1 and batch_norms(job.model):
        each = " on each rank" if ranks.size > 1 else ""
        raise UserError(f"this model's BatchNorm needs batches of at least two images{each}.")
    if job.device.type == "cpu":
        # Linux grants any request for RAM and later kills the process without a word.
        # Half of float32's need is the least that any precision takes.
        image_bytes = stats.activation_bytes(job.model, config.data.image_size) / 2
        need, free = batch * ranks.local_size * image_bytes, limits.available_bytes()
        if need > free:
            detail = f": a batch needs over {need / 2**30:.0f} GiB, of {free / 2**30:.0f} free"
            raise out_of_memory(config.train.batch_size, detail)
    job.dataset.digests()  # Decodes every image, and so names the unreadable ones.


def warn_of_splits(job: Job) -> None:
    job.record.data_warnings = splits.faults(job.dataset)
    for fault in job.record.data_warnings:
        log.warning("%s.", fault)


def keep_earlier_key(job: Job, stored: list[Record]) -> None:
    """Where a stored run did the same work under another key, the job takes that key."""
    upgrade.recognise_code(job, stored)
    _keep_earlier_threads(job, stored)
    record = job.record
    if job.config.train.tf32 == "convolutions" and "tf32" not in record.config["train"]:
        # It was once stored wherever it was typed, even if it did nothing.
        typed, keys = with_tf32(record, "convolutions"), {other.config_key for other in stored}
        if typed.config_key in keys and record.config_key not in keys:
            record.config, record.config_key = typed.config, typed.config_key


def _keep_earlier_threads(job: Job, stored: list[Record]) -> None:
    """A run that began with more threads than its container has cores is still the same run."""
    record, threads = job.record, torch.get_num_threads()
    if job.config.train.threads or record.hardware["threads"] == threads:
        return
    hardware = record.hardware | {"threads": threads}
    key = config_key(record.model_copy(update={"hardware": hardware}))
    if any(other.config_key == key for other in stored):
        record.hardware, record.config_key = hardware, key


class Preflight:
    """Checks many jobs without running any. The data, model and records are read once."""

    def __init__(self) -> None:
        self._jobs = JobBuilder(reuse_models=True)
        self.stored = cache(lambda root: Store(root).records())

    def check(self, config: Config) -> tuple[Job, Record | None]:
        """The job, and the stored run for which it is skipped or which it resumes."""
        job, stored = self._jobs.build(config), self.stored(config.results_dir)
        check_settings(job)
        keep_earlier_key(job, stored)
        return job, resume.decide(job.record, stored, config.repeat, Store(config.results_dir))
