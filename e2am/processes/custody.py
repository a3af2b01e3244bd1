"""Keeps process groups under this process's control: they pause when it does, and die with it."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from e2am.processes.family import Family


class Custody(ExitStack):
    """Whatever is still alive at the end of the block is killed."""

    def __init__(self) -> None:
        super().__init__()
        # The family that is awake, and that Ctrl-Z must therefore suspend.
        self.running: Family | None = None
        self._groups: dict[Family, list[int]] = {}
        self._guardian = self.enter_context(_start_guardian())
        previous = signal.signal(signal.SIGTSTP, self._pause)
        self.callback(signal.signal, signal.SIGTSTP, previous)

    def guard(self, family: Family) -> None:
        """Call it when a family starts, and whenever its groups may have changed."""
        if self._groups.get(family) != family.groups:
            self._groups[family] = family.groups
            numbers = " ".join(str(group) for groups in self._groups.values() for group in groups)
            assert self._guardian.stdin
            with suppress(BrokenPipeError):
                self._guardian.stdin.write(f"{numbers}\n".encode())

    def end(self, family: Family) -> None:
        """Kill whatever its leader left behind."""
        family.kill()
        self.guard(family)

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
