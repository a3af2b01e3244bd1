"""One component's energy: from its counter while that passes its checks, or else from its power."""

import hashlib
import math
from collections.abc import Callable, Iterable

from e2am.energy.checks import CounterCheck, SampledPower
from e2am.energy.clock import SECONDS, Counters
from e2am.energy.pacing import Occasion, PacedCounter
from e2am.energy.readers import UNAVAILABLE, Reader
from e2am.energy.usage import sum_known


class Part:
    """With nothing sound left to read it stays empty, since a sum with a hole is wrong."""

    def __init__(self, name: str, make: Callable[[], Reader]) -> None:
        self.name, self.method = name, UNAVAILABLE
        # Since the first `update`.
        self.joules: float | None = None
        self.warnings: list[str] = []
        self.reader: Reader | None = None
        self.counter: str | None = None
        # Whether `joules` follows a counter that runs on whoever is running.
        self.cumulative = False
        self.power: SampledPower | None = None
        self._origin: float | None = None
        self._counter_error: str | None = None
        self._paced: PacedCounter | None = None
        self._at_last_edge = -math.inf
        try:
            self.reader = reader = make()
        except Exception as error:
            self._fail(error)
            return
        self.joules, self.cumulative = 0.0, reader.cumulative
        self.method = reader.method or reader.sampled_method or UNAVAILABLE
        self.warnings += filter(None, [reader.caveat])
        self._check = CounterCheck(reader.max_watts, reader.rests)
        if reader.sampled_method:
            self.power = SampledPower(reader.max_watts)
        if reader.loses_when_read:
            self._paced = PacedCounter(reader.joules)
        if reader.counter:  # Hashed, since records are shared and must not name a card or machine.
            self.counter = hashlib.sha256(reader.counter.encode()).hexdigest()[:12]

    def leave_to_another(self) -> None:
        """Another process of the same run counts this hardware."""
        self.reader, self.power, self.cumulative = None, None, False

    def read_counter(self, now: float, occasion: Occasion) -> float | None:
        """As the hardware has it, with everyone's joules."""
        if not (self.reader and self.cumulative) or self._counter_error:
            return None
        try:
            if self._paced:
                return self._paced.joules(now, occasion, self.power.watts if self.power else None)
            return self.reader.joules(now)
        except Exception as error:
            self._counter_error = str(error)
            return None

    def update(self, counters: Counters, occasion: Occasion = Occasion.SAMPLE) -> None:
        """`counters` has the run's share of the time, and of what `read_counter` gives."""
        if self.reader is None:
            return
        try:
            joules = self._read(self.reader, counters)
        except Exception as error:
            self._fail(error)
            return
        if self._paced and self.cumulative and occasion is not Occasion.SAMPLE:
            # An edge that was carried forward may have run ahead, and no window is negative.
            joules = self._at_last_edge = max(joules, self._at_last_edge)
        if self._origin is None:
            self._origin = joules
        self.joules = joules - self._origin

    def _read(self, reader: Reader, counters: Counters) -> float:
        now = counters[SECONDS]
        if self.power:
            try:
                self.power.add(now, reader.watts())
            except Exception:
                if not self.cumulative:
                    raise
                self.power = None  # The counter goes on, with one check less.
        if self.cumulative:
            counted = counters.get(self.counter or "")
            if counted is None:
                fault = self._counter_error or "it could not be read between turns"
            elif self._paced and not self._paced.was_read:
                self._check.follow_power(now, self.power)
                return counted
            elif not (fault := self._check.fault(now, counted, self.power) or ""):
                return counted
            self._give_up_counter(reader, fault)
        return self._check.replacement(self.power) if self.power else reader.joules(now)

    def _give_up_counter(self, reader: Reader, fault: str) -> None:
        if not (self.power and reader.sampled_method):
            raise OSError(f"its counter failed: {fault}")
        self.cumulative, self.method = False, reader.sampled_method
        self.warnings.append(
            f"the {self.name.upper()}'s energy counter failed ({fault}), so sampled power is used"
        )

    def _fail(self, error: Exception) -> None:
        self.reader = self.joules = self.power = None
        self.method, self.cumulative = UNAVAILABLE, False
        self.warnings.append(f"{self.name.upper()} energy cannot be read ({error})")


def distinct(parts: Iterable[Part]) -> list[Part]:
    """A card's dies, or its MIG slices, have one counter between them."""
    return list({part.counter or id(part): part for part in parts}.values())


def total(parts: list[Part]) -> float | None:
    return sum_known([part.joules for part in parts])


def read_counters(parts: list[Part], now: float, occasion: Occasion) -> Counters:
    joules = {part.counter: part.read_counter(now, occasion) for part in parts}
    return {name: value for name, value in joules.items() if name and value is not None}
