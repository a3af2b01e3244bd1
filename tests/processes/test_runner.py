"""The runner of a group, on members that are neither jobs nor commands."""

import pytest

from e2am.processes import scheduler
from tests.support.processes import python

GROUP = """
import os, sys, time
from functools import partial
from e2am.common.signals import StopRequest
from e2am.energy.clock import ACCOUNT_VARIABLE
from e2am.processes.dashboard import Dashboard
from e2am.processes.runner import Member, run_group

def work(name):
    print("in turns" if ACCOUNT_VARIABLE in os.environ else "alone")
    if name == "endless":
        time.sleep(600)
    return name + os.environ["MARK"]

class Call(Member):
    def task(self, progress_file):
        return partial(work, self.name)

def conclude(member, status, answer):
    print(member.name, status, answer)
    members[-1].cancelled = True

members = [Call(name, True, {"MARK": "!"}) for name in sys.argv[1:]]
with Dashboard(len(members)) as dashboard:
    run_group(members, conclude, StopRequest(), dashboard)
print(dashboard.done, "done")
"""

pytestmark = pytest.mark.skipif(not scheduler.AVAILABLE, reason="forks and suspends processes")


def test_one_member_runs_alone():
    assert python("-c", GROUP, "a").stdout.splitlines() == ["alone", "a 0 a!", "1 done"]


def test_several_take_turns_and_one_can_be_cancelled():
    lines = python("-c", GROUP, "a", "endless").stdout.splitlines()
    assert lines.index("a: in turns") < lines.index("a 0 a!")
    assert lines[-2:] == ["endless -15 None", "2 done"]
