"""Makes processes take turns, by suspending them from outside. They can be any commands.

A machine's speed drifts over seconds and minutes. Runs that take short turns all meet the same
drift, so it cancels in their ratios.
"""

import random
import signal
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from e2am.common.shared_dict import SharedDict
from e2am.energy.clock import ACCOUNT_VARIABLE, SECONDS, Counters
from e2am.energy.meter import open_counters
from e2am.processes.custody import Custody
from e2am.processes.family import Family, Process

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


class Schedulable(Protocol):
    def start(self, environment: dict[str, str]) -> Process:
        """Start it as the leader of a process group, with these variables added."""

    def seconds_left(self) -> float | None:
        """Counting its turns alone, if it can tell."""


M = TypeVar("M", bound=Schedulable)


@dataclass(eq=False)
class TurnState(Generic[M]):
    member: M
    account: SharedDict
    # The counters as its last turn ended, and how far they have moved outside its turns.
    left_at: Counters
    away: Counters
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
            zeros = dict.fromkeys(now, 0.0)
            states = [
                TurnState(member, SharedDict(Path(folder, str(number))), now, zeros)
                for number, member in enumerate(self._members)
            ]
            turns = [(state, self._pace.turn_sec) for state in states]
            turns[0] = states[0], self._pace.turn_sec + head_start_sec
            while states:
                for state, seconds in turns:
                    ended = self._give_turn(state, seconds)
                    if ended:
                        states.remove(state)
                    yield state.member if ended else None
                turns = self.next_round(states)

    def next_round(self, states: list[TurnState[M]]) -> list[tuple[TurnState[M], float]]:
        """Those with less left to do sit some rounds out, so that all end together."""
        left = [state.member.seconds_left() for state in states]
        longest = max((seconds for seconds in left if seconds is not None), default=0.0)
        turns = []
        for state, seconds in zip(states, left, strict=True):
            share = 1.0 if seconds is None else (seconds + SETTLING_SEC) / (longest + SETTLING_SEC)
            state.credit += max(share, MIN_SHARE)
            if state.credit >= 1:
                state.credit -= 1
                turns.append((state, self._pace.turn_sec))
        self._random.shuffle(turns)
        return turns

    def _give_turn(self, state: TurnState[M], seconds: float) -> bool:
        """Whether the process has ended."""
        now = self._read_counters()
        state.away = {
            name: away + now[name] - state.left_at[name]
            for name, away in state.away.items()
            if name in now and name in state.left_at
        }
        state.account.write({"away": state.away, "group_size": len(self._members)})
        if state.family is None:
            state.family = Family(state.member.start, {ACCOUNT_VARIABLE: str(state.account.path)})
            self._custody.guard(state.family)
        process, family = state.family.leader, state.family
        self._custody.running = family
        family.resume()
        while process.poll() is None and (left := now[SECONDS] + seconds - time.perf_counter()) > 0:
            time.sleep(min(left, _POLL_SEC))
        self._custody.running = None
        state.account.write({})
        if process.poll() is None:
            family.suspend()
            self._custody.guard(family)
        stopped_at = time.perf_counter()
        time.sleep(self._pace.drain_sec)
        state.left_at = self._read_counters() | {SECONDS: stopped_at}
        if process.poll() is None:
            return False
        self._custody.end(family)
        return True


def alone(member: M, in_custody: bool) -> Generator[M | None, None, None]:
    """Like `Scheduler.run`, for one that takes no turns.

    `in_custody` is for one that leads a process group, which the terminal's signals would miss.
    """
    if in_custody and AVAILABLE:
        with Custody() as custody:
            custody.running = family = Family(member.start, {})
            while family.leader.poll() is None:
                family.find_groups()
                custody.guard(family)
                time.sleep(_POLL_SEC)
                yield None
            custody.running = None
            custody.end(family)
    else:
        process = member.start({})
        while process.poll() is None:
            time.sleep(_POLL_SEC / 2)
            yield None
    yield member
