"""The real NVML bindings against a fake library. Each case needs a process of its own."""

import json

import pytest

from tests.support.processes import python
from tests.support.runs import ROOT

METER = """
import json, sys, time
from contextlib import ExitStack
from e2am.energy import EnergySettings, Meter
cases = {
    "cool": ["GPU-cool"], "both": ["GPU-hot", "GPU-cool"], "old": ["GPU-old"],
    "mute": ["GPU-mute"], "lost": ["GPU-lost"], "absent": ["GPU-absent"], "apple": [None],
}
faulty = ("slow", "stuck", "jumps", "resets", "tires", "loses", "wild", "slice")
cases |= {name: [f"GPU-{name}"] for name in faulty}
meters = {name: Meter(EnergySettings(scope="gpu"), gpus) for name, gpus in cases.items()}
meters["mute_all"] = Meter(EnergySettings(), ["GPU-mute"])
meters["apple_host"] = Meter(EnergySettings(scope="host"), [None])
with ExitStack() as stack:
    # The host's start first. A slow start leaves a gap in others' samples, which delays a verdict.
    for meter in reversed(meters.values()):
        stack.enter_context(meter)
    with Meter(EnergySettings(scope="gpu"), ["GPU-cool"]) as meters["brief"]:
        pass
    for _ in range(150):
        with meters["cool"].window("epoch"):
            time.sleep(0.02)
assert "torch" not in sys.modules
print(json.dumps({
    name: {**vars(m.read()), "source": m.source, "warnings": m.warnings,
           "vram": m.peak_vram_nvml_mb, "co2": m.co2_kg(m.read())}
    for name, m in meters.items()
}))
"""


@pytest.fixture(scope="module")
def read(fake_nvml):
    result = python("-c", METER, env=fake_nvml)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_only_the_cards_in_use_count(read):
    # One tick of the counter is 10 J at 100 W, and many short windows add no error.
    assert read["cool"]["energy_j"] == pytest.approx(100 * read["cool"]["time_sec"], abs=15)
    assert read["both"]["energy_j"] == pytest.approx(400 * read["both"]["time_sec"], abs=60)
    assert read["cool"]["source"] == "gpu:nvml_counter"
    assert read["cool"]["vram"] == 512


def test_power_is_sampled_without_a_counter(read):
    assert read["old"]["energy_j"] == pytest.approx(100 * read["old"]["time_sec"], rel=0.05)
    assert read["old"]["source"] == "gpu:nvml_sampled"


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        *(("slow", "while the power was 100 W"), ("stuck", "stands still")),
        *(("tires", "stands still"), ("jumps", "jumped"), ("resets", "backwards")),
        ("loses", "lost"),
    ],
)
def test_a_failed_counter_gives_way_to_sampled_power(read, case, cause):
    assert read[case]["energy_j"] == pytest.approx(100 * read[case]["time_sec"], rel=0.05)
    assert read[case]["source"] == "gpu:nvml_sampled"
    assert len(read[case]["warnings"]) == 1 and cause in read[case]["warnings"][0]


def test_an_impossible_power_does_not_replace_a_sound_counter(read):
    assert read["wild"]["energy_j"] == pytest.approx(100 * read["wild"]["time_sec"], abs=15)
    assert read["wild"]["warnings"] == read["cool"]["warnings"] == []


def test_a_mig_slice_and_a_short_window_say_what_they_are(read):
    assert read["slice"]["energy_j"] == pytest.approx(100 * read["slice"]["time_sec"], abs=15)
    assert "whole card" in read["slice"]["warnings"][0]
    assert "too short" in read["brief"]["warnings"][0]


@pytest.mark.parametrize("case", ["mute", "lost", "absent", "apple", "mute_all"])
def test_an_unreadable_gpu_leaves_the_total_empty(read, case):
    assert (read[case]["gpu_energy_j"], read[case]["energy_j"], read[case]["co2"]) == (None,) * 3
    assert "gpu:unavailable" in read[case]["source"]
    assert "GPU energy cannot be read" in read[case]["warnings"][0]
    assert read[case]["cpu_energy_j"] is not None


def test_host_scope_needs_no_gpu_reading(read):
    found = read["apple_host"]
    assert found["warnings"] == []
    assert found["energy_j"] == pytest.approx(found["cpu_energy_j"] + found["ram_energy_j"])


RUN = f"""
import json, os, sys, types, torch
sys.path.insert(0, {str(ROOT)!r})
from tests.support import runs as helpers
from e2am.training import device

def properties(chosen):
    "As CUDA numbers the cards: only the visible ones, from 0."
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[chosen.index]
    uuid = ["GPU-hot", "GPU-cool"][int(visible)] if visible.isdigit() else visible
    return types.SimpleNamespace(uuid=uuid.removeprefix("GPU-"))

torch.cuda.get_device_properties, torch.cuda.synchronize = properties, lambda _: None
real = device.metered
device.metered = lambda _: real(torch.device("cuda", 0))
for seed, visible in enumerate(["1", "GPU-cool", "GPU-mute"]):
    os.environ["CUDA_VISIBLE_DEVICES"] = visible
    helpers.train(f"seed={{seed}}", "energy.scope=gpu", "train.epochs=12", *helpers.on("eag"))
print(json.dumps(sorted(helpers.rows(), key=lambda row: row["seed"])))
"""


@pytest.mark.slow
def test_a_run_is_charged_for_the_visible_card_alone(fake_nvml):
    result = python("-c", RUN, env=fake_nvml)
    assert result.returncode == 0, result.stderr
    by_index, by_uuid, mute = json.loads(result.stdout)
    for row in (by_index, by_uuid):
        expected = 100 * float(row["total_time_sec"])
        assert float(row["total_energy_j"]) == pytest.approx(expected, abs=25)
        assert row["total_energy_j"] == row["gpu_energy_j"]
        assert (row["energy_source"], row["epochs_run"]) == ("gpu:nvml_counter", "12")
    assert mute["total_energy_j"] == mute["total_co2_kg"] == mute["train_energy_j"] == ""
    assert "cannot be read" in mute["warnings"]
    assert float(mute["final_accuracy"]) > 0
