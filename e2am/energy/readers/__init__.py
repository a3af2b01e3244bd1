"""A reader for each kind of hardware, all with one interface."""

from typing import Protocol

ESTIMATED, UNAVAILABLE = "estimated", "unavailable"


class Reader(Protocol):
    """Making one raises if its hardware cannot be read."""

    # How it is read, for the row's `energy_source`.
    method: str = ESTIMATED
    # Names the hardware counter, which other processes may be reading too. An estimate has none.
    counter: str | None = None
    # One that integrates power must be read many times a second.
    samples_power: bool = False
    # Of a device with its own memory and users, as `watch` has seen them.
    peak_memory_mb: float | None = None
    other_processes: int | None = None

    def joules(self) -> float:
        """Energy since some fixed moment."""

    def watch(self) -> None:
        return None
