"""Apple's and AMD's libraries, as modules with their documented interfaces."""

import sys
import time
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest

from e2am.energy import EnergySettings, Meter
from e2am.energy.readers import apple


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


def test_an_apple_chip_gives_all_three_parts(monkeypatch):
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
