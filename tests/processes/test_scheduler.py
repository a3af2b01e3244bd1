"""The scheduler, on plain commands."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from e2am.processes import scheduler
from tests.support import turn_takers
from tests.support.processes import all_gone, python, read_until, wait_for

pytestmark = pytest.mark.skipif(not scheduler.AVAILABLE, reason="suspends processes")


def test_each_is_billed_for_its_own_turns_and_the_bills_add_up_to_the_counter(fake_nvml):
    turn_takers.make_packages(2)

    def counter_j():
        return sum(int(path.read_text()) for path in Path("rapl").rglob("energy_uj")) / 1e6

    before = counter_j()
    result = python(turn_takers.__file__, "schedule", "draws:0:30", "draws:1:90", env=fake_nvml)
    assert result.returncode == 0, result.stderr
    bills = [json.loads(Path(f"{number}.json").read_text()) for number in (0, 1)]
    for bill, watts in zip(bills, (30, 90), strict=True):
        assert bill["source"] == "gpu:nvml_counter+cpu:rapl+ram:estimated"
        assert bill["drawn_j"] == pytest.approx(watts, rel=0.05)
        assert bill["cpu_energy_j"] == pytest.approx(bill["drawn_j"], rel=1e-3)
        assert bill["gpu_energy_j"] == pytest.approx(bill["drawn_j"], rel=1e-3)
        assert bill["sampled_watts"] == pytest.approx(100)
        assert bill["paused_sec"] == 0
    for part in ("cpu_energy_j", "gpu_energy_j"):
        assert sum(bill[part] for bill in bills) == pytest.approx(counter_j() - before, rel=1e-3)
    # They did overlap, or the above would prove nothing.
    assert min(bill["wall_sec"] - bill["time_sec"] for bill in bills) > 0.1


@pytest.mark.slow
def test_freezing_and_continuing_every_process_is_subtracted_once(fake_nvml):
    turn_takers.make_packages(2)
    counters = sorted(Path("rapl").rglob("energy_uj"))
    before = [path.read_text() for path in counters]
    command = [sys.executable, turn_takers.__file__, "schedule", "draws:0:30", "draws:1:90"]
    with subprocess.Popen(
        command, env=os.environ | fake_nvml, stdout=subprocess.DEVNULL
    ) as process:
        wait_for(
            lambda: all(p.read_text() != text for p, text in zip(counters, before, strict=True))
        )
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
        for process in family:
            process.suspend()
        time.sleep(2)
        for process in reversed(family):
            process.resume()
    for number in (0, 1):
        assert json.loads(Path(f"{number}.json").read_text())["time_sec"] > 0.3


@pytest.fixture
def sleepers():
    """A scheduler of three commands with children of their own, and all of its processes."""
    command = [sys.executable, turn_takers.__file__, "schedule", *["sleeps"] * 3]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        read_until(process, "turn", times=9)
        yield process, psutil.Process(process.pid).children(recursive=True)
        process.kill()


def awake(family):
    commands = (process for process in family if process.name() in ("sh", "sleep"))
    return {os.getpgid(p.pid) for p in commands if p.status() != psutil.STATUS_STOPPED}


@pytest.mark.parametrize("seed", range(2))
def test_nothing_is_left_when_the_scheduler_is_killed(sleepers, seed):
    process, family = sleepers
    assert len(family) >= 7
    time.sleep(random.Random(seed).uniform(0, 0.3))
    os.killpg(process.pid, signal.SIGKILL)
    all_gone(family, 20)


def test_ctrl_z_suspends_them_all_until_they_are_continued(sleepers):
    process, family = sleepers
    process.send_signal(signal.SIGTSTP)
    wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, 20)
    wait_for(lambda: not awake(family), 20)
    process.send_signal(signal.SIGCONT)
    wait_for(lambda: len(awake(family)) == 1, 20)


def test_the_time_is_shared_so_that_all_end_together():
    members = [SimpleNamespace(seconds_left=lambda left=left: left) for left in (998, 498, 0, None)]
    states = [scheduler.TurnState(member, None, {}, {}) for member in members]
    rounds = scheduler.Scheduler(members, scheduler.CPU_PACE)
    orders = [
        tuple(states.index(state) for state, _ in rounds.next_round(states)) for _ in range(1000)
    ]
    turns = Counter(number for order in orders for number in order)
    assert [turns[number] for number in range(4)] == pytest.approx([1000, 500, 20, 1000], abs=1)
    assert len({order for order in orders if sorted(order) == [0, 1, 3]}) == 6
