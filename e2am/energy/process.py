"""CPU time and memory of this process and its descendants.

A sample costs about the same with loader workers as without, or the variants that have them would
pay more for being metered.
"""

import platform
import re
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from e2am.energy.codecarbon_adapter import cpu_name

if sys.platform != "win32":
    import resource

# Linux ignores its limit on file locks, and every descendant inherits it, even one that detaches.
# So it can mark this process's family.
_MARK_LIMIT = getattr(psutil, "RLIMIT_LOCKS", None)
_FIRST_REMEASURE_SEC = 30.0
# Helpers such as multiprocessing's outlive their parent for a moment, and do less than this.
_DETACHED_CPU_SEC = 0.2


def describe_machine() -> dict[str, Any]:
    return {
        "cpu": cpu_name() or platform.machine(),
        "cpu_count": psutil.cpu_count(),
        "ram_gib": round(psutil.virtual_memory().total / 2**30),
        "system": platform.system(),
    }


def machine_id() -> str:
    """The same for all that run on one kernel, in containers too, until it restarts."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return f"{platform.node()} {uuid.getnode()}"


def _collected_cpu_sec() -> float:
    """Of the children that have ended. `os.times` would round it to ticks of 10 ms."""
    if sys.platform == "win32":
        return 0.0
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class _Child:
    def __init__(self, process: psutil.Process) -> None:
        self.process, self.parent = process, process.ppid()
        self.cpu_time_sec = self.cpu_sec_while_attached = self.private_bytes = 0.0
        self._seen_at = self._measure_at = time.perf_counter()
        self._inherited_bytes = self.anonymous_bytes = self.mapped_bytes = 0.0

    def sample(self) -> None:
        """Raises once it has gone."""
        with self.process.oneshot():
            self.parent = self.process.ppid()
            self.cpu_time_sec = sum(self.process.cpu_times()[:4])
            memory = self.process.memory_info()
        self.mapped_bytes = getattr(memory, "shared", 0)
        anonymous, now = memory.rss - self.mapped_bytes, time.perf_counter()
        self.anonymous_bytes = anonymous
        # A fork shares most of its pages with its parent. Telling which takes 15 ms, so that is
        # done ever more seldom, or when it has dropped them, and its growth is followed between.
        if now >= self._measure_at or anonymous < self._inherited_bytes / 2:
            self._measure_at = now + max(now - self._seen_at, _FIRST_REMEASURE_SEC)
            with suppress(psutil.AccessDenied):
                self._inherited_bytes = anonymous - self.process.memory_full_info().uss
        self.private_bytes = max(anonymous - self._inherited_bytes, 0)


class ProcessTree:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self.cpu_time_sec = 0.0
        self.resident_mb = self.peak_resident_mb = 0.0
        # Whether a descendant has worked on after its parent ended. Its last CPU time is lost.
        self.saw_detached = False
        self._children: dict[int, _Child] = {}
        self._seen_pids: set[int] = set()
        self._uncollected_cpu_sec = 0.0
        self._kernel_keeps_peak = False
        self._mark = 2**40 + self._process.pid

    @property
    def pids(self) -> set[int]:
        return {self._process.pid, *self._children}

    def start(self) -> None:
        """Forget earlier work in this process. Linux then keeps an exact peak between samples."""
        self._seen_pids = set(psutil.pids())
        for child in self._process.children(recursive=True):
            with suppress(psutil.Error):
                self._children[child.pid] = _Child(child)
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
            self._kernel_keeps_peak = True
        if _MARK_LIMIT is not None:
            with suppress(psutil.Error, OSError, ValueError):
                self._process.rlimit(_MARK_LIMIT, (self._mark, psutil.RLIM_INFINITY))

    def sample(self) -> None:
        self._find_new_children()
        # Read first: a child that is collected meanwhile is then missed once, not counted twice.
        collected = _collected_cpu_sec()
        family = self.pids
        for pid, child in list(self._children.items()):
            try:
                child.sample()
                if child.parent in family:
                    child.cpu_sec_while_attached = child.cpu_time_sec
                since = child.cpu_time_sec - child.cpu_sec_while_attached
                self.saw_detached |= since > _DETACHED_CPU_SEC
            except psutil.Error:
                del self._children[pid]
                # Windows adds no child's time to its parent's.
                if child.parent not in family or sys.platform == "win32":
                    self._uncollected_cpu_sec += child.cpu_time_sec
        cpu_time = self._root_cpu_sec() + collected
        cpu_time += self._uncollected_cpu_sec + sum(c.cpu_time_sec for c in self._children.values())
        self.cpu_time_sec = max(self.cpu_time_sec, cpu_time)
        self._sample_memory()

    def _root_cpu_sec(self) -> float:
        return time.process_time()

    def _sample_memory(self) -> None:
        childrens_bytes = sum(child.private_bytes for child in self._children.values())
        self.resident_mb = (self._process.memory_info().rss + childrens_bytes) / 2**20
        self.peak_resident_mb = max(self.peak_resident_mb, self.resident_mb, self._kernel_peak())

    def _find_new_children(self) -> None:
        """Only processes that are new are looked at, since a busy node has thousands."""
        earlier, self._seen_pids = self._seen_pids, set(psutil.pids())
        for pid in sorted(self._seen_pids - earlier):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if self._is_descendant(process):
                    self._children[pid] = _Child(process)

    def _is_descendant(self, process: psutil.Process) -> bool:
        if self.pids & {parent.pid for parent in process.parents()}:
            return True
        return _MARK_LIMIT is not None and process.rlimit(_MARK_LIMIT)[0] == self._mark

    def _kernel_peak(self) -> float:
        if not self._kernel_keeps_peak:
            return 0.0
        peak = re.search(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())
        return int(peak[1]) / 1024 if peak else 0.0


class Descendants(ProcessTree):
    """Without this process itself, which is only there to meter them."""

    def _root_cpu_sec(self) -> float:
        return 0.0

    def _sample_memory(self) -> None:
        children = self._children.values()
        # They mostly map the same libraries, which therefore count once.
        resident = sum(min(child.private_bytes, child.anonymous_bytes) for child in children)
        resident += max((child.mapped_bytes for child in children), default=0)
        # Once all have gone, the last figure stands for the moments since it was taken.
        self.resident_mb = resident / 2**20 or self.resident_mb
        self.peak_resident_mb = max(self.peak_resident_mb, self.resident_mb, _largest_child_mb())


def _largest_child_mb() -> float:
    """The exact peak of the largest that has ended. Each starts out with this process's peak."""
    if sys.platform != "linux":
        return 0.0
    itself, child = (
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return child / 1024 if child > 1.1 * itself else 0.0
