"""How much RAM and CPU this process and its children may take.

A container's or a Slurm job's limit counts, and so does that of any control group above it.
"""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, PROCESS_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# The names of the limit, the use and the reclaimable cache, in version 2 and in version 1.
_MEMORY_FILES = [
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
]
_QUOTA_FILES = [("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")]


def _groups(controller: str) -> Iterator[Path]:
    for line in PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        # Version 2 names no controllers, and has one folder for all.
        if not controllers or controller in controllers.split(","):
            mount = CGROUPS / controller if controllers else CGROUPS
            for group in (Path(path), *Path(path).parents):
                yield mount / group.relative_to("/")


def available_bytes() -> int:
    room = [psutil.virtual_memory().available]
    for folder in _groups("memory"):
        for limit, used, cache in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # Without a limit there is no file, or it says max.
                room.append(int((folder / limit).read_text()) - int((folder / used).read_text()))
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                room[-1] += int(stats.get(cache, 0))
    return min(room)


def usable_cores() -> int:
    """More threads than this would only wait for one another."""
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for folder in _groups("cpu"):
        for names in _QUOTA_FILES:
            with suppress(OSError, ValueError):
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                cores.append(math.ceil(quota / period))
    return min((count for count in cores if count and count > 0), default=1)


def waits_passively(environment: Mapping[str, str]) -> bool:
    """Whether OpenMP's idle threads give their cores up under these variables."""
    return environment.get("OMP_WAIT_POLICY", "").strip().upper() == "PASSIVE"
