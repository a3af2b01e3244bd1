"""The order of a seed's runs. Whoever starts first may fill a cache, or meet a cooler machine."""

import random
from collections.abc import Sequence
from typing import TypeVar

from e2am.results.record import Record

T = TypeVar("T")


def in_turns(members: Sequence[T], seed_number: int) -> list[T]:
    """Rotated, so that each has every place equally often."""
    first = seed_number % len(members)
    return [*members[first:], *members[:first]]


def one_by_one(members: Sequence[T], seed_number: int) -> list[T]:
    """Each is first equally often. Odd seeds reverse the seed before, to cancel a steady drift."""
    if len(members) < 2:
        return list(members)
    pair, is_odd = divmod(seed_number, 2)
    first, *middle, last = in_turns(members, -2 * pair)
    random.Random(pair).shuffle(middle)
    order = [first, *middle, last]
    return order[::-1] if is_odd else order


def was_cut_between(firsts: Sequence[Record], key: str, seconds: Sequence[Record]) -> bool:
    """Whether a run of one job is still to be followed by another job, whose config_key is given.

    `firsts` and `seconds` are the two jobs' stored runs, with their controls.
    """
    ended = (run for run in seconds if run.finished or run.status == "failed")
    last_end = max((run.finished_at or "" for run in ended), default="")
    return any(
        run.status == "completed" and key in run.followed_by and (run.finished_at or "") > last_end
        for run in firsts
    )
