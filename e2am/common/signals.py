"""Ctrl-C, SIGTERM and SIGHUP as a request to stop at the next safe point."""

import os
import signal
import threading
import time
from types import FrameType

# A terminal and a launcher may both pass on the same key press.
_SAME_REQUEST_SEC = 2.0


def stop_signals() -> list[int]:
    """SIGHUP is left alone where `nohup` has had it ignored."""
    if not hasattr(signal, "SIGHUP") or signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        return [signal.SIGINT, signal.SIGTERM]
    return [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def requeue_signal() -> signal.Signals | None:
    """Inside a submitit job, the signal that announces a time limit or a pre-emption."""
    if "SUBMITIT_FOLDER" not in os.environ:
        return None
    return signal.Signals["SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2")]


class StopRequest:
    """Inside the block, `number` holds the first signal. A second Ctrl-C stops at once."""

    def __init__(self, *further_signals: int) -> None:
        self._numbers = (*stop_signals(), *further_signals)
        self.received: set[int] = set()
        self.number: int | None = None
        self._first_at = 0.0

    def __enter__(self) -> "StopRequest":
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = self._numbers if on_main_thread else ()
        self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _: FrameType | None) -> None:
        self.received.add(number)
        if self.number is None:
            self.number, self._first_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_at > _SAME_REQUEST_SEC:
            raise KeyboardInterrupt
