"""Bytes that are written once and read at random, with bounded memory."""

import mmap
import os
import tempfile
from pathlib import Path
from typing import IO, Any

from e2am.errors import UserError

# How much of a mapped file may be touched before its pages are handed back.
_RELEASE_EVERY_BYTES = 16 * 2**20
# The kernel maps a page's neighbours along with it.
_FAULT_AROUND_BYTES = 64 * 2**10


def _scratch_folder() -> Path:
    # Not the system's temporary folder, which often lives in RAM.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "e2am"


class Scratch:
    """In RAM up to `ram_bytes`; past that, in a memory-mapped file that vanishes with the run."""

    def __init__(self, ram_bytes: int = 128 * 2**20) -> None:
        self._ram_bytes = ram_bytes
        self._data: bytearray | mmap.mmap = bytearray()
        self._file: IO[bytes] | None = None
        self._touched = 0

    def append(self, blob: bytes) -> None:
        assert isinstance(self._data, bytearray), "append() comes before seal()"
        self._data += blob
        if len(self._data) > self._ram_bytes:
            self._spill()

    def _spill(self) -> None:
        try:
            if self._file is None:
                _scratch_folder().mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=_scratch_folder())  # noqa: SIM115
            self._file.write(self._data)
            self._file.flush()
        except OSError as error:
            raise UserError(
                f"cannot write image data to {_scratch_folder()} ({error.strerror}). "
                "Set XDG_CACHE_HOME to a folder with room."
            ) from None
        self._data, self._ram_bytes = bytearray(), min(self._ram_bytes, 2**20)

    def seal(self) -> "Scratch":
        if self._file is not None:
            self._spill()
            self._data = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            self._file.close()
            self._file = None
        return self

    def read(self, start: int, stop: int) -> bytes | bytearray:
        blob = self._data[start:stop]
        if isinstance(self._data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self._touched += max(len(blob), _FAULT_AROUND_BYTES)
            if self._touched > _RELEASE_EVERY_BYTES:
                self._data.madvise(mmap.MADV_DONTNEED)
                self._touched = 0
        return blob

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(self._data, mmap.mmap):
            raise UserError("this system cannot share large data with workers. Set data.workers=0.")
        return vars(self)
