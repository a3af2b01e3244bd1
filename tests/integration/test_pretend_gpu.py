"""The CUDA path, on a pretend card."""

import json
import re
import tarfile

import pytest
import torch

from tests.support import fakes
from tests.support.processes import python
from tests.support.runs import ROOT, small

pytestmark = pytest.mark.skipif(
    not (torch.version.cuda and hasattr(torch._C, "_ensureCUDADeviceGuardSet")),
    reason="the pretend card needs a recent CUDA build of torch",
)


@pytest.mark.slow
def test_the_check_of_a_real_card_goes_on_after_a_failure_and_packs_everything(fake_nvml):
    script = ROOT / "experiments/benchmarks/gpu_check.py"
    steps = ["--only", "doctor", "engine", "twins_in_turns", "--time-scale", "4", "--out", "out"]
    # The engine's benchmark is given a model that does not exist.
    settings = ["--model", "none", *small("device=cuda", "data.workers=0")]
    environment = fakes.with_pretend_card(fake_nvml, "H100")
    result = python(script, *steps, *settings, env=environment, timeout=900)
    assert result.returncode == 1, result.stdout + result.stderr
    with tarfile.open("out/gpu-check.tar.gz") as archive:
        outcomes = json.load(archive.extractfile("gpu-check/steps.json"))
        doctor = json.load(archive.extractfile("gpu-check/doctor.out"))
        table = archive.extractfile("gpu-check/twins_in_turns/results.csv").read().decode()
    assert [step["status"] for step in outcomes.values()] == [0, 1, 0, 0]
    card = doctor["sources"][0]
    assert card["counter_and_power_agree"] and card["tick_ms"] == pytest.approx(100, abs=30)
    assert card["busy_watts"] == pytest.approx(300, rel=0.1)
    assert table.count("gpu:nvml_counter") == 4


@pytest.mark.slow
@pytest.mark.parametrize("card", fakes.CAPABILITIES)
def test_every_gpu_test(fake_nvml, card):
    tests = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/integration/test_gpu.py"]
    result = python(*tests, env=fakes.with_pretend_card(fake_nvml, card), cwd=ROOT, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 30
