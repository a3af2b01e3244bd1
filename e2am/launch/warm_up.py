"""Warms a GPU before a sweep's first run on it, since a cold card draws less power.

The work is that run's own training. Harder work would leave the card hotter than
the later runs find it.
"""

import logging
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path

from e2am.common.signals import StopRequest
from e2am.energy.readers import gpu, if_readable
from e2am.launch import tasks
from e2am.launch.groups import PlannedJob
from e2am.overrides.compose import Request
from e2am.processes.worker import Worker

log = logging.getLogger(__name__)

# It ends once the temperature has not risen for the first of these, or after the second.
STEADY_SEC, MAX_SEC = 5.0, 30.0
# For loading the data and the model, and for a step that never ends.
SPARE_SEC = 60.0
_POLL_SEC = 0.05


def card_setting(job: PlannedJob) -> str | None:
    """Its `device` setting, if that leads to a card."""
    is_on_card = job.record and job.record.hardware.get("device") == "cuda"
    return job.request.config["device"] if is_on_card else None


def warm_up(job: PlannedJob, stop: StopRequest, fork: bool) -> None:
    """It stores nothing, and shows nothing of a failure, which the job will meet and explain."""
    log.info("Warming the GPU for up to %.0f s. No run is billed for it.", MAX_SEC)
    deadline = time.monotonic() + MAX_SEC + SPARE_SEC
    with Path(os.devnull).open("wb") as nowhere:
        worker = Worker(_train_until_warm, job.request, fork=fork, output=[nowhere, nowhere])
    while worker.poll() is None:
        if stop.number or time.monotonic() > deadline:
            worker.terminate()
        time.sleep(_POLL_SEC)
    if worker.answer() is not True and not stop.number:
        log.warning("the warm-up did not finish, so the first run may meet a cold GPU.")


def _train_until_warm(request: Request) -> bool:
    tasks.load_trainer()
    from e2am.runs.config import parse
    from e2am.runs.job import JobBuilder
    from e2am.training import device as devices

    config, builder = parse(request.config), JobBuilder()
    (card,), _ = devices.metered(devices.choose(config.device))
    reader = if_readable(lambda: gpu.open_gpu(card))

    def train_again_and_again() -> Generator[None, None, None]:
        while True:
            job = builder.build(config)
            with job.metered():  # For the run's kernels and loader workers. Nothing reads it.
                trainer = job.build_trainer()
                while len(trainer.progress.epochs) < trainer.progress.last_epoch:
                    yield from trainer.train_epoch()
                    trainer.end_epoch(trainer.validate())

    with closing(train_again_and_again()) as steps:
        work_until_steady(steps, lambda: reader.sample_state().temperature_c if reader else None)
    return True


def work_until_steady(steps: Iterator[None], temperature_c: Callable[[], float | None]) -> None:
    next(steps)  # The first may fill a cache or compile, while the card rests.
    began = checked_at = time.monotonic()
    earlier = temperature_c()
    for _ in steps:
        now = time.monotonic()
        if now - began >= MAX_SEC:
            return
        if now - checked_at >= STEADY_SEC:
            latest = temperature_c()
            if latest is not None and earlier is not None and latest <= earlier:
                return
            checked_at, earlier = now, latest
