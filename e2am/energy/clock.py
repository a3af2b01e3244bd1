"""A run's own share of the time, and of the counters that go on while it is suspended.

A run that takes turns has an account, in which the scheduler adds up how far the clock and each
counter moved during the others' turns. It is blank outside the run's own turns. A pause from
outside shows as a gap between readings.
"""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from e2am.common.notes import Note

ACCOUNT_VARIABLE = "E2AM_TURN_ACCOUNT"
SECONDS, MACHINE_CPU_SEC = "seconds", "machine_cpu_sec"
# A gap this long is a pause, unless the process computed for this share of it.
MIN_PAUSE_SEC, MAX_BUSY_SHARE = 1.0, 0.25
_WAITING_SEC = 0.002

# The two above, and the joules of each hardware counter by its name.
Counters = dict[str, float]


def machine_counters() -> Counters:
    times = psutil.cpu_times()
    busy = sum(getattr(times, kind, 0.0) for kind in ("user", "nice", "system", "steal"))
    return {MACHINE_CPU_SEC: busy, SECONDS: time.perf_counter()}


class OwnClock:
    """From its first reading to its last, it must be read several times a second."""

    def __init__(self, read_joules: Callable[[], Counters]) -> None:
        self._read_joules, self._lock = read_joules, threading.RLock()
        path = os.environ.get(ACCOUNT_VARIABLE)
        self._account = Note(Path(path)) if path else None
        self._paused: Counters = {}
        self._last: Counters = {}
        self._last_cpu_sec = 0.0
        self.group_size = 1

    @property
    def paused_sec(self) -> float:
        return self._paused.get(SECONDS, 0.0)

    def read(self) -> Counters:
        """Without any counter that the scheduler could not read."""
        with self._lock:
            own, cpu_sec = self._own_turns(self._read_all), time.process_time()
            gap = own[SECONDS] - self._last.get(SECONDS, own[SECONDS])
            if gap > MIN_PAUSE_SEC and cpu_sec - self._last_cpu_sec < MAX_BUSY_SHARE * gap:
                for name in own.keys() & self._last.keys():
                    self._paused[name] = self._paused.get(name, 0.0) + own[name] - self._last[name]
            self._last, self._last_cpu_sec = own, cpu_sec
            return {name: value - self._paused.get(name, 0.0) for name, value in own.items()}

    def now(self) -> float:
        """The seconds alone, which cost far less to read."""
        with self._lock:
            seconds = self._own_turns(lambda: {SECONDS: time.perf_counter()})[SECONDS]
            if seconds - self._last.get(SECONDS, seconds) > MIN_PAUSE_SEC:
                return self.read()[SECONDS]
            return seconds - self.paused_sec

    def _read_all(self) -> Counters:
        began = time.perf_counter()
        counters = self._read_joules() | machine_counters()
        if counters[SECONDS] - began > MIN_PAUSE_SEC:  # Some are from before a pause.
            return self._read_joules() | machine_counters()
        return counters

    def _own_turns(self, read: Callable[[], Counters]) -> Counters:
        if self._account is None:
            return read()
        while True:
            account, counters = self._account.read(), read()
            if not account:  # Woken out of turn, as by a batch system that continues every process.
                time.sleep(_WAITING_SEC)
            # The account changes at every switch, so if it has not, these belong together.
            elif account == self._account.read():
                away, self.group_size = account["away"], account["group_size"]
                return {
                    name: value - away[name] for name, value in counters.items() if name in away
                }
