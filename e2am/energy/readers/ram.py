"""CodeCarbon's guess at the machine's RAM power, charged by this process tree's share."""

import time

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
        self._joules, self._at = 0.0, time.perf_counter()

    def joules(self) -> float:
        now = time.perf_counter()
        self._joules += self._watts_per_mb * self._tree.resident_mb * (now - self._at)
        self._at = now
        return self._joules
