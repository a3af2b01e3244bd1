"""Reads a GPU's counter seldom, since some drivers lose about 10 ms of energy at each reading."""

import math
from collections.abc import Callable
from enum import Enum, auto

INTERVAL_SEC = 1.0
# This many edges in a row are read. Windows that go on opening faster get one in this long.
EDGE_BURST, EDGE_INTERVAL_SEC = 8, 3.0


class Occasion(Enum):
    SAMPLE = auto()
    # A window or a phase begins or ends.
    EDGE = auto()
    # The whole block or a turn begins or ends.
    EXACT = auto()


class PacedCounter:
    """Between readings, the last one is carried forward at the sampled power."""

    def __init__(self, read: Callable[[float], float]) -> None:
        self._read = read
        # Whether the last answer came from the hardware.
        self.was_read = False
        self._read_at = self._next_edge_at = -math.inf
        self._read_joules = self._mean_watts = self._joules = self._at = 0.0

    def joules(self, now: float, occasion: Occasion, watts: float | None) -> float:
        seconds = now - self._read_at
        self.was_read = (
            seconds >= INTERVAL_SEC
            or occasion is Occasion.EXACT
            or (occasion is Occasion.EDGE and (watts is None or self._take_edge(now)))
        )
        if self.was_read:
            self._joules = self._read(now)
            if seconds >= INTERVAL_SEC:
                self._mean_watts = (self._joules - self._read_joules) / seconds
            self._read_at, self._read_joules = now, self._joules
        else:
            self._joules += (watts or self._mean_watts) * (now - self._at)
        self._at = now
        return self._joules

    def _take_edge(self, now: float) -> bool:
        if now < self._next_edge_at:
            return False
        earliest = now - (EDGE_BURST - 1) * EDGE_INTERVAL_SEC
        self._next_edge_at = max(self._next_edge_at, earliest) + EDGE_INTERVAL_SEC
        return True
