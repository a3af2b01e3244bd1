"""One NVIDIA GPU's energy, from NVML."""

from contextlib import suppress

import pynvml

from e2am.energy.readers import Reader


class Gpu(Reader):
    """The card's energy counter, or else its sampled power. Raises if it gives neither.

    The card is found by UUID, because NVML's indices ignore CUDA_VISIBLE_DEVICES.
    """

    def __init__(self, uuid: str | None) -> None:
        if uuid is None:
            raise OSError("this GPU has no NVML; energy.scope=host counts CPU and RAM alone")
        self.counter = uuid
        pynvml.nvmlInit()
        self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        self._joules = 0.0
        self.other_processes = 0
        self._at: float | None = None
        try:
            self._millijoules = pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)
            self.cumulative = True
        except pynvml.NVMLError:
            self._watts = self._power()
        self.method = "nvml_counter" if self.cumulative else "nvml_sampled"

    def _power(self) -> float:
        return pynvml.nvmlDeviceGetPowerUsage(self._handle) / 1000

    def joules(self, now: float) -> float:
        if not self.cumulative:
            watts = self._power()
            if self._at is not None:
                self._joules += (watts + self._watts) / 2 * (now - self._at)
            self._watts, self._at = watts, now
        else:
            millijoules = pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)
            if millijoules < self._millijoules:
                raise OSError("the energy counter went backwards")
            self._joules += (millijoules - self._millijoules) / 1000
            self._millijoules = millijoules
        return self._joules

    def watch(self) -> None:
        """Note the card's memory and other users. Not every card, driver or container tells."""
        with suppress(Exception):
            used = pynvml.nvmlDeviceGetMemoryInfo(self._handle).used / 2**20
            self.peak_memory_mb = max(used, self.peak_memory_mb or 0)
        with suppress(Exception):
            # Counted, not matched by PID: a container sees the host's PIDs here.
            users = len(pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle))
            self.other_processes = max(self.other_processes or 0, users - 1)
