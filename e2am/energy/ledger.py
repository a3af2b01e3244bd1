"""A run's usage by phase. Phases follow one another without gaps, so they sum to the total."""

import copy
from dataclasses import asdict, replace
from typing import Any

from e2am.energy.meter import Meter
from e2am.energy.usage import Usage


class Ledger:
    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self._mark = Usage()
        self.phases: dict[str, Usage] = {}
        self._trained_before = Usage()

    def lap(self) -> Usage:
        """The usage since the last lap, charged to nothing."""
        before, self._mark = self._mark, self.meter.read()
        if before.gpu_energy_j is None and self._mark.gpu_energy_j is not None:
            # A card has turned out to be in use, and this lap brings all of its joules.
            before = replace(before, gpu_energy_j=0.0)
            self.phases = {k: replace(v, gpu_energy_j=0.0) for k, v in self.phases.items()}
        return self._mark - before

    def charge(self, phase: str) -> Usage:
        usage = self.lap()
        self.phases[phase] = self.phases.get(phase, Usage()) + usage
        return usage

    def close_epoch(self) -> dict[str, float | None]:
        """An epoch's columns: the training steps since the last call, and the run so far."""
        steps = None
        if trained := self.phases.get("train"):
            steps, self._trained_before = trained - self._trained_before, trained
        return {
            "energy_j": steps.energy_j if steps else None,
            "train_time_sec": steps.time_sec if steps else None,
            **self.cumulative_costs(),
        }

    def cumulative_costs(self) -> dict[str, float | None]:
        total = self.total
        return {
            "cumulative_energy_j": total.energy_j,
            "cumulative_time_sec": total.time_sec,
            "cumulative_cpu_time_sec": total.cpu_time_sec,
        }

    @property
    def total(self) -> Usage:
        return sum(self.phases.values(), Usage())

    def total_so_far(self) -> Usage:
        return self.total + (self.meter.read_cheaply() - self._mark)

    def estimate(self, phase: str) -> "Ledger":
        """A copy in which `phase` is charged up to now, from a cheap reading."""
        ledger, since = copy.copy(self), self.meter.read_cheaply() - self._mark
        # An estimate may fall short of the last real reading.
        usage = Usage(*(value and max(value, 0) for value in vars(since).values()))
        ledger.phases = self.phases | {phase: self.phases.get(phase, Usage()) + usage}
        return ledger

    def state_dict(self) -> dict[str, Any]:
        phases = {name: asdict(usage) for name, usage in self.phases.items()}
        return {"phases": phases, "trained_before": asdict(self._trained_before)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.phases = {name: Usage(**usage) for name, usage in state["phases"].items()}
        self._trained_before = Usage(**state["trained_before"])


class WindowLedger(Ledger):
    """Its phases are the windows that a user names. They may nest, and leave gaps."""

    def __init__(self, meter: Meter) -> None:
        super().__init__(meter)
        self.phases = meter.windows

    @property
    def total(self) -> Usage:
        return self.meter.read()
