"""Makes processes take turns, by suspending them from outside. They can be any commands.

A machine's speed drifts over seconds and minutes. Runs that take short turns all meet the same
drift, so it cancels in their ratios.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import psutil

from e2am.common.notes import Note
from e2am.energy.clock import ACCOUNT_VARIABLE, SECONDS, Counters
from e2am.energy.meter import open_counters
from e2am.launch.family import Family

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


class Process(Protocol):
    pid: int

    def poll(self) -> int | None: ...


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
    # The process groups that the guardian knows of.
    guarded: frozenset[int] = frozenset()
    credit: float = 0.0


class Scheduler(Generic[M]):
    """An `e2am.Meter` inside any of the processes counts that process's turns alone."""

    def __init__(self, members: Sequence[M], pace: Pace, gpus: Sequence[str | None] = ()) -> None:
        self._members, self._pace = members, pace
        self._read_counters: Callable[[], Counters] = open_counters(gpus)
        self._running: Family | None = None
        self._random = random.Random(0)

    def run(self) -> Iterator[M | None]:
        """After each turn, while all are suspended, yields the member if it has ended, or None."""
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="e2am-")))
            self._guardian = stack.enter_context(_start_guardian())
            stack.callback(
                signal.signal, signal.SIGTSTP, signal.signal(signal.SIGTSTP, self._pause)
            )
            now = self._read_counters()
            seats = [
                Seat(member, Note(folder / str(number)), now, dict.fromkeys(now, 0.0))
                for number, member in enumerate(self._members)
            ]
            while seats:
                for seat, seconds in self.next_round(seats):
                    ended = self._give_turn(seat, seconds)
                    if ended:
                        seats.remove(seat)
                    yield seat.member if ended else None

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
            earlier_pids = set(psutil.pids())
            seat.process = seat.member.start({ACCOUNT_VARIABLE: str(seat.account.path)})
            seat.family = Family(seat.process.pid, earlier_pids)
            self._guard(seat, seat.family.groups)
        process, family = seat.process, seat.family
        self._running = family
        family.resume()
        while process.poll() is None and (left := now[SECONDS] + seconds - time.perf_counter()) > 0:
            time.sleep(min(left, _POLL_SEC))
        self._running = None
        seat.account.write({})
        if process.poll() is None:
            family.suspend()
            self._guard(seat, family.groups)
        stopped_at = time.perf_counter()
        time.sleep(self._pace.drain_sec)
        seat.left_at = self._read_counters() | {SECONDS: stopped_at}
        if process.poll() is None:
            return False
        family.kill()  # Whatever it left behind.
        self._guard(seat, [])
        return True

    def _guard(self, seat: Seat[M], groups: list[int]) -> None:
        assert self._guardian.stdin
        known, seat.guarded = seat.guarded, frozenset(groups)
        with suppress(BrokenPipeError):
            for number in [*(seat.guarded - known), *(-group for group in known - seat.guarded)]:
                self._guardian.stdin.write(b"%d\n" % number)

    def _pause(self, *_: object) -> None:
        """Ctrl-Z reaches the terminal's own process group alone."""
        if self._running:
            self._running.suspend()
        os.kill(os.getpid(), signal.SIGSTOP)
        if self._running:
            self._running.resume()


def _start_guardian() -> subprocess.Popen:
    command = [sys.executable, str(Path(__file__).with_name("guardian.py"))]
    guardian = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
    assert guardian.stdin
    # A fork that held this end open would hide this process's death from the guardian.
    os.register_at_fork(after_in_child=guardian.stdin.close)
    return guardian


def alone(member: M) -> Iterator[M | None]:
    """Like `Scheduler.run`, for one that takes no turns."""
    process = member.start({})
    while process.poll() is None:
        time.sleep(_POLL_SEC / 2)
        yield None
    yield member


def shuffle_for_seed(jobs: list, seed_number: int) -> None:
    """Without turns: each odd seed reverses the previous one's order, to cancel a steady drift."""
    random.Random(seed_number // 2).shuffle(jobs)
    if seed_number % 2:
        jobs.reverse()
