"""As on Windows and macOS, where no process is a fork of another."""

import json
from pathlib import Path

import pytest

from e2am.results.store import Store
from tests.support.processes import python
from tests.support.runs import ROOT, small

LOADER = f"""
import gc, json, multiprocessing, os, sys
sys.path.insert(0, {str(ROOT)!r})
from e2am.data.scratch import Scratch
from tests.support import runs

def read(scratch, answers):
    answers.put(bytes(scratch.read(2, 5)))

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    scratch, answers = Scratch(ram_bytes=0), multiprocessing.Queue()
    scratch.append(b"abcdefg")
    multiprocessing.Process(target=read, args=(scratch.seal(), answers)).start()
    assert answers.get() == b"cde"
    multiprocessing.active_children()[0].join()
    alone = runs.train("data.workers=0")
    costs = []
    for more in ([], runs.on("cache")):
        before = sum(os.times()[:4])
        record = runs.train("data.workers=2", *more)
        gc.collect()
        costs.append([record.totals.cpu_time_sec, sum(os.times()[:4]) - before])
        assert runs.same_weights(runs.weights(record), runs.weights(alone))
    print(json.dumps(costs))
"""


@pytest.mark.slow
def test_the_workers_imports_lie_outside_the_window():
    Path("loader.py").write_text(LOADER)
    result = python("loader.py")
    assert result.returncode == 0, result.stderr
    for in_window, in_all in json.loads(result.stdout):
        assert in_window < 0.5 * in_all


# On Windows, a signal from another process, or from os.kill, ends it on the spot.
WINDOWS = """
import os, signal
del signal.pthread_kill
kill = os.kill
os.kill = lambda pid, number: kill(pid, signal.SIGKILL if number == signal.SIGTERM else number)
"""
STOPPED = """
import sys, time
from pathlib import Path
from e2am.common.signals import StopRequest
from e2am.overrides import compose
from e2am.launch import tasks
from e2am.processes.worker import Worker

worker = Worker(tasks.train, *compose.requests([sys.argv[1:]]))
while worker.poll() is None and not list(Path().glob("results/runs/*/epochs.csv")):
    time.sleep(0.05)
stop = StopRequest()
stop.number = 2
worker.wait(stop)
print(type(worker.answer()).__name__)
"""


@pytest.mark.slow
def test_a_job_is_stopped_without_a_signal_from_outside_and_saves():
    Path("sitecustomize.py").write_text(WINDOWS)
    result = python("-c", STOPPED, *small("train.epochs=999"), env={"PYTHONPATH": str(Path.cwd())})
    assert result.stdout == "Interrupted\n", result.stderr
    (record,) = Store("results").records()
    assert (
        record.status == "interrupted" and (Store("results").folder(record) / "resume.pt").exists()
    )
