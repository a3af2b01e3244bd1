"""CodeCarbon's real RAPL code on fake files, and the estimate on made-up machines."""

import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from codecarbon.core import util
from codecarbon.external.hardware import CPU

from e2am.energy import Meter, codecarbon_adapter, probe
from e2am.energy.codecarbon_adapter import CpuMeter
from e2am.energy.readers import cpu

RANGE_UJ = 262_143_328_850
WATTS = 100


def machine(monkeypatch, name, threads, sockets=1, flags=""):
    lines = [f"physical id : {socket}\nflags : fpu {flags}\n" for socket in range(sockets)]
    Path("cpuinfo").write_text("".join(lines))
    monkeypatch.setattr(cpu, "CPUINFO", Path("cpuinfo"))
    monkeypatch.setattr(codecarbon_adapter, "cpu_name", lambda: name)
    monkeypatch.setattr(psutil, "cpu_count", lambda *_, **__: threads)


@pytest.mark.parametrize(
    ("name", "threads", "sockets", "flags", "watts"),
    [
        ("AMD EPYC 7763 64-Core Processor", 256, 2, "", 560 / 256),
        ("Intel(R) Xeon(R) Platinum 8259CL CPU @ 2.50GHz", 48, 1, "", 210 / 48),
        ("Intel(R) Xeon(R) Platinum 8259CL CPU @ 2.50GHz", 4, 1, "hypervisor", 4),
        ("Intel(R) Xeon(R) Platinum 8259CL CPU @ 2.50GHz", 16, 1, "hypervisor", 4),
        ("Intel(R) Xeon(R) Platinum 8259CL CPU @ 2.50GHz", 4, 1, "", 4),
        ("Apple M1", 8, 0, "", 10 / 8),
        ("No such chip", 64, 2, "", 4),
    ],
)
def test_a_cpu_second_costs_what_the_chip_does(monkeypatch, name, threads, sockets, flags, watts):
    machine(monkeypatch, name, threads, sockets, flags)
    assert cpu.watts_per_thread() == pytest.approx(watts)


def test_a_slurm_jobs_size_changes_no_estimate(monkeypatch):
    Meter()  # CodeCarbon remembers the first machine that it sees, which must be the real one.
    machine(monkeypatch, "AMD EPYC 7763 64-Core Processor", 256, 2)
    monkeypatch.setattr(util, "SLURM_JOB_ID", "7")
    monkeypatch.setattr(util.subprocess, "check_output", lambda *_, **__: b"NumCPUs=4 mem=1G")
    assert util.count_cpus() == 4
    with Meter() as meter:
        sum(range(10**6))
    if "cpu:estimated" not in meter.source:
        pytest.skip("this machine has a real CPU energy counter")
    assert meter.read().cpu_energy_j / meter.read().cpu_time_sec == pytest.approx(560 / 256)


@contextmanager
def rapl(monkeypatch, *counters, has_range=True):
    """Each counter is a function from seconds to microjoules, or to None once it has vanished."""
    folders = [Path(f"rapl/intel-rapl/intel-rapl:{n}").resolve() for n in range(len(counters))]
    for number, folder in enumerate(folders):
        folder.mkdir(parents=True)
        (folder / "name").write_text(f"package-{number}")
        if has_range:
            (folder / "max_energy_range_uj").write_text(str(RANGE_UJ))
    done = threading.Event()

    def write():
        seconds = time.perf_counter() - began
        for folder, counter in zip(folders, counters, strict=True):
            if (value := counter(seconds)) is None:
                (folder / "energy_uj").unlink(missing_ok=True)
            else:
                (folder / "next").write_text(str(int(value) % RANGE_UJ))
                (folder / "next").replace(folder / "energy_uj")

    def keep_writing():
        while not done.wait(0.005):
            write()

    Meter()  # The first one is slow to make.
    began = time.perf_counter()
    write()
    root = str(Path("rapl").resolve())
    monkeypatch.setattr(
        cpu, "detect_cpu", lambda: CpuMeter(CPU(".", "intel_rapl", "test", 100, rapl_dir=root))
    )
    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()


def steady(seconds):
    return 1e9 + WATTS * 1e6 * seconds


def wrapping(seconds):
    return RANGE_UJ + WATTS * 1e6 * (seconds - 0.5)


def test_a_wrap_is_counted_truly(monkeypatch):
    with rapl(monkeypatch, wrapping, steady), Meter() as meter:
        time.sleep(1)
    assert meter.read().cpu_energy_j == pytest.approx(2 * WATTS * meter.read().time_sec, rel=0.2)
    assert "cpu:rapl" in meter.source and meter.warnings == []


@pytest.mark.parametrize(
    ("counters", "has_range", "cause"),
    [
        ([lambda t: steady(min(t, 0.4))], True, "stands still"),
        ([steady, lambda t: 5e9], True, "stands still"),
        ([lambda t: steady(t) if t < 0.5 else None], True, "vanished"),
        ([wrapping], False, "no known range"),
        ([lambda t: steady(t) if t < 0.5 else WATTS * 1e6 * t], True, "jumped"),
    ],
    ids=["stuck", "one of two stuck", "vanishes", "wraps with no range", "resets"],
)
def test_a_counter_that_fails_leaves_a_gap_and_says_why(monkeypatch, counters, has_range, cause):
    with rapl(monkeypatch, *counters, has_range=has_range), Meter() as meter:
        deadline = time.monotonic() + 10
        while not meter.warnings and time.monotonic() < deadline:
            time.sleep(0.05)
    assert meter.read().cpu_energy_j is meter.read().energy_j is None
    assert "cpu:unavailable" in meter.source and cause in meter.warnings[0]


def test_a_counter_that_never_moves_gives_way_to_the_estimate(monkeypatch):
    with rapl(monkeypatch, lambda _: 0), Meter() as meter:
        sum(range(10**6))
    assert meter.read().cpu_energy_j > 0 and "cpu:estimated" in meter.source
    assert "stands still" in meter.warnings[0]


def test_the_doctor_knows_the_cure_for_rapls_permissions(monkeypatch):
    Path("intel-rapl:0").mkdir()
    Path("intel-rapl:0/energy_uj").touch()
    monkeypatch.setattr(probe, "RAPL", Path())
    monkeypatch.setattr(probe.sys, "platform", "linux")
    monkeypatch.setattr(probe.os, "access", lambda *_: False)
    why, cure = probe.explain("cpu", "estimated")
    assert "only root" in why and cure.startswith("sudo chmod a+r")
