"""A reader for each kind of hardware, all with one interface."""

from collections.abc import Set
from typing import Protocol

ESTIMATED, UNAVAILABLE = "estimated", "unavailable"
# More than any one card or processor draws.
MAX_WATTS = 2500.0


class Reader(Protocol):
    """Making one raises if its hardware cannot be read. Its figures are checked by `parts`."""

    # How `joules` and `watts` are read, for the row's `energy_source`. None if it has no such call.
    method: str | None = ESTIMATED
    sampled_method: str | None = None
    # Names the hardware, which other processes may be reading too. An estimate has none.
    counter: str | None = None
    # It counts joules whoever is running. The others multiply a power by the run's own time.
    cumulative: bool = False
    max_watts: float = MAX_WATTS
    # Its hardware can be switched off, so a counter that stands still is no fault.
    rests: bool = False
    # What the row should say even if every reading is sound.
    caveat: str | None = None
    # Of a device with its own memory and users, as `watch` has seen them.
    peak_memory_mb: float | None = None
    other_processes: int | None = None
    pids: Set[int] = frozenset()

    def joules(self, now: float) -> float:
        """Energy since some fixed moment. `now` is in seconds, on the run's own clock."""

    def watts(self) -> float | None:
        return None

    def watch(self, family: Set[int]) -> None:
        """`family` are the run's own processes."""
        return None
