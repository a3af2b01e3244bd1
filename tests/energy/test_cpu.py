"""CodeCarbon's real RAPL code on fake files, and the estimate on made-up machines."""

import threading
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import psutil
import pytest
from codecarbon.core import util
from codecarbon.external.hardware import CPU

from e2am.energy import (
    EnergySettings,
    JointMeter,
    Meter,
    Usage,
    codecarbon_adapter,
    cpu_share,
    probe,
)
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


def test_a_wrap_is_counted_truly(monkeypatch, node):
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
def test_a_counter_that_fails_leaves_a_gap_and_says_why(
    monkeypatch, node, counters, has_range, cause
):
    with rapl(monkeypatch, *counters, has_range=has_range), Meter() as meter:
        deadline = time.monotonic() + 10
        while not meter.warnings and time.monotonic() < deadline:
            time.sleep(0.05)
    assert meter.read().cpu_energy_j is meter.read().energy_j is None
    assert "cpu:unavailable" in meter.source and cause in meter.warnings[0]


def burn(seconds):
    began = time.process_time()
    while time.process_time() - began < seconds:
        time.sleep(0)  # The fake counter's thread needs the interpreter too.


@pytest.mark.parametrize("limit", ["cores", "slurm"])
def test_a_job_with_a_part_of_the_node_pays_for_the_threads_that_it_uses(monkeypatch, node, limit):
    with rapl(monkeypatch, steady):
        monkeypatch.setattr(psutil, "cpu_count", lambda *_, **__: 16)
        if limit == "slurm":
            monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
        else:
            monkeypatch.setattr(cpu_share.limits, "usable_cores", lambda: 4)
        with Meter() as meter:
            burn(0.3)
    used = meter.read()
    assert used.cpu_energy_j == pytest.approx(WATTS / 16 * used.cpu_time_sec, rel=0.25)
    assert used.energy_j == pytest.approx(used.cpu_energy_j + used.ram_energy_j)
    assert meter.source == "cpu:estimated+ram:estimated" and meter.warnings == []
    # So a neighbour on the node does not mark it as overlapping.
    assert meter.counters == meter.counters_billed_by_share != []


def test_other_work_on_a_whole_machine_pays_its_share_and_the_source_stays(monkeypatch, node):
    node(3)
    with rapl(monkeypatch, steady), Meter() as meter:
        burn(0.3)
    used = meter.read()
    share = used.cpu_time_sec / (used.cpu_time_sec + 3 * used.time_sec)
    assert used.cpu_energy_j == pytest.approx(share * WATTS * used.time_sec, rel=0.25)
    assert "cpu:rapl" in meter.source and "estimate" in meter.warnings[0]


def billed(other_cores, seconds=20):
    """Of a run that keeps a core busy, on a processor that draws 100 W."""
    share, other = cpu_share.CpuShare(None, EnergySettings(), warn=lambda text: None), 0.0
    for second in range(seconds + 1):
        other += other_cores(second) if second else 0
        used = share.bill(Usage(second, second, other, 100.0 * second, None, 100.0 * second, 0))
    return used.energy_j / seconds


def test_the_share_follows_the_load_without_a_step():
    watts = [billed(lambda _, cores=cores: cores / 100) for cores in range(101)]
    assert watts[:26] == [100] * 26 and watts[100] == pytest.approx(50)
    assert all(0 <= more - less < 2 for more, less in pairwise(watts))
    assert billed(lambda second: 3 if second > 10 else 0) == pytest.approx((100 + 25) / 2)


@pytest.mark.parametrize(("threads", "joules"), [(None, 1000), (8, 250)])
def test_ranks_on_one_machine_are_not_each_others_load(node, threads, joules):
    meter = JointMeter(EnergySettings(), [], lambda: None, 0, lambda value: [value] * 2)
    meter._cpu_shares = {
        meter._machines[0]: cpu_share.CpuShare(threads, meter.settings, meter._warn)
    }
    meter._add([Usage(), Usage()])
    # The first reads the counter, and takes the second's CPU time for other work.
    both = meter._add([Usage(10, 10, 10, 1000, None, 1000, 0), Usage(10, 10, 10, 0, None, 0, 0)])
    assert both.cpu_energy_j == both.energy_j == joules and meter.warnings == []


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
