"""CPU time and memory of this process and its children."""

import platform
import re
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from e2am.energy.codecarbon_adapter import cpu_name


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


class ProcessTree:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self.cpu_time_sec = 0.0
        self.resident_mb = self.peak_resident_mb = 0.0
        self._kernel_keeps_peak = False
        self.sample()

    def reset_peak(self) -> None:
        """Forget earlier work in this process. Linux then keeps an exact peak between samples."""
        self.peak_resident_mb = 0.0
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
            self._kernel_keeps_peak = True

    def sample(self) -> None:
        own = self._process.cpu_times()
        cpu_time = time.process_time() + own.children_user + own.children_system
        resident = self._process.memory_info().rss
        for child in self._process.children(recursive=True):
            with suppress(psutil.Error):
                cpu_time += sum(child.cpu_times()[:4])
                # Only its own pages: a forked worker shares most of its parent's.
                resident += child.memory_full_info().uss
        self.cpu_time_sec = max(self.cpu_time_sec, cpu_time)
        self.resident_mb = resident / 2**20
        self.peak_resident_mb = max(self.peak_resident_mb, self.resident_mb, self._kernel_peak())

    def _kernel_peak(self) -> float:
        if not self._kernel_keeps_peak:
            return 0.0
        peak = re.search(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())
        return int(peak[1]) / 1024 if peak else 0.0
