"""The real NVML bindings against a fake library. Each case needs a process of its own."""

import json
import re

import pytest

from e2am.energy.pacing import EDGE_BURST
from tests.support import fakes
from tests.support.processes import python
from tests.support.runs import ROOT

METER = """
import ctypes, json, sys, time
from contextlib import ExitStack
from pathlib import Path
from e2am.energy import EnergySettings, Meter
cases = {
    "cool": ["GPU-cool"], "both": ["GPU-hot", "GPU-cool"], "old": ["GPU-old"],
    "mute": ["GPU-mute"], "lost": ["GPU-lost"], "absent": ["GPU-absent"], "apple": [None],
    "with_its_slice": ["GPU-cool", "GPU-slice"],
}
faulty = ("slow", "stuck", "jumps", "resets", "tires", "loses", "wild", "slice", "leaks")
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
    began, steps = time.perf_counter(), []
    while (seconds := time.perf_counter() - began) < 4:
        if seconds > 1:
            Path("faults").touch()
        with meters["cool"].window("epoch"), meters["leaks"].window("step"):
            time.sleep(0.02)
        meters["leaks"].read_cheaply()
        steps.append(meters["leaks"].read().energy_j)
assert "torch" not in sys.modules and steps == sorted(steps)
readings = (ctypes.c_ulonglong * 16).in_dll(ctypes.CDLL("libnvidia-ml.so.1"), "counter_readings")
print(json.dumps({
    name: {**vars(m.read()), "source": m.source, "warnings": m.warnings,
           "vram": m.peak_vram_nvml_mb, "co2": m.co2_kg(m.read())}
    for name, m in meters.items()
} | {"leaky_readings": readings[14]}))
"""


@pytest.fixture(scope="module")
def read(fake_nvml, tmp_path_factory):
    result = python("-c", METER, env=fake_nvml, cwd=tmp_path_factory.mktemp("cards"))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def at(watts, found):
    """To within a tick of the counter, and the wait for a core between it and the clock."""
    return pytest.approx(watts * found["time_sec"], abs=watts * 0.3)


def test_only_the_cards_in_use_count(read):
    # Many short windows add no error.
    assert read["cool"]["energy_j"] == at(100, read["cool"])
    assert read["both"]["energy_j"] == at(400, read["both"])
    assert read["with_its_slice"]["energy_j"] == at(100, read["with_its_slice"])
    assert read["cool"]["source"] == "gpu:nvml_counter"
    assert read["cool"]["vram"] == 512


def test_a_counter_is_read_about_once_a_second_however_often_the_meter_is(read):
    leaky = read["leaks"]
    assert read["leaky_readings"] <= 3 + EDGE_BURST + 1.4 * leaky["time_sec"]
    assert leaky["energy_j"] + read["leaky_readings"] == at(100, leaky)
    assert leaky["source"] == "gpu:nvml_counter" and leaky["warnings"] == []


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
    assert read["wild"]["energy_j"] == at(100, read["wild"])
    assert read["wild"]["warnings"] == read["cool"]["warnings"] == []


def test_a_mig_slice_and_a_short_window_say_what_they_are(read):
    assert read["slice"]["energy_j"] == at(100, read["slice"])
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


OLD_DRIVER = """
import json, os, sys
from pathlib import Path
import e2am
from e2am.energy.readers import nvml
if sys.argv[1] == "mismatch":  # As older bindings answer for a function that the driver lacks.
    def mismatch(*_):
        raise nvml.pynvml.NVMLLibraryMismatchError("the driver is too old")
    for name in ("ComputeRunningProcesses", "MemoryInfo", "EnforcedPowerLimit", "Name"):
        setattr(nvml.pynvml, f"nvmlDeviceGet{name}", mismatch)
with e2am.Meter(scope="gpu") as meter:
    Path("gpu-1.pid").write_text(str(os.getpid()))
    Path("gpu-1.busy").write_text("") if sys.argv[1] == "busy" else None
row = meter.save("v", model="m", dataset="d", seed=0)
print(json.dumps([row["energy_source"], row["hardware"], nvml.driver().version]))
"""
LISTS = [f"nvmlDeviceGetComputeRunningProcesses_v{version}" for version in (3, 2)]
EXTRAS = [
    *("nvmlDeviceGetName", "nvmlSystemGetCudaDriverVersion", "nvmlDeviceGetEnforcedPowerLimit"),
    *("nvmlDeviceGetMemoryInfo", "nvmlDeviceGetUtilizationRates"),
    "nvmlDeviceGetTotalEnergyConsumption",
]


@pytest.mark.parametrize(
    ("lacking", "case", "source", "name"),
    [
        pytest.param(LISTS, "busy", "gpu:nvml_counter", "Fake T4", marks=pytest.mark.slow),
        pytest.param(
            [LISTS[0], *EXTRAS], "", "gpu:nvml_sampled", "NVIDIA GPU", marks=pytest.mark.slow
        ),
        ([], "mismatch", "gpu:nvml_counter", "NVIDIA GPU"),
    ],
)
def test_an_old_driver_gives_what_it_has(fake_nvml, tmp_path, lacking, case, source, name):
    library = fakes.build(tmp_path / "old", lacking) if lacking else fake_nvml
    result = python("-c", OLD_DRIVER, case, env=library | {"FAKE_CARDS": "2"})
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == [source, name, "470.57"]


DOCTOR = """
import sys, time
from e2am.commands import doctor as command
from e2am.diagnose import doctor
doctor.IDLE_SEC, doctor.RUNS, doctor.RUN_SEC, doctor.LOSS_TEST_RUNS = 0.1, 4, 0.7, 4
doctor.LOSS_TEST_INTERVAL_SEC = 0.02
doctor._multiplication = lambda *_: lambda: time.sleep(0.002)
for card in ("GPU-leaks", "GPU-cool"):
    doctor.devices.metered = lambda _: ([card], lambda: None)
    command.main(["--device=cpu"])
"""


@pytest.mark.slow
def test_the_doctor_finds_a_counter_that_loses_energy_when_it_is_read(fake_nvml):
    result = python("-c", DOCTOR, env=fake_nvml)
    assert result.returncode == 0, result.stderr
    _, leaky, sound = result.stdout.split("device    ")
    assert 7 <= int(re.search(r"LOSES (\d+) ms", leaky)[1]) <= 13 and ") agree" in leaky
    assert "loses nothing" in sound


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
