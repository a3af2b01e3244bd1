"""The meter: every component's energy on one clock."""

import hashlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from e2am.energy.clock import MACHINE_CPU_SEC, SECONDS, Counters, OwnClock, machine_counters
from e2am.energy.codecarbon_adapter import intensity_g_per_kwh
from e2am.energy.process import ProcessTree
from e2am.energy.readers import UNAVAILABLE, Reader, cpu, nvml, ram
from e2am.energy.usage import JOULES_PER_KWH, Usage, highest

log = logging.getLogger(__name__)

# Between readings of power, and of the clock, in which a longer gap shows a pause.
INTERVAL_SEC = 0.1
# Finding a process's children means scanning every process, so the host is read seldom.
HOST_INTERVAL_SEC = 2.0
# Two processes read a counter a moment apart. A missed wrap is tens of kilojoules.
MAX_STEP_BACK_J = 1000.0
_SCOPES = {"all": ("gpu", "cpu", "ram"), "gpu": ("gpu",), "host": ("cpu", "ram")}


@dataclass
class EnergySettings:
    scope: Literal["all", "gpu", "host"] = "all"
    country: str | None = None
    region: str | None = None
    carbon_intensity_g_per_kwh: float | None = None
    pue: float = 1.0

    def __post_init__(self) -> None:
        if self.scope not in _SCOPES:
            raise ValueError(f"scope should be one of {', '.join(_SCOPES)}")
        if not 1 <= self.pue < math.inf:
            raise ValueError(f"pue should be 1 or more, not {self.pue}")
        if not 0 <= self.intensity() < math.inf:
            raise ValueError("carbon_intensity_g_per_kwh should be 0 or more")

    def intensity(self) -> float:
        if self.carbon_intensity_g_per_kwh is not None:
            return self.carbon_intensity_g_per_kwh
        return intensity_g_per_kwh(self.country, self.region)


class _Part:
    """One component. After any failure it stays unread, since a sum with a hole is wrong."""

    def __init__(self, name: str, make: Callable[[], Reader], warnings: list[str]) -> None:
        self.name, self._warnings = name, warnings
        self.joules: float | None = 0.0
        self.reader: Reader | None = None
        try:
            self.reader = make()
        except Exception as error:
            self.fail(error)
        counter = self.reader and self.reader.counter
        # Hashed, since records are shared and must not name a card or a machine.
        self.counter = counter and hashlib.sha256(counter.encode()).hexdigest()[:12]

    @property
    def cumulative(self) -> bool:
        return bool(self.reader and self.reader.cumulative)

    def read(self, now: float) -> float | None:
        try:
            return self.reader.joules(now) if self.reader else None
        except Exception as error:
            self.fail(error)
            return None

    def take_own_share(self, own: Counters) -> None:
        if self.counter not in own:
            self.fail("its counter could not be read between turns")
        elif self.joules and own[self.counter] < self.joules - MAX_STEP_BACK_J:
            self.fail("its counter wrapped unseen during other runs' turns")
        else:
            self.joules = own[self.counter]

    def fail(self, error: Exception | str) -> None:
        self.reader = self.joules = None
        self._warnings.append(f"{self.name.upper()} energy cannot be read ({error})")
        log.warning("%s, so it and any total that needs it stay empty.", self._warnings[-1])


class Meter:
    """Meters the `with` block, and any named windows inside it.

    `gpus` holds the NVML UUID of each GPU in use, or None for one that NVML does not serve.
    `sync` waits for queued GPU work before each reading.
    """

    def __init__(
        self,
        settings: EnergySettings | None = None,
        gpus: Sequence[str | None] = (),
        sync: Callable[[], None] = lambda: None,
    ) -> None:
        self.settings = settings or EnergySettings()
        self.warnings: list[str] = []
        self.windows: dict[str, Usage] = {}
        self._sync = sync
        self._tree = ProcessTree()
        scoped_gpu = "gpu" in _SCOPES[self.settings.scope]
        makers: list[tuple[str, Callable[[], Reader]]] = [
            *(("gpu", partial(nvml.Gpu, uuid)) for uuid in gpus if uuid or scoped_gpu),
            ("cpu", partial(cpu.open_cpu, self._tree)),
            ("ram", partial(ram.RamEstimate, self._tree)),
        ]
        self._parts = [_Part(name, make, self.warnings) for name, make in makers]
        self._readers = [part.reader for part in self._parts if part.reader]
        if self.settings.scope == "gpu" and not gpus:
            self.warnings.append("energy.scope=gpu, but no GPU is in use")
            log.warning("%s, so the total stays empty.", self.warnings[-1])
        self.counters = [part.counter for part in self._counted() if part.counter]
        # By the wall clock: when the block began, and when it was last read.
        self.span: tuple[float, float] | None = None
        self.clock = OwnClock(self._read_counters)
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._sampler = threading.Thread(target=self._keep_sampling, daemon=True)
        self._origin: Usage | None = None
        self._final: Usage | None = None
        self._cheap_reading: Usage | None = None
        self._next_real_reading = 0.0

    def __enter__(self) -> "Meter":
        if self._origin is not None:
            raise RuntimeError("a Meter is used once; make a new one for each block")
        self._tree.reset_peak()
        self._sync()
        self._origin = self._sample(host=True)
        self._sampler.start()
        return self

    def __exit__(self, *error: object) -> None:
        try:
            if not any(error):
                self._sync()  # While still sampling, or a long wait would pass for a pause.
        finally:
            self._stopped.set()
            self._sampler.join()
        self._final = self.read()

    def read(self) -> Usage:
        """Usage since the block began; after the block, its total."""
        if self._origin is None:
            raise RuntimeError("enter the meter first: `with Meter() as meter:`")
        if self._final is None:
            self._sync()
        return self._final or self._sample(host=True) - self._origin

    def read_cheaply(self) -> Usage:
        """An estimate of `read`, with no GPU sync.

        Real readings take at most 0.5% of the time. Between them, the last one is carried forward
        at the mean power so far.
        """
        assert self._origin is not None
        start = self.clock.now()
        if self._cheap_reading is None or start >= self._next_real_reading:
            self._cheap_reading = self._sample(host=True) - self._origin
            self._next_real_reading = start + 200 * (self.clock.now() - start)
        return self._cheap_reading * (
            (self.clock.now() - self._origin.time_sec) / self._cheap_reading.time_sec
        )

    def glance(self) -> Usage:
        """The released name of `read_cheaply`."""
        return self.read_cheaply()

    @contextmanager
    def window(self, name: str) -> Iterator[None]:
        """Add the block's usage to `windows[name]`. Windows may repeat and nest."""
        start = self.read()
        try:
            yield
        finally:
            self.windows[name] = self.windows.get(name, Usage()) + (self.read() - start)

    @property
    def methods(self) -> list[tuple[str, str]]:
        """Each component of the total, and how it is read."""
        methods = [(p.name, p.reader.method if p.reader else UNAVAILABLE) for p in self._counted()]
        return methods or [("gpu", UNAVAILABLE)]

    @property
    def source(self) -> str:
        """`methods` as a row states them, such as `gpu:nvml_counter+cpu:estimated`."""
        return "+".join(f"{name}:{method}" for name, method in dict.fromkeys(self.methods))

    @property
    def resident_mb(self) -> float:
        return self._tree.resident_mb

    @property
    def peak_ram_mb(self) -> float:
        return self._tree.peak_resident_mb

    @property
    def peak_vram_nvml_mb(self) -> float | None:
        return highest(reader.peak_memory_mb for reader in self._readers)

    @property
    def other_gpu_processes(self) -> int | None:
        """Those that this run takes turns with are not counted."""
        others = highest(reader.other_processes for reader in self._readers)
        return others and max(others - (self.clock.group_size - 1), 0)

    def co2_kg(self, usage: Usage) -> float | None:
        if usage.energy_j is None:
            return None
        return usage.energy_j / JOULES_PER_KWH * self.settings.intensity() / 1000

    def _counted(self) -> list[_Part]:
        return [part for part in self._parts if part.name in _SCOPES[self.settings.scope]]

    def _keep_sampling(self) -> None:
        last_host = self.clock.now()
        while not self._stopped.wait(INTERVAL_SEC):
            due = self.clock.now() - last_host >= HOST_INTERVAL_SEC
            if due:
                last_host = self.clock.now()
            self._sample(host=due)

    def _read_counters(self) -> Counters:
        now = time.perf_counter()
        joules = {part.counter: part.read(now) for part in self._parts if part.cumulative}
        return {name: value for name, value in joules.items() if name and value is not None}

    def _sample(self, host: bool) -> Usage:
        with self._lock:
            if host:
                self._tree.sample()
                for reader in self._readers:
                    reader.watch()
            own = self.clock.read()
            for part in self._parts:
                if part.cumulative:
                    part.take_own_share(own)
                elif host or part.name == "gpu":
                    part.joules = part.read(own[SECONDS])
            self.span = self.span[0] if self.span else time.time(), time.time()
            total = _sum(self._counted())
            gpu, cpu, ram = (_sum([p for p in self._parts if p.name == n]) for n in _SCOPES["all"])
            return Usage(
                time_sec=own[SECONDS],
                cpu_time_sec=self._tree.cpu_time_sec,
                other_cpu_time_sec=own[MACHINE_CPU_SEC] - self._tree.cpu_time_sec,
                energy_j=None if total is None else total * self.settings.pue,
                gpu_energy_j=gpu,
                cpu_energy_j=cpu,
                ram_energy_j=ram,
                paused_sec=self.clock.paused_sec,
            )


def open_counters(gpus: Sequence[str | None]) -> Callable[[], Counters]:
    """For a scheduler: reads everything that runs on while a process is suspended."""
    meter = Meter(EnergySettings(scope="host", carbon_intensity_g_per_kwh=0), gpus)
    return lambda: meter._read_counters() | machine_counters()


def _sum(parts: list[_Part]) -> float | None:
    known = [part.joules for part in parts if part.joules is not None]
    return sum(known) if parts and len(known) == len(parts) else None
