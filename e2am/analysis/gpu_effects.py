"""How far a difference in the GPU's state could have moved a comparison's energy.

What a variant does to the card belongs to the variant: its utilisation, the heat of its power,
a clock that drops for want of work, and the clock at which it fills a power cap that both have.
Only the rest counts. The sizes are assumptions, which no real card has checked.
"""

import math
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

from e2am.analysis.pairing import Match, Seed, Timing
from e2am.energy.gpu_state import GpuState
from e2am.results.record import Record

# A warmer chip leaks more. It forgets the temperature that it began with in about this long.
ENERGY_PER_DEGREE, COOLING_SEC = 0.004, 60.0
# A card rises above this temperature at most in proportion to its power.
AMBIENT_C = 25.0
# What throttling is taken to cost while it lasts, where the clock does not show it.
UNSEEN_SLOWDOWN = 0.3
# Equal runs differ by this much.
USUAL_DEGREES, USUAL_CLOCK_GAP, USUAL_WATTS = 2.0, 0.02, 3.0
# A smaller share of the time, or difference in utilisation, is taken as none.
MIN_SHARE = 0.1


class GpuEffect(NamedTuple):
    """How much it may have added to the log-ratio of energy, and how much taken away."""

    added: float
    saved: float

    def toward(self, log_change: float) -> float:
        return self.added if log_change > 0 else self.saved


class _Card(NamedTuple):
    state: GpuState
    watts: float | None
    seconds: float


def gpu_effect(matches: dict[Seed, Match]) -> GpuEffect:
    def by_seed(gap: Callable[[_Card, _Card], float]) -> list[float]:
        return [_over_steps(match, gap) for match in matches.values()] or [0.0]

    warmth = _beyond(fmean(by_seed(_unexplained_degrees)), USUAL_DEGREES) * ENERGY_PER_DEGREE
    # It counts either way: a slower card takes longer, but at less power.
    clock = abs(_beyond(fmean(by_seed(_unexplained_slowdown)), USUAL_CLOCK_GAP))
    # One reading may catch a card before it has gone to sleep, so every seed must show the gap.
    idle = by_seed(_extra_idle_share)
    return GpuEffect(
        added=clock + max(warmth, 0) + max(min(idle), 0),
        saved=clock + max(-warmth, 0) + max(-max(idle), 0),
    )


def _over_steps(match: Match, gap: Callable[[_Card, _Card], float]) -> float:
    def between(a: Record, b: Record) -> float:
        ours, theirs = _card(a), _card(b)
        # Where the model of card differs, that is what is being compared.
        is_same_model = a.hardware.get("gpu") == b.hardware.get("gpu")
        return gap(ours, theirs) if ours and theirs and is_same_model else 0.0

    # Runs that took turns met the same card, so any difference is of their making.
    if match.timing in (Timing.SAME_TURNS, Timing.LINKED_TURNS):
        return 0.0
    return sum(fmean(between(a.record, b.record) for a, b in step) for step in match.steps)


def _card(record: Record) -> _Card | None:
    joules, seconds = record.totals.gpu_energy_j, record.totals.total_time_sec
    if not (record.gpu_state and seconds):
        return None
    return _Card(record.gpu_state, joules and joules / seconds, seconds)


def _beyond(value: float, usual: float) -> float:
    return math.copysign(max(abs(value) - usual, 0), value)


def _unexplained_degrees(a: _Card, b: _Card) -> float:
    """By how much `a` was warmer, for other reasons than its power."""
    gaps = [0.0]
    if a.state.start_temperature_c is not None and b.state.start_temperature_c is not None:
        lengths = min(a.seconds, b.seconds) / COOLING_SEC
        lasting = -math.expm1(-lengths) / lengths
        gaps.append((a.state.start_temperature_c - b.state.start_temperature_c) * lasting)
    if a.state.temperature_c is not None and b.state.temperature_c is not None:
        rise = max((a.state.temperature_c + b.state.temperature_c) / 2 - AMBIENT_C, 0)
        from_power = rise * math.log(a.watts / b.watts) if a.watts and b.watts else 0.0
        gap = a.state.temperature_c - b.state.temperature_c
        # Fans may take away any part of what the power would add.
        gaps.append(gap - min(max(gap, min(from_power, 0)), max(from_power, 0)))
    return max(gaps, key=abs)


def _unexplained_slowdown(a: _Card, b: _Card) -> float:
    """By how much `a` was slower, as a log-ratio."""
    ours, theirs = a.state, b.state
    if not (ours.clock_mhz and theirs.clock_mhz):
        return UNSEEN_SLOWDOWN * _gap(ours.throttled_share, theirs.throttled_share)
    slower, faster = sorted((a, b), key=lambda card: card.state.clock_mhz or 0)
    is_its_doing = _filled_the_cap(slower, faster) or _lacked_work(slower.state, faster.state)
    by_clock = 0.0 if is_its_doing else math.log(theirs.clock_mhz / ours.clock_mhz)
    unseen = UNSEEN_SLOWDOWN * _gap(ours.hardware_slowdown_share, theirs.hardware_slowdown_share)
    return max(by_clock, unseen, key=abs)


def _filled_the_cap(slower: _Card, faster: _Card) -> bool:
    """Whether its work took it to a cap that the other had too, and either met or did less."""
    ours, theirs = slower.state, faster.state
    is_same_cap = math.isclose(
        ours.power_limit_watts or 0, theirs.power_limit_watts or 0, rel_tol=0.01
    )
    other_causes = (ours.thermal_share or 0) + (ours.hardware_slowdown_share or 0)
    if not is_same_cap or (ours.power_cap_share or 0) < MIN_SHARE or other_causes >= MIN_SHARE:
        return False
    is_more_used = _gap(ours.utilization, theirs.utilization) >= MIN_SHARE
    draws_more = _gap(slower.watts, faster.watts) > USUAL_WATTS
    return (theirs.power_cap_share or 0) >= MIN_SHARE or is_more_used or draws_more


def _lacked_work(slower: GpuState, faster: GpuState) -> bool:
    is_less_used = _gap(faster.utilization, slower.utilization) >= MIN_SHARE
    return is_less_used and (slower.throttled_share or 0) < MIN_SHARE


def _extra_idle_share(a: _Card, b: _Card) -> float:
    extra = _beyond(_gap(a.state.idle_watts, b.state.idle_watts), USUAL_WATTS)
    return extra / b.watts if b.watts else 0.0


def _gap(a: float | None, b: float | None) -> float:
    return 0.0 if a is None or b is None else a - b
