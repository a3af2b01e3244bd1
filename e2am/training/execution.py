"""The metered work of one run. Every rank does it in step, and the first alone writes."""

import logging
import math
import time
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

from e2am import console
from e2am.energy import Usage
from e2am.errors import Diverged, Interrupted, first_line
from e2am.models import stats
from e2am.results import metering
from e2am.results.record import Evidence, Interruption, Record, Totals, now
from e2am.results.store import Store
from e2am.signals import StopRequest
from e2am.training import checkpoint, display, stopping
from e2am.training import device as devices
from e2am.training.curves import Curves
from e2am.training.evaluation import evaluate
from e2am.training.failures import explained
from e2am.training.job import Job
from e2am.training.ledger import Ledger
from e2am.training.loop import train_epoch

log = logging.getLogger(__name__)

# Reading the loss waits for the device, so it happens between steps and no more often than this.
LOOK_EVERY_SEC = 2.0
# At most this much of a killed run's work goes unrecorded.
RECORD_EVERY_SEC = 30.0


class Execution:
    def __init__(self, job: Job, store: Store, cut: Record | None) -> None:
        self.job, self.store, self.cut = job, store, cut
        self.record, self.ledger, self.ranks = job.record, Ledger(job.meter), job.ranks
        if cut:
            for field in ("run_id", "started_at", "interruptions", "totals", "phases"):
                setattr(self.record, field, getattr(cut, field))
        self.folder = store.folder(self.record)
        self.stop = StopRequest()
        self.looked_at = self.recorded_at = self.saved_at = time.monotonic()

    def execute(self) -> Record:
        job, record = self.job, self.record
        leads = self.ranks.leads
        if leads and not self.cut:
            self.store.save(record)
        curves = Curves(self.folder if leads and job.config.tensorboard else None)
        logged = console.log_to(self.folder / "train.log") if leads else nullcontext()
        with logged, self.stop, curves as self.curves:
            try:
                with devices.prepared(job.device, job.config.train.threads), job.meter:
                    self._start()
                    with display.Bar(self.training) as self.bar:
                        while (
                            len(self.training.progress.epochs) < self.training.progress.last_epoch
                        ):
                            self._epoch()
                    self._test()
                self._conclude()
            except Diverged as error:
                record.status, record.error, record.finished_at = "diverged", str(error), now()
            except BaseException as error:
                self._record_failure(error)
                raise
            self._save_record()
        if leads:
            checkpoint.clear(self.folder)
        return record

    def _start(self) -> None:
        self.training = self.job.start_training()
        self.record.precision = self.training.precision
        if self.cut is None:
            self.ledger.charge("prepare")
            return
        if saved := self.ranks.from_leader(lambda: checkpoint.read(self.folder)):
            checkpoint.restore(saved, self.training, self.ledger)
            kept, restart = self.ledger.total, self.ledger.lap()
        else:
            kept, restart = Usage(), Usage()
            self.ledger.charge("prepare")
        spent = sum((Usage(**phase) for phase in self.cut.phases.values()), Usage())  # type: ignore[arg-type]
        lost = {key: value and max(value, 0) for key, value in asdict(spent - kept).items()}
        done = len(self.training.progress.epochs)
        self.record.interruptions.append(
            Interruption(resumed_from_epoch=done, lost=lost, restart=asdict(restart))
        )
        log.info("Resuming %s after %.2f epochs.", self.record.run_id, self.training.epochs_done)
        self._save_epochs()

    def _epoch(self) -> None:
        training, progress = self.training, self.training.progress
        for _ in train_epoch(training):
            self._between_updates()
        self.ledger.charge("train")
        loss, accuracy = self._training_scores()
        scores = evaluate(training, self.job.dataset.val)
        self._check_finite(scores.loss)
        rivals = (e["val_accuracy"] for e in progress.epochs if not e.get("provisional"))
        if scores.accuracy > max(rivals, default=-1):
            progress.best_epoch = len(progress.epochs) + 1
            checkpoint.note_best(training)
        validation, steps = self.ledger.charge("validate"), self.ledger.close_epoch()
        progress.epochs.append(
            {
                "epoch": len(progress.epochs) + 1,
                "train_loss": loss,
                "train_accuracy": accuracy,
                "val_loss": scores.loss,
                "val_accuracy": scores.accuracy,
                "lr": training.settings.lr * progress.lr_factor,
                **metering.epoch_costs(steps, self.ledger.total),
                "val_energy_j": validation.energy_j,
                "val_time_sec": validation.time_sec,
                "ram_mb": self.job.meter.resident_mb,
            }
        )
        progress.epochs[-1]["images"], progress.images_done = progress.images_done, 0
        progress.tally.zero_()
        for technique in training.techniques.values():
            technique.end_epoch(training)
        stopping.end_epoch(training)
        self._save_epochs()
        self.bar.epoch_done()
        self.curves.add(progress.epochs[-1])
        self.ledger.charge("checkpoint")
        if (
            training.settings.checkpoint_every_sec == 0
            and len(progress.epochs) < progress.last_epoch
        ):
            self._checkpoint()

    def _between_updates(self) -> None:
        moment, every = time.monotonic(), self.training.settings.checkpoint_every_sec
        # Clocks and signals differ between ranks, and all must do the same.
        look, record, due, stop = self.ranks.highest(
            moment - self.looked_at >= LOOK_EVERY_SEC,
            moment - self.recorded_at >= RECORD_EVERY_SEC,
            0 < every <= moment - self.saved_at,
            self.stop.number or 0,
        )
        if look:
            self.looked_at = moment
            self.bar.update(*self._training_scores(), self.ledger.glance().energy_j)
        if stopping.has_budget(self.training.settings):
            stopping.watch_budget(self.training, self.job.meter, self.ledger.glance())
        if record or due or stop:
            self.ledger.charge("train")
            self._save_record()
        if stop:
            self._checkpoint()
            done = f"{self.training.epochs_done:.2f} epochs"
            raise Interrupted(f"saved after {done}. The same command resumes.", stop)
        if due:
            self._checkpoint()

    def _checkpoint(self) -> None:
        checkpoint.write(self.folder, self.training, self.ledger)
        self.ledger.charge("checkpoint")
        self.saved_at = time.monotonic()

    def _training_scores(self) -> tuple[float, float]:
        progress = self.training.progress
        tallies = self.ranks.gather(progress.tally.tolist())
        loss, accuracy = (sum(part) / progress.images_done for part in zip(*tallies, strict=True))
        self._check_finite(loss)
        return loss, accuracy

    def _check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            self.ledger.charge("train")
            raise Diverged(
                f"the run diverged: its loss became {loss} in epoch "
                f"{len(self.training.progress.epochs) + 1}. It adds no row. Try a lower train.lr."
            )

    def _test(self) -> None:
        training, progress = self.training, self.training.progress
        final = best = evaluate(training, self.job.dataset.test)
        self.ledger.charge("test")
        # Counted on the last weights, and charged to nothing: it is no part of training.
        self._set_totals(stats.sizes(training.model))
        for name, technique in training.techniques.items():
            self.record.techniques[name] = Evidence.model_validate(technique.evidence(training))
        self.ledger.lap()
        if progress.best_epoch != len(progress.epochs):
            training.model.load_state_dict(progress.best_weights)
            best = evaluate(training, self.job.dataset.test)
            self.ledger.charge("test")
        if training.settings.keep_weights:
            if self.ranks.leads:
                checkpoint.write_best(self.folder, training)
            self.ledger.charge("checkpoint")
        peaks = self.ranks.gather(devices.peak_vram_mb(self.job.device))
        self._set_totals(
            {
                "peak_vram_mb": max(
                    filter(None, [*peaks, self.record.totals.peak_vram_mb]), default=None
                ),
                "best_accuracy": best.accuracy,
                "final_accuracy": final.accuracy,
                "final_f1_score": final.f1,
                "best_val_accuracy": progress.epochs[progress.best_epoch - 1]["val_accuracy"],
                "best_epoch": progress.best_epoch,
                "epochs_run": len(progress.epochs),
                "stopped_by": progress.stopped_by,
            }
        )

    def _conclude(self) -> None:
        record = self.record
        record.techniques = {name: record.techniques[name] for name in self.job.config.enabled()}
        record.status, record.finished_at = "completed", now()

    def _record_failure(self, error: BaseException) -> None:
        stopped = isinstance(error, Interrupted | KeyboardInterrupt)
        self.record.status = "interrupted" if stopped else "failed"
        self.record.error = first_line(explained(error, self.job.config))
        log.debug("The run ended early.", exc_info=error)
        try:
            self._save_record()
        except Exception:  # The first error is the one to show; a full disk causes both.
            log.debug("The record could not be saved.", exc_info=True)

    def _set_totals(self, values: dict[str, Any]) -> None:
        self.record.totals = Totals(**{**vars(self.record.totals), **values})

    def _save_epochs(self) -> None:
        if self.ranks.leads:
            self.store.save_epochs(self.record, self.training.progress.epochs)
        self._save_record()

    def _save_record(self) -> None:
        """Sends nothing to other ranks, so it works after one has died."""
        meter, phases = self.job.meter, self.ledger.phases
        values = metering.totals(meter, self.ledger.total, phases.get("train")) if phases else {}
        values["peak_vram_mb"] = devices.peak_vram_mb(self.job.device)
        for key in (*metering.peaks(meter), "peak_vram_mb"):  # A resumed run keeps its old peaks.
            seen = (values.get(key), getattr(self.record.totals, key))
            values[key] = max((peak for peak in seen if peak is not None), default=None)
        self._set_totals(values)
        self.record.energy = metering.energy(meter, self.cut.energy if self.cut else None)
        # Until a resume has got going, the cut run's phases are the only record of its work.
        self.record.phases = self.ledger.state_dict()["phases"] or self.record.phases
        if self.ranks.leads:
            self.store.save(self.record)
        self.recorded_at = time.monotonic()
