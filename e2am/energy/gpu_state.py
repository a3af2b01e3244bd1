"""A GPU's utilisation, temperature, clock and throttling over a run, and its power at rest."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ConfigDict

from e2am.energy.parts import Part
from e2am.energy.readers import GpuSample, Reader, if_readable
from e2am.energy.usage import highest, sum_known

# A driver's utilisation is a mean over up to this long, so at first it is of earlier work.
SETTLING_SEC = 1.0
# A card rests if it is hardly used, and its power is as steady as this over two of its updates.
# The power is a mean over the last second, so just after work it is still falling.
REST_UTILIZATION, REST_POWER_CHANGE, REST_SEC = 0.02, 0.05, 0.25


class GpuState(BaseModel):
    """The cards in use, sampled twice a second during the run's turns. What is unread is None."""

    # A record holds it, and keeps any field that a later release adds.
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    samples: int = 0
    # The share of the time in which a kernel was running.
    utilization: float | None = None
    temperature_c: float | None = None
    # Of the processors, while the card was not idle.
    clock_mhz: float | None = None
    power_limit_watts: float | None = None
    # Shares of the time in which the clock was held down: for any of these three causes, and each.
    throttled_share: float | None = None
    power_cap_share: float | None = None
    thermal_share: float | None = None
    hardware_slowdown_share: float | None = None
    start_temperature_c: float | None = None
    peak_temperature_c: float | None = None
    # Just before the window, if the cards were at rest.
    idle_watts: float | None = None


FIGURES = list(GpuState.model_fields)


class StateLog:
    """The samples of one card. They are taken at even intervals, so each weighs the same."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, int]] = defaultdict(lambda: (0.0, 0))
        self._samples = 0
        self._peak_temperature_c: float | None = None
        self.start_temperature_c: float | None = None
        self.idle_watts: float | None = None

    def add(self, sample: GpuSample) -> None:
        self._samples += 1
        self._peak_temperature_c = highest([self._peak_temperature_c, sample.temperature_c])
        for name, value in sample._asdict().items():
            if value is not None:
                total, count = self._sums[name]
                self._sums[name] = total + value, count + 1

    def state(self) -> GpuState:
        return GpuState(
            samples=self._samples,
            start_temperature_c=self.start_temperature_c,
            peak_temperature_c=self._peak_temperature_c,
            idle_watts=self.idle_watts,
            **{name: total / count for name, (total, count) in self._sums.items()},
        )


class StateMonitor:
    """Keeps a log for each of a meter's cards. One thread may sample while another asks."""

    def __init__(self, cards: Iterable[Part]) -> None:
        self.logs = {card: StateLog() for card in cards}
        self._lock = threading.Lock()

    def note_start_temperatures(self) -> None:
        for card, reader in self._readers().items():
            self.logs[card].start_temperature_c = reader.sample_state().temperature_c

    def note_idle_power(self) -> None:
        readers = self._readers()
        for card, watts in zip(readers, idle_watts([*readers.values()]), strict=True):
            self.logs[card].idle_watts = watts

    def sample(self, seconds_into_turn: Callable[[], float]) -> None:
        """Never at a window's edge, where a card has just been waited for."""
        samples = {card: reader.sample_state() for card, reader in self._readers().items()}
        # After the samples, so that any from before this turn are dropped.
        if seconds_into_turn() >= SETTLING_SEC:
            with self._lock:
                for card, sample in samples.items():
                    self.logs[card].add(sample)

    def state_of(self, cards: Iterable[Part]) -> GpuState | None:
        with self._lock:
            return across_cards([self.logs[card].state() for card in cards if card in self.logs])

    def _readers(self) -> dict[Part, Reader]:
        return {card: card.reader for card in self.logs if card.reader}


def idle_watts(readers: Sequence[Reader]) -> list[float | None]:
    """Of each card that rests. It waits a moment, unless none does."""
    before = list(map(_watts_if_unused, readers))
    if not any(before):
        return before
    time.sleep(REST_SEC)
    return [
        now if then and now and abs(now / then - 1) <= REST_POWER_CHANGE else None
        for then, now in zip(before, map(_watts_if_unused, readers), strict=True)
    ]


def _watts_if_unused(reader: Reader) -> float | None:
    utilization = reader.sample_state().utilization
    if utilization is None or utilization > REST_UTILIZATION:
        return None
    watts = if_readable(reader.watts)
    return watts if watts and watts <= reader.max_watts else None


def across_cards(states: Sequence[GpuState]) -> GpuState | None:
    """Throttling is the worst card's, since the others wait for it."""
    if not states:
        return None
    rules: dict[str, Callable] = {name: highest for name in FIGURES if name.endswith("_share")}
    rules |= {"samples": max, "peak_temperature_c": highest, "idle_watts": sum_known}
    return _combined(states, rules, _mean)


def across_resumes(states: Sequence[GpuState]) -> GpuState | None:
    """The parts of one run, oldest first."""
    if not states:
        return None
    rules: dict[str, Callable] = {"samples": sum, "peak_temperature_c": highest}
    rules |= {"start_temperature_c": _first, "idle_watts": _first}
    return _combined(states, rules, lambda values: _mean(values, [s.samples for s in states]))


def _combined(states: Sequence[GpuState], rules: dict[str, Callable], usual: Callable) -> GpuState:
    figures: dict[str, Any] = {
        name: rules.get(name, usual)([getattr(state, name) for state in states]) for name in FIGURES
    }
    return GpuState(**figures)


def _first(values: Iterable[float | None]) -> float | None:
    return next((value for value in values if value is not None), None)


def _mean(values: list[float | None], weights: list[int] | None = None) -> float | None:
    pairs = zip(values, weights or [1] * len(values), strict=True)
    known = [(value, weight) for value, weight in pairs if value is not None and weight]
    return fmean(v * w for v, w in known) / fmean(w for _, w in known) if known else None
