"""The CUDA path, on a pretend card."""

import getpass
import json
import platform
import re
import statistics
import tarfile
from pathlib import Path

import pytest
import torch

from tests.support import fakes
from tests.support.processes import python
from tests.support.runs import ROOT, small

pytestmark = pytest.mark.skipif(
    not (torch.version.cuda and hasattr(torch._C, "_ensureCUDADeviceGuardSet")),
    reason="the pretend card needs a recent CUDA build of torch",
)


BENCHMARKS = ROOT / "experiments/benchmarks"
TINY = small("device=cuda", "data.workers=0", "data.train_limit=32", "train.epochs=1")


def check(fake_nvml, *arguments):
    """Its result, each step's status, and its summary."""
    environment = fakes.with_pretend_card(fake_nvml, "H100")
    script = BENCHMARKS / "gpu_check.py"
    result = python(script, "--out", "out", *arguments, env=environment, timeout=900)
    assert "Traceback" not in result.stderr, result.stderr
    summary = Path("out/gpu-check.txt").read_text("utf-8")
    assert summary in result.stdout
    assert "/" not in summary and "GPU-hot" not in summary
    assert not {platform.node(), getpass.getuser()} & set(re.findall(r"[\w.-]+", summary))
    statuses = {name: step["status"] for name, step in json.loads(packed("steps.json")).items()}
    return result, statuses, summary


def packed(name):
    with tarfile.open("out/gpu-check.tar.gz") as archive:
        return archive.extractfile(f"gpu-check/{name}").read().decode()


@pytest.mark.slow
def test_the_check_of_a_real_card_goes_on_after_a_failure_and_packs_everything(fake_nvml):
    steps = ["--only", "doctor", "engine", "twins_in_turns", "--time-scale", "4"]
    # The steps' costs are asked of a model that does not exist.
    result, statuses, summary = check(fake_nvml, *steps, "--model", "/home/ada/net", *TINY)
    assert result.returncode == 1 and list(statuses.values()) == [0, 1, 0, 0]
    card = json.loads(packed("doctor.out"))["sources"][0]
    assert card["counter_and_power_agree"] and card["tick_ms"] == pytest.approx(100, abs=30)
    assert card["busy_watts"] == pytest.approx(300, rel=0.1)
    assert packed("twins_in_turns/results.csv").count("gpu:nvml_counter") == 4
    assert packed("twins_in_turns.err").count("Warming the GPU") == 1
    assert summary.count("FAILED: UserError") == 12 and "ada" not in summary
    assert "Reading the counter: loses nothing" in summary
    assert "At full load: utilisation 2%, 50 °C" in summary
    assert "twins_in_turns: 4 runs" in summary and "50 °C at the start" in summary
    assert summary.endswith("3 of 4 steps passed. Failed: engine (1).\n")


@pytest.mark.slow
def test_the_check_ends_steps_that_are_out_of_time_and_still_sums_up(fake_nvml):
    result, statuses, summary = check(fake_nvml, "--time-scale", "0", *TINY)
    assert result.returncode == 1 and list(statuses.values()) == ["out of time"] * 8
    assert summary.startswith("0 of 8 steps passed. Failed: doctor (out of time), graph")


@pytest.mark.slow
def test_each_way_of_making_a_step_is_measured(fake_nvml):
    environment = fakes.with_pretend_card(fake_nvml, "T4")
    script = BENCHMARKS / "step_cost.py"
    result = python(script, "--seconds=0.5", *TINY, env=environment, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = list(map(json.loads, result.stdout.splitlines()))
    ways = [f"{engine} {way}" for engine in ("stock", "fast") for way in ("eager", "graphed")]
    expected = [(precision, way) for precision in ("float16", "float32") for way in ways]
    assert [(row["precision"], row["way"]) for row in rows] == expected
    watts = [1000 * row["joules"] / row["ms"] for row in rows]
    assert statistics.median(watts) == pytest.approx(300, rel=0.2)


COMPILED_ON_THE_CPU = """
import sys, torch
sys.path.insert(0, sys.argv.pop(1))
import step_cost
step_cost.devices.choose = lambda *_: torch.device("cpu")
step_cost.devices.metered = lambda _: (["GPU-cool"], lambda: None)
step_cost.precisions = lambda _: {"float32": [], "tf32": []}
sys.exit(step_cost.main())
"""


@pytest.mark.slow
def test_a_compiled_step_is_measured_while_there_is_time(fake_nvml):
    """The pretend card has no compiler."""
    flags = ["--compile", "--limit=0", "--seconds=0.5", "techniques.compile.backend=eager"]
    result = python(
        "-c", COMPILED_ON_THE_CPU, BENCHMARKS, *flags, *TINY, env=fake_nvml, timeout=900
    )
    assert result.returncode == 0, result.stdout + result.stderr
    measured, left = map(json.loads, result.stdout.splitlines())
    assert measured["way"] == "torch.compile" and measured["joules"] > 0
    assert left["skipped"] == "no time was left"


@pytest.mark.slow
def test_a_sweep_warms_the_card_only_if_a_run_is_left(fake_nvml):
    environment = fakes.with_pretend_card(fake_nvml, "T4")
    sweep = ["-m", "e2am", "train", "-m", *TINY]
    first, again = (python(*sweep, env=environment, timeout=900) for _ in range(2))
    assert first.returncode == again.returncode == 0, first.stderr + again.stderr
    assert "Warming the GPU" in first.stderr and "did not finish" not in first.stderr
    assert "Warming" not in again.stderr and len(list(Path("results/runs").iterdir())) == 1


@pytest.mark.slow
@pytest.mark.parametrize("card", fakes.CAPABILITIES)
def test_every_gpu_test(fake_nvml, card):
    tests = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/integration/test_gpu.py"]
    result = python(*tests, env=fakes.with_pretend_card(fake_nvml, card), cwd=ROOT, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 30
