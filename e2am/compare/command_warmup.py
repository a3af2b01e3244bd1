"""A first run of each command that no record counts, so that all start with their caches full."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from e2am.common.errors import JobsFailed
from e2am.common.signals import StopRequest
from e2am.compare.command_plan import Plan
from e2am.compare.command_run import CommandJob
from e2am.processes.dashboard import Dashboard, JobProgress
from e2am.processes.runner import Member, run_group
from e2am.processes.worker import FORKS
from e2am.recording.recording import Recording
from e2am.results.record import Record
from e2am.results.store import Store

log = logging.getLogger(__name__)


class WarmupFailed(JobsFailed):
    def __init__(self, message: str, side: str) -> None:
        super().__init__(message)
        # Not the variant's name, which no stored run has yet shown to be safe to share.
        self.side = side


class _WarmupMember(Member):
    """It is started and ended as a run is, and its readings are dropped."""

    runs_a_command = True

    def __init__(self, record: Record, plan: Plan, store: Store) -> None:
        super().__init__(f"{record.variant_name} (warm-up)", FORKS, plan.variables)
        self._record, self._settings, self._store = record, plan.settings, store
        self.log = store.root / f"warmup-{record.position}.log"
        self.error: str | None = None

    def task(self, progress_file: Path) -> Callable[[], Record | OSError]:
        self.log.unlink(missing_ok=True)
        call, energy = self._settings.invocation(self._record), self._settings.energy
        recording = Recording(self._record, self._store, writes=False)
        return CommandJob(call, recording, energy, [], self.log, progress_file)

    def progress(self) -> JobProgress:
        return JobProgress()

    def conclude(self, status: int, record: Any) -> None:
        if isinstance(record, OSError):
            raise record
        if not isinstance(record, Record):
            self.error = f"the process that started it ended with status {status}."
        elif record.status == "failed":
            self.error = record.error


class Warmup:
    """--git always warms up, since a fresh checkout lacks the working tree's caches and builds."""

    def __init__(self, plan: Plan, store: Store, stop: StopRequest) -> None:
        self._plan, self._store, self._stop = plan, store, stop
        self._warm: set[int | None] = set()

    def before(self, group: list[Record], dashboard: Dashboard) -> None:
        settings, git = self._plan.settings, self._plan.settings.git
        if git and not self._warm:
            git.prepare(settings.variants[0].line(group[0].seed or 0))
        for record in sorted(group, key=lambda record: record.position or 0):
            if (settings.warmup or git) and not (
                record.position in self._warm or self._stop.number
            ):
                self._warm.add(record.position)
                self._run(record, dashboard)

    def _run(self, record: Record, dashboard: Dashboard) -> None:
        member, git = _WarmupMember(record, self._plan, self._store), self._plan.settings.git
        log.info("Warming up: %s", record.variant_name)
        dashboard.total += 1
        run_group([member], _WarmupMember.conclude, self._stop, dashboard)
        if member.error and not self._stop.number:
            message = f"{member.name}: {member.error} See {member.log}."
            if git:  # Without both sides there is nothing to compare.
                advice = git.missing_files_advice(member.error) if record.position == 0 else ""
                side = "the working tree" if record.position else "the baseline"
                raise WarmupFailed(message + advice, side)
            log.warning("%s", message)
        if git and record.position == 0:
            git.check_imports()
