"""A reader for each kind of hardware, all with one interface."""

from collections.abc import Callable, Set
from typing import NamedTuple, Protocol, TypeVar

ESTIMATED, UNAVAILABLE = "estimated", "unavailable"
# More than any one card or processor draws.
MAX_WATTS = 2500.0
T = TypeVar("T")


class Card(NamedTuple):
    # What a Meter takes for it.
    uuid: str
    name: str


class GpuSample(NamedTuple):
    """A card at one moment, with None for what it does not tell. A share is then 0 or 1."""

    utilization: float | None = None
    temperature_c: float | None = None
    clock_mhz: float | None = None
    power_limit_watts: float | None = None
    throttled_share: float | None = None
    power_cap_share: float | None = None
    thermal_share: float | None = None
    hardware_slowdown_share: float | None = None


def if_readable(read: Callable[[], T]) -> T | None:
    """The vendors' bindings have no one class of error: a missing function raises several."""
    try:
        return read()
    except Exception:
        return None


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
    # Its counter may drop some energy at each reading, so it is read seldom.
    loses_when_read: bool = False
    # It covers all work on the processor, and a run is billed its share.
    is_whole_processor: bool = False
    # Its hardware can be switched off, so a counter that stands still is no fault.
    rests: bool = False
    # What the row should say even if every reading is sound.
    caveat: str | None = None
    # Of a device with its own memory and users, as `watch` has seen them.
    memory_mb: float | None = None
    peak_memory_mb: float | None = None
    busy_share: float | None = None
    other_processes: int | None = None
    pids: Set[int] = frozenset()

    def joules(self, now: float) -> float:
        """Energy since some fixed moment. `now` is in seconds, on the run's own clock."""

    def watts(self) -> float | None:
        return None

    def sample_state(self) -> GpuSample:
        """It never raises, and never reads the energy counter."""
        return GpuSample()

    def watch(self, family: Set[int]) -> None:
        """`family` are the run's own processes."""
        return None
