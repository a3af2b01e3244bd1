"""A pause from outside is set apart, and work never is."""

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from e2am.energy import Meter, liveness
from tests.support.processes import read_until

PAUSED = """
import json, time
from e2am.energy import EnergySettings, Meter
with Meter(EnergySettings(), ["GPU-cool"]) as meter:
    print("metering", flush=True)
    input()
    now = meter.read_cheaply().time_sec
print(json.dumps({**vars(meter.read()), "cheap_sec": now, "span": meter.span[1] - meter.span[0]}))
"""


def test_a_pause_is_left_out_of_the_time_and_of_a_counters_joules(fake_nvml):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", PAUSED], env=os.environ | fake_nvml, **pipes
    ) as run:
        read_until(run, "metering")
        run.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        run.send_signal(signal.SIGCONT)
        time.sleep(0.5)
        used = json.loads(run.communicate("\n")[0])
    assert used["paused_sec"] > 2.2 and used["cheap_sec"] <= used["time_sec"] < used["span"] - 2.1
    assert used["gpu_energy_j"] == pytest.approx(100 * used["time_sec"], abs=30)


def test_a_long_wait_for_the_gpu_at_the_end_is_no_pause():
    waits = iter([0, 1.3])
    with Meter(sync=lambda: time.sleep(next(waits, 0))) as meter:
        pass
    assert meter.read().time_sec > 1.3 and meter.read().paused_sec == 0


def test_neither_waiting_nor_a_long_call_that_holds_the_interpreter_is_a_pause():
    with Meter() as meter:
        time.sleep(1.2)
        length = 22
        while True:  # Matching holds the interpreter's lock, so no thread can take a reading.
            began, length = time.perf_counter(), length + 1
            re.fullmatch("(a+)+b", "a" * length)
            if time.perf_counter() - began > 1.1:
                break
    assert meter.read().paused_sec == 0


needs_statistics = pytest.mark.skipif(
    not Path("/proc/self/schedstat").exists(), reason="needs Linux's scheduler statistics"
)


@needs_statistics
def test_a_call_that_waits_while_it_holds_the_interpreter_is_no_pause():
    with Meter() as meter:
        ctypes.PyDLL(None).usleep(1_300_000)
    assert meter.read().time_sec > 1.3 and meter.read().paused_sec == 0


CROWDED = """
import itertools, json, os, signal, time
from e2am.energy import Meter
meter, core = Meter(), max(os.sched_getaffinity(0))
os.sched_setaffinity(0, {core})
parent, crowd = os.getpid(), []
for _ in range(9):
    crowd.append(os.fork())
    if not crowd[-1]:
        while os.getppid() == parent: pass
        os._exit(0)
with meter:
    length = 2**22
    while True:
        began, length = time.perf_counter(), length * 2
        sum(itertools.repeat(1, length))
        if time.perf_counter() - began > 1.5:
            break
    slow = meter.read().paused_sec
    print("stop me", flush=True)
    input()
print(json.dumps([slow, meter.read().paused_sec]))
"""


@pytest.mark.slow
@needs_statistics
def test_with_a_tenth_of_a_core_slow_is_not_paused_and_stopped_still_is():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CROWDED], **pipes) as run:
        read_until(run, "stop me")
        run.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        run.send_signal(signal.SIGCONT)
        slow, stopped = json.loads(run.communicate("\n")[0])
    assert slow == 0 and stopped > 1.5


def test_without_the_schedulers_statistics_the_load_explains_a_slow_call(monkeypatch):
    monkeypatch.setattr(liveness, "TASKS", Path("none"))
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(os, "getloadavg", lambda: (20, 0, 0), raising=False)
    signs = []
    for cpu_sec in (7.0, 7.3):  # A tenth of a core for 3 s.
        monkeypatch.setattr(time, "process_time", lambda cpu_sec=cpu_sec: cpu_sec)
        signs.append(liveness.signs_of_life(None))
    assert liveness.seconds_alive(*signs) >= 3 and liveness.seconds_alive(signs[1], signs[1]) == 0
