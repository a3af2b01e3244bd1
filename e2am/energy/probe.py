"""For `e2am doctor`: why each source is what it is, and how its counter behaves."""

import math
import os
import statistics
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from e2am.energy import cpu_share
from e2am.energy.checks import TICK_SEC, TOLERANCE, SampledPower
from e2am.energy.readers import ESTIMATED, Reader, apple, cpu

RAPL = Path("/sys/class/powercap")
# A smaller shortfall in a counter that is read often may be a change in the load.
MIN_LOST_SHARE = 0.05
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
    on_apple_chip = apple.is_this_machine()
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
    if counters and cpu_share.has_part_of_the_node():
        why = "RAPL's power for each thread, times the run's CPU time, since the node is shared"
        return why, "take the whole node, as with sbatch --exclusive"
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
    """A card's counter beside its sampled power, both unchecked. Call `sample` often.

    The counter is read at the first sample, by `end`, and between them once in `interval_sec`.
    """

    def __init__(self, reader: Reader, interval_sec: float = math.inf) -> None:
        self._reader, self._power = reader, SampledPower(reader.max_watts)
        self._interval_sec = interval_sec
        self._readings: list[tuple[float, float]] = []
        self.counter_watts: float | None = None
        self.sampled_watts: float | None = None

    def sample(self, is_last: bool = False) -> None:
        now, readings = time.perf_counter(), self._readings
        with suppress(Exception):  # A card may have only one of the two.
            self._power.add(now, self._reader.watts())
        if is_last or not readings or now - readings[-1][0] >= self._interval_sec:
            with suppress(Exception):
                readings.append((now, self._reader.joules(now)))

    def end(self) -> None:
        self.sample(is_last=True)
        if len(self._readings) > 1:
            self.counter_watts = (self._readings[-1][1] - self._readings[0][1]) / self._seconds
            self.sampled_watts = self._power.joules / self._seconds or None

    @property
    def _seconds(self) -> float:
        return self._readings[-1][0] - self._readings[0][0]

    def lost_ms(self, seldom_read: "Agreement") -> float | None:
        """Of energy at each reading, from the same work with a counter that was left alone."""
        if self.counter_watts is None or not (expected := seldom_read.counter_watts):
            return None
        if self.sampled_watts and seldom_read.sampled_watts:
            expected *= self.sampled_watts / seldom_read.sampled_watts
        lost_sec = (1 - self.counter_watts / expected) * self._seconds
        if lost_sec < MIN_LOST_SHARE * self._seconds + TICK_SEC:
            return 0.0
        return 1000 * lost_sec / (len(self._readings) - 1)

    @property
    def agrees(self) -> bool | None:
        if self.counter_watts is None or not self.sampled_watts:
            return None
        return abs(self.counter_watts / self.sampled_watts - 1) <= TOLERANCE
