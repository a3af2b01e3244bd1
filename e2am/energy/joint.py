"""One meter over the several processes of a run, with each counter counted once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from e2am.energy.cpu_share import CpuShare
from e2am.energy.gpu_state import GpuState, across_cards
from e2am.energy.meter import Meter
from e2am.energy.process import machine_id
from e2am.energy.settings import EnergySettings
from e2am.energy.usage import Usage


class JointMeter(Meter):
    """Every process makes one, enters it and reads it in step, and all get the same figures.

    `gather` takes a value from each process and gives each the list. Leaving the block and
    the properties send nothing, so they are safe after another process has died.
    """

    def __init__(
        self,
        settings: EnergySettings,
        gpus: Sequence[str | None],
        sync: Callable[[], None],
        rank: int,
        gather: Callable[[Any], list],
    ) -> None:
        super().__init__(settings, gpus, sync)
        self._gather, self._latest = gather, Usage()
        self._machines = gather(machine_id())
        # By machine, where a counter covers its processor. Its ranks take their share together.
        processors = gather((self._is_whole_processor, self._node_threads))
        self._cpu_shares = {
            machine: CpuShare(threads, self.settings, self._warn)
            for machine in self._machines
            for is_whole, threads in [processors[self._machines.index(machine)]]
            if is_whole
        }
        counters = gather({part.counter for part in self._parts})
        taken = set().union(*counters[:rank]) - {None}
        for part in self._parts:
            if part.reader and part.counter in taken:
                part.leave_to_another()
                self._gpu_monitor.logs.pop(part, None)
        self._counters = sorted(set().union(*gather(super().counters)))
        self._by_share = sorted(set().union(*gather(super().counters_billed_by_share)))
        self._exchange(Usage())

    def _before_window(self) -> None:
        super()._before_window()
        self._gather(None)  # So that no window opens while another process is still setting up.

    def read(self) -> Usage:
        if not self._stopped.is_set():
            self._sync()
            self._gather(None)  # Waiting for the slowest belongs to the phase that is ending.
            self._latest = self._exchange(super().read())
        return self._latest

    def read_cheaply(self) -> Usage:
        return self._add(self._gather(super().read_cheaply()))

    def _exchange(self, usage: Usage) -> Usage:
        mine = {
            "usage": usage,
            "methods": super().methods,
            "warnings": self.warnings,
            "resident_mb": super().resident_mb,
            "peak_ram_mb": super().peak_ram_mb,
            "peak_vram_nvml_mb": super().peak_vram_nvml_mb,
            "other_gpu_processes": super().other_gpu_processes,
            "gpu_state": super().gpu_state,
        }
        shares = self._gather(mine)
        self._all = {key: [s[key] for s in shares if s[key] is not None] for key in mine}
        self.warnings[:] = dict.fromkeys(text for texts in self._all["warnings"] for text in texts)
        return self._add(self._all["usage"])

    def _with_cpu_share(self, whole: Usage) -> Usage:
        return whole

    def _add(self, usages: list[Usage]) -> Usage:
        total = Usage()
        for machine in dict.fromkeys(self._machines):
            first, *rest = (u for u, m in zip(usages, self._machines, strict=True) if m == machine)
            # A machine's first process takes its neighbours for other work.
            other = first.other_cpu_time_sec - sum(usage.cpu_time_sec for usage in rest)
            whole = replace(sum(rest, first), time_sec=first.time_sec, other_cpu_time_sec=other)
            share = self._cpu_shares.get(machine)
            total += share.bill(whole) if share else whole
        return replace(total, time_sec=usages[0].time_sec, paused_sec=usages[0].paused_sec)

    @property
    def counters(self) -> list[str]:
        return self._counters

    @property
    def counters_billed_by_share(self) -> list[str]:
        return self._by_share

    @property
    def methods(self) -> list[tuple[str, str]]:
        return [method for methods in self._all["methods"] for method in methods]

    @property
    def resident_mb(self) -> float:
        return sum(self._all["resident_mb"])

    @property
    def peak_ram_mb(self) -> float:
        return sum(self._all["peak_ram_mb"])

    @property
    def peak_vram_nvml_mb(self) -> float | None:
        return max(self._all["peak_vram_nvml_mb"], default=None)

    @property
    def other_gpu_processes(self) -> int | None:
        return max(self._all["other_gpu_processes"], default=None)

    @property
    def gpu_state(self) -> GpuState | None:
        return across_cards(self._all["gpu_state"])
