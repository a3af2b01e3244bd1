"""What a stretch of work used."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

JOULES_PER_KWH = 3.6e6
N = TypeVar("N", int, float)


def highest(values: Iterable[N | None]) -> N | None:
    """Of those that are known."""
    return max((value for value in values if value is not None), default=None)


def sum_known(values: list[float | None]) -> float | None:
    """None if there are none, or if any is unknown."""
    return None if not values or None in values else sum(filter(None, values), 0.0)


@dataclass(frozen=True)
class Usage:
    """None means that the figure could not be read, and it spreads through sums."""

    time_sec: float = 0.0
    cpu_time_sec: float = 0.0
    other_cpu_time_sec: float = 0.0
    energy_j: float | None = 0.0
    gpu_energy_j: float | None = 0.0
    cpu_energy_j: float | None = 0.0
    ram_energy_j: float | None = 0.0
    # Suspended from outside. None of the other figures includes it.
    paused_sec: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return self._combine(other, operator.add)

    def __sub__(self, other: "Usage") -> "Usage":
        return self._combine(other, operator.sub)

    def __mul__(self, factor: float) -> "Usage":
        return self._combine(self, lambda value, _: value * factor)

    def since(self, earlier: "Usage") -> "Usage":
        """Of two readings of one meter. What the earlier one lacks is a GPU that joined later."""
        return self - Usage(*(value or 0.0 for value in vars(earlier).values()))

    def _combine(self, other: "Usage", op: Callable) -> "Usage":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        values: list = [None if a is None or b is None else op(a, b) for a, b in pairs]
        return Usage(*values)
