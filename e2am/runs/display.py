"""What a person sees of a run: a first line, progress, and a summary."""

import logging
import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from e2am.common import units
from e2am.results import table
from e2am.results.record import Record
from e2am.results.store import Store
from e2am.runs.job import Job
from e2am.training.state import Training

log = logging.getLogger(__name__)

# Forward MACs over a whole run. A few CPU cores need about an hour for this many.
SLOW_ON_CPU_MACS = 5e13
PLAIN_LINE_EVERY_SEC = 30.0


def announce(job: Job) -> None:
    record = job.record
    parts = [
        f"{record.variant_name}, seed {record.seed}: {record.model_name} on {record.dataset_name}",
        f"{job.device} ({table.hardware_name(record.hardware)}), {record.engine} engine",
        f"energy {record.energy.source}",
        f"on: {', '.join(job.techniques) or 'nothing'}",
    ]
    if job.unavailable:
        parts.append(f"inactive: {', '.join(job.unavailable)}")
    log.info("%s", " | ".join(parts))
    for name, reason in job.unavailable.items():
        log.warning("%s is inactive: %s.", name, reason)
    if job.config.engine == "fast" and record.engine != "fast":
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
        "Skipped: %s, seed %s already finished as %s. repeat=true runs it again.",
        *(record.variant_name, record.seed, record.run_id),
    )


class Bar:
    """A progress bar on a terminal, and plain lines anywhere else."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._began_at = self._line_at = time.monotonic()
        self._began_from = training.epochs_done
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}"),
            console=Console(stderr=True),
            auto_refresh=False,  # Its drawing thread would be billed to the run.
            transient=True,
            disable=not (sys.stderr.isatty() and training.ranks.leads),
        )
        self._task = self._bar.add_task("starting", total=1)

    def __enter__(self) -> "Bar":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(self, loss: float, accuracy: float, joules: float | None) -> None:
        done = self._training.epochs_done
        text = self._line(f"{done:.2f}", f"loss {loss:.3f}  train {accuracy:.1%}", joules)
        share = done / self._training.progress.last_epoch
        self._bar.update(self._task, completed=share, description=text, refresh=True)
        if self._bar.disable and time.monotonic() - self._line_at >= PLAIN_LINE_EVERY_SEC:
            self._say(text)

    def epoch_done(self) -> None:
        row = self._training.progress.epochs[-1]
        scores = f"loss {row['train_loss']:.3f}  val {row['val_accuracy']:.1%}"
        self._say(self._line(str(row["epoch"]), scores, row["cumulative_energy_j"]))

    def _say(self, text: str) -> None:
        self._line_at = time.monotonic()
        log.info("%s", text)

    def _line(self, epoch: str, scores: str, joules: float | None) -> str:
        done, last = self._training.epochs_done, self._training.progress.last_epoch
        pace = (time.monotonic() - self._began_at) / max(done - self._began_from, 1e-9)
        left = f"  {units.duration(pace * (last - done))} left" if done < last else ""
        return f"epoch {epoch}/{last}  {scores}  {units.joules(joules)}{left}"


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
        "ended by": totals.stopped_by,
        "inactive": row["inactive_techniques"],
        "warnings": row["warnings"],
        "run": store.folder(record),
        "table": store.table_path,
    }
    body = [f"  {name:<9} {text}" for name, text in lines.items() if text]
    return "\n".join([f"{record.variant_name}, seed {record.seed}", *body])
