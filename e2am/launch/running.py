"""One job of a sweep while it runs: its process, its progress and what it prints."""

import sys

from e2am.common import console
from e2am.common.notes import Note
from e2am.launch import tasks
from e2am.launch.groups import Planned
from e2am.processes.slot import JobProgress, Slot
from e2am.processes.worker import Worker


class RunningJob:
    """It prints to files, which unlike pipes never make it wait, and never close."""

    def __init__(
        self, planned: Planned, slot: Slot, fork: bool, shares: bool, variables: dict[str, str]
    ) -> None:
        self._variables = variables
        self.planned, self._slot, self._fork, self.shares = planned, slot, fork, shares
        self._note = Note(slot.note)
        # For each stream's file, how many bytes have been shown.
        self._relayed = {slot.note.with_suffix(suffix): 0 for suffix in (".out", ".err")}
        self._progress = JobProgress()
        self.worker: Worker | None = None

    def start(self, environment: dict[str, str]) -> Worker:
        out_path, err_path = self._relayed
        with out_path.open("ab") as out, err_path.open("ab") as err:
            self.worker = Worker(
                tasks.train,
                *(self.planned.request, self._slot),
                fork=self._fork,
                output=(out, err),
                environment=environment | self._variables,
                own_group=self.shares,
            )
        return self.worker

    def progress(self) -> JobProgress:
        if values := self._note.read():
            self._progress = JobProgress(**values)
        return self._progress

    def seconds_left(self) -> float | None:
        return self.progress().seconds_left

    def relay_output(self, ended: bool = False) -> None:
        """Show the lines that it has finished. In a group, they are marked with its name."""
        name = f"{self.planned.name}: " if self.shares else ""
        for path, stream in zip(self._relayed, (sys.stdout, sys.stderr), strict=True):
            with path.open("a+b") as file, console.unless_closed(stream):
                file.seek(self._relayed[path])
                for line in (line for line in file if ended or line.endswith(b"\n")):
                    self._relayed[path] += len(line)
                    print(name + line.decode(errors="replace").rstrip(), file=stream)
