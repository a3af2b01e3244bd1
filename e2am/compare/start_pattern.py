"""`--start REGEX`: the line at which a command's start-up ends and its work begins."""

import re
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from e2am.common.errors import UserError
from e2am.compare.printed_figures import COLOUR

# Python holds back what it prints to a pipe, so the line would arrive after the work.
UNBUFFERED = {"PYTHONUNBUFFERED": "1"}
# A line that comes closer than this to the end was flushed by the exit, and marks nothing.
MIN_WORK_SEC = 0.05

Reading = TypeVar("Reading")


def compiled(text: str) -> re.Pattern[str]:
    if not text:
        raise UserError("--start is empty. Give it a part of the line at which the work begins.")
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"--start is no regular expression ({error}).") from None


class StartWatcher(Generic[Reading]):
    """Takes one reading, at the first line that matches. Each stream's thread calls `watch`."""

    def __init__(self, pattern: str | None, read: Callable[[], Reading]) -> None:
        self._regex = compiled(pattern) if pattern else None
        self._read, self._lock = read, threading.Lock()
        self.reading: Reading | None = None

    def watch(self, line: bytes) -> None:
        if self._regex is None or self.reading is not None:
            return
        if self._regex.search(COLOUR.sub("", line.decode(errors="replace")).rstrip("\r\n")):
            with self._lock:
                if self.reading is None:
                    self.reading = self._read()
