"""Tells which GPUs a run used, where the driver does not name its processes.

In a container the driver lists the host's PIDs, under WSL2 it lists none, and an old one has no
list. What is left to go by is how each card changes while the run lasts.
"""

import math
import os
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from pathlib import Path

import psutil

from e2am.energy.readers import Reader

# A CUDA context takes over 100 MiB.
MIN_MEMORY_RISE_MB = 64
# A desktop keeps a card busy for less than this share of the time, or only for a moment.
BUSY_SHARE, MIN_BUSY_SAMPLES = 0.1, 2
POWER_RISE_FACTOR, MIN_POWER_RISE_WATTS = 1.5, 20


class CardActivity:
    """What one card has shown since the run began."""

    def __init__(self, reader: Reader | None) -> None:
        self._reader = reader
        self.counter = reader.counter if reader else None
        # A process has opened it, or has taken more of its memory.
        self.was_opened = False
        # It has gone from rest to work.
        self.woke = False
        # Its processes can be seen from here, and are not the run's.
        self.has_strangers = False
        self._earlier_pids: Set[int] | None = None
        self._least_memory_mb = self._least_watts = math.inf
        self._has_rested = self._follows_load = self._has_hidden_users = False
        self._busy_samples = 0

    def note(self, family: Set[int], watts: float | None) -> None:
        """After the reader's `watch`."""
        if not (reader := self._reader):
            return
        others, is_first = reader.pids - family, self._earlier_pids is None
        if self._earlier_pids is None:
            self._earlier_pids = others
        self.was_opened |= bool(others - self._earlier_pids)
        seen = {pid for pid in others if psutil.pid_exists(pid)}
        self.has_strangers |= bool(seen)
        self._has_hidden_users |= seen != others
        if reader.busy_share is not None:
            self._follows_load = True
            if reader.busy_share >= BUSY_SHARE:
                self._busy_samples += self._has_rested
            # A stranger's job rests now and then too.
            elif is_first or not seen:
                self._has_rested = True
        self.woke |= self._busy_samples >= MIN_BUSY_SAMPLES
        if seen:
            return
        if reader.memory_mb is not None:
            self._least_memory_mb = min(self._least_memory_mb, reader.memory_mb)
            self.was_opened |= reader.memory_mb > self._least_memory_mb + MIN_MEMORY_RISE_MB
        if watts:
            self._least_watts = min(self._least_watts, watts)
            self.woke |= watts > POWER_RISE_FACTOR * self._least_watts + MIN_POWER_RISE_WATTS

    @property
    def changed(self) -> bool:
        return self.was_opened or self.woke

    @property
    def is_in_doubt(self) -> bool:
        """Work on it would not have shown."""
        if self.has_strangers and not self._has_hidden_users:
            return False
        if self._follows_load:
            return not self._has_rested
        return self._has_hidden_users or self._least_watts == self._least_memory_mb == math.inf


def likely_used(cards: Mapping[str, CardActivity], visible: Set[str]) -> list[str] | None:
    """Those of a run that is known to be on none. None if it cannot be told."""
    suspects = [n for n in cards if n in visible and (cards[n].changed or cards[n].is_in_doubt)]
    if not suspects:
        # A script may set CUDA_VISIBLE_DEVICES for itself.
        hidden = [card for card in cards.values() if card.changed and not card.has_strangers]
        return None if visible and hidden else []
    if len({cards[name].counter or name for name in visible}) == 1:
        return suspects
    is_one_card = len({cards[name].counter or name for name in suspects}) == 1
    is_clear = any(cards[name].changed and not cards[name].has_strangers for name in suspects)
    return suspects if is_one_card and is_clear else None


def holds_device(pids: Iterable[int], devices: Set[str]) -> bool:
    """Whether any of the processes has one of these device files open. Only Linux tells."""
    for pid in pids if devices else ():
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if os.fspath(descriptor.readlink()) in devices:
                        return True
    return False
