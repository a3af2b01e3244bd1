"""A few values that one process keeps up to date for another, without a lock.

Either process may be suspended at any point, so neither can wait for the other.
"""

import json
import mmap
from pathlib import Path
from typing import Any

_SIZE = 4096


class SharedDict:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("a+b") as file:
            file.write(b" " * (_SIZE - file.tell()))
            file.flush()
            self._memory = mmap.mmap(file.fileno(), _SIZE)

    def write(self, values: dict[str, Any]) -> None:
        self._memory[:] = json.dumps(values).encode().ljust(_SIZE)

    def read(self) -> dict[str, Any] | None:
        """None if nothing is written yet, or only half."""
        try:
            return json.loads(self._memory[:])
        except ValueError:
            return None
