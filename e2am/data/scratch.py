"""Bytes that are written once and read at random, with bounded memory."""

import multiprocessing
import os
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any

from e2am.common.errors import UserError


def cache_folder() -> Path:
    # Not the system's temporary folder, which often lives in RAM.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "e2am"


def _temporary_file() -> IO[bytes]:
    """With a name only if workers must open it themselves: one without is gone after any kill."""
    default, *_ = multiprocessing.get_all_start_methods()
    forks = (multiprocessing.get_start_method(allow_none=True) or default) == "fork"
    make: Any = tempfile.TemporaryFile if forks else tempfile.NamedTemporaryFile
    return make(dir=cache_folder())


class Scratch:
    """In RAM up to `ram_bytes`; past that, in a file that vanishes with the run.

    The file is read, not mapped: a mapping charges the run for every page near one it touched.
    """

    def __init__(self, ram_bytes: int = 128 * 2**20) -> None:
        self._ram_bytes = ram_bytes
        self._data = bytearray()
        self._file: IO[bytes] | None = None

    def append(self, blob: bytes) -> None:
        self._data += blob
        if len(self._data) > self._ram_bytes:
            self._spill()

    def _spill(self) -> None:
        try:
            if self._file is None:
                cache_folder().mkdir(parents=True, exist_ok=True)
                self._file = _temporary_file()
                weakref.finalize(self, self._file.close)
            self._file.write(self._data)
            self._file.flush()
        except OSError as error:
            raise UserError(
                f"cannot write image data to {cache_folder()} ({error.strerror}). "
                "Set XDG_CACHE_HOME to a folder with room."
            ) from None
        self._data, self._ram_bytes = bytearray(), min(self._ram_bytes, 2**20)

    def seal(self) -> "Scratch":
        """Call this after the last `append`."""
        if self._file is not None:
            self._spill()
        return self

    def read(self, start: int, stop: int) -> bytes | bytearray:
        if self._file is None:
            return self._data[start:stop]
        if hasattr(os, "pread"):  # Forked workers share the file's position, so it is not used.
            return os.pread(self._file.fileno(), stop - start, start)
        self._file.seek(start)
        return self._file.read(stop - start)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_file": self._file and self._file.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if name := state["_file"]:
            # Windows shares a temporary file only with those that open it as one.
            flags = os.O_RDONLY | getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_BINARY", 0)
            self._file = os.fdopen(os.open(name, flags), "rb")
