"""A meter of someone's own code, which follows that code to the GPUs that it works on."""

import os
from typing import Any, TypeVar

import psutil

from e2am import energy
from e2am.common.errors import UserError
from e2am.energy.parts import Part
from e2am.runs.own_gpus import OwnGpus, torch_has_begun_on_cuda

AnyOwnMeter = TypeVar("AnyOwnMeter", bound="OwnMeter")


def energy_settings(**given: Any) -> energy.EnergySettings:
    try:
        return energy.EnergySettings(**given)
    except ValueError as error:
        raise UserError(f"{error}.") from None


class OwnMeter(energy.Meter):
    _how_to_count_a_gpu = "name the device"

    def __init__(self, settings: energy.EnergySettings, own_gpus: OwnGpus) -> None:
        self._own_gpus = own_gpus
        super().__init__(settings, own_gpus.names, own_gpus.sync)
        self._earlier_pids: set[int] | None = None

    def start(self: AnyOwnMeter) -> AnyOwnMeter:
        if self._origin is None:
            self._own_gpus.start()
        return super().start()

    def _gpus_in_use(self) -> list[Part]:
        return [self._gpus[name] for name in self._own_gpus.in_use]

    def _watch_host(self) -> None:
        super()._watch_host()
        pids = {name: part.reader.pids for name, part in self._gpus.items() if part.reader}
        # Torch opens cards that it never works on, and its allocations tell better.
        family = self._tree.pids - ({os.getpid()} if torch_has_begun_on_cuda() else set())
        self._own_gpus.watch({name for name in pids if pids[name] & family})
        uncounted = {
            pid for name in pids if name not in self._own_gpus.in_use for pid in pids[name]
        }
        if self._earlier_pids is None:
            self._earlier_pids = {pid for own in pids.values() for pid in own}
        # In a container, the driver gives the host's numbers, which say nothing of whose they are.
        unplaced = not all(map(psutil.pid_exists, uncounted - self._earlier_pids))
        # Not before the end, since a card may yet turn out to be ours.
        if unplaced or (uncounted and not self._own_gpus.in_use and self._stopped.is_set()):
            cure = self._how_to_count_a_gpu
            self._warn(f"a GPU with work on it is not counted; if that is yours, {cure}")
