"""A meter of a user's code, which follows that code to the GPUs that it works on."""

import os
from dataclasses import replace
from typing import Any, TypeVar

from e2am import energy
from e2am.common.errors import UserError
from e2am.energy import parts
from e2am.energy.gpu_use import CardActivity
from e2am.energy.parts import Part
from e2am.energy.readers import Reader
from e2am.recording.gpu_tracker import GpuTracker, torch_has_begun_on_cuda

AnyTrackingMeter = TypeVar("AnyTrackingMeter", bound="TrackingMeter")


def energy_settings(**given: Any) -> energy.EnergySettings:
    try:
        return energy.EnergySettings(**given)
    except ValueError as error:
        raise UserError(f"{error}.") from None


def _unreadable(reason: str) -> Part:
    def fail() -> Reader:
        raise OSError(reason)

    return Part("gpu", fail)


class TrackingMeter(energy.Meter):
    _how_to_count_a_gpu = "name the device"

    def __init__(self, settings: energy.EnergySettings, gpu_tracker: GpuTracker) -> None:
        self.gpu_tracker = gpu_tracker
        self._unknown_gpu = _unreadable(
            f"the driver does not tell which GPU was used; {self._how_to_count_a_gpu}"
        )
        self._unmetered_gpu = _unreadable("a GPU was opened for which no NVML or amdsmi answers")
        super().__init__(settings, gpu_tracker.names, gpu_tracker.sync)
        self._activity = {n: CardActivity(part.reader) for n, part in self._gpus.items() if n}

    def start(self: AnyTrackingMeter) -> AnyTrackingMeter:
        if self._origin is None:
            self.gpu_tracker.start()
        return super().start()

    def _end(self, failed: bool) -> None:
        if self._origin is not None and not self._stopped.is_set():
            self.settle_gpus()
        super()._end(failed)
        if self.gpu_tracker.is_incomplete:
            for name, usage in self.windows.items():
                total = usage.energy_j if self.settings.scope == "host" else None
                self.windows[name] = replace(usage, gpu_energy_j=None, energy_j=total)

    def settle_gpus(self) -> None:
        """Decide for good which GPUs count, before the reading that is to be the last."""
        self._check_started()
        self._sample(host=True)
        self.gpu_tracker.settle()
        if self.gpu_tracker.leaves_out_work:
            cure = self._how_to_count_a_gpu
            self._warn(f"a GPU with work on it is not counted; if that is yours, {cure}")

    def _gpus_in_use(self) -> list[Part]:
        gpus = self.gpu_tracker
        missing = self._unmetered_gpu if gpus.has_unmetered else self._unknown_gpu
        counted = parts.distinct(self._gpus[name] for name in gpus.in_use)
        return [*counted, missing] if gpus.is_incomplete else counted

    def _watch_host(self) -> None:
        super()._watch_host()
        family, with_family = self._tree.pids, set()
        # Torch opens cards that it never works on, and its allocations tell better.
        workers = family - ({os.getpid()} if torch_has_begun_on_cuda() else set())
        for name, activity in self._activity.items():
            part = self._gpus[name]
            activity.note(family, part.power.watts if part.power else None)
            if part in self._readers and self._readers[part].pids & workers:
                with_family.add(name)
        self.gpu_tracker.watch(family, with_family, self._activity)
