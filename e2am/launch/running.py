"""One job of a sweep while it runs: its process, its progress and what it prints."""

from pathlib import Path

from e2am.common import console
from e2am.common.notes import Note
from e2am.launch import tasks
from e2am.launch.groups import Planned
from e2am.launch.worker import Worker
from e2am.runs.slot import JobProgress, Slot


class RunningJob:
    """It prints to a file, which unlike a pipe never makes it wait, and never closes."""

    def __init__(self, planned: Planned, slot: Slot, fork: bool, shares: bool) -> None:
        self.planned, self._slot, self._fork, self.shares = planned, slot, fork, shares
        self._note = Note(slot.note)
        self._output: Path = slot.note.with_suffix(".log")
        self._output.touch()
        self._relayed = 0
        self._progress = JobProgress()
        self.worker: Worker | None = None

    def start(self, environment: dict[str, str]) -> Worker:
        with self._output.open("ab") as output:
            self.worker = Worker(
                tasks.train,
                *(self.planned.request, self._slot),
                fork=self._fork,
                output=output,
                environment=environment,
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
        with self._output.open("rb") as output:
            output.seek(self._relayed)
            lines = [line for line in output if ended or line.endswith(b"\n")]
        for line in lines:
            self._relayed += len(line)
            text = line.decode(errors="replace").rstrip()
            console.say(f"{self.planned.name}: {text}" if self.shares else text)
