"""One run of a shell command, metered from a process that does nothing else."""

import ctypes
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from e2am.common.shared_dict import SharedDict
from e2am.common.signals import StopRequest
from e2am.compare.command_output import Output, finish
from e2am.compare.start_pattern import MIN_WORK_SEC, StartWatcher
from e2am.energy import EnergySettings, Usage
from e2am.energy.process import Descendants
from e2am.energy.usage import sum_known
from e2am.recording.gpu_tracker import GpuTracker
from e2am.recording.recording import Recording
from e2am.recording.tracking_meter import TrackingMeter
from e2am.results.record import START_UP, WORK, GpuReading, Record

# Commands are mostly written for bash. None is Windows' own.
SHELL = None if sys.platform == "win32" else shutil.which("bash") or "/bin/sh"
# What a command leaves running is idle once it has taken under this share of a core for this long.
IDLE_SHARE, IDLE_SEC = 0.1, 1.0
# Between asking processes to end and killing them.
GRACE_SEC = 3.0
# A shorter command's cost is mostly that of starting a process.
MIN_SEC = 1.0
LATE_START = "the line of --start came only as the command ended, so flush the output there"
_POLL_SEC = 0.1
# So that `train | tee log` fails when `train` does. Unlike pipefail, it changes nothing that runs.
# 141 is a writer whose reader has had enough, as in `yes | train`.
_WORST_OF_PIPELINE = """

set -- $? "${PIPESTATUS[@]}"
for status; do [ $status = 0 ] || [ $status = 141 -a $1 = 0 ] || exit $status; done
"""
_PR_SET_CHILD_SUBREAPER = 36


@dataclass
class Invocation:
    """A shell command, by default in the current folder."""

    line: str
    folder: Path | None = None
    # What differs from this process's environment. None takes a variable away.
    variables: dict[str, str | None] = field(default_factory=dict)

    def environment(self) -> dict[str, str]:
        merged = {**os.environ, **self.variables}
        return {name: value for name, value in merged.items() if value is not None}


@dataclass
class CommandJob:
    invocation: Invocation
    # It does not write: the comparison stores the record that comes back.
    recording: Recording
    energy: EnergySettings
    # The UUIDs of cards that count whether or not its work is seen on them.
    gpus: list[str]
    log: Path
    # Where it tells how many seconds it has had.
    progress_file: Path

    def __call__(self) -> Record | OSError:
        """An error with the disk is handed back, for the comparison to tell once."""
        try:
            return _run(self)
        except OSError as error:
            return error


# With each card's joules, whether or not it counts.
_Reading = tuple[Usage, dict[str | None, float | None]]


class _CommandMeter(TrackingMeter):
    _tree_kind = Descendants
    _how_to_count_a_gpu = "name it with --gpu"

    def read_each_gpu(self) -> _Reading:
        return self.read(), {name: part.joules for name, part in self._gpus.items()}

    def on_gpus_in_use(self, reading: _Reading) -> Usage:
        """They may have become known since the reading."""
        usage, by_gpu = reading
        joules = {self._gpus[name]: joules for name, joules in by_gpu.items()}
        gpus = [joules.get(part) for part in self._gpus_in_use()]
        host = [usage.cpu_energy_j, usage.ram_energy_j]
        total = sum_known({"all": gpus + host, "gpu": gpus, "host": host}[self.settings.scope])
        return replace(
            usage, gpu_energy_j=sum_known(gpus), energy_j=total and total * self.settings.pue
        )

    def each_gpu(self, reading: _Reading, start_up: _Reading | None) -> list[GpuReading]:
        names, in_use = self.gpu_tracker.card_names, self.gpu_tracker.in_use
        return [
            GpuReading(
                counter=part.counter,
                name=names[name],
                method=part.method,
                energy_j=reading[1][name],
                counted=name in in_use,
                start_up_energy_j=start_up[1].get(name) if start_up else None,
            )
            for name, part in self._gpus.items()
            if name in names
        ]

    def descendants(self) -> list[psutil.Process]:
        """Those that live."""
        self._sample(host=True)
        found = []
        for pid in self._tree.pids - {os.getpid()}:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found


class _Running:
    """The command's shell. Orphans of its family come to this process, which collects them."""

    def __init__(self, invocation: Invocation) -> None:
        line = invocation.line
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # In a session of its own it cannot wait on the terminal, and `kill 0` spares this process.
        self.shell = subprocess.Popen(
            line + _WORST_OF_PIPELINE if SHELL and SHELL.endswith("bash") else line,
            shell=True,
            executable=SHELL,
            cwd=invocation.folder,
            env=invocation.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self.shell_ended, self.all_collected = threading.Event(), threading.Event()
        threading.Thread(target=self._collect, daemon=True).start()

    def _collect(self) -> None:
        with suppress(ChildProcessError):
            while hasattr(os, "wait"):
                pid, status = os.wait()
                if pid == self.shell.pid:
                    self.shell.returncode = os.waitstatus_to_exitcode(status)
                    self.shell_ended.set()
        self.shell.wait()
        self.shell_ended.set()
        self.all_collected.set()


def _run(job: CommandJob) -> Record:
    gpu_tracker, progress = GpuTracker("auto"), SharedDict(job.progress_file)
    command = job.recording.record.command
    gpu_tracker.count(job.gpus)
    with StopRequest() as stop, _CommandMeter(job.energy, gpu_tracker) as meter:
        start = StartWatcher(command.start if command else None, meter.read_each_gpu)
        output, began = Output(start.watch), meter.clock.now()
        running = _Running(job.invocation)
        assert running.shell.stdout and running.shell.stderr
        with output.copying(running.shell.stdout, running.shell.stderr, job.log):
            try:
                while not running.shell_ended.wait(_POLL_SEC) and not stop.number:
                    progress.write({"seconds": meter.clock.now() - began})
                    if output.write_error:
                        raise output.write_error
                reading = _after_background_work(meter, running, stop)
            finally:
                _end_descendants(meter)
    if output.write_error:
        raise output.write_error
    recording, record, status = job.recording, job.recording.record, running.shell.returncode
    usage = meter.on_gpus_in_use(reading)
    record.hardware = gpu_tracker.describe()
    recording.set_meter(meter)
    recording.set_costs(meter, usage, _phases(meter, usage, start.reading))
    if start.reading and not record.phases:
        record.energy.warnings.append(LATE_START)
    if job.energy.scope != "host":
        record.energy.gpus = meter.each_gpu(reading, start.reading)
    if usage.time_sec < MIN_SEC:
        record.energy.warnings.append(f"under {MIN_SEC:g} s is too short to compare well")
    if stop.number:
        recording.fail("interrupted")
    elif status:
        ending = f"status {status}" if status > 0 else f"signal {-status}"
        said = f" ({output.last_error_line})" if output.last_error_line else ""
        recording.fail("failed", f"it ended with {ending}{said}.")
    else:
        finish(recording, output.results, job.log)
    return record


def _phases(meter: _CommandMeter, whole: Usage, at_start: _Reading | None) -> dict[str, Usage]:
    if at_start is None:
        return {}
    start_up = meter.on_gpus_in_use(at_start)
    work = whole - start_up
    return {START_UP: start_up, WORK: work} if work.time_sec >= MIN_WORK_SEC else {}


def _after_background_work(meter: _CommandMeter, running: _Running, stop: StopRequest) -> _Reading:
    """The usage up to the last work that anything did. A server that idles is not waited for."""
    reading = meter.read_each_gpu()
    while not running.shell.returncode and not stop.number and meter.descendants():
        if running.all_collected.is_set():  # Outside Linux, orphans go elsewhere.
            time.sleep(_POLL_SEC)
        running.all_collected.wait(_POLL_SEC)
        latest = meter.read_each_gpu()
        since = latest[0] - reading[0]
        if since.cpu_time_sec >= IDLE_SHARE * since.time_sec:
            reading = latest
        elif since.time_sec >= IDLE_SEC:
            break
    return reading


def _end_descendants(meter: _CommandMeter) -> None:
    deadline, asked = meter.clock.now() + GRACE_SEC, set()
    while (left := meter.descendants()) and meter.clock.now() < deadline + GRACE_SEC:
        for process in left:
            with suppress(psutil.Error):
                if meter.clock.now() > deadline:
                    process.kill()
                elif process.pid not in asked:
                    asked.add(process.pid)
                    process.terminate()
        time.sleep(_POLL_SEC / 4)
