"""Apple silicon, through the `zeus-apple-silicon` package, which needs no sudo."""

import platform
import sys
from importlib.util import find_spec

from e2am.energy.process import machine_id
from e2am.energy.readers import Reader

GPU = "apple"
CURE = "pip install zeus-apple-silicon"
# The first of each must be there. Only some chips report the others.
_CHANNELS = {"cpu": ("cpu_total_mj",), "gpu": ("gpu_mj", "gpu_sram_mj"), "ram": ("dram_mj",)}


def is_this_machine() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def installed() -> bool:
    return find_spec("zeus_apple_silicon") is not None


class AppleChip(Reader):
    """One component, from the energy model that macOS keeps of the chip."""

    method, cumulative = "ioreport", True

    def __init__(self, component: str) -> None:
        if not installed():
            raise OSError(f"an Apple chip needs `{CURE}`")
        from zeus_apple_silicon import AppleEnergyMonitor

        self._monitor, self._channels = AppleEnergyMonitor(), _CHANNELS[component]
        self.counter, self.rests = f"{machine_id()} {component}", component == "gpu"
        self.is_whole_processor = component == "cpu"
        self.joules(0)

    def joules(self, now: float) -> float:
        metrics = self._monitor.get_cumulative_energy()
        main, *others = (getattr(metrics, channel) for channel in self._channels)
        if main is None:
            raise OSError(f"this chip does not report {self._channels[0]}")
        return (main + sum(filter(None, others))) / 1000
