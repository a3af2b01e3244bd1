"""NVIDIA GPUs, through NVML. Any call may fail by itself: an old driver lacks some functions."""

import sys
from collections.abc import Set
from functools import partial
from typing import Any, NamedTuple

import pynvml

from e2am.energy.readers import Card, GpuSample, Reader, if_readable

# Every CUDA program opens one: on Linux, under WSL2, or on a Jetson.
DEVICES = ("/dev/nvidia-uvm", "/dev/dxg", "/dev/nvmap")
# The driver's other reasons for a low clock, such as having no work, are no throttling.
_POWER_CAP = pynvml.nvmlClocksThrottleReasonSwPowerCap
_THERMAL = (
    pynvml.nvmlClocksThrottleReasonSwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
)
_HARDWARE_SLOWDOWN = (
    pynvml.nvmlClocksThrottleReasonHwSlowdown | pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
)


def cards() -> list[Card]:
    """All that the driver has, whether or not torch can use them. None without a driver."""
    if_readable(pynvml.nvmlInit)
    count = if_readable(pynvml.nvmlDeviceGetCount) or 0
    return list(filter(None, (if_readable(partial(_card, index)) for index in range(count))))


def _card(index: int) -> Card:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    name = if_readable(lambda: pynvml.nvmlDeviceGetName(handle))
    return Card(pynvml.nvmlDeviceGetUUID(handle), name or "NVIDIA GPU")


class Driver(NamedTuple):
    version: str
    # The newest major release of CUDA that it can run.
    cuda: int | None


def driver() -> Driver | None:
    if_readable(pynvml.nvmlInit)
    version = if_readable(pynvml.nvmlSystemGetDriverVersion)
    cuda = if_readable(pynvml.nvmlSystemGetCudaDriverVersion)
    return Driver(version, cuda and cuda // 1000) if version else None


class NvidiaGpu(Reader):
    """The card is found by UUID, because NVML's indices ignore CUDA_VISIBLE_DEVICES."""

    sampled_method, loses_when_read = "nvml_sampled", True

    def __init__(self, uuid: str) -> None:
        pynvml.nvmlInit()
        self.counter = uuid
        self._handle = self._find(uuid)
        if if_readable(lambda: self.joules(0)) is not None:
            self.method, self.cumulative = "nvml_counter", True
        else:  # Cards older than Volta have no counter.
            self.method = None
            self.watts()
        if limit := self._power_limit_watts():  # A card passes its limit briefly, but not twofold.
            self.max_watts = 2 * limit

    def _find(self, uuid: str) -> Any:
        try:
            return pynvml.nvmlDeviceGetHandleByUUID(uuid)
        except pynvml.NVMLError:  # Torch does not say when a UUID is that of a MIG slice.
            piece = pynvml.nvmlDeviceGetHandleByUUID(uuid.replace("GPU-", "MIG-"))
        card = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(piece)
        self.counter = if_readable(lambda: pynvml.nvmlDeviceGetUUID(card)) or uuid
        self.caveat = "the GPU is a MIG slice, and its energy is the whole card's"
        return card

    def joules(self, now: float) -> float:
        return pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle) / 1000

    def watts(self) -> float:
        return pynvml.nvmlDeviceGetPowerUsage(self._handle) / 1000

    def _power_limit_watts(self) -> float | None:
        return if_readable(lambda: pynvml.nvmlDeviceGetEnforcedPowerLimit(self._handle) / 1000)

    def _utilization(self) -> float | None:
        return if_readable(lambda: pynvml.nvmlDeviceGetUtilizationRates(self._handle).gpu / 100)

    def sample_state(self) -> GpuSample:
        card, sensor = self._handle, pynvml.NVML_TEMPERATURE_GPU
        reasons = if_readable(lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(card))
        clock_mhz = if_readable(lambda: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM))

        def is_held_by(causes: int) -> bool | None:
            return None if reasons is None else bool(reasons & causes)

        is_idle = is_held_by(pynvml.nvmlClocksThrottleReasonGpuIdle)
        return GpuSample(
            utilization=self._utilization(),
            temperature_c=if_readable(lambda: pynvml.nvmlDeviceGetTemperature(card, sensor))
            or None,
            clock_mhz=None if is_idle else clock_mhz or None,
            power_limit_watts=self._power_limit_watts() or None,
            throttled_share=is_held_by(_POWER_CAP | _THERMAL | _HARDWARE_SLOWDOWN),
            power_cap_share=is_held_by(_POWER_CAP),
            thermal_share=is_held_by(_THERMAL),
            hardware_slowdown_share=is_held_by(_HARDWARE_SLOWDOWN),
        )

    def watch(self, family: Set[int]) -> None:
        """Note the card's memory, load and users. Not every card, driver or container tells."""
        card = self._handle
        self.memory_mb = if_readable(lambda: pynvml.nvmlDeviceGetMemoryInfo(card).used / 2**20)
        if self.memory_mb is not None:
            self.peak_memory_mb = max(self.memory_mb, self.peak_memory_mb or 0)
        self.busy_share = self._utilization()
        users = if_readable(lambda: pynvml.nvmlDeviceGetComputeRunningProcesses(card))
        if users is None:  # Drivers before 510.
            users = if_readable(lambda: pynvml.nvmlDeviceGetComputeRunningProcesses_v2(card))
        self.pids = {user.pid for user in users or ()}
        # Windows lists the desktop's programs among them.
        if users is not None and sys.platform != "win32":
            # One is ours even if none matches, since a container sees the host's PIDs here.
            ours = max(len(self.pids & family), 1)
            self.other_processes = max(self.other_processes or 0, len(users) - ours)
