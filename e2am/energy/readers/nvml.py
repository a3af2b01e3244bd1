"""NVIDIA GPUs, through NVML."""

import sys
from collections.abc import Set
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

from e2am.energy.readers import Reader


class Card(NamedTuple):
    uuid: str
    name: str


def cards() -> list[Card]:
    """All that the driver has, whether or not torch can use them. None without a driver."""
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [Card(pynvml.nvmlDeviceGetUUID(h), pynvml.nvmlDeviceGetName(h)) for h in handles]
    except pynvml.NVMLError:
        return []


class Driver(NamedTuple):
    version: str
    # The newest major release of CUDA that it can run.
    cuda: int


def driver() -> Driver | None:
    try:
        pynvml.nvmlInit()
        cuda = pynvml.nvmlSystemGetCudaDriverVersion() // 1000
        return Driver(pynvml.nvmlSystemGetDriverVersion(), cuda)
    except pynvml.NVMLError:
        return None


class NvidiaGpu(Reader):
    """The card is found by UUID, because NVML's indices ignore CUDA_VISIBLE_DEVICES."""

    sampled_method = "nvml_sampled"

    def __init__(self, uuid: str) -> None:
        pynvml.nvmlInit()
        self.counter = uuid
        self._handle = self._find(uuid)
        try:
            self.joules(0)
            self.method, self.cumulative = "nvml_counter", True
        except pynvml.NVMLError:  # Cards older than Volta have no counter.
            self.method = None
            self.watts()
        with suppress(pynvml.NVMLError):  # A card passes its limit briefly, but not twofold.
            limit = pynvml.nvmlDeviceGetEnforcedPowerLimit(self._handle) / 1000
            self.max_watts = 2 * limit or self.max_watts

    def _find(self, uuid: str) -> Any:
        try:
            return pynvml.nvmlDeviceGetHandleByUUID(uuid)
        except pynvml.NVMLError:  # Torch does not say when a UUID is that of a MIG slice.
            piece = pynvml.nvmlDeviceGetHandleByUUID(uuid.replace("GPU-", "MIG-"))
        card = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(piece)
        self.counter = pynvml.nvmlDeviceGetUUID(card)
        self.caveat = "the GPU is a MIG slice, and its energy is the whole card's"
        return card

    def joules(self, now: float) -> float:
        return pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle) / 1000

    def watts(self) -> float:
        return pynvml.nvmlDeviceGetPowerUsage(self._handle) / 1000

    def watch(self, family: Set[int]) -> None:
        """Note the card's memory and other users. Not every card, driver or container tells."""
        with suppress(pynvml.NVMLError):
            used = pynvml.nvmlDeviceGetMemoryInfo(self._handle).used / 2**20
            self.peak_memory_mb = max(used, self.peak_memory_mb or 0)
        with suppress(pynvml.NVMLError):
            users = pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
            self.pids = {user.pid for user in users}
            if sys.platform != "win32":  # Windows lists the desktop's programs among them.
                # One is ours even if none matches, since a container sees the host's PIDs here.
                ours = max(len(self.pids & family), 1)
                self.other_processes = max(self.other_processes or 0, len(users) - ours)
