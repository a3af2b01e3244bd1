"""The meter: every component's energy on one clock."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import psutil

from e2am.energy import parts
from e2am.energy.clock import MACHINE_CPU_SEC, SECONDS, Counters, RunClock, machine_counters
from e2am.energy.cpu_share import CpuShare
from e2am.energy.gpu_state import GpuState, StateMonitor
from e2am.energy.pacing import Occasion
from e2am.energy.parts import Part
from e2am.energy.process import ProcessTree
from e2am.energy.readers import ESTIMATED, UNAVAILABLE, Reader, cpu, gpu, ram
from e2am.energy.settings import SCOPES, EnergySettings
from e2am.energy.usage import JOULES_PER_KWH, Usage, highest

log = logging.getLogger(__name__)

# Between readings of power, and of the clock, in which a longer gap shows a pause.
INTERVAL_SEC = 0.1
# Between readings of the processes' CPU time and memory.
HOST_INTERVAL_SEC = 0.5
# A GPU's counter ticks every 100 ms and its power lags, so shorter windows vary widely.
MIN_GPU_WINDOW_SEC = 2.0
NO_GPU = "energy.scope=gpu, but no GPU is in use"


AnyMeter = TypeVar("AnyMeter", bound="Meter")
# Those that are running in this process, oldest first.
_RUNNING: list["Meter"] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_RUNNING.clear)


def keep_peaks() -> None:
    """Call this before resetting a peak of the process's, which running meters still need."""
    for meter in list(_RUNNING):
        meter._sample(host=True)


class Meter:
    """Meters the `with` block, or from `start` to `stop`, and any named windows inside it.

    `gpus` names each GPU in use as `readers.gpu` takes it: an NVIDIA card by its UUID.
    `sync` waits for queued GPU work before each reading.
    """

    _tree_kind = ProcessTree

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
        self._tree = self._tree_kind()
        self._gpus = {name: Part("gpu", partial(gpu.open_gpu, name)) for name in gpus}
        self._host = [
            Part("cpu", partial(cpu.open_cpu, self._tree)),
            Part("ram", partial(ram.open_ram, self._tree)),
        ]
        self._parts = [*self._gpus.values(), *self._host]
        self._readers = {part: part.reader for part in self._parts if part.reader}
        self._gpu_monitor = StateMonitor(self._gpus.values())
        # By the wall clock: when the block began, and when it was last read.
        self.span: tuple[float, float] | None = None
        self._lock, self._windows_lock = threading.Lock(), threading.Lock()
        self._stopped = threading.Event()
        self._sampler = threading.Thread(target=self._keep_sampling, daemon=True)
        self.clock = RunClock(self._read_counters, self._sampler)
        processor = self._host[0].reader
        self._is_whole_processor = bool(processor and processor.is_whole_processor)
        # Known only where the run has a part of the node.
        self._node_threads: int | None = None
        if self._is_whole_processor and self._host[0].method == ESTIMATED:
            self._node_threads = psutil.cpu_count()
        self._cpu_share = CpuShare(self._node_threads, self.settings, self._warn)
        self._origin: Usage | None = None
        self._final: Usage | None = None
        self._cheap_reading: Usage | None = None
        self._next_real_reading = 0.0
        # Each with its thread; and by name, the reading and each GPU's joules as the first opened.
        self._open_windows: list[tuple[str, int]] = []
        self._window_starts: dict[str, tuple[Usage, dict[Part, float | None]]] = {}
        self._pid = os.getpid()
        self._collect_warnings()

    def __enter__(self: AnyMeter) -> AnyMeter:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self._end(failed=any(error))

    def start(self: AnyMeter) -> AnyMeter:
        if self._origin is not None:
            raise RuntimeError("a Meter is used once; make a new one for each block")
        self._check_process()
        self._thread = threading.get_ident()
        if self.settings.scope == "gpu" and not self._gpus:
            self._warn(NO_GPU)
        self._before_window()
        keep_peaks()
        self._tree.start()
        self._sync()
        self._origin = self._sample(host=True, occasion=Occasion.EXACT)
        self._warn_of_overlap([other for other in _RUNNING if other._thread != self._thread])
        _RUNNING.append(self)
        self._sampler.start()
        return self

    def _before_window(self) -> None:
        self._gpu_monitor.note_start_temperatures()
        if not _RUNNING:  # Or another meter would be billed for the wait.
            self._gpu_monitor.note_idle_power()

    def stop(self) -> Usage:
        """Gives the total."""
        self._end(failed=False)
        return self.read()

    def _end(self, failed: bool) -> None:
        self._check_started()
        if self._stopped.is_set():
            return
        try:
            if not failed:
                self._sync()  # While still sampling, or a long wait would pass for a pause.
        finally:
            self._stopped.set()
            self._sampler.join()
            # One that began later and is still running is not nested in this one.
            self._warn_of_overlap(_RUNNING[_RUNNING.index(self) + 1 :])
            _RUNNING.remove(self)
        self._final = self.read()
        if not self._counted():
            self._warn(NO_GPU)
        has_gpu = any(part.name == "gpu" and part.reader for part in self._counted())
        if has_gpu and self._final.time_sec < MIN_GPU_WINDOW_SEC:
            self._warn(f"under {MIN_GPU_WINDOW_SEC:g} s is too short for a GPU's meter")

    def read(self) -> Usage:
        """Usage since the block began; after the block, its total."""
        if self._final is not None:
            return self._final
        origin = self._check_started()
        self._sync()
        occasion = Occasion.EXACT if self._stopped.is_set() else Occasion.EDGE
        return self._sample(host=True, occasion=occasion).since(origin)

    def read_cheaply(self) -> Usage:
        """An estimate of `read`, with no GPU sync.

        Real readings take at most 0.5% of the time. Between them, the last one is carried forward
        at the mean power so far.
        """
        assert self._origin is not None
        start = self.clock.now()
        if self._cheap_reading is None or start >= self._next_real_reading:
            self._cheap_reading = self._sample(host=True).since(self._origin)
            self._next_real_reading = start + 200 * (self.clock.now() - start)
        return self._cheap_reading * (
            (self.clock.now() - self._origin.time_sec) / self._cheap_reading.time_sec
        )

    @contextmanager
    def window(self, name: str) -> Iterator[None]:
        """Add the block's usage to `windows[name]`. Windows may repeat and nest.

        Time in which several of one name are open, in one thread or more, counts once.
        """
        thread = threading.get_ident()
        with self._windows_lock:
            if name not in self._window_starts:
                self._window_starts[name] = self.read(), {p: p.joules for p in self._gpus.values()}
            if any(other != name and its != thread for other, its in self._open_windows):
                self._warn("windows ran side by side, and each includes the other's work")
            self._open_windows.append((name, thread))
        try:
            yield
        finally:
            with self._windows_lock:
                self._open_windows.remove((name, thread))
                if all(other != name for other, _ in self._open_windows):
                    used = self._since(*self._window_starts.pop(name))
                    self.windows[name] = self.windows.get(name, Usage()) + used

    def _since(self, start: Usage, by_gpu: dict[Part, float | None]) -> Usage:
        """On the GPUs that are in use by now, which may not be those that were at the start."""
        end = self.read()
        gpu_joules = sum(by_gpu[part] or 0 for part in self._gpus_in_use())
        joined = gpu_joules - (start.gpu_energy_j or 0) if self.settings.scope != "host" else 0
        total = (start.energy_j or 0) + joined * self.settings.pue
        return end.since(replace(start, gpu_energy_j=gpu_joules, energy_j=total))

    @property
    def counters(self) -> list[str]:
        """The hashed names of the hardware in the total."""
        return [part.counter for part in self._counted() if part.counter]

    @property
    def counters_billed_by_share(self) -> list[str]:
        """Those of `counters` whose reading is not all charged to this run."""
        processors = (part for part in self._counted() if part.name == "cpu")
        return [p.counter for p in processors if p.counter and self._is_whole_processor]

    @property
    def methods(self) -> list[tuple[str, str]]:
        """Each component of the total, and how it is read."""
        return [(part.name, part.method) for part in self._counted()] or [("gpu", UNAVAILABLE)]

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
        return highest(reader.peak_memory_mb for reader in self._gpu_readers())

    @property
    def other_gpu_processes(self) -> int | None:
        """Those that this run takes turns with are not counted."""
        others = highest(reader.other_processes for reader in self._gpu_readers())
        return others and max(others - (self.clock.group_size - 1), 0)

    @property
    def gpu_state(self) -> GpuState | None:
        """Of the GPUs in use, during this run's turns."""
        return self._gpu_monitor.state_of(self._gpus_in_use())

    def co2_kg(self, usage: Usage) -> float | None:
        if usage.energy_j is None:
            return None
        return usage.energy_j / JOULES_PER_KWH * self.settings.intensity() / 1000

    def _gpus_in_use(self) -> list[Part]:
        return parts.distinct(self._gpus.values())

    def _gpu_readers(self) -> list[Reader]:
        return [self._readers[part] for part in self._gpus_in_use() if part in self._readers]

    def _counted(self) -> list[Part]:
        scope = SCOPES[self.settings.scope]
        return [part for part in (*self._gpus_in_use(), *self._host) if part.name in scope]

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError("a Meter serves the process that made it; make a new one here")

    def _check_started(self) -> Usage:
        self._check_process()
        if self._origin is None:
            raise RuntimeError("start the meter first: `with Meter() as meter:`, or meter.start()")
        return self._origin

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            log.warning("%s.", text)

    def _warn_of_overlap(self, others: list["Meter"]) -> None:
        for meter in (self, *others) if others else ():
            meter._warn("another Meter ran beside this one, and each includes the other's work")

    def _collect_warnings(self) -> None:
        for part in (*self._counted(), *self._host):
            for text in part.warnings:
                self._warn(text)
        if self._tree.saw_detached:
            self._warn("a child process detached itself, so some of its work may be missing")

    def _keep_sampling(self) -> None:
        last_host = self.clock.now()
        while not self._stopped.wait(INTERVAL_SEC):
            due = self.clock.now() - last_host >= HOST_INTERVAL_SEC
            if due:
                last_host = self.clock.now()
            try:
                self._sample(host=due)
                if due:
                    self._gpu_monitor.sample(self._seconds_into_turn)
            except Exception as error:  # Were this thread to end, every wait would seem a pause.
                self._warn(f"a reading failed ({type(error).__name__})")

    def _seconds_into_turn(self) -> float:
        now = self.clock.now()  # First, since it updates `resumed_at`.
        return now - max(self._check_started().time_sec, self.clock.resumed_at)

    def _read_counters(self, occasion: Occasion) -> Counters:
        return parts.read_counters(self._parts, time.perf_counter(), occasion)

    def _with_cpu_share(self, whole: Usage) -> Usage:
        return self._cpu_share.bill(whole) if self._is_whole_processor else whole

    def _watch_host(self) -> None:
        self._tree.sample()
        for reader in self._readers.values():
            reader.watch(self._tree.pids)

    def _sample(self, host: bool, occasion: Occasion = Occasion.SAMPLE) -> Usage:
        with self._lock:
            if host:
                self._watch_host()
            counters = self.clock.read(occasion)
            for part in self._parts:
                if host or part.cumulative or part.power:
                    part.update(counters, occasion)
            self._collect_warnings()
            self.span = self.span[0] if self.span else time.time(), time.time()
            total = parts.total(self._counted())
            whole = Usage(
                time_sec=counters[SECONDS],
                cpu_time_sec=self._tree.cpu_time_sec,
                other_cpu_time_sec=counters[MACHINE_CPU_SEC] - self._tree.cpu_time_sec,
                energy_j=None if total is None else total * self.settings.pue,
                gpu_energy_j=parts.total(self._gpus_in_use()),
                cpu_energy_j=self._host[0].joules,
                ram_energy_j=self._host[1].joules,
                paused_sec=self.clock.paused_sec,
            )
            # Only then is the run's CPU time as fresh as the machine's.
            return self._with_cpu_share(whole) if host else whole


def open_counters(gpus: Sequence[str | None]) -> Callable[[], Counters]:
    """For a scheduler: reads everything that runs on while a process is suspended."""
    meter = Meter(EnergySettings(scope="host", carbon_intensity_g_per_kwh=0), gpus)
    return lambda: meter._read_counters(Occasion.EXACT) | machine_counters()
