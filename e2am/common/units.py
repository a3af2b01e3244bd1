"""Quantities as people read them. What is unknown shows as n/a, never as zero."""

import math
from typing import NamedTuple

MISSING = "n/a"


class Scale(NamedTuple):
    """How to write one number: in which unit, of what size, and to how many decimals."""

    unit: str
    size: float
    decimals: int

    def number(self, value: float) -> str:
        return f"{value / self.size:,.{self.decimals}f}"


class Quantity:
    """Call it to write a value to three digits, in the unit that suits its size."""

    def __init__(self, **unit_sizes: float) -> None:
        self._units = list(unit_sizes.items())

    def scale(self, value: float) -> Scale:
        fitting = [(unit, size) for unit, size in self._units if abs(value) >= size]
        unit, size = fitting[-1] if fitting else self._units[0]
        limits = (99.95, 9.995, 0.9995) if value else ()
        return Scale(unit, size, decimals=sum(abs(value / size) < limit for limit in limits))

    def common_scale(self, values: list[float]) -> Scale:
        """For a column: the unit of its median, and enough decimals for its least."""
        unit, size, decimals = self.scale(sorted(values)[len(values) // 2])
        least = min(filter(None, map(abs, values)), default=size) / size
        return Scale(unit, size, min(max(decimals, 1 - math.floor(math.log10(least))), 6))

    def only(self, unit: str) -> "Quantity":
        """One that writes every value in this unit."""
        return Quantity(**{unit: dict(self._units)[unit]})

    def __call__(self, value: float | None) -> str:
        if value is None:
            return MISSING
        scale = self.scale(value)
        return f"{scale.number(value)} {scale.unit}"


joules = Quantity(J=1, kJ=1e3, MJ=1e6)
duration = Quantity(s=1, min=60, h=3600)
mass = Quantity(mg=1e-6, g=1e-3, kg=1)
memory = Quantity(MiB=1, GiB=1024)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def listed_places(places: list[str], most: int = 20) -> str:
    """Such as `lines 3, 4, 7`."""
    kind = places[0].rpartition(" ")[0]
    numbers = ", ".join(place.rpartition(" ")[2] for place in places[:most])
    more = f" and {len(places) - most:,} more" if len(places) > most else ""
    return f"{kind}{'s' if len(places) > 1 else ''} {numbers}{more}"
