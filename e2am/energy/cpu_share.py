"""A run's share of a processor whose counter covers everyone's work."""

import os
from collections.abc import Callable
from dataclasses import replace

import psutil

from e2am.common import limits
from e2am.energy.settings import SCOPES, EnergySettings
from e2am.energy.usage import Usage

# The system's housekeeping: other work below this is part of what a run costs.
QUIET_CORES, QUIET_SHARE_OF_RUN = 0.25, 0.05
# The kernel counts CPU time in ticks, so each share is taken over a stretch, and with some slack.
STRETCH_SEC, SLACK_CPU_SEC = 2.0, 0.1
# A smaller deduction is within a counter's own error.
NOTABLE_SHARE = 0.02
SHARED = "other work ran on the processor, so the CPU's energy is an estimate of this run's share"


def has_part_of_the_node() -> bool:
    """By its allocation, which unlike the load is the same for each run of a study."""
    slurm = os.environ.get("SLURM_CPUS_ON_NODE", "")
    cores = min(limits.usable_cores(), int(slurm)) if slurm.isdigit() else limits.usable_cores()
    return cores < (psutil.cpu_count() or 1)


class CpuShare:
    """With `threads`, those of a node that the run has a part of, it pays for the ones that it
    keeps busy. With the whole machine, it pays for all but other work's share of the CPU time."""

    def __init__(
        self, threads: int | None, settings: EnergySettings, warn: Callable[[str], None]
    ) -> None:
        self._threads, self._settings, self._warn = threads, settings, warn
        self._stretch_start: Usage | None = None
        self._billed_before = self._billed = 0.0

    def bill(self, whole: Usage) -> Usage:
        """Takes a meter's readings in order, with the whole processor's joules since its start."""
        if whole.cpu_energy_j is None:
            return whole
        self._stretch_start = self._stretch_start or replace(whole, cpu_energy_j=0.0)
        stretch = whole.since(self._stretch_start)
        billed = self._billed_before + self._share(stretch) * (stretch.cpu_energy_j or 0)
        # An open stretch's share may yet fall, and no window may get a negative energy.
        self._billed = max(billed, self._billed)
        if stretch.time_sec >= STRETCH_SEC:
            self._stretch_start, self._billed_before = whole, billed
        if "cpu" not in SCOPES[self._settings.scope]:
            return replace(whole, cpu_energy_j=self._billed)
        # With a part of a node, a share is what the user expects.
        if not self._threads and self._billed < (1 - NOTABLE_SHARE) * whole.cpu_energy_j:
            self._warn(SHARED)
        total = whole.energy_j
        if total is not None:
            total -= (whole.cpu_energy_j - self._billed) * self._settings.pue
        return replace(whole, cpu_energy_j=self._billed, energy_j=total)

    def _share(self, stretch: Usage) -> float:
        ours, others = stretch.cpu_time_sec, stretch.other_cpu_time_sec
        if self._threads:
            return min(ours / (self._threads * stretch.time_sec), 1) if stretch.time_sec > 0 else 0
        quiet = QUIET_CORES * stretch.time_sec + QUIET_SHARE_OF_RUN * ours + SLACK_CPU_SEC
        if others <= quiet:
            return 1.0
        # By degrees, or a load near the limit would set equal runs far apart.
        return 1 - min(others, 2 * (others - quiet)) / (ours + others)
