"""Meters, saves and shows one Trainer's run. Every rank does it in step; the first alone writes."""

import logging
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any, cast

from e2am.common import console
from e2am.common.errors import CannotResume, Diverged, Interrupted, first_line
from e2am.common.signals import StopRequest
from e2am.energy import Usage
from e2am.energy.ledger import Ledger
from e2am.energy.usage import highest
from e2am.models import stats
from e2am.recording.recording import SAVE_EVERY_SEC, Recording
from e2am.results.record import Evidence, Optimizer, Record
from e2am.results.store import Store
from e2am.runs import display, resume
from e2am.runs.failures import explained
from e2am.runs.job import Job
from e2am.runs.loggers import Loggers
from e2am.runs.sweep_context import SweepContext
from e2am.training import budget, checkpoint
from e2am.training import device as devices
from e2am.training.state import EpochRow
from e2am.training.trainer import Observer

log = logging.getLogger(__name__)

# Reading the loss waits for the device, so it happens between steps and no more often than this.
SHOW_EVERY_SEC = 2.0


class MeteredTraining(Observer):
    def __init__(
        self, job: Job, store: Store, interrupted: Record | None, sweep: SweepContext | None = None
    ) -> None:
        self.job, self.resumes = job, interrupted is not None
        self.record, self.ranks, self.ledger = job.record, job.ranks, Ledger(job.meter)
        self.recording = Recording(
            job.record, store, self.ledger, writes=job.ranks.leads, updates_table=False
        )
        self._saved = resume.starting_state(interrupted, self.record, store, self.ranks)
        if interrupted:
            started_at = interrupted.started_at if self._saved else self.record.started_at
            self.recording.carry_on(interrupted)
            self.record.started_at = started_at  # The report pairs runs by when their work began.
        self.folder = store.folder(self.record)
        self.stop = StopRequest()
        self.loggers = Loggers()
        # Timers follow the run's clock, without pauses or other runs' turns.
        self.sweep, self.now = sweep, job.meter.clock.now

    def run(self) -> Record:
        with self.stop, ExitStack() as outputs:
            if self.ranks.leads:
                self._open_outputs(outputs)
            try:
                with self.job.metered():
                    self._start()
                    self._fit()
                    self._test()
            except Diverged as error:
                self._note_peak_vram()
                self.recording.finish(divergence=str(error))
            except CannotResume:
                raise  # The stored record still describes the checkpoint.
            except BaseException as error:
                self._save_failure(error)
                raise
            else:
                self.recording.finish()
        if self.ranks.leads:
            checkpoint.clear(self.folder)
            if self.record.control:  # It wrote its weights only so as to cost what the others do.
                (self.folder / checkpoint.BEST_FILE).unlink(missing_ok=True)
        return self.record

    def _open_outputs(self, outputs: ExitStack) -> None:
        if not self.resumes:
            self.recording.save()
        outputs.enter_context(console.log_to(self.folder / "train.log"))
        names = self.job.config.live_loggers()
        outputs.enter_context(self.loggers.opened(names, self.record, self.folder))

    def _start(self) -> None:
        self.trainer = self.job.build_trainer()
        self.training, self.progress = self.trainer.training, self.trainer.progress
        self.record.precision = self.training.precision
        if self.training.precision == "float32" and (self.record.kernels or {}).get("tf32"):
            self.record.precision = "tf32"
        rates = self.training.peak_rates()
        self.record.optimizers = [Optimizer(name=name, lr=lr) for name, lr in rates]
        kept = restart = Usage()
        saved, self._saved = self._saved, None  # Or a copy would stay in RAM throughout.
        if saved:
            self._restore(saved)
            kept, restart = self.ledger.total, self.ledger.lap()
        else:
            self.ledger.charge("prepare")
        if self.resumes:
            launch = self.sweep.launch if self.sweep else None
            self.recording.add_interruption(len(self.progress.epochs), kept, restart, launch)
            log.info(
                "Resuming %s after %.2f epochs.", self.record.run_id, self.training.epochs_done
            )
            self._save_epochs()

    def _restore(self, saved: dict[str, Any]) -> None:
        failure = None
        try:
            checkpoint.restore(saved, self.training)
            self.ledger.load_state_dict(saved["ledger"])
        except Exception as error:
            failure = f"{type(error).__name__}: {first_line(error)}"
        if failures := list(filter(None, self.ranks.gather(failure))):
            raise checkpoint.refusal(self.folder, f"it cannot be restored: {failures[0]}")

    def _fit(self) -> None:
        self.shown_at = self.recorded_at = self.saved_at = self.now()
        with display.progress_display(self.training, self.now, self.sweep) as self.display:
            try:
                self.trainer.fit(self)
            except Diverged:
                self.ledger.charge("train")
                raise

    def after_update(self) -> None:
        settings, meter, now = self.training.settings, self.job.meter, self.now()
        # Clocks and signals differ between ranks, and all must do the same.
        show, record, save, signal_number = self.ranks.all_reduce_max(
            now - self.shown_at >= SHOW_EVERY_SEC,
            now - self.recorded_at >= SAVE_EVERY_SEC,
            0 < settings.checkpoint_every_sec <= now - self.saved_at,
            self.stop.number or 0,
        )
        if show:
            self.shown_at = now
            self.display.show_scores(
                *self.trainer.training_scores(), self.ledger.total_so_far().energy_j
            )
        if budget.is_set(settings):
            spent = self.ledger.total_so_far()
            shares = budget.shares(settings, spent.time_sec, spent.energy_j, meter.co2_kg(spent))
            budget.watch(self.training, shares)
        self.display.after_update()
        if record or save or signal_number:
            self.ledger.charge("train")
            self._save_record()
            self.recorded_at = now
        if save or signal_number:
            self._save_checkpoint()
        if signal_number:
            done = f"{self.training.epochs_done:.2f} epochs"
            raise Interrupted(f"saved after {done}. The same command resumes.", signal_number)

    def before_validation(self) -> None:
        self.ledger.charge("train")

    def after_validation(self) -> EpochRow:
        validation = self.ledger.charge("validate")
        return cast(EpochRow, self.ledger.close_epoch()) | {
            "val_energy_j": validation.energy_j,
            "val_time_sec": validation.time_sec,
            "ram_mb": self.job.meter.resident_mb,
        }

    def after_epoch(self) -> None:
        row = self.progress.epochs[-1]
        self._save_epochs()
        self.display.epoch_done()
        self.ledger.charge("checkpoint")
        if self.job.config.live_loggers():
            self.loggers.log(row)
            self.ledger.lap()  # A slow server is no cost of training.
        more_to_come = row["epoch"] < self.progress.last_epoch
        if more_to_come and self.training.settings.checkpoint_every_sec == 0:
            self._save_checkpoint()

    def _test(self) -> None:
        job, progress = self.job, self.progress
        final = best = self.trainer.evaluate(job.dataset.test)
        self.ledger.charge("test")
        # Counted on the last weights, and charged to nothing: it is no part of training.
        self.record.set_totals(**stats.sizes(self.trainer.model))
        evidence = self.record.techniques | {
            name: Evidence(**technique.evidence(self.training))
            for name, technique in job.techniques.items()
        }
        self.record.techniques = {name: evidence[name] for name in job.config.enabled()}
        self.ledger.lap()
        if progress.best_epoch != len(progress.epochs):
            best = self.trainer.evaluate(job.dataset.test, best=True)
            # Which epoch was best is partly chance, so billing this would pass for an effect.
            self.record.second_test = asdict(self.ledger.lap())
        if job.config.train.keep_weights:
            if self.ranks.leads:
                checkpoint.write_best(self.folder, self.training)
            self.ledger.charge("checkpoint")
        peaks = self.ranks.gather(devices.peak_vram_mb(job.device))
        self.recording.raise_peaks(peak_vram_mb=highest(peaks))
        self.record.set_totals(
            best_accuracy=best.accuracy,
            final_accuracy=final.accuracy,
            final_f1_score=final.f1,
            best_val_accuracy=progress.epochs[progress.best_epoch - 1]["val_accuracy"],
            best_epoch=progress.best_epoch,
            epochs_run=len(progress.epochs),
            trained_samples=sum(row["images"] for row in progress.epochs),
            stopped_by=progress.stopped_by,
        )

    def _save_checkpoint(self) -> None:
        checkpoint.write(self.folder, self.training, ledger=self.ledger.state_dict())
        self.ledger.charge("checkpoint")
        self.saved_at = self.now()

    def _save_epochs(self) -> None:
        self.recording.epochs = list(self.progress.epochs)
        self._save_record()

    def _save_failure(self, error: BaseException) -> None:
        stopped = isinstance(error, Interrupted | KeyboardInterrupt)
        reason = first_line(explained(error, self.job.config))
        log.debug("The run ended early.", exc_info=error)
        try:
            self._note_peak_vram()
            self.recording.fail("interrupted" if stopped else "failed", reason)
        except Exception:  # The first error is the one to show; a full disk causes both.
            log.debug("The record could not be saved.", exc_info=True)

    def _save_record(self) -> None:
        self._note_peak_vram()
        self.recording.save()

    def _note_peak_vram(self) -> None:
        self.recording.raise_peaks(peak_vram_mb=devices.peak_vram_mb(self.job.device))
