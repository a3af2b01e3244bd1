"""The summary of `make test-gpu`, on findings that the pretend card cannot give."""

import json
import runpy

import pytest

from e2am.energy.gpu_state import GpuState
from tests.support.runs import ROOT

summary = runpy.run_path(str(ROOT / "experiments/benchmarks/gpu_summary.py"))["summary"]


def summed_up(tmp_path, **outputs):
    for name, text in outputs.items():
        (tmp_path / f"{name}.out").write_text(text)
    return summary(tmp_path, {name: {"status": 0} for name in outputs})


def cost(way, joules):
    figures = {"model": "m", "batch_size": 8, "ms": 10, "gpu_state": vars(GpuState())}
    return json.dumps({"precision": "tf32", "way": way, "joules": joules, **figures}) + "\n"


@pytest.mark.parametrize(
    ("stock", "compiled", "verdict"),
    [
        (4, 1.25, "met; fast graphed takes 0.25× stock eager (at most 0.33) and 0.80× torch"),
        (2, 1.25, "MISSED; fast graphed takes 0.50× stock eager"),
        (4, 0.8, "MISSED"),
        (4, None, "not judged; fast graphed takes 0.25×"),
        (2, None, "MISSED"),
        (None, None, "not judged\n"),
    ],
)
def test_the_target_is_met_only_if_both_of_its_parts_are(tmp_path, stock, compiled, verdict):
    ways = {"stock eager": stock, "stock graphed": 1.5, "fast eager": 0.1, "fast graphed": 1}
    engine = "".join(cost(way, joules) for way, joules in ways.items())
    cut_short = cost("torch.compile", compiled) + 'a library talks\n{"precision": "flo'
    assert f"Target in tf32: {verdict}" in summed_up(tmp_path, engine=engine, compile=cut_short)


def test_failed_tests_are_named_without_their_messages(tmp_path):
    log = (
        "rootdir: /home/ada\n"
        "tests/integration/test_gpu.py::test_graphs[amp] PASSED [ 30%]\n"
        "tests/integration/test_gpu.py::test_graphs[fast engine] FAILED [ 60%]\n"
        "FAILED tests/integration/test_gpu.py::test_graphs[fast engine] - OSError: /home/ada\n"
    )
    assert summed_up(tmp_path, graph=log).splitlines() == [
        "Graphed against eager weights: 1 passed, 1 failed",
        "  test_graphs[fast engine]",
        "1 of 1 steps passed.",
    ]


def test_a_counter_that_loses_energy_is_named(tmp_path):
    card = {"component": "gpu", "method": "nvml_counter", "idle_watts": None, "busy_watts": 300}
    card |= {"counter_and_power_agree": False, "lost_ms_per_reading": 9.7}
    doctor = {"hardware": {"gpu": "T4", "cpu": "Xeon", "system": "Linux"}, "versions": {}}
    doctor |= {"sources": [card], "gpu_state": vars(GpuState())}
    text = summed_up(tmp_path, doctor=json.dumps(doctor))
    assert "LOSES 10 ms" in text and "DISAGREE" in text
