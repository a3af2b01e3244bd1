"""CodeCarbon's guess at the machine's RAM power, charged by this process tree's share."""

import psutil

from e2am.energy.codecarbon_adapter import ram_watts
from e2am.energy.process import ProcessTree
from e2am.energy.readers import Reader


class RamEstimate(Reader):
    def __init__(self, tree: ProcessTree) -> None:
        if not (watts := ram_watts()):
            raise OSError("CodeCarbon has no estimate")
        self._watts_per_mb = watts / (psutil.virtual_memory().total / 2**20)
        self._tree = tree
        self._joules = 0.0
        self._at: float | None = None

    def joules(self, now: float) -> float:
        if self._at is not None:
            self._joules += self._watts_per_mb * self._tree.resident_mb * (now - self._at)
        self._at = now
        return self._joules
