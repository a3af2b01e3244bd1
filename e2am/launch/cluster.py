"""Sweeps through another Hydra launcher, such as submitit's or Ray's."""

import logging
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from e2am.analysis import searches
from e2am.analysis.judged_energy import judged_curve
from e2am.common import console
from e2am.common.errors import Diverged, Interrupted, JobsFailed, OutOfMemory, UserError, first_line
from e2am.common.signals import StopRequest, requeue_signal
from e2am.launch import messages, outcomes, tasks
from e2am.overrides import compose
from e2am.processes.worker import Worker
from e2am.report.searches import trial_result
from e2am.results import defaults
from e2am.results.record import Search
from e2am.results.store import Run, Store

log = logging.getLogger(__name__)


@contextmanager
def handing_over(launcher: str, requests: list[compose.Request], logs: str) -> Iterator[None]:
    """Around the launcher's work: checks before it, and plain words for how it ended."""
    if launcher.endswith("SlurmLauncher") and not shutil.which("srun"):
        raise UserError("Slurm's srun is not on the PATH. Submit from the cluster's login node.")
    tasks.load_trainer()
    from e2am.runs.config import parse

    # Only the settings: this machine need not have the GPUs or the data.
    stored, notices = cache(lambda root: Store(root).records(quiet=True)), []
    for name, request in zip(messages.job_names(requests), requests, strict=True):
        config = parse(request.config)
        alike = [r for r in stored(config.results_dir) if r.model_name == config.model.name]
        notice = defaults.notice_of_change(config.stored()["train"], request.overrides, alike)
        notices.append((name, [notice] if notice else []))
    messages.warn_once(notices)
    log.info("Handing over %d jobs. The launcher's logs go to %s.", len(requests), logs)
    try:
        yield
    except KeyboardInterrupt:
        if launcher.endswith("SlurmLauncher"):
            raise Interrupted(
                "the jobs go on in Slurm. squeue lists them; scancel ends them."
            ) from None
        raise Interrupted("the same command resumes each run from its last checkpoint.") from None
    except JobsFailed as error:
        raise JobsFailed(f"a job failed, and maybe others: {error}") from None
    except Exception as error:
        if not type(error).__module__.startswith(("submitit.", "ray.")):
            raise
        raise JobsFailed(
            f"the launcher failed ({first_line(error)}). Finished runs are safe, "
            "and the same command continues the sweep."
        ) from None
    log.info("All done. Next: e2am report %s", requests[0].config["results_dir"])


def run_job(config: Any, folder: Path, search: Search | None = None) -> float | None:
    """One job, where the launcher put it. Launchers reuse processes, so it gets a fresh one.

    A trial of a search gives its objective.
    """
    from hydra.core.hydra_config import HydraConfig

    console.show_messages()
    compose.register()
    if not folder.is_dir():
        raise UserError(f"this node cannot see {folder}. Start the sweep from a shared folder.")
    os.chdir(folder)  # Relative paths and the user's modules then mean what they did there.
    job = HydraConfig.get()
    request = compose.request_of(config, list(job.overrides.task), int(job.job.num))
    request.search = search
    requeue = requeue_signal()
    try:
        with StopRequest(*filter(None, [requeue])) as stop:
            status, answer = outcomes.wait_for(Worker(tasks.train, request), stop, [request])
    except Interrupted as stopped:
        if requeue is None:
            raise
        console.say(f"stopped: {stopped}")
        if requeue in stop.received:
            signal.raise_signal(requeue)  # The run is saved. Submitit's handler requeues it.
        while signal.SIGTERM in stop.received and os.environ.get("SUBMITIT_EXECUTOR") == "slurm":
            signal.pause()  # Slurm requeues only a job that is still there when its grace ends.
        # An exception would be stored as the job's result, though Slurm may yet requeue it.
        sys.exit(stopped.exit_code)
    if error := outcomes.error_from(status, answer):
        outcomes.store_failure(request, str(error))
        # Settings that diverge or do not fit are part of what a search finds out.
        if not (search and isinstance(error, Diverged | OutOfMemory)):
            raise JobsFailed(str(error))
    if not search:
        return None
    store = Store(request.config["results_dir"])
    epochs = [] if error else judged_curve(Run(answer, store.epochs(answer)))
    target = request.config["train"]["target_accuracy"]
    value = searches.objective(search.objective, epochs, target)
    chosen = " ".join(request.overrides)
    outcome = trial_result(search.objective, value)
    log.info("Trial %d: %s, with %s", request.position + 1, outcome, chosen)
    return value
