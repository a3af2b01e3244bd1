"""Runs plain commands under the real scheduler: `schedule KIND...`, or one of them by its KIND.

A `draws:N:WATTS` process adds its own joules to package N of a fake RAPL folder, which the fake
NVML card GPU-files sums too. So it knows exactly what it should be billed.
"""

import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

from e2am.energy import EnergySettings, Meter, checks, cpu_share
from e2am.energy.codecarbon_adapter import CpuMeter
from e2am.energy.readers import cpu


def package(number):
    return Path(f"rapl/intel-rapl/intel-rapl:{number}")


def make_packages(count):
    for number in range(count):
        package(number).mkdir(parents=True)
        (package(number) / "name").write_text(f"package-{number}")
        (package(number) / "max_energy_range_uj").write_text(str(10**14))
        (package(number) / "energy_uj").write_text(str(10**9 * (number + 1)))


def fake_rapl():
    from codecarbon.external.hardware import CPU

    return CpuMeter(CPU(".", "intel_rapl", "test", 100, rapl_dir="rapl"))


def draws(number, watts):
    counter, drawn = package(number) / "energy_uj", 0
    start = int(counter.read_text())
    cards = ["GPU-files"], ["GPU-old"]
    with Meter(EnergySettings(), cards[0]) as meter, Meter(EnergySettings(), cards[1]) as sampled:
        began, wall = time.process_time(), time.perf_counter()
        while (busy := time.process_time() - began) < 1:
            drawn = round(busy * float(watts) * 1e6)
            counter.with_name("next").write_text(str(start + drawn))
            counter.with_name("next").replace(counter)
        wall = time.perf_counter() - wall
    result = {
        "drawn_j": drawn / 1e6,
        "wall_sec": wall,
        "source": meter.source,
        **vars(meter.read()),
    }
    result["sampled_watts"] = sampled.read().gpu_energy_j / sampled.read().time_sec
    Path(f"{number}.json").write_text(json.dumps(result))


def schedule(*kinds):
    from e2am.processes import scheduler

    class Command:
        def __init__(self, kind):
            own = [sys.executable, __file__, *kind.split(":")]
            self.words = ["sh", "-c", "sleep 600 & sleep 600"] if kind == "sleeps" else own

        def start(self, environment):
            return subprocess.Popen(
                self.words, env=os.environ | environment, start_new_session=True
            )

        def seconds_left(self):
            return None

    gpus = ["GPU-files"] if Path("rapl").exists() else []
    pace = scheduler.Pace(0.1, drain_sec=0.01)
    for _ in scheduler.Scheduler([Command(kind) for kind in kinds], pace, gpus).run():
        print("turn", flush=True)


if __name__ == "__main__":
    if Path("rapl").exists():
        cpu.detect_cpu = fake_rapl
        # These counters move only while their own process works.
        cpu.CpuCounter.ticks = lambda _: True
        cpu.STUCK_SEC = checks.STUCK_SEC = math.inf
        cpu_share.QUIET_CORES, cpu_share.has_part_of_the_node = 1e6, lambda: False
    {"draws": draws, "schedule": schedule}[sys.argv[1]](*sys.argv[2:])
