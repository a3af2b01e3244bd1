"""A pause from outside is set apart, and work never is."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from e2am.energy import Meter
from tests.support.processes import read_until

PAUSED = """
import json, time
from e2am.energy import EnergySettings, Meter
with Meter(EnergySettings(), ["GPU-cool"]) as meter:
    print("metering", flush=True)
    input()
    now = meter.read_cheaply().time_sec
print(json.dumps({**vars(meter.read()), "cheap_sec": now}))
"""


def test_a_pause_is_left_out_of_the_time_and_of_a_counters_joules(fake_nvml):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", PAUSED], env=os.environ | fake_nvml, **pipes
    ) as run:
        read_until(run, "metering")
        began = time.perf_counter()
        run.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        run.send_signal(signal.SIGCONT)
        time.sleep(0.5)
        used = json.loads(run.communicate("\n")[0])
        outside = time.perf_counter() - began
    assert used["paused_sec"] > 2.4 and used["cheap_sec"] <= used["time_sec"] < outside - 2.3
    assert used["gpu_energy_j"] == pytest.approx(100 * used["time_sec"], abs=25)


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
