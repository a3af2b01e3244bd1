import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from e2am.commands import profile
from e2am.common.errors import UserError
from tests.support import fakes, planted
from tests.support.processes import all_gone, e2am, finish, python, read_until, wait_for
from tests.support.runs import ROOT, on, small

MINE = """
import os, time
import e2am

class Lever(e2am.Technique):
    lever = e2am.Lever(changes_training=False)
    work_follows = ()

    def evidence(self, training):
        return {"acted": True}

class Breaks(Lever):
    def before_step(self, training):
        print("printed")
        raise RuntimeError("no such kernel")

class Full(Lever):
    def before_step(self, training):
        raise MemoryError

class Dies(Lever):
    def before_step(self, training):
        os._exit(9)

class Hangs(Lever):
    lever = e2am.Lever(changes_training=False, starts_slowly=True)

    def before_step(self, training):
        time.sleep(1000)

class Idle(Lever):
    def evidence(self, training):
        return {"acted": False}
"""
IMPORTS = {"PYTHONPATH": str(ROOT)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["seed=0,1", "train.lr=1,2"], "these are 4. Give one value each for seed, train.lr"),
        (["train.epoch=3"], "train.epochs"),
        (["--minutes", "0"], "above 0"),
        (["--cfg"], "--cfg"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(arguments, message):
    with pytest.raises(UserError, match=message):
        profile.main(arguments)
    assert not Path("results").exists()


@pytest.mark.slow
def test_levers_that_break_are_named_and_no_run_is_stored():
    Path("mine.py").write_text(MINE)
    names = ["Breaks", "Full", "Dies", "Hangs", "Idle"]
    users = [f"+techniques.{name}._target_=mine.{name}" for name in names]
    job = small(*planted.model(), *users, "techniques.compile.backend=eager")
    # Each trial is as short as can be, and none is left out for lack of time.
    code = "import sys; from e2am import cli; from e2am.diagnose import profiler as p;"
    code += "p.STAGES_SHARE = p.TRIAL_SHARE = 1e-4; sys.exit(cli.main())"
    done = python("-c", code, "profile", "--json", "--minutes", "30", *job, env=IMPORTS)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    found = json.loads(done.stdout)
    trials = {trial["overrides"][0]: trial for trial in found["levers"]}
    expected = ["it failed", "it ran out of", "its process died", "it had not", "it did not act"]
    for name, reason in zip(names, expected, strict=True):
        assert trials[f"++{on(name)[0]}"]["reason"].startswith(reason)
    cache = trials[on("cache")[0]]
    assert cache["low"] < cache["change"] < cache["high"]
    assert [s["name"] for s in found["stages"]] == ["data", "forward", "backward", "optimizer"]
    assert [path.name for path in Path("results").rglob("*.*") if path.is_file()] == [
        "profile.html"
    ]


@pytest.mark.slow
def test_a_bad_setting_gets_one_message():
    done = e2am("profile", *small("train.lr=-1"))
    assert done.returncode == 2 and done.stderr.count("error:") == 1 and "train.lr" in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it signals a process group")
def test_ctrl_c_ends_every_trial():
    command = [sys.executable, "-m", "e2am", "profile", "--minutes=0.2", *small()]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(command, text=True, start_new_session=True, **output)
    read_until(process, "Trying")
    wait_for(lambda: len(psutil.Process(process.pid).children()) > 2)
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    status, text = finish(process)
    assert (status, text) == (
        130,
        "stopped: the profile was not finished, and nothing was written.\n",
    )
    all_gone(children)


@pytest.mark.slow
@pytest.mark.skipif(
    not (torch.version.cuda and hasattr(torch._C, "_ensureCUDADeviceGuardSet")),
    reason="the pretend card needs a recent CUDA build of torch",
)
def test_a_graphed_step_on_the_pretend_card(fake_nvml):
    job = small("device=cuda", "data.workers=0", *planted.model(), *on("cuda_graph"))
    environment = fakes.with_pretend_card(fake_nvml, "H100")
    done = e2am("profile", "--json", "--minutes=0.2", *job, env=environment)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["energy_source"].startswith("gpu:nvml_counter") and not found["estimated"]
    assert all(stage["energy_j"] > 0 for stage in found["stages"][:4])
    assert "one graph" in " ".join(found["notes"]) and found["levers"][0]["change"] is not None
