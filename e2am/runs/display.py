"""What a person sees of a run: a first line, progress, and a summary."""

import logging
import sys
from collections.abc import Callable
from dataclasses import asdict

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from e2am.common import console, units
from e2am.common.shared_dict import SharedDict
from e2am.common.text_table import one_line
from e2am.processes.dashboard import JobProgress
from e2am.report.labels import run_name
from e2am.results import table
from e2am.results.record import Record
from e2am.results.store import Store
from e2am.runs.job import Job
from e2am.runs.sweep_context import SweepContext
from e2am.training.budget import share_done
from e2am.training.state import Training

log = logging.getLogger(__name__)

# Forward MACs over a whole run. A few CPU cores need about an hour for this many.
SLOW_ON_CPU_MACS = 5e13
PLAIN_LINE_EVERY_SEC = 30.0


def announce(job: Job) -> None:
    record = job.record
    text = (
        f"{_title(record)} | {table.set_up(record)} | on: {', '.join(job.techniques) or 'nothing'}"
    )
    log.info("%s", f"{text} | inactive: {', '.join(job.unavailable)}" if job.unavailable else text)


def _title(record: Record) -> str:
    return f"{run_name(record)}, seed {record.seed}"


def warn_of_inactive_parts(job: Job) -> None:
    for name, reason in job.unavailable.items():
        log.warning("%s is inactive: %s.", name, reason)
    if job.config.engine == "fast" and job.record.engine != "fast":
        log.warning("the fast engine serves ConvNeXts only, so this run uses the stock one.")


def warn_if_slow(job: Job) -> None:
    macs = (job.record.totals.flops_or_macs or 0) * len(job.dataset.train) * job.config.train.epochs
    if job.device.type == "cpu" and macs > SLOW_ON_CPU_MACS:
        log.info(
            "This can take hours on a CPU. For a short run, add: "
            "train.epochs=2 data.train_limit=2000 data.test_limit=1000"
        )


def skipped(record: Record) -> None:
    log.info(
        "Skipped: %s already finished as %s. repeat=true runs it again.",
        *(_title(record), record.run_id),
    )


class Lines:
    """A run's progress as plain lines. `clock` gives the seconds that the run has had."""

    _log_level = logging.INFO

    def __init__(self, training: Training, clock: Callable[[], float]) -> None:
        self._training, self._clock = training, clock
        self._began_at = self._line_at = clock()
        self._began_from = share_done(self._training)

    def __enter__(self) -> "Lines":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def after_update(self) -> None:
        """Called at every update, so it must not wait for the device."""

    def show_scores(self, loss: float, accuracy: float, joules: float | None) -> None:
        if self._clock() - self._line_at >= PLAIN_LINE_EVERY_SEC:
            self._say(self._step_line(loss, accuracy, joules))

    def epoch_done(self) -> None:
        row = self._training.progress.epochs[-1]
        scores = f"loss {row['train_loss']:.3f}  val {row['val_accuracy']:.1%}"
        self._say(self._line(str(row["epoch"]), scores, row["cumulative_energy_j"]))

    def _seconds_left(self) -> float | None:
        done = share_done(self._training)
        if done <= self._began_from:
            return None  # A resumed run may validate before it takes a step.
        return (self._clock() - self._began_at) * (1 - done) / (done - self._began_from)

    def _say(self, text: str) -> None:
        self._line_at = self._clock()
        log.log(self._log_level, "%s", text)

    def _step_line(self, loss: float, accuracy: float, joules: float | None) -> str:
        scores = f"loss {loss:.3f}  train {accuracy:.1%}"
        return self._line(f"{self._training.epochs_done:.2f}", scores, joules)

    def _line(self, epoch: str, scores: str, joules: float | None) -> str:
        last = self._training.progress.last_epoch
        return f"epoch {epoch}/{last}  {scores}  {units.joules(joules)}{self._time_left()}"

    def _time_left(self) -> str:
        left = self._seconds_left()
        if left is None or share_done(self._training) >= 1:
            return ""
        return f"  {units.duration(left)} left"


class Bar(Lines):
    """On a terminal, a progress bar below the epochs' lines."""

    def __enter__(self) -> "Bar":
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}"),
            console=Console(stderr=True),
            auto_refresh=False,  # Its drawing thread would be billed to the run.
            transient=True,
        )
        self._task = self._bar.add_task("starting", total=1)
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        with console.unless_closed(sys.__stderr__ or sys.stderr):
            self._bar.stop()

    def show_scores(self, loss: float, accuracy: float, joules: float | None) -> None:
        text = self._step_line(loss, accuracy, joules)
        with console.unless_closed(sys.stderr):
            self._bar.update(
                self._task, completed=share_done(self._training), description=text, refresh=True
            )


class SweepProgress(Lines):
    """In a sweep, whose scheduler and display read each job's progress from a file."""

    def __init__(self, training: Training, clock: Callable[[], float], sweep: SweepContext) -> None:
        super().__init__(training, clock)
        self._shared = SharedDict(sweep.progress_file)
        self._log_level = logging.INFO if sweep.epoch_lines else logging.DEBUG
        self._text = ""

    def after_update(self) -> None:
        progress = JobProgress(share_done(self._training), self._seconds_left(), self._text)
        self._shared.write(asdict(progress))

    def show_scores(self, loss: float, accuracy: float, joules: float | None) -> None:
        self._text = self._step_line(loss, accuracy, joules)
        super().show_scores(loss, accuracy, joules)

    def _time_left(self) -> str:
        return ""  # It would mislead while the job takes turns, and the sweep shows the whole.


def progress_display(
    training: Training, clock: Callable[[], float], sweep: SweepContext | None
) -> Lines:
    if sweep:
        return SweepProgress(training, clock, sweep)
    return (Bar if sys.stderr.isatty() and training.ranks.leads else Lines)(training, clock)


def summary(record: Record, store: Store) -> str:
    totals, row = record.totals, table.row(record)
    memory = f"{units.memory(totals.peak_ram_mb)} RAM"
    if totals.peak_vram_mb is not None:
        memory += f", {units.memory(totals.peak_vram_mb)} VRAM"
    lines = {
        "accuracy": f"{totals.best_accuracy:.2%} on test data (epoch {totals.best_epoch} of "
        f"{totals.epochs_run}, the best on validation); {totals.final_accuracy:.2%} at the end",
        "energy": f"{units.joules(totals.total_energy_j)} ({record.energy.source}); "
        f"about {units.mass(totals.total_co2_kg)} CO2",
        "time": f"{units.duration(totals.total_time_sec)}; peak {memory}",
        "paused": totals.paused_sec
        and f"{units.duration(totals.paused_sec)}, which is not counted",
        "ended by": totals.stopped_by,
        "inactive": row["inactive_techniques"],
        "warnings": row["warnings"],
        "run": store.folder(record),
        "table": store.table_path,
    }
    body = [f"  {name:<9} {text}" for name, text in lines.items() if text]
    return "\n".join(map(one_line, [_title(record), *body]))
