"""Keeps process groups under this process's control: they pause when it does, and die with it."""

import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

import psutil

from e2am.processes.family import MARK_VARIABLE, Family


class Process(Protocol):
    pid: int

    def poll(self) -> int | None: ...


class Custody:
    """Whatever is still alive at the end of the block is killed."""

    def __init__(self) -> None:
        # The family that is awake, and that Ctrl-Z must therefore suspend.
        self.running: Family | None = None
        self._guarded: dict[Family, set[int]] = {}

    def __enter__(self) -> "Custody":
        self._stack = ExitStack()
        self._guardian = self._stack.enter_context(_start_guardian())
        previous = signal.signal(signal.SIGTSTP, self._pause)
        self._stack.callback(signal.signal, signal.SIGTSTP, previous)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start(
        self, start: Callable[[dict[str, str]], Process], environment: dict[str, str]
    ) -> tuple[Process, Family]:
        """`start` makes the leader of a process group, with the variables that it is given."""
        earlier_pids, mark = set(psutil.pids()), uuid.uuid4().hex
        process = start(environment | {MARK_VARIABLE: mark})
        family = Family(process.pid, earlier_pids, mark)
        self.guard(family)
        return process, family

    def guard(self, family: Family) -> None:
        """Call it whenever the family's groups may have changed."""
        self._tell_guardian(family, set(family.groups))

    def end(self, family: Family) -> None:
        """Kill whatever its leader left behind."""
        family.kill()
        self._tell_guardian(family, set())

    def _tell_guardian(self, family: Family, groups: set[int]) -> None:
        assert self._guardian.stdin
        known, self._guarded[family] = self._guarded.get(family, set()), groups
        with suppress(BrokenPipeError):
            for number in [*(groups - known), *(-group for group in known - groups)]:
                self._guardian.stdin.write(b"%d\n" % number)

    def _pause(self, *_: object) -> None:
        """Ctrl-Z reaches the terminal's foreground process group alone."""
        if self.running:
            self.running.suspend()
        os.kill(os.getpid(), signal.SIGSTOP)
        if self.running:
            self.running.resume()


def _start_guardian() -> subprocess.Popen:
    command = [sys.executable, str(Path(__file__).with_name("guardian.py"))]
    guardian = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
    assert guardian.stdin
    # A fork that held this end open would hide this process's death from the guardian.
    os.register_at_fork(after_in_child=guardian.stdin.close)
    return guardian
