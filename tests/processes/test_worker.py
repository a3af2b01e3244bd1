import os
from pathlib import Path

import pytest

from tests.support.processes import python

USERS_CODE = """
import atexit, numpy.random
from e2am.common.signals import StopRequest
from e2am.processes.worker import Worker

def job(number):
    global notes
    notes = open("notes.txt", "w")
    notes.write("never closed")
    atexit.register(print, "the job's exit")
    return number + 1, numpy.random.random()

atexit.register(print, "the parent's exit")
worker = Worker(job, 6, fork=True)
worker.wait(StopRequest())
number, draw = worker.answer()
print(worker.poll(), number, draw == numpy.random.random())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_fork_draws_and_ends_as_a_new_interpreter_would():
    result = python("-c", USERS_CODE)
    assert result.stdout.splitlines() == ["the job's exit", "0 7 False", "the parent's exit"]
    assert Path("notes.txt").read_text() == "never closed"
