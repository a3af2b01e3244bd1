"""A short examination of this machine. It holds nothing that names the machine or its user."""

import math
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from itertools import pairwise
from typing import Any

import torch

from e2am.analysis.stats import root_mean_square
from e2am.common import VERSION, limits
from e2am.common.errors import UserError
from e2am.energy import Meter, Usage, probe
from e2am.energy.gpu_state import GpuState
from e2am.energy.process import ProcessTree
from e2am.energy.readers import Reader, cpu, gpu, nvml
from e2am.training import device as devices

IDLE_SEC, RUNS, RUN_SEC = 3.0, 8, 2.5
# The test for a counter that loses energy when it is read.
LOSS_TEST_RUNS, LOSS_TEST_INTERVAL_SEC = 2, 0.03
_LIBRARIES = ("torch", "torchvision", "timm", "codecarbon", "hydra-core", "numpy", "nvidia-ml-py")
_MATRIX_SIDE = {"cpu": 768, "cuda": 4096, "mps": 2048}


@dataclass
class Source:
    component: str
    method: str
    why: str | None
    cure: str | None
    idle_watts: float | None
    busy_watts: float | None
    tick_ms: float | None = None
    counter_watts: float | None = None
    sampled_watts: float | None = None
    counter_and_power_agree: bool | None = None
    lost_ms_per_reading: float | None = None


@dataclass
class Noise:
    """The typical gap between one run of a fixed piece of work and the next, as a share."""

    runs: int
    run_sec: float
    energy: float | None
    time: float | None
    # How much of the energy's gap the ticks of a counter would give by themselves.
    from_ticks: float


@dataclass
class Diagnosis:
    versions: dict[str, str | None]
    hardware: dict[str, Any]
    amp_dtype: str | None
    usable_cores: int
    free_ram_mb: float
    sources: list[Source]
    noise: Noise
    warnings: list[str] = field(default_factory=list)
    # While it multiplied matrices.
    gpu_state: GpuState | None = None


def examine(setting: str) -> Diagnosis:
    device, warnings = _choose(setting)
    gpus, sync = devices.metered(device)
    readers = _open_readers(gpus)
    ticks = {component: probe.tick_ms(reader) for component, reader in readers.items()}
    agreement = probe.Agreement(readers["gpu"]) if "gpu" in readers else None
    lost_ms = None
    with devices.prepared(device, None):
        work = _multiplication(device, sync)
        with Meter(None, gpus, sync) as resting:
            time.sleep(IDLE_SEC)
        with Meter(None, gpus, sync) as meter:
            runs = _repeat_work(work, meter, agreement.sample if agreement else lambda: None)
        if agreement:
            agreement.end()
            lost_ms = _loss_per_reading(work, readers["gpu"], agreement)
    idle, busy = resting.read(), sum(runs, Usage())
    run_sec = busy.time_sec / len(runs)
    sources = [
        Source(name, method, *probe.explain(name, method), _watts(idle, name), _watts(busy, name))
        for name, method in meter.methods
    ]
    for source in sources:
        source.tick_ms = ticks.get(source.component)
        if agreement and source.component == "gpu":
            source.counter_watts = agreement.counter_watts
            source.sampled_watts = agreement.sampled_watts
            source.counter_and_power_agree = agreement.agrees
            source.lost_ms_per_reading = lost_ms
    if meter.other_gpu_processes:
        warnings.append("other processes use the GPU, and its meter counts their work too.")
    return Diagnosis(
        _versions(),
        devices.describe(device),
        devices.native_dtype(device),
        limits.usable_cores(),
        limits.available_bytes() / 2**20,
        sources,
        Noise(
            len(runs),
            run_sec,
            _typical_gap([run.energy_j for run in runs]),
            _typical_gap([run.time_sec for run in runs]),
            # A gap has three readings, the middle one twice, and each is up to a tick behind.
            max(filter(None, ticks.values()), default=0) / 1000 / run_sec * math.sqrt(6 / 12),
        ),
        warnings + [f"{text}." for text in meter.warnings],
        meter.gpu_state,
    )


def _choose(setting: str) -> tuple[torch.device, list[str]]:
    """A card that does not work is a finding, and the rest is still worth knowing."""
    device = devices.resolve(setting)
    try:
        devices.choose(str(device))
    except UserError as error:
        return torch.device("cpu"), [str(error)]
    return device, list(filter(None, [devices.unused_card()]))


def _open_readers(gpus: list[str | None]) -> dict[str, Reader]:
    readers = {}
    with suppress(Exception):  # The meter meets the same fault, and names it.
        readers["cpu"] = cpu.open_cpu(ProcessTree())
    with suppress(Exception):
        readers["gpu"] = gpu.open_gpu(gpus[0])
    return readers


def _multiplication(device: torch.device, sync: Callable[[], None]) -> Callable[[], None]:
    side = _MATRIX_SIDE[device.type]
    matrix = torch.randn(side, side, device=device)

    def work() -> None:
        matrix @ matrix
        sync()

    return work


def _loss_per_reading(
    work: Callable[[], None], reader: Reader, seldom_read: probe.Agreement
) -> float | None:
    if not (reader.cumulative and reader.loses_when_read):
        return None
    often_read = probe.Agreement(reader, LOSS_TEST_INTERVAL_SEC)
    began = time.perf_counter()
    while time.perf_counter() - began < LOSS_TEST_RUNS * RUN_SEC:
        often_read.sample()
        work()
    often_read.end()
    return often_read.lost_ms(seldom_read)


def _repeat_work(
    work: Callable[[], None], meter: Meter, between: Callable[[], None]
) -> list[Usage]:
    def multiply() -> None:
        work()
        between()

    multiply()
    count, began = 0, time.perf_counter()
    while time.perf_counter() - began < RUN_SEC:  # This warms the device up too.
        multiply()
        count += 1
    readings = [meter.read()]
    # However much the machine slows down meanwhile, this ends in time.
    while len(readings) <= RUNS and time.perf_counter() - began < 1.5 * RUNS * RUN_SEC:
        for _ in range(count):
            multiply()
        readings.append(meter.read())
    if len(readings) == 1:
        raise UserError("this device is too slow or too busy to be examined.")
    return [after - before for before, after in pairwise(readings)]


def _watts(usage: Usage, component: str) -> float | None:
    joules = getattr(usage, f"{component}_energy_j")
    return None if joules is None else joules / usage.time_sec


def _typical_gap(costs: list[float | None]) -> float | None:
    gaps = [math.log(a / b) for a, b in pairwise(costs) if a and b and a > 0 and b > 0]
    return root_mean_square(gaps) if gaps else None


def _versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = {"e2am": VERSION, "python": platform.python_version()}
    versions["system"] = f"{platform.system()} {platform.release()} {platform.machine()}"
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    driver = nvml.driver()
    built_for = {"cuda": torch.version.cuda, "rocm": torch.version.hip}
    return versions | built_for | {"driver": driver.version if driver else None}
