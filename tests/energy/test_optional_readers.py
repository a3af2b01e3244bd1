"""Apple's and AMD's libraries, as modules with their documented interfaces."""

import os
import sys
import threading
import time
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import e2am
from e2am.energy import EnergySettings, JointMeter, Meter
from e2am.energy.gpu_state import GpuState
from e2am.energy.ledger import Ledger
from e2am.energy.readers import amd, apple
from e2am.recording.gpu_tracker import GpuTracker
from e2am.recording.tracking_meter import TrackingMeter
from tests.support.runs import ROOT


def fake_apple(monkeypatch, **watts):
    class Monitor:
        def get_cumulative_energy(self):
            now = time.perf_counter()
            return SimpleNamespace(**{k: w and int(1000 * w * now) for k, w in watts.items()})

    name = "zeus_apple_silicon"
    module = SimpleNamespace(AppleEnergyMonitor=Monitor, __spec__=ModuleSpec(name, None))
    monkeypatch.setitem(sys.modules, name, module)


def watts_of(meter, part):
    return getattr(meter.read(), f"{part}_energy_j") / meter.read().time_sec


def test_an_apple_chip_gives_all_three_parts(monkeypatch, node):
    fake_apple(monkeypatch, cpu_total_mj=8, gpu_mj=12, gpu_sram_mj=1, dram_mj=2)
    with Meter(gpus=[apple.GPU]) as meter:
        time.sleep(0.5)
    assert meter.source == "gpu:ioreport+cpu:ioreport+ram:ioreport"
    parts = [watts_of(meter, part) for part in ("gpu", "cpu", "ram")]
    assert parts == pytest.approx([13, 8, 2], rel=0.1)


def test_an_apple_gpu_may_rest_and_a_missing_channel_is_estimated(monkeypatch):
    fake_apple(monkeypatch, cpu_total_mj=8, gpu_mj=0, gpu_sram_mj=None, dram_mj=None)
    with Meter(gpus=[apple.GPU]) as meter:
        time.sleep(1.3)
    assert meter.source == "gpu:ioreport+cpu:ioreport+ram:estimated"


@pytest.mark.parametrize(("gpu", "package"), [(apple.GPU, "zeus-apple"), ("amd:", "amdsmi")])
def test_without_its_package_the_row_names_it(monkeypatch, gpu, package):
    monkeypatch.setattr(apple, "installed", lambda: False)
    monkeypatch.setitem(sys.modules, "amdsmi", None)
    assert package in Meter(gpus=[gpu]).warnings[0]
    assert Meter(EnergySettings(scope="host"), [gpu]).warnings == []


def fake_amd(monkeypatch):
    """Two cards of 200 W. The second one's counter runs at a sixteenth of that."""

    def count(card):
        joules = [200, 200 / 16][card] * time.perf_counter()
        return {"energy_accumulator": int(joules * 1e6 / 15.3), "counter_resolution": 15.3}

    module = SimpleNamespace(
        AmdSmiException=OSError,
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handles=lambda: [0, 1],
        amdsmi_get_gpu_device_bdf=lambda card: ["0000:0c:00.0", "0000:c1:00.0"][card],
        amdsmi_get_gpu_device_uuid=str,
        amdsmi_get_energy_count=count,
        AmdSmiTemperatureType=SimpleNamespace(JUNCTION="junction"),
        AmdSmiTemperatureMetric=SimpleNamespace(CURRENT="current"),
        AmdSmiClkType=SimpleNamespace(GFX="gfx"),
        amdsmi_get_temp_metric=lambda card, sensor, metric: [71, "N/A"][card],
        amdsmi_get_clock_info=lambda card, domain: {"clk": [1700, "N/A"][card]},
        amdsmi_get_gpu_activity=lambda card: {"gfx_activity": [80, "N/A"][card]},
        amdsmi_get_power_info=lambda _: {
            "current_socket_power": "N/A",
            "average_socket_power": 200,
        },
    )
    monkeypatch.setitem(sys.modules, "amdsmi", module)


def test_an_amd_counter_is_held_against_its_power(monkeypatch):
    fake_amd(monkeypatch)
    names = ("amd:0000:0c:00", "amd:0000:c1:00", "amd:")
    sound, slow, unknown = (Meter(EnergySettings(scope="gpu"), [name]) for name in names)
    with sound, slow:
        time.sleep(2.3)
    assert [watts_of(meter, "gpu") for meter in (sound, slow)] == pytest.approx([200] * 2, rel=0.05)
    assert (sound.source, slow.source) == ("gpu:amdsmi_counter", "gpu:amdsmi_sampled")
    assert "cannot tell which" in unknown.warnings[0]
    state = sound.gpu_state
    assert (state.utilization, state.temperature_c, state.clock_mhz) == pytest.approx(
        (0.8, 71, 1700)
    )
    assert state.throttled_share is None and slow.gpu_state == GpuState(
        samples=slow.gpu_state.samples
    )


def fake_mi250(monkeypatch, shown=(0, 1, 2, 3), second_gives=0):
    """Two cards of two dies. A card's first die reports its 400 W. Gives the dies' processes."""
    users = {}

    def count(die):
        joules = 0 if die % 2 else 400 * time.perf_counter()
        return {"energy_accumulator": int(joules * 1e6), "counter_resolution": 1}

    module = SimpleNamespace(
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handles=lambda: list(shown),
        amdsmi_get_gpu_device_bdf=lambda die: f"0000:c{die}:00.0",
        amdsmi_get_gpu_device_uuid=str,
        amdsmi_get_gpu_asic_info=lambda _: {"market_name": "AMD Instinct MI250X"},
        amdsmi_get_gpu_board_info=lambda die: {"product_serial": f"PCB{die // 2}"},
        amdsmi_get_gpu_activity=lambda die: {"gfx_activity": 90 if die in users else 0},
        amdsmi_get_gpu_process_list=lambda die: [
            {"pid": pid, "memory_usage": {"vram_mem": 2**30 * (its == die)}}
            for its, pid in users.items()
        ],
        amdsmi_get_energy_count=count,
        amdsmi_get_power_info=lambda die: {
            "current_socket_power": "N/A",
            "average_socket_power": second_gives if die % 2 else 400,
        },
    )
    monkeypatch.setitem(sys.modules, "amdsmi", module)
    return users


def dies(*numbers):
    return [f"amd:0000:c{number}:00" for number in numbers]


@pytest.mark.parametrize("second_gives", [0, "N/A"])
def test_an_mi250_counts_once_whichever_dies_are_used(monkeypatch, second_gives):
    fake_mi250(monkeypatch, second_gives=second_gives)
    for used, cards in {(0,): 1, (1,): 1, (0, 1): 1, (1, 2): 2, (0, 1, 2, 3): 2}.items():
        meter = Meter(EnergySettings(scope="gpu"), dies(*used))
        times = [time.perf_counter(), meter.start(), time.perf_counter(), time.sleep(0.05)][::2]
        times += [time.perf_counter(), meter.stop(), time.perf_counter()][::2]
        seconds = meter.read().energy_j / (400 * cards)
        assert times[2] - times[1] <= seconds <= times[3] - times[0]
        assert len(meter.counters) == cards and meter.source == "gpu:amdsmi_counter"
        assert "whole card" in meter.warnings[0]


def test_an_mi250_counts_once_under_a_rank_for_each_die(monkeypatch):
    fake_mi250(monkeypatch)
    barrier, values, meters = threading.Barrier(2, timeout=60), [None, None], []

    def run(rank):
        def gather(value):
            values[rank] = value
            barrier.wait()
            return [list(values), barrier.wait()][0]

        with JointMeter(EnergySettings(scope="gpu"), dies(rank), lambda: None, rank, gather) as m:
            time.sleep(0.5)
            meters.append((m.read(), m.counters))

    second = threading.Thread(target=run, args=[1])
    second.start()
    run(0)
    second.join()
    used, counters = meters[0]
    assert used.energy_j == pytest.approx(400 * used.time_sec, rel=0.3) and len(counters) == 1


@pytest.mark.parametrize("shown", [(3,), (0, 3)])
def test_a_second_die_is_never_read_from_another_card(monkeypatch, shown):
    fake_mi250(monkeypatch, shown)
    meter = Meter(EnergySettings(scope="gpu"), dies(3))
    assert meter.source == "gpu:unavailable" and "second die" in meter.warnings[0]


def row_of(work, **settings):
    with e2am.Meter(**settings) as meter:
        work()
    return meter.save("v", model="m", dataset="d", seed=0)


def test_another_frameworks_work_on_an_amd_card_is_counted(monkeypatch):
    users = fake_mi250(monkeypatch)
    assert "gpu" not in row_of(lambda: None)["energy_source"]
    row = row_of(lambda: users.update({3: os.getpid()}))
    assert row["energy_source"].startswith("gpu:amdsmi_counter") and row["gpu_energy_j"] > 0
    assert row["hardware"] == "AMD Instinct MI250X"


def test_a_card_that_joins_a_fit_on_the_cpu_is_in_its_total(monkeypatch):
    users = fake_mi250(monkeypatch)
    with TrackingMeter(EnergySettings(), GpuTracker("cpu", follows_work=True)) as meter:
        ledger = Ledger(meter)
        assert ledger.charge("train").gpu_energy_j is None
        users[0] = os.getpid()
        ledger.charge("validate")
    total = ledger.total
    assert 0 < total.gpu_energy_j <= meter.read().gpu_energy_j
    parts = total.gpu_energy_j + total.cpu_energy_j + total.ram_energy_j
    assert total.energy_j == pytest.approx(parts)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's open devices")
def test_work_on_a_gpu_without_a_library_leaves_the_total_empty(monkeypatch):
    Path("kfd").touch()
    monkeypatch.setattr(amd, "DEVICES", [str(Path("kfd").resolve())])
    monkeypatch.setitem(sys.modules, "amdsmi", None)
    assert row_of(lambda: None)["total_energy_j"] > 0
    with Path("kfd").open():
        row = row_of(lambda: None)
    assert row["total_energy_j"] is None and "gpu:unavailable" in row["energy_source"]


def test_on_a_mac_the_gpu_always_counts(monkeypatch):
    monkeypatch.setattr(apple, "is_this_machine", lambda: True)
    assert "gpu:unavailable" in row_of(lambda: None)["energy_source"]
    fake_apple(monkeypatch, cpu_total_mj=8, gpu_mj=12, gpu_sram_mj=1, dram_mj=2)
    row = row_of(lambda: time.sleep(0.01))
    assert row["energy_source"] == "gpu:ioreport+cpu:ioreport+ram:ioreport"
    assert row["device"] == "mps" and row["gpu_energy_j"] > 0


def test_a_plain_install_brings_the_reader_to_apple_silicon_alone():
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]
    (reader,) = (Requirement(line) for line in project["dependencies"] if "zeus" in line)
    machines = [("darwin", "arm64"), ("darwin", "x86_64"), ("linux", "arm64")]
    installs = [
        reader.marker.evaluate({"sys_platform": s, "platform_machine": m}) for s, m in machines
    ]
    assert installs == [True, False, False] and "apple" in project["optional-dependencies"]
