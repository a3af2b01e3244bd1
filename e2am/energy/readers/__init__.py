"""A reader for each kind of hardware, all with one interface."""

from typing import Protocol

ESTIMATED, UNAVAILABLE = "estimated", "unavailable"


class Reader(Protocol):
    """Making one raises if its hardware cannot be read."""

    # How it is read, for the row's `energy_source`.
    method: str = ESTIMATED
    # Names the hardware counter, which other processes may be reading too. An estimate has none.
    counter: str | None = None
    # It counts joules whoever is running. The others multiply a power by the run's own time.
    cumulative: bool = False
    # Of a device with its own memory and users, as `watch` has seen them.
    peak_memory_mb: float | None = None
    other_processes: int | None = None

    def joules(self, now: float) -> float:
        """Energy since some fixed moment. `now` is in seconds, on the run's own clock."""

    def watch(self) -> None:
        return None
