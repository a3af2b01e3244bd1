"""The memory's energy: an Apple chip's own figure, and otherwise estimated."""

from contextlib import suppress

import psutil

from e2am.energy.codecarbon_adapter import ram_watts
from e2am.energy.process import ProcessTree
from e2am.energy.readers import Reader, apple


class RamEstimate(Reader):
    """CodeCarbon's guess at the whole machine's RAM power, times this process tree's share."""

    def __init__(self, tree: ProcessTree) -> None:
        total_mb = psutil.virtual_memory().total / 2**20
        self._watts_per_mb = ram_watts(total_mb / 1024) / total_mb
        self._tree = tree
        self._joules = 0.0
        self._at: float | None = None

    def joules(self, now: float) -> float:
        if self._at is not None:
            self._joules += self._watts_per_mb * self._tree.resident_mb * (now - self._at)
        self._at = now
        return self._joules


def open_ram(tree: ProcessTree) -> Reader:
    with suppress(OSError):
        return apple.AppleChip("ram")
    return RamEstimate(tree)
