"""The processor's energy: from its own counter where there is one, and otherwise estimated."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

from e2am.energy import codecarbon_adapter, cpu_share
from e2am.energy.checks import STUCK_SEC
from e2am.energy.codecarbon_adapter import CpuMeter, detect_cpu
from e2am.energy.process import ProcessTree, machine_id
from e2am.energy.readers import ESTIMATED, Reader, apple

# CodeCarbon's guess for a processor that it does not know.
USUAL_WATTS_PER_THREAD = 4.0
# No whole processor has more than this.
MAX_WATTS_PER_THREAD = 35.0
MAX_PACKAGE_WATTS = 1000.0
CPUINFO = Path("/proc/cpuinfo")


class CpuCounter(Reader):
    """The whole packages' energy."""

    def __init__(self, meter: CpuMeter) -> None:
        self._meter = meter
        self.method, self.counter = meter.counter_name or ESTIMATED, machine_id()
        self.cumulative, self.is_whole_processor = meter.cumulative, bool(meter.counter_name)
        if self.is_whole_processor and cpu_share.has_part_of_the_node():
            self.method = ESTIMATED
        meter.start()
        self._joules = 0.0
        self._at: float | None = None
        self._moved_at: dict[str, float] = {}
        self.max_watts = MAX_PACKAGE_WATTS * max(len(meter.package_joules()), 2)

    def joules(self, now: float) -> float:
        # The first reading is only an origin, and any duration will do for it.
        seconds = 1.0 if self._at is None else now - self._at
        if seconds > 0:
            self._joules, self._at = self._joules + self._meter.joules_in(seconds), now
            self._check_each_package(now)
        return self._joules

    def _check_each_package(self, now: float) -> None:
        """A sum of packages would hide a fault in one of them."""
        for package, joules in self._meter.package_joules().items():
            if joules is None:
                raise OSError("it vanished, or wrapped with no known range")
            if joules or package not in self._moved_at:
                self._moved_at[package] = now
            elif now - self._moved_at[package] > STUCK_SEC:
                raise OSError("it stands still")

    def ticks(self) -> bool:
        """A real counter moves every millisecond. That of some virtual machines never does."""
        began = time.perf_counter()
        first = self.joules(began)
        while (now := time.perf_counter()) - began < STUCK_SEC / 2:
            if self.joules(now) > first:
                return True
            time.sleep(0.001)
        return False


class CpuEstimate(Reader):
    """CodeCarbon's process mode, but on CPU time that includes children which have ended."""

    def __init__(self, tree: ProcessTree, caveat: str | None = None) -> None:
        self._watts, self._tree, self.caveat = watts_per_thread(), tree, caveat

    def joules(self, now: float) -> float:
        return self._watts * self._tree.cpu_time_sec


def watts_per_thread() -> float:
    """A thread's share of its chip's TDP, whatever share of the machine this job was given."""
    if not (tdp := codecarbon_adapter.tdp_watts()):
        return USUAL_WATTS_PER_THREAD
    description = CPUINFO.read_text().splitlines() if CPUINFO.exists() else []
    sockets = len({line for line in description if line.startswith("physical id")}) or 1
    share = sockets * tdp / (psutil.cpu_count() or 1)
    virtual = any("hypervisor" in line for line in description)
    # A virtual machine may see 4 of a chip's 48 threads, and cannot tell how many it has.
    if virtual or share > MAX_WATTS_PER_THREAD:
        return min(share, USUAL_WATTS_PER_THREAD)
    return share


def open_cpu(tree: ProcessTree) -> Reader:
    with suppress(OSError):
        return apple.AppleChip("cpu")
    meter = detect_cpu()
    if meter.follows_load:
        return CpuEstimate(tree)
    counter = CpuCounter(meter)
    if counter.cumulative and not counter.ticks():
        return CpuEstimate(tree, "the CPU's energy counter stands still, so it is estimated")
    return counter
