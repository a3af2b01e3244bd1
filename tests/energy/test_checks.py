"""A card's counter and power as real ones behave, simulated: the checks must not cry wolf."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from e2am.energy.clock import SECONDS
from e2am.energy.pacing import Occasion
from e2am.energy.parts import Part
from e2am.energy.readers import Reader

STEP_SEC = 0.01


class Card(Reader):
    """Its counter ticks every 100 ms, and its power is the mean of the last second."""

    method, sampled_method, counter, cumulative = "counter", "sampled", "card", True
    loses_when_read, readings, lost_sec = True, 0, 0.0

    def __init__(self, watts, counted):
        self.true = np.concatenate([[0], np.cumsum(watts) * STEP_SEC])
        self.counted = np.concatenate([[0], np.cumsum(watts * counted) * STEP_SEC])
        self.at = 100

    def joules(self, now):
        self.readings += 1
        return self.counted[self.at // 10 * 10] - self.readings * self.lost_sec * self.true[100]

    def watts(self):
        return self.true[self.at] - self.true[self.at - 100]


def follow(watts, counted=1.0, seed=0, unread=(), occasion=Occasion.SAMPLE):
    """No reading is taken at the steps in `unread`."""
    card, random = Card(np.asarray(watts, float), counted), np.random.default_rng(seed)
    part = Part("gpu", lambda: card)
    while True:
        now, is_last = card.at * STEP_SEC, card.at + 15 > len(watts)
        why = Occasion.EXACT if is_last else occasion
        part.update({SECONDS: now, part.counter: part.read_counter(now, why)}, why)
        if is_last:
            return part, card.true[card.at] - card.true[100]
        card.at += random.integers(10, 15)
        while card.at in unread:
            card.at += 1


@given(
    st.lists(st.tuples(st.integers(30, 700), st.integers(1, 600)), min_size=1), st.integers(0, 9)
)
def test_no_pattern_of_load_fails_a_sound_counter(stretches, seed):
    watts = np.concatenate([[60] * 100, *([level] * steps for level, steps in stretches)])
    part, true = follow(watts, seed=seed)
    assert part.warnings == [] and part.joules == pytest.approx(true, abs=70)


@pytest.mark.parametrize("share", [0, 0.55, 1.6])
def test_a_late_fault_costs_nothing_of_what_was_counted_before(share):
    counted = np.concatenate([np.ones(6000), np.full(3000, share)])
    part, true = follow([300] * 9000, counted)
    assert part.method == "sampled" and part.joules == pytest.approx(true, rel=0.02)


@pytest.mark.parametrize("share", [0, 0.55, 1.6])
@pytest.mark.parametrize("unread", [range(210, 330), range(210, 700)], ids=str)
def test_a_fault_is_also_corrected_where_the_readings_had_a_gap(share, unread):
    counted = np.concatenate([np.ones(220), np.full(1280, share)])
    part, true = follow([300] * 1500, counted, unread=unread)
    assert part.method == "sampled" and part.joules == pytest.approx(true, rel=0.02)


@pytest.mark.parametrize("share_at_the_end", [1, 0])
def test_a_sound_counter_keeps_the_load_that_fell_into_a_gap(share_at_the_end):
    watts = [100] * 300 + [400] * 500 + [100] * 2200
    counted = np.concatenate([np.ones(2500), np.full(500, share_at_the_end)])
    part, true = follow(watts, counted, unread=range(290, 910))
    assert part.method == ("counter" if share_at_the_end else "sampled")
    assert part.joules == pytest.approx(true, rel=0.02)


@pytest.mark.parametrize("share", [0.72, 1.3])
def test_a_swinging_load_hides_no_steady_error_for_long(share):
    part, true = follow(([30] * 500 + [300] * 500) * 30, share)
    assert part.method == "sampled" and part.joules == pytest.approx(true, rel=0.02)


@pytest.mark.parametrize("occasion", [Occasion.SAMPLE, Occasion.EDGE])
def test_a_counter_that_loses_10_ms_at_each_reading_is_hardly_low(monkeypatch, occasion):
    monkeypatch.setattr(Card, "lost_sec", 0.01)
    part, true = follow([300] * 30000, occasion=occasion)
    assert part.method == "counter" and 0.985 * true < part.joules < 0.995 * true


def test_a_wild_power_now_and_then_is_passed_over():
    class Old(Reader):
        method, sampled_method = None, "sampled"
        readings = iter([100, 100, 0, 100, 75000, 100])

        def watts(self):
            return next(self.readings)

    part = Part("gpu", Old)
    for second in range(6):
        part.update({SECONDS: second})
    assert (part.joules, part.warnings) == (500, [])
