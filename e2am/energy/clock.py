"""A run's own share of the time, and of the counters that go on while it is suspended.

A run that takes turns has an account, in which the scheduler adds up how far the clock and each
counter moved during the others' turns. It is blank outside the run's current turns. A pause from
outside shows as a gap between readings in which the process gave no sign of life.
"""

import math
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from e2am.common.shared_dict import SharedDict
from e2am.energy.liveness import Signs, seconds_alive, signs_of_life
from e2am.energy.pacing import Occasion

ACCOUNT_VARIABLE = "E2AM_TURN_ACCOUNT"
SECONDS, MACHINE_CPU_SEC = "seconds", "machine_cpu_sec"
# A pause is at least this long, and this share of its gap: signs of life fall a little short.
MIN_PAUSE_SEC, MIN_PAUSED_SHARE = 1.0, 0.5
_WAITING_SEC = 0.002

# The two above, and the joules of each hardware counter by its name.
Counters = dict[str, float]


def machine_counters() -> Counters:
    times = psutil.cpu_times()
    busy = sum(getattr(times, kind, 0.0) for kind in ("user", "nice", "system", "steal"))
    return {MACHINE_CPU_SEC: busy, SECONDS: time.perf_counter()}


class RunClock:
    """From its first reading to its last, `sampler` must read it several times a second."""

    def __init__(
        self, read_joules: Callable[[Occasion], Counters], sampler: threading.Thread | None = None
    ) -> None:
        self._sampler = sampler
        self._read_joules, self._lock = read_joules, threading.RLock()
        path = os.environ.get(ACCOUNT_VARIABLE)
        self._account = SharedDict(Path(path)) if path else None
        self._paused: Counters = {}
        self._last: Counters = {}
        self._last_signs: Signs = {}
        self.group_size = 1
        # On this clock, when the current turn began or the last pause ended.
        self.resumed_at = -math.inf
        self._away_sec: float | None = None

    @property
    def paused_sec(self) -> float:
        return self._paused.get(SECONDS, 0.0)

    def read(self, occasion: Occasion = Occasion.SAMPLE) -> Counters:
        """Without any counter that the scheduler could not read."""
        with self._lock:
            # Before the time, since a gap may begin between the two.
            signs = signs_of_life(self._sampler)
            current = self._within_turns(lambda: self._read_all(occasion))
            if (
                gap := current[SECONDS] - self._last.get(SECONDS, current[SECONDS])
            ) > MIN_PAUSE_SEC:
                self._set_pause_apart(current, gap)
            self._last, self._last_signs = current, signs
            return {name: value - self._paused.get(name, 0.0) for name, value in current.items()}

    def _set_pause_apart(self, current: Counters, gap: float) -> None:
        stopped = gap - seconds_alive(self._last_signs, signs_of_life(self._sampler))
        if stopped > max(MIN_PAUSE_SEC, MIN_PAUSED_SHARE * gap):
            for name in current.keys() & self._last.keys():
                moved = (current[name] - self._last[name]) * stopped / gap
                self._paused[name] = self._paused.get(name, 0.0) + moved
            self.resumed_at = current[SECONDS] - self.paused_sec

    def now(self) -> float:
        """The seconds alone, which cost far less to read."""
        with self._lock:
            seconds = self._within_turns(lambda: {SECONDS: time.perf_counter()})[SECONDS]
            if seconds - self._last.get(SECONDS, seconds) > MIN_PAUSE_SEC:
                return self.read()[SECONDS]
            return seconds - self.paused_sec

    def _read_all(self, occasion: Occasion) -> Counters:
        began = time.perf_counter()
        counters = self._read_joules(occasion) | machine_counters()
        if counters[SECONDS] - began > MIN_PAUSE_SEC:  # Some are from before a pause.
            return self._read_joules(occasion) | machine_counters()
        return counters

    def _within_turns(self, read: Callable[[], Counters]) -> Counters:
        if self._account is None:
            return read()
        while True:
            account, counters = self._account.read(), read()
            if not account:  # Woken out of turn, as by a batch system that continues every process.
                time.sleep(_WAITING_SEC)
            # The account changes at every switch, so if it has not, these belong together.
            elif account == self._account.read():
                away, self.group_size = account["away"], account["group_size"]
                if away[SECONDS] != self._away_sec:
                    self._away_sec = away[SECONDS]
                    self.resumed_at = counters[SECONDS] - away[SECONDS] - self.paused_sec
                return {
                    name: value - away[name] for name, value in counters.items() if name in away
                }
