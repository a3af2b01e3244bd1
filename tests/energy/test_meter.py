import gc
import mmap
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from e2am.energy import EnergySettings, Meter, Usage
from e2am.energy.codecarbon_adapter import detect_cpu
from e2am.energy.readers import cpu
from e2am.energy.readers.cpu import CpuCounter
from e2am.energy.readers.ram import RamEstimate
from tests.support.processes import python, wait_for

BURN = "import time\nwhile time.process_time() < {}: pass"


def burn(seconds):
    start = time.process_time()
    while time.process_time() - start < seconds:
        pass


def estimating_meter(**settings):
    meter = Meter(EnergySettings(**settings))
    if "cpu:estimated" not in meter.source:
        pytest.skip("this machine has a real CPU energy counter")
    return meter


def kernels_count():
    """CPU seconds of this process and its ended children, with any pause to collect garbage."""
    return sum(os.times()[:4])


def test_an_estimate_charges_this_process_and_not_others():
    # Once the shell has gone, the burner is nobody's child here.
    subprocess.run(["sh", "-c", f'"{sys.executable}" -c "{BURN.format(3)}" &'], check=True)
    with estimating_meter() as meter:
        gc.collect()  # So that no collection falls in the idle window.
        with meter.window("idle"):
            time.sleep(0.7)
        before = kernels_count()
        with meter.window("busy"):
            burn(0.5)
        expected = kernels_count() - before
    idle, busy = meter.windows["idle"], meter.windows["busy"]
    assert idle.cpu_energy_j < 0.2 * busy.cpu_energy_j
    assert idle.other_cpu_time_sec > 0.1
    assert 0.5 <= busy.cpu_time_sec == pytest.approx(expected, abs=0.1)


def test_a_child_that_has_ended_still_counts():
    with estimating_meter() as meter:
        with meter.window("own"):
            burn(0.4)
        before = kernels_count()
        with meter.window("child"):
            python("-c", BURN.format(0.4))
        expected = kernels_count() - before
    own, child = meter.windows["own"], meter.windows["child"]
    assert 0.37 < child.cpu_time_sec == pytest.approx(expected, abs=0.1)
    watts = own.cpu_energy_j / own.cpu_time_sec
    assert child.cpu_energy_j == pytest.approx(watts * child.cpu_time_sec, rel=0.05)


def test_the_estimate_agrees_with_codecarbons_own(monkeypatch):
    monkeypatch.setattr(cpu, "CPUINFO", Path("none"))  # CodeCarbon takes a VM for a whole chip.
    theirs = CpuCounter(detect_cpu())
    with estimating_meter() as meter:
        before = theirs.joules(time.perf_counter())
        burn(0.5)
        expected = theirs.joules(time.perf_counter()) - before
    assert meter.read().cpu_energy_j == pytest.approx(expected, rel=0.15)


def test_ram_is_charged_by_resident_share():
    from codecarbon.external.ram import RAM

    with Meter() as meter:
        time.sleep(0.2)
    share = psutil.Process().memory_info().rss / psutil.virtual_memory().total
    watts = share * RAM(tracking_mode="machine").total_power().W
    assert meter.read().ram_energy_j == pytest.approx(watts * meter.read().time_sec, rel=0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps a peak between samples")
def test_a_brief_peak_is_seen_and_belongs_to_its_own_meter():
    # Not an array: after a run, the allocator keeps freed memory, and may hand that out.
    with Meter() as first, mmap.mmap(-1, 300 * 2**20) as pages:
        pages[:: mmap.PAGESIZE] = b"x" * (len(pages) // mmap.PAGESIZE)
    with Meter() as second:
        pass
    assert first.peak_ram_mb > second.resident_mb + 250
    assert second.peak_ram_mb == pytest.approx(second.resident_mb, abs=20)


def test_a_cheap_reading_keeps_up_between_real_readings():
    with Meter() as meter:
        burn(0.2)
        first = meter.read_cheaply()
        burn(0.01)
        second, real = meter.read_cheaply(), meter.read()
    assert first.time_sec + 0.009 < second.time_sec <= real.time_sec
    assert first.energy_j < second.energy_j


def test_pue_and_intensity():
    with Meter(EnergySettings(pue=1.5, carbon_intensity_g_per_kwh=200)) as meter:
        burn(0.05)
    used = meter.read()
    assert used.energy_j == pytest.approx(1.5 * (used.cpu_energy_j + used.ram_energy_j))
    assert meter.co2_kg(Usage(energy_j=3.6e6)) == pytest.approx(0.2)
    assert used.gpu_energy_j is None
    assert meter.read() == used


def test_intensity_by_place():
    assert EnergySettings().intensity() == 475
    assert (
        EnergySettings(country="fra").intensity() < 100 < EnergySettings(country="POL").intensity()
    )
    usa = EnergySettings(country="USA").intensity()
    assert EnergySettings(country="USA", region="Washington").intensity() < usa


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"country": "Germany"}, "three-letter"),
        ({"country": "USA", "region": "Atlantis"}, "Atlantis"),
        ({"country": "DEU", "region": "Bayern"}, "Bayern"),
        ({"region": "Ohio"}, "country"),
        ({"pue": 0.5}, "pue"),
        ({"carbon_intensity_g_per_kwh": -1}, "0 or more"),
    ],
)
def test_no_silent_guess_at_settings(settings, cause):
    with pytest.raises(ValueError, match=cause):
        EnergySettings(**settings)


def test_a_broken_meter_warns_and_leaves_gaps(monkeypatch):
    with Meter() as meter:
        monkeypatch.setattr(RamEstimate, "joules", lambda *_: 1 / 0)
    assert meter.read().energy_j is meter.read().ram_energy_j is None
    assert meter.read().cpu_energy_j is not None
    assert "ram:unavailable" in meter.source
    assert "division by zero" in meter.warnings[0]


def test_start_and_stop_are_the_block():
    meter = Meter()
    with pytest.raises(RuntimeError, match="start the meter"):
        meter.stop()
    meter.start()
    burn(0.1)
    used = meter.stop()
    assert used.cpu_time_sec >= 0.1 and used == meter.stop() == meter.read()
    with pytest.raises(RuntimeError, match="used once"):
        meter.start()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps a peak between samples")
def test_a_meter_inside_another_leaves_it_its_peak_and_is_no_overlap():
    with Meter() as outer:
        inner = Meter()
        with mmap.mmap(-1, 100 * 2**20) as pages:
            pages[:: mmap.PAGESIZE] = b"x" * (len(pages) // mmap.PAGESIZE)
        with inner:
            pass
    assert outer.peak_ram_mb > inner.peak_ram_mb + 80
    assert outer.warnings == inner.warnings == []


def test_a_window_inside_itself_counts_once():
    with Meter() as meter, meter.window("train"), meter.window("train"):
        burn(0.1)
    assert 0.1 <= meter.windows["train"].cpu_time_sec <= meter.read().cpu_time_sec


def test_meters_side_by_side_both_say_so():
    threaded, crossing = [Meter(), Meter()], [Meter(), Meter()]
    with threaded[0]:
        thread = threading.Thread(target=lambda: threaded[1].start().stop())
        thread.start()
        thread.join()
    for step in (Meter.start, Meter.stop):
        for meter in crossing:
            step(meter)
    for meter in threaded + crossing:
        assert len(meter.warnings) == 1 and "includes the other's work" in meter.warnings[0]


def test_windows_side_by_side_say_so():
    def other():
        with meter.window("b"):
            pass

    with Meter() as meter, meter.window("a"):
        other()
        assert meter.warnings == []
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
    assert "windows ran side by side" in meter.warnings[0]


DETACHES = """
import os, time
if not os.fork():
    os.setsid()
    while time.process_time() < 1.2: pass
    open("done", "w").close()
    time.sleep(1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can mark a family")
def test_a_child_that_detaches_is_billed_and_named():
    with Meter() as meter:
        subprocess.run([sys.executable, "-c", DETACHES], env={}, check=True)
        wait_for(Path("done").exists)
    assert meter.read().cpu_time_sec > 1.15 and "detached" in meter.warnings[0]


def test_a_workers_pages_are_walked_once_and_its_growth_is_still_seen(monkeypatch):
    walks, walk = [], psutil.Process.memory_full_info
    monkeypatch.setattr(psutil.Process, "memory_full_info", lambda p: walks.append(p) or walk(p))
    grows = "print(flush=True); input(); x = b'x' * 2**27; print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", grows], **pipes) as child:
        child.stdout.readline()
        with Meter() as meter:
            before = meter.resident_mb
            child.stdin.write(b"\n")
            child.stdout.readline()
            for _ in range(20):
                meter.read()
        child.stdin.write(b"\n")
    assert [process.pid for process in walks].count(child.pid) == 1
    assert meter.resident_mb - before == pytest.approx(128, abs=20)
