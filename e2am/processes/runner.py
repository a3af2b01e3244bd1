"""Runs a group: one member alone, or several that take turns, each in a worker."""

import logging
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

from e2am.common import console
from e2am.common.shared_dict import SharedDict
from e2am.common.signals import StopRequest
from e2am.processes import scheduler
from e2am.processes.dashboard import Dashboard, JobProgress
from e2am.processes.worker import Worker

log = logging.getLogger(__name__)

_RELAY_SEC = 0.2


class Member(ABC):
    """A run of a group. `variables` are added to its environment."""

    # Whether it only starts and meters a command, which has a log and no checkpoint.
    runs_a_command = False
    saves_when_stopped = True
    # Whether what it prints is marked with its name, even when it runs alone.
    marks_output = False

    def __init__(self, name: str, fork: bool, variables: dict[str, str]) -> None:
        self.name, self._fork, self._variables = name, fork, variables
        # Once it is set, the member is asked to stop.
        self.cancelled = False
        self.worker: Worker | None = None
        self._reported: dict[str, Any] = {}
        # For the file of each stream that is relayed, how many bytes have been shown.
        self._relayed: dict[Path, int] = {}

    @abstractmethod
    def task(self, progress_file: Path) -> Callable[[], Any]:
        """What its worker is to call, asked for as it starts. The file is a `SharedDict`'s."""

    def reported(self) -> dict[str, Any]:
        """What the task last wrote to its progress file."""
        self._reported = self._progress.read() or self._reported
        return self._reported

    def progress(self) -> JobProgress:
        return JobProgress(**self.reported())

    def seconds_left(self) -> float | None:
        return self.progress().seconds_left

    def join_group(self, progress_file: Path, in_turns: bool) -> None:
        self._progress, self.in_turns = SharedDict(progress_file), in_turns

    def start(self, environment: dict[str, str]) -> Worker:
        """It prints to files, which unlike pipes never make it wait, and never close."""
        if not self.runs_a_command:
            self._relayed = {self._progress.path.with_suffix(end): 0 for end in (".out", ".err")}
        with ExitStack() as files:
            self.worker = Worker(
                self.task(self._progress.path),
                fork=self._fork,
                output=[files.enter_context(path.open("ab")) for path in self._relayed],
                environment=environment | self._variables,
                leads_group=self.in_turns or self.runs_a_command,
            )
        return self.worker

    def relay_output(self, shown_warnings: set[str], ended: bool = False) -> None:
        """Show the lines that it has finished."""
        name = f"{self.name}: " if self.in_turns or self.marks_output else ""
        for path, stream in zip(self._relayed, (sys.stdout, sys.stderr), strict=False):
            with path.open("a+b") as file, console.unless_closed(stream):
                file.seek(self._relayed[path])
                for line in (line for line in file if ended or line.endswith(b"\n")):
                    self._relayed[path] += len(line)
                    text = line.decode(errors="replace").rstrip()
                    if text not in shown_warnings:
                        print(name + text, file=stream)
                    if text.startswith("warning: "):
                        shown_warnings.add(text)


M = TypeVar("M", bound=Member)


def run_group(
    members: Sequence[M],
    conclude: Callable[[M, int, Any], None],
    stop: StopRequest,
    dashboard: Dashboard,
    gpus: Sequence[str | None] = (),
    on_gpu: bool = False,
    head_start_sec: float = 0.0,
) -> None:
    """As each member ends, `conclude` gets it, its exit status and its worker's answer.

    The rest is for turns: the cards whose counters are split between the members, whether
    turns are to be as long as a GPU needs, and a lead for the first member.
    """
    with tempfile.TemporaryDirectory(prefix="e2am-", ignore_cleanup_errors=True) as folder:
        for number, member in enumerate(members):
            member.join_group(Path(folder, str(number)), in_turns=len(members) > 1)
        if len(members) > 1:
            pace = scheduler.GPU_PACE if on_gpu else scheduler.CPU_PACE
            steps = scheduler.Scheduler(members, pace, gpus).run(head_start_sec)
        else:
            steps = scheduler.alone(members[0], in_custody=members[0].runs_a_command)
        running, relayed_at = list(members), 0.0
        with closing(steps):  # After an error, this ends the members that are in custody.
            for ended in steps:
                if ended and ended.worker:
                    running.remove(ended)
                    ended.relay_output(dashboard.warnings, ended=True)
                    dashboard.done += 1
                    conclude(ended, ended.worker.poll() or 0, ended.worker.answer())
                if stop.number and not all(member.cancelled for member in running):
                    _cancel(running)
                for member in running:
                    if member.cancelled and member.worker:
                        member.worker.terminate()  # It acts on this during its next turns.
                if time.monotonic() - relayed_at >= _RELAY_SEC:
                    relayed_at = time.monotonic()
                    for member in running:
                        member.relay_output(dashboard.warnings)
                if dashboard.due:
                    dashboard.show([(member.name, member.progress()) for member in running])


def _cancel(running: Sequence[Member]) -> None:
    if len(running) > 1 and running[0].saves_when_stopped and not running[0].runs_a_command:
        log.info("Saving %d jobs. A second Ctrl-C stops at once, unsaved.", len(running))
    for member in running:
        member.cancelled = True
