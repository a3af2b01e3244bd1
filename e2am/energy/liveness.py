"""For how long this process was not stopped: it ran, or waited for a core or the interpreter."""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

TASKS = Path("/proc/self/task")
_PROCESS = 0
# Without the scheduler's statistics, a second of CPU time stands for this long on an idle machine.
_SEC_PER_CPU_SEC = 2.0

# Seconds, by thread. Each is a lower bound on the time for which the process has been alive.
Signs = dict[int, float]


def signs_of_life(sampler: threading.Thread | None) -> Signs:
    """`sampler` wants the interpreter several times a second."""
    signs = {}
    for thread in filter(None, [threading.main_thread(), sampler]):
        with suppress(OSError, ValueError):
            stats = (TASKS / str(thread.native_id) / "schedstat").read_bytes()
            running_ns, waiting_ns, wakings = map(int, stats.split())
            # A thread that waits for the interpreter's lock wakes once in each switch interval.
            locked_out = wakings * sys.getswitchinterval() if thread is sampler else 0.0
            if wakings and thread.native_id:
                signs[thread.native_id] = (running_ns + waiting_ns) / 1e9 + locked_out
    return signs or {_PROCESS: time.process_time()}


def seconds_alive(before: Signs, after: Signs) -> float:
    if _PROCESS in before and _PROCESS in after:
        load = os.getloadavg()[0] / (os.cpu_count() or 1) if hasattr(os, "getloadavg") else 0.0
        return (after[_PROCESS] - before[_PROCESS]) * _SEC_PER_CPU_SEC * max(load, 1)
    # A thread that is new has spent all of its time since.
    return max(seconds - before.get(thread, 0.0) for thread, seconds in after.items())
