import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.runs import small


def python(*arguments, env=None, timeout=240, **options):
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, **(env or {})}
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, timeout=timeout, **options
    )


def e2am(*arguments, **options):
    return python("-m", "e2am", *arguments, **options)


def start(*overrides):
    command = [sys.executable, "-m", "e2am.train", *small(*overrides)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, text=True, start_new_session=True, **output)


def read_until(process, text, times=1):
    for line in process.stdout:
        times -= text in line
        if not times:
            return
    pytest.fail(f"never saw {text}")


def wait_for_epoch(number, runs=1):
    """A sweep shows no epochs, so this reads the runs' logs."""

    def reached():
        logs = Path("results").glob("runs/*/train.log")
        return sum(f"epoch {number}/" in path.read_text("utf-8") for path in logs) >= runs

    wait_for(reached)


def finish(process):
    """The rest of its output, once it and its children have gone."""
    output = process.stdout.read()
    process.stdout.close()
    return process.wait(60), output


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def all_gone(processes, seconds=60):
    """A zombie is gone too: whoever inherits it may be slow to collect it."""

    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    wait_for(lambda: not any(map(lives, processes)), seconds)
