"""For `e2am doctor`: why each source is what it is, and how its counter behaves."""

import os
import platform
import statistics
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from e2am.energy.checks import TOLERANCE, SampledPower
from e2am.energy.readers import ESTIMATED, Reader, apple, cpu

RAPL = Path("/sys/class/powercap")
_MEANINGS = {
    "nvml_counter": "the card's own energy counter",
    "amdsmi_counter": "the card's own energy counter",
    "nvml_sampled": "the card's power, read ten times a second",
    "amdsmi_sampled": "the card's power, read ten times a second",
    "rapl": "the processor's own energy counter",
    "emi": "the processor's own energy counter, through Windows",
    "power_gadget": "the processor's power, through Intel Power Gadget",
    "ioreport": "macOS's energy model of the chip",
}


def explain(component: str, method: str) -> tuple[str | None, str | None]:
    """Why it is read in this way, and how to get a better reading, if there is a way."""
    if method != ESTIMATED:
        return _MEANINGS.get(method), None
    on_apple_chip = sys.platform == "darwin" and platform.machine() == "arm64"
    if component == "ram":
        why = "a guess at the machine's RAM power, times the run's share of the RAM"
        return why, apple.CURE if on_apple_chip and not apple.installed() else None
    guess = f"{cpu.watts_per_thread():.3g} W for each busy thread, since"
    if on_apple_chip:
        return f"{guess} nothing here reads an Apple chip", apple.CURE
    if sys.platform == "win32":
        return f"{guess} Windows offers no counter", "Windows 11 has one, outside virtual machines"
    counters = list(RAPL.glob("intel-rapl*/energy_uj"))
    if counters and not all(os.access(path, os.R_OK) for path in counters):
        cure = f"sudo chmod a+r {RAPL}/intel-rapl*/energy_uj (it lasts until a restart)"
        return f"{guess} only root may read RAPL", cure
    if counters:
        return f"{guess} RAPL's counter is of no use here", None
    cure = "outside virtual machines: sudo modprobe intel_rapl_msr; in a container, mount "
    return f"{guess} there is no RAPL counter", cure + "/sys/devices/virtual/powercap"


def tick_ms(reader: Reader, seconds: float = 1.0) -> float | None:
    """The usual time between two steps of its counter. Under a millisecond cannot be seen."""
    steps, last, began = [], None, time.perf_counter()
    with suppress(Exception):
        while reader.cumulative and (now := time.perf_counter()) - began < seconds:
            joules = reader.joules(now)
            if last is not None and joules != last:
                steps.append(now)
            last = joules
            time.sleep(0.0005)
    return 1000 * statistics.median(b - a for a, b in pairwise(steps)) if len(steps) > 1 else None


class Agreement:
    """A card's counter beside its sampled power, both unchecked. Call `sample` often."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._power = reader, SampledPower(reader.max_watts)
        self._first: tuple[float, float] | None = None
        self.counter_watts: float | None = None
        self.sampled_watts: float | None = None

    def sample(self) -> None:
        now = time.perf_counter()
        with suppress(Exception):  # A card with only one of the two has nothing to compare.
            joules = self._reader.joules(now)
            self._power.add(now, self._reader.watts())
            self._first = self._first or (now, joules)
            if seconds := now - self._first[0]:
                self.counter_watts = (joules - self._first[1]) / seconds
                self.sampled_watts = self._power.joules / seconds

    @property
    def agrees(self) -> bool | None:
        if self.counter_watts is None or not self.sampled_watts:
            return None
        return abs(self.counter_watts / self.sampled_watts - 1) <= TOLERANCE
