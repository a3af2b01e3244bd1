"""Runs a sweep on this machine: each job in a process of its own, alone or taking turns.

The command starts a supervisor, which only imports the trainer. Its forks start in a moment and
share those pages, yet each is as fresh as a new process.
"""

import logging
import os
import sys
import tempfile
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from e2am.common import console, units
from e2am.common.errors import CannotResume, Interrupted, JobsFailed, OutOfMemory, UserError
from e2am.common.signals import StopRequest
from e2am.launch import baselines, groups, outcomes, tasks
from e2am.launch.groups import Group, Planned
from e2am.launch.running import RunningJob
from e2am.overrides.compose import Request
from e2am.processes import scheduler, turns
from e2am.processes.dashboard import Dashboard
from e2am.processes.slot import Slot
from e2am.processes.worker import FORKS, Worker
from e2am.results.record import Record
from e2am.results.store import Busy, Run, Store

log = logging.getLogger(__name__)

_RELAY_SEC = 0.2


class NothingToAdd(Exception):
    """A single job needs no baseline beside it, and so no sweep."""


def run_beside_baseline(request: Request) -> bool:
    """For a single job. False if it needs no baseline, and then nothing has run."""
    if not baselines.candidates(request, Store(request.config["results_dir"]).records(quiet=True)):
        return False
    try:
        run_all([request], single=True)
    except NothingToAdd:
        return False
    return True


def run_all(requests: list[Request], single: bool = False) -> None:
    with StopRequest() as stop:
        supervisor = Worker(_supervise, requests, single)
        supervisor.wait(stop)
    status, error = supervisor.poll() or 0, supervisor.answer()
    if number := stop.number or outcomes.stop_signal(status):
        raise Interrupted(outcomes.advice(requests), number)
    if isinstance(error, UserError | NothingToAdd):
        raise error
    if status:
        raise JobsFailed(f"the sweep ended with status {status}; {outcomes.advice(requests)}")


def _supervise(requests: list[Request], single: bool) -> Exception | None:
    """Gives its error back, for the command to show."""
    try:
        Sweep(requests, single).run()
    except (UserError, NothingToAdd) as error:
        return error
    return None


def _check_all(named: list[tuple[str, Request]]) -> Any:
    tasks.load_trainer()
    from e2am.launch.checks import Checker

    logging.getLogger("e2am").setLevel(logging.ERROR)  # Each job gives its own warnings.
    # A damaged record is named even if no job is left to run.
    logging.getLogger("e2am.results").setLevel(logging.WARNING)
    return Checker(FORKS).check_all(named)


def _names(requests: list[Request]) -> list[str]:
    """Each job by the overrides that set it apart."""
    shared = set.intersection(*(set(request.overrides) for request in requests))
    return [
        " ".join(text for text in request.overrides if text not in shared)
        or str((request.config.get("variant") or {}).get("name", "this job"))
        for request in requests
    ]


def _expects_turns(requests: list[Request], stores: list[Store]) -> bool:
    """A guess from before torch is imported. Where it is wrong, jobs only start more slowly."""
    config = requests[0].config
    device, asked = config.get("device"), config.get("turns")
    on_gpu = turns.gpu_is_visible() if device == "auto" else device != "cpu"
    if not scheduler.AVAILABLE or not turns.takes_turns(None if asked == "auto" else asked, on_gpu):
        return False
    seeds = {str(request.config.get("seed")) for request in requests}
    return len(seeds) < len(requests) or bool(
        baselines.candidates(requests[0], stores[0].records())
    )


class Sweep:
    def __init__(self, requests: list[Request], single: bool = False) -> None:
        self.requests, self.single, self.stop = requests, single, StopRequest()
        self.stores = [
            Store(root) for root in dict.fromkeys(r.config["results_dir"] for r in requests)
        ]
        self.failed: list[str] = []
        self.queue: deque[Group] = deque()
        self._without_result: set[Planned] = set()
        # The variables under which this process loaded OpenMP, and which its forks are bound to.
        self._loaded_with: dict[str, str] = {}

    def run(self) -> None:
        if FORKS:
            self._load_trainer()
        with self.stop:
            jobs, further, room = self._check()
            self.queue.extend(groups.plan(jobs + further, room))
            extra = [job for group in self.queue for job in group.jobs if job.added or job.control]
            if self.single and not extra:
                raise NothingToAdd
            self._settle_at_once(jobs)
            _announce(extra)
            with Dashboard(sum(len(group.jobs) for group in self.queue)) as self.dashboard:
                while self.queue and not self.stop.number:
                    self._run_group(self.queue.popleft())
        for store in self.stores:
            store.rebuild_table()
        if self.stop.number:
            raise Interrupted(outcomes.advice(self.requests), self.stop.number)
        if skipped := sum(job.finished is not None for job in jobs):
            log.info("%d of %d jobs were skipped. repeat=true runs them again.", skipped, len(jobs))
        flags = "".join(f" --by {key}" for key in self._print_tables(jobs + further))
        if self.failed:
            count = f"{len(self.failed)} of {len(jobs) + sum(not job.control for job in extra)}"
            raise JobsFailed(f"{count} jobs failed: {'; '.join(self.failed)}.")
        log.info("All done. For plots and a page: e2am report %s%s", self.stores[0].root, flags)

    def _load_trainer(self) -> None:
        """OpenMP reads its variables once, as torch loads it."""
        if _expects_turns(self.requests, self.stores):
            self._loaded_with = turns.passive_waits()
        os.environ.update(self._loaded_with)
        tasks.load_trainer()
        for name in self._loaded_with:
            del os.environ[name]

    def _check(self) -> tuple[list[Planned], list[Planned], groups.Memory]:
        """In a process of its own, since building a model would spoil this one for forking."""
        named = list(zip(_names(self.requests), self.requests, strict=True))
        worker = Worker(_check_all, named, fork=FORKS)
        worker.wait(self.stop)
        if self.stop.number:
            raise Interrupted(outcomes.advice(self.requests), self.stop.number)
        if isinstance(answer := worker.answer(), tuple):
            return answer
        log.warning("the jobs could not be checked together, so each runs alone.")
        return [Planned(name, request) for name, request in named], [], groups.Memory()

    def _settle_at_once(self, jobs: list[Planned]) -> None:
        """Those that need no process, so that no mistake waits hours to be shown."""
        if jobs[0].error and len({job.error for job in jobs}) == 1:
            raise UserError(jobs[0].error)
        for job in jobs:
            if job.finished:
                log.info("%s: skipped, already finished as %s", job.name, job.finished.run_id)
            if error := job.error or (job.finished and job.finished.error):
                console.say(f"{job.name}: error: {error}")
                self._fail(job, error)

    def _run_group(self, group: Group) -> None:
        if group.serves and self._without_result.issuperset(group.serves):
            self.dashboard.total -= 1
            return
        variables = turns.passive_waits() if group.name else {}
        fork = FORKS and variables == self._loaded_with
        first, total, shares = self.dashboard.done + 1, self.dashboard.total, len(group.jobs) > 1
        if shares:
            names = "; ".join(job.name for job in group.jobs)
            log.info(
                "[%d-%d/%d] Taking turns: %s", first, first + len(group.jobs) - 1, total, names
            )
        else:
            log.info("[%d/%d] %s", first, total, group.jobs[0].name)
        with tempfile.TemporaryDirectory(prefix="e2am-", ignore_cleanup_errors=True) as folder:
            running, launch = [], uuid.uuid4().hex[:10]
            for number, job in enumerate(group.jobs):
                note, epoch_lines = Path(folder, str(number)), not self.dashboard.on_terminal
                slot = Slot(note, epoch_lines, launch, group.name, job.control, group.followed_by)
                slot.prints_summary = not job.control and (self.single or not group.name)
                running.append(RunningJob(job, slot, fork, shares, variables))
            gpus = group.jobs[0].gpus
            pace = scheduler.GPU_PACE if gpus else scheduler.CPU_PACE
            if shares:
                self._watch(list(running), scheduler.Scheduler(running, pace, gpus).run())
            else:
                self._watch(list(running), scheduler.alone(running[0]))

    def _watch(self, running: list[RunningJob], steps: Iterator[RunningJob | None]) -> None:
        asked_to_stop: set[RunningJob] = set()
        relayed_at = 0.0
        for ended in steps:
            if ended:
                running.remove(ended)
                self._conclude(ended)
            if self.stop.number and not asked_to_stop and len(running) > 1:
                log.info("Saving %d jobs. A second Ctrl-C stops at once, unsaved.", len(running))
            for job in running if self.stop.number else ():
                if job.worker and job not in asked_to_stop:
                    job.worker.terminate()  # It saves during its next turns.
                    asked_to_stop.add(job)
            if time.monotonic() - relayed_at >= _RELAY_SEC:
                relayed_at = time.monotonic()
                for job in running:
                    job.relay_output()
            if self.dashboard.due:
                self.dashboard.show([(job.planned.name, job.progress()) for job in running])

    def _conclude(self, job: RunningJob) -> None:
        assert job.worker
        job.relay_output(ended=True)
        planned, status, answer = job.planned, job.worker.poll() or 0, job.worker.answer()
        self.stop.number = self.stop.number or outcomes.stop_signal(status)
        if status and self.stop.number:
            return
        error = outcomes.error_of(status, answer)
        shared_memory = job.shares and isinstance(error, OutOfMemory)
        if not planned.control and (shared_memory or isinstance(error, Busy)):
            log.info("%s will run again at the end, alone.", planned.name)
            if shared_memory:
                again = groups.one_by_one([planned], planned.seed_number)
                self.dashboard.total += len(again) - 1
            else:  # The other process will probably have finished it by then.
                again = [Group([planned])]
            self.queue.extend(again)
            return
        self.dashboard.done += 1
        if isinstance(answer, Record):
            Store(planned.request.config["results_dir"]).rebuild_table()
            if answer.turn_group or answer.control:  # Any other has printed its own summary.
                log.info("%s: %s", planned.name, _result(answer))
        elif not planned.control:
            planned.cannot_resume = isinstance(error, CannotResume)
            self._fail(planned, str(error))

    def _fail(self, job: Planned, error: str) -> None:
        self.failed.append(job.name)
        self._without_result.add(job)
        if not job.cannot_resume:
            outcomes.store_failure(job.request, error)

    def _print_tables(self, jobs: list[Planned]) -> tuple[str, ...]:
        """The report's tables, of this sweep's runs alone. Gives the keys that they compare by."""
        from e2am.analysis import cohorts, study
        from e2am.report import formats

        keys = {job.record.config_key for job in jobs if job.record}
        runs = [
            Run(record, store.epochs(record))
            for store in self.stores
            for record in store.records()
            if record.config_key in keys
        ]
        # What one sweep varies is what its user wants compared.
        records = [run.record for run in runs]
        varied = {"model": {r.model_name for r in records}}
        varied["epochs"] = {str(r.config["train"]["epochs"]) for r in records}
        by = tuple(key for key, values in varied.items() if len(values) > 1)
        with console.unless_closed(sys.stdout):
            formats.print_report(formats.Report(study.analyse_all(cohorts.gather(runs, by=by))))
        return by


def _announce(extra: list[Planned]) -> None:
    """The runs that the command did not ask for."""
    reasons = {
        False: "has no run with these seeds to compare with, so it runs too",
        True: "runs again as a control, so that the machine's drift cancels",
    }
    seeds = defaultdict(list)
    for job in extra:
        assert job.record
        seeds[job.record.variant_name, job.control].append(str(job.record.seed))
    for (name, is_control), its_seeds in seeds.items():
        listed = ",".join(dict.fromkeys(its_seeds))
        log.info(
            "%s %s (seed=%s). controls=false leaves it out.", name, reasons[is_control], listed
        )


def _result(record: Record) -> str:
    totals = record.totals
    costs = f"{units.joules(totals.total_energy_j)} in {units.duration(totals.total_time_sec)}"
    return f"done, {totals.best_accuracy:.2%} on test data for {costs}"
