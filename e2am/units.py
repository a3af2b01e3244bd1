"""Quantities as people read them. What is unknown shows as n/a, never as zero."""

MISSING = "n/a"


def _scaled(value: float | None, units: list[tuple[float, str]]) -> str:
    if value is None:
        return MISSING
    size, unit = next(((s, u) for s, u in reversed(units) if abs(value) >= s), units[0])
    scaled = value / size
    decimals = sum(abs(scaled) < limit for limit in (99.95, 9.995, 0.9995)) if scaled else 0
    return f"{scaled:,.{decimals}f} {unit}"


def joules(value: float | None) -> str:
    return _scaled(value, [(1, "J"), (1e3, "kJ"), (1e6, "MJ")])


def duration(seconds: float | None) -> str:
    return _scaled(seconds, [(1, "s"), (60, "min"), (3600, "h")])


def mass(kg: float | None) -> str:
    return _scaled(kg, [(1e-6, "mg"), (1e-3, "g"), (1, "kg")])


def memory(mib: float | None) -> str:
    return _scaled(mib, [(1, "MiB"), (1024, "GiB")])
