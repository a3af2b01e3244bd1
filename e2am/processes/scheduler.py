"""Makes processes take turns, by suspending them from outside. They can be any commands.

A machine's speed drifts over seconds and minutes. Runs that take short turns all meet the same
drift, so it cancels in their ratios.
"""

import random
import signal
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from e2am.common.notes import Note
from e2am.energy.clock import ACCOUNT_VARIABLE, SECONDS, Counters
from e2am.energy.meter import open_counters
from e2am.processes.custody import Custody, Process
from e2am.processes.family import Family

AVAILABLE = hasattr(signal, "SIGSTOP")
# However far ahead a process is, it takes this share of the rounds.
MIN_SHARE = 0.02
# Added to each one's time left, so that the rough guesses near the end count for little.
SETTLING_SEC = 2.0
_POLL_SEC = 0.1


@dataclass(frozen=True)
class Pace:
    turn_sec: float
    # After a turn, the time for queued work to end. Its joules go to that turn.
    drain_sec: float = 0.0


CPU_PACE = Pace(0.1)
# NVML's counter ticks every 100 ms, and kernels outlive a suspension.
GPU_PACE = Pace(5.0, drain_sec=0.25)


class Member(Protocol):
    def start(self, environment: dict[str, str]) -> Process:
        """Start it as the leader of a process group, with these variables added."""

    def seconds_left(self) -> float | None:
        """Of its own time, if it can tell."""


M = TypeVar("M", bound=Member)


@dataclass(eq=False)
class Seat(Generic[M]):
    member: M
    account: Note
    # The counters as its last turn ended, and how far they have moved outside its turns.
    left_at: Counters
    away: Counters
    process: Process | None = None
    family: Family | None = None
    credit: float = 0.0


class Scheduler(Generic[M]):
    """They start in the order given. An `e2am.Meter` in any of them counts its turns alone."""

    def __init__(self, members: Sequence[M], pace: Pace, gpus: Sequence[str | None] = ()) -> None:
        self._members, self._pace = members, pace
        self._read_counters: Callable[[], Counters] = open_counters(gpus)
        # The same for every seed, so that rotating the members also rotates who is ahead.
        self._random = random.Random(0)

    def run(self, head_start_sec: float = 0.0) -> Generator[M | None, None, None]:
        """After each turn, while all are suspended, yields the member if it has ended, or None.

        The first member's first turn is longer by `head_start_sec`.
        """
        with tempfile.TemporaryDirectory(prefix="e2am-") as folder, Custody() as self._custody:
            now = self._read_counters()
            seats = [
                Seat(member, Note(Path(folder, str(number))), now, dict.fromkeys(now, 0.0))
                for number, member in enumerate(self._members)
            ]
            playing = [(seat, self._pace.turn_sec) for seat in seats]
            playing[0] = seats[0], self._pace.turn_sec + head_start_sec
            while seats:
                for seat, seconds in playing:
                    ended = self._give_turn(seat, seconds)
                    if ended:
                        seats.remove(seat)
                    yield seat.member if ended else None
                playing = self.next_round(seats)

    def next_round(self, seats: list[Seat[M]]) -> list[tuple[Seat[M], float]]:
        """Those with less left to do sit some rounds out, so that all end together."""
        left = [seat.member.seconds_left() for seat in seats]
        longest = max((seconds for seconds in left if seconds is not None), default=0.0)
        playing = []
        for seat, seconds in zip(seats, left, strict=True):
            share = 1.0 if seconds is None else (seconds + SETTLING_SEC) / (longest + SETTLING_SEC)
            seat.credit += max(share, MIN_SHARE)
            if seat.credit >= 1:
                seat.credit -= 1
                playing.append((seat, self._pace.turn_sec))
        self._random.shuffle(playing)
        return playing

    def _give_turn(self, seat: Seat[M], seconds: float) -> bool:
        """Whether the process has ended."""
        now = self._read_counters()
        seat.away = {
            name: away + now[name] - seat.left_at[name]
            for name, away in seat.away.items()
            if name in now and name in seat.left_at
        }
        seat.account.write({"away": seat.away, "group_size": len(self._members)})
        if seat.process is None or seat.family is None:
            environment = {ACCOUNT_VARIABLE: str(seat.account.path)}
            seat.process, seat.family = self._custody.start(seat.member.start, environment)
        process, family = seat.process, seat.family
        self._custody.running = family
        family.resume()
        while process.poll() is None and (left := now[SECONDS] + seconds - time.perf_counter()) > 0:
            time.sleep(min(left, _POLL_SEC))
        self._custody.running = None
        seat.account.write({})
        if process.poll() is None:
            family.suspend()
            self._custody.guard(family)
        stopped_at = time.perf_counter()
        time.sleep(self._pace.drain_sec)
        seat.left_at = self._read_counters() | {SECONDS: stopped_at}
        if process.poll() is None:
            return False
        self._custody.end(family)
        return True


def alone(member: M) -> Iterator[M | None]:
    """Like `Scheduler.run`, for one that takes no turns and stays in this process's group."""
    process = member.start({})
    while process.poll() is None:
        time.sleep(_POLL_SEC / 2)
        yield None
    yield member


def alone_in_custody(member: M) -> Generator[M | None, None, None]:
    """The same for one that leads a process group, which the terminal's signals would miss."""
    if not AVAILABLE:
        yield from alone(member)
        return
    with Custody() as custody:
        process, family = custody.start(member.start, {})
        custody.running = family
        while process.poll() is None:
            time.sleep(_POLL_SEC)
            family.find_groups()
            custody.guard(family)
            yield None
        custody.running = None
        custody.end(family)
    yield member
