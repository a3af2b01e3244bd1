"""Runs a sweep on this machine: each job in a separate process, alone or taking turns."""

import logging
import os
import uuid
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from e2am.common import console
from e2am.common.errors import CannotResume, Interrupted, JobsFailed, OutOfMemory, UserError
from e2am.common.signals import StopRequest
from e2am.launch import baselines, groups, messages, outcomes, tasks, warm_up
from e2am.launch.groups import Group, PlannedJob
from e2am.overrides.compose import Request
from e2am.processes import scheduler, turns
from e2am.processes.dashboard import Dashboard
from e2am.processes.runner import Member, run_group
from e2am.processes.worker import FORKS, Worker
from e2am.results.record import Record
from e2am.results.store import Busy, Run, Store
from e2am.runs.sweep_context import SweepContext

log = logging.getLogger(__name__)


class _JobMember(Member):
    def __init__(
        self, job: PlannedJob, context: partial[SweepContext], fork: bool, variables: dict[str, str]
    ) -> None:
        super().__init__(job.name, fork, variables)
        self.job, self._context = job, context

    def task(self, progress_file: Path) -> Callable[[], Record]:
        return partial(tasks.train, self.job.request, self._context(progress_file))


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
    _how_to_repeat = " repeat=true runs them again."

    def __init__(self, requests: list[Request], single: bool = False) -> None:
        self.requests, self.single, self.stop = requests, single, StopRequest()
        self.stores = [
            Store(root) for root in dict.fromkeys(r.config["results_dir"] for r in requests)
        ]
        # Those that were asked for; further ones that their groups may need; and did need.
        self.jobs: list[PlannedJob] = []
        self._further: list[PlannedJob] = []
        self._extra: list[PlannedJob] = []
        self.failed: list[PlannedJob] = []
        self.queue: deque[Group] = deque()
        # The variables under which this process loaded OpenMP, and which its forks are bound to.
        self._loaded_with: dict[str, str] = {}
        self._warm_cards: set[str] = set()

    def run(self) -> bool:
        """False if a single job needs no baseline beside it, and so no sweep."""
        if FORKS:
            self._load_trainer()
        with self.stop:
            self._run_rounds()
        if not self.jobs:
            return False
        jobs, extra = self.jobs, self._extra
        for store in self.stores:
            store.rebuild_table()
        if self.stop.number:
            raise Interrupted(outcomes.advice(self.requests), self.stop.number)
        if skipped := sum(job.finished is not None for job in jobs):
            log.info("%d of %d jobs were skipped.%s", skipped, len(jobs), self._how_to_repeat)
        by = messages.print_tables(self._runs(), self.requests[0])
        if self.failed:
            count = f"{len(self.failed)} of {len(jobs) + sum(not job.control for job in extra)}"
            raise JobsFailed(f"{count} jobs failed: {'; '.join(job.name for job in self.failed)}.")
        flags = "".join(f" --by {key}" for key in by)
        log.info("All done. For plots and a page: e2am report %s%s", self.stores[0].root, flags)
        return True

    def _run_rounds(self) -> None:
        self._run_jobs(*self._check(self.requests))

    def _run_jobs(
        self, jobs: list[PlannedJob], further: list[PlannedJob], room: groups.Memory
    ) -> None:
        self.queue.extend(groups.plan(jobs + further, room))
        extra = [job for group in self.queue for job in group.jobs if job.added or job.control]
        if self.single and not extra:
            return
        if not self.jobs:  # Further seeds would only repeat them.
            messages.warn_once([(job.name, job.notices) for job in jobs])
            if not self.single:
                messages.announce_set_up(self.queue)
        self.jobs += jobs
        self._further += further
        self._extra += extra
        self._settle_at_once(jobs)
        messages.announce_added(extra)
        with Dashboard(sum(len(group.jobs) for group in self.queue)) as self.dashboard:
            while self.queue and not self.stop.number:
                self._run_group(self.queue.popleft())

    def _runs(self) -> list[Run]:
        """Those that its tables are of."""
        keys = {job.key for job in self.jobs + self._further if job.record}
        return [
            Run(record, store.epochs(record))
            for store in self.stores
            for record in store.records()
            if record.config_key in keys
        ]

    def _load_trainer(self) -> None:
        """OpenMP reads its variables once, as torch loads it."""
        if _expects_turns(self.requests, self.stores):
            self._loaded_with = turns.passive_waits()
        os.environ.update(self._loaded_with)
        tasks.load_trainer()
        for name in self._loaded_with:
            del os.environ[name]

    def _check(
        self, requests: list[Request]
    ) -> tuple[list[PlannedJob], list[PlannedJob], groups.Memory]:
        """In another process, since building a model would spoil this one for forking."""
        named = list(zip(messages.job_names(requests), requests, strict=True))
        worker = Worker(tasks.check_all, named, FORKS, fork=FORKS)
        _, answer = outcomes.wait_for(worker, self.stop, self.requests)
        if isinstance(answer, tuple):
            return answer
        log.warning("the jobs could not be checked together, so each runs alone.")
        return [PlannedJob(name, request) for name, request in named], [], groups.Memory()

    def _settle_at_once(self, jobs: list[PlannedJob]) -> None:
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
        jobs, dashboard = group.jobs, self.dashboard
        if group.serves and all(job in self.failed for job in group.serves):
            dashboard.total -= 1
            return
        if (card := warm_up.card_setting(jobs[0])) and card not in self._warm_cards:
            self._warm_cards.add(card)
            warm_up.warm_up(jobs[0], self.stop, FORKS)
            if self.stop.number:
                return
        variables = turns.passive_waits() if group.name else {}
        fork = FORKS and variables == self._loaded_with
        members, launch = [], uuid.uuid4().hex[:10]
        for job in jobs:
            is_shown = self.single and not (job.control or job.added)
            context = partial(
                SweepContext,
                epoch_lines=is_shown and not dashboard.on_terminal,
                launch=launch,
                turn_group=group.name,
                control=job.control,
                followed_by=group.followed_by,
                prints_summary=is_shown,
            )
            members.append(member := _JobMember(job, context, fork, variables))
            member.marks_output = not is_shown
        gpus = jobs[0].gpus
        run_group(members, self._conclude, self.stop, dashboard, gpus, on_gpu=bool(gpus))

    def _conclude(self, member: _JobMember, status: int, answer: Any) -> None:
        job = member.job
        self.stop.number = self.stop.number or outcomes.stop_signal(status)
        if status and self.stop.number:
            self.dashboard.done -= 1
            return
        error = outcomes.error_from(status, answer)
        if isinstance(answer, Record):
            Store(job.results_dir).rebuild_table()
            place = f"{self.dashboard.done}/{self.dashboard.total}"
            log.info("[%s] %s: %s", place, job.name, messages.result(answer))
        elif job.control:
            return
        elif member.in_turns and isinstance(error, OutOfMemory):
            self._run_again(job, groups.one_by_one([job], job.seed_number))
        elif isinstance(error, Busy):  # The other process will probably have finished it by then.
            self._run_again(job, [Group([job])])
        else:
            job.cannot_resume = isinstance(error, CannotResume)
            self._fail(job, str(error))

    def _run_again(self, job: PlannedJob, again: list[Group]) -> None:
        log.info("%s will run again at the end, alone.", job.name)
        self.queue.extend(again)
        self.dashboard.done -= 1
        self.dashboard.total += len(again) - 1

    def _fail(self, job: PlannedJob, error: str) -> None:
        self.failed.append(job)
        if not job.cannot_resume:
            outcomes.store_failure(job.request, error)
