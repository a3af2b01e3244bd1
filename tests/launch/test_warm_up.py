import itertools
import time
from types import SimpleNamespace

import pytest

from e2am.common.signals import StopRequest
from e2am.launch import warm_up
from e2am.processes.worker import FORKS


@pytest.mark.parametrize(
    ("temperature_c", "seconds"),
    [
        (lambda now: 60, 5),
        (lambda now: min(30 + 2 * now, 50), 15),
        (lambda now: 30 + now, 30),
        (lambda now: None, 30),
    ],
    ids=["warm", "levels off", "keeps rising", "tells nothing"],
)
def test_it_works_until_the_temperature_is_steady_or_its_time_is_up(
    monkeypatch, temperature_c, seconds
):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(warm_up, "time", SimpleNamespace(monotonic=lambda: clock.now))
    steps = (setattr(clock, "now", second) for second in itertools.count())
    warm_up.work_until_steady(steps, lambda: temperature_c(clock.now))
    assert clock.now == seconds


def hang(_):
    time.sleep(600)


def fail(_):
    raise RuntimeError("out of memory")


@pytest.mark.skipif(not FORKS, reason="only a fork has this module's functions")
@pytest.mark.parametrize(("work", "signal_number"), [(hang, None), (fail, None), (hang, 2)])
def test_a_warm_up_that_hangs_fails_or_is_stopped_ends(monkeypatch, caplog, work, signal_number):
    monkeypatch.setattr(warm_up, "_train_until_warm", work)
    monkeypatch.setattr(warm_up, "SPARE_SEC", 600 if signal_number else -warm_up.MAX_SEC + 0.2)
    stop = StopRequest()
    stop.number = signal_number
    warm_up.warm_up(SimpleNamespace(request=None), stop, fork=True)
    assert ("may meet a cold GPU" in caplog.text) == (not signal_number)
