"""CPU and RAM energy, from CodeCarbon's hardware meters.

CodeCarbon's tracker only chooses the meter, and is never started: a running tracker swallows
errors, reads every GPU, and serves stale figures to readings under 50 ms apart.
"""

import logging
import threading
import time
from typing import Any

import psutil

from e2am.energy.process import ProcessTree, machine_id
from e2am.energy.usage import JOULES_PER_KWH

_COUNTERS = {"intel_rapl": "rapl", "windows_emi": "emi", "intel_power_gadget": "power_gadget"}


def silence_codecarbon() -> None:
    logging.getLogger("codecarbon").disabled = True


def _detect_cpu() -> Any:
    silence_codecarbon()
    from codecarbon import OfflineEmissionsTracker
    from codecarbon.core.resource_tracker import ResourceTracker
    from codecarbon.core.util import count_physical_cpus

    # Each argument shuts out a .codecarbon.config file or a CODECARBON_* variable.
    tracker = OfflineEmissionsTracker(
        tracking_mode="process",
        output_methods=[],
        output_dir=".",
        emissions_endpoint=None,
        electricitymaps_api_token="",
        use_national_grid_eso_api=False,
        live_output_file=None,
        allow_multiple_runs=True,
        force_cpu_power=None,
        force_mode_cpu_load=False,
        force_mode_constant=False,
        rapl_include_dram=False,
        rapl_prefer_psys=False,
        log_level="critical",
    )
    tracker._hardware = []
    tracker._conf["cpu_physical_count"] = count_physical_cpus()
    ResourceTracker(tracker).set_CPU_tracking()
    return tracker._hardware[0]


def detect_in_background() -> None:
    """Naming the CPU takes CodeCarbon a second, mostly asleep, and it remembers the answer."""
    silence_codecarbon()
    from codecarbon.core.util import detect_cpu_model

    threading.Thread(target=detect_cpu_model, daemon=True).start()


class CpuCounter:
    """The whole package's energy, from one of CodeCarbon's hardware meters."""

    def __init__(self, hardware: Any) -> None:
        self._hardware = hardware
        self.source = _COUNTERS.get(getattr(hardware, "_mode", ""), "estimated")
        self.counter: str | None = machine_id()
        hardware.start()
        self._joules, self._at = 0.0, time.perf_counter()

    def joules(self) -> float:
        now = time.perf_counter()
        _, energy = self._hardware.measure_power_and_energy(last_duration=now - self._at)
        self._joules += energy.kWh * JOULES_PER_KWH
        self._at = now
        return self._joules


class CpuEstimate:
    """CodeCarbon's process mode, but on CPU time that includes children which have ended."""

    source = "estimated"
    counter: str | None = None

    def __init__(self, hardware: Any, tree: ProcessTree) -> None:
        self._watts_per_core, self._tree = hardware._tdp / hardware._cpu_count, tree

    def joules(self) -> float:
        return self._watts_per_core * self._tree.cpu_time_sec


def open_cpu(tree: ProcessTree) -> CpuCounter | CpuEstimate:
    hardware = _detect_cpu()
    guessing = getattr(hardware, "_mode", None) == "cpu_load"
    return CpuEstimate(hardware, tree) if guessing else CpuCounter(hardware)


class Ram:
    """CodeCarbon's guess at the machine's RAM power, charged by this process tree's share."""

    source = "estimated"
    counter: str | None = None

    def __init__(self, tree: ProcessTree) -> None:
        silence_codecarbon()
        from codecarbon.external.ram import RAM

        watts = RAM(tracking_mode="machine").total_power().W
        if not watts:
            raise OSError("CodeCarbon has no estimate")
        self._watts_per_mb = watts / (psutil.virtual_memory().total / 2**20)
        self._tree = tree
        self._joules, self._at = 0.0, time.perf_counter()

    def joules(self) -> float:
        now = time.perf_counter()
        self._joules += self._watts_per_mb * self._tree.resident_mb * (now - self._at)
        self._at = now
        return self._joules
