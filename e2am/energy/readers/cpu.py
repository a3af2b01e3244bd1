"""The processor's energy: from its own counter where there is one, and otherwise estimated."""

from e2am.energy.codecarbon_adapter import CpuMeter, detect_cpu
from e2am.energy.process import ProcessTree, machine_id
from e2am.energy.readers import ESTIMATED, Reader


class CpuCounter(Reader):
    """The whole package's energy."""

    def __init__(self, meter: CpuMeter) -> None:
        self._meter = meter
        self.method, self.counter = meter.counter_name or ESTIMATED, machine_id()
        self.cumulative = meter.cumulative
        meter.start()
        self._joules = 0.0
        self._at: float | None = None

    def joules(self, now: float) -> float:
        # The first reading is only an origin, and any duration will do for it.
        seconds = 1.0 if self._at is None else now - self._at
        if seconds > 0:
            self._joules, self._at = self._joules + self._meter.joules_in(seconds), now
        return self._joules


class CpuEstimate(Reader):
    """CodeCarbon's process mode, but on CPU time that includes children which have ended."""

    def __init__(self, watts_per_core: float, tree: ProcessTree) -> None:
        self._watts_per_core, self._tree = watts_per_core, tree

    def joules(self, now: float) -> float:
        return self._watts_per_core * self._tree.cpu_time_sec


def open_cpu(tree: ProcessTree) -> Reader:
    meter = detect_cpu()
    return CpuEstimate(meter.watts_per_core(), tree) if meter.follows_load else CpuCounter(meter)
