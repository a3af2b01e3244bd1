"""A process and its descendants, suspended together though they lead other process groups.

torchrun, `timeout` and `setsid` all start such groups, which a signal to the first would miss.
"""

import os
import signal
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import psutil

# Descendants inherit it, so it tells one whose parents died before it was seen.
MARK_VARIABLE = "E2AM_FAMILY"
_MAX_STOPPING_SEC = 5.0
_AT_REST = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)


class Process(Protocol):
    pid: int

    def poll(self) -> int | None: ...


class Family:
    """`start` makes the leader of a process group, with the variables that it is given."""

    def __init__(self, start: Callable[[dict[str, str]], Process], added: dict[str, str]) -> None:
        self._seen_pids, self._mark = set(psutil.pids()), uuid.uuid4().hex
        self.leader = start(added | {MARK_VARIABLE: self._mark})
        # The oldest first.
        self._members = [self.leader.pid]
        self.groups = [self.leader.pid]

    def suspend(self) -> None:
        """Parents first, since a shell would take a child that stops for one that has ended."""
        stopped: list[int] = []
        while running := [group for group in self.groups if group not in stopped]:
            for group in running:
                _stop(group)
            stopped += running
            self.find_groups()

    def resume(self) -> None:
        for group in reversed(self.groups):
            _signal_group(group, signal.SIGCONT)

    def kill(self) -> None:
        self.find_groups()
        for group in self.groups:
            _signal_group(group, signal.SIGKILL)
        self.groups = []

    def find_groups(self) -> None:
        """Only processes that are new are looked at, since a busy node has thousands."""
        pids = set(psutil.pids())
        self._members = [pid for pid in self._members if pid in pids]
        for pid in sorted(pids - self._seen_pids - {self.leader.pid}):
            with suppress(psutil.Error, OSError):
                if self._is_descendant(psutil.Process(pid)):
                    self._members.append(pid)
        self._seen_pids = pids  # Only here, since Ctrl-Z may call this again from within.
        groups = {self.leader.pid: None}
        for pid in self._members:
            with suppress(OSError):
                groups[os.getpgid(pid)] = None
        self.groups = [group for group in groups if group != os.getpgrp()]

    def _is_descendant(self, process: psutil.Process) -> bool:
        if any(parent.pid in self._members for parent in process.parents()):
            return True
        return process.environ().get(MARK_VARIABLE) == self._mark


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of the dead.
        os.killpg(group, number)


def _stop(group: int) -> None:
    """A process that waits for the disk stops only afterwards, and its turn lasts till then."""
    _signal_group(group, signal.SIGSTOP)
    deadline = time.perf_counter() + _MAX_STOPPING_SEC
    with suppress(psutil.Error):
        leader = psutil.Process(group)
        while not _is_at_rest(leader) and time.perf_counter() < deadline:
            time.sleep(0.0002)


def _is_at_rest(process: psutil.Process) -> bool:
    status = process.status()
    if status == psutil.STATUS_DISK_SLEEP:
        # So waits one that is starting a program, for its child, which has now been stopped.
        return any(child.status() == psutil.STATUS_STOPPED for child in process.children())
    return status in _AT_REST
