"""One fit by another framework's trainer, metered by phase and stored as a run.

Under several ranks, all make the same calls, and the first alone writes. Nothing is stored before
the first step has ended.
"""

import logging
import math
import os
import threading
from collections import deque
from contextlib import ExitStack, suppress
from typing import Any

import torch

from e2am.common import units
from e2am.energy import EnergySettings, Meter, Usage
from e2am.energy.joint import JointMeter
from e2am.energy.ledger import Ledger
from e2am.energy.usage import highest
from e2am.integrations.curve import Curve
from e2am.integrations.facts import Facts, PeakRates
from e2am.integrations.guard import FitRanks
from e2am.integrations.resume import EarlierPart, NoEarlierPart, ResumePoint, find_earlier_part
from e2am.integrations.splits import Split, weights_digest
from e2am.integrations.stored_fit import FitState, StoredFit
from e2am.models import stats
from e2am.recording.gpu_tracker import GpuTracker
from e2am.recording.metric_names import ReportedScores
from e2am.recording.recording import SAVE_EVERY_SEC, describe_meter
from e2am.recording.tracking_meter import TrackingMeter
from e2am.results.record import Record, Status
from e2am.results.store import Busy, Store
from e2am.training import device as devices

log = logging.getLogger(__name__)

ONLY_TRAINING_DATA = "it was validated on its training data alone, which gives no quality"
# Each thread's last fit. Hugging Face's Trainer tells no callback of an error that ends one.
_latest = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_latest).clear())


class MeteredFit:
    """It meters from when it is made. `begin` follows once the trainer has restored its state."""

    def __init__(
        self, device: torch.device, ranks: FitRanks, energy: EnergySettings, store: Store
    ) -> None:
        if earlier := getattr(_latest, "fit", None):
            earlier.abandon("interrupted", "its training never ended.")
        self._device, self._ranks, self._store = device, ranks, store
        self._meter, self._gpus = self._open_meter(energy)
        self.hardware = devices.describe(device, ranks=ranks)
        self._ledger, self._phase = Ledger(self._meter), "train"
        self._curve = Curve([])
        self.step, self.epochs_done = 0, 0.0
        # Since the run's first step, where the trainer counts them.
        self.tokens: int | None = None
        self._checkpoints = {0: ResumePoint(epochs_done=0, ledger=self._ledger.state_dict())}
        # Estimates of the ledger after the last steps, for checkpoints that a stop brings about.
        self._last_steps: deque[tuple[int, float, Ledger]] = deque(maxlen=2)
        self._earlier: EarlierPart | None = None
        # Why it will have no row, if it resumed and its cost is only a part.
        self._partial: str | None = None
        self._kept = self._restart = Usage()
        self._recorded_at_sec = 0.0
        self._saw_training_scores = False
        self.has_begun = self.is_stored = self._restarting = self._saving = False
        self._open = ExitStack()
        self._meter.start()
        self.running, _latest.fit = True, self

    def _open_meter(self, energy: EnergySettings) -> tuple[Meter, GpuTracker | None]:
        device, ranks = self._device, self._ranks
        if ranks.size > 1:
            devices.reset_peak_vram(device)
            return JointMeter(energy, *devices.metered(device), ranks.rank, ranks.gather), None
        # One process may spread its model or its batches over several cards.
        gpus = GpuTracker(
            device.type if device.type in ("cuda", "mps") else "cpu", follows_work=True
        )
        return TrackingMeter(energy, gpus), gpus

    def begin(self, record: Record, facts: Facts, state: FitState) -> None:
        self.record, self.step, self._is_sharded = record, facts.step, facts.is_sharded
        self._epoch_size = facts.epoch_size
        self._rates = PeakRates([] if facts.rate_is_stated else facts.optimizers)
        record.energy = describe_meter(self._meter)
        self.stored = StoredFit(record, self._store, state, self._ranks.leads, facts.training_data)
        self.has_begun = True
        if facts.step:
            found = self._claim_earlier_part(facts.resumed_run_id) if self._ranks.leads else ""
            found = self._ranks.gather(found)[0]
            if isinstance(found, EarlierPart):
                self._carry_on(found)
            else:
                self._partial = f"it resumed at step {facts.step}, and {found}."
        self.stored.ledger, self.stored.checkpoints = self._ledger, self._checkpoints
        if self._ranks.leads and not (self._earlier and self._earlier.is_continued):
            self._open.enter_context(self._store.claim(self.record))

    def _claim_earlier_part(self, run_id: str | None) -> EarlierPart | str:
        """Or why there is none."""
        try:
            earlier = find_earlier_part(self._store, self.record, self.step, run_id)
            if earlier.is_continued:
                self._open.enter_context(self._store.claim(earlier.record, wait=False))
        except NoEarlierPart as error:
            return str(error)
        except Busy:
            return "the earlier run is still running"
        return earlier

    def _carry_on(self, earlier: EarlierPart) -> None:
        self._earlier, self._restarting = earlier, True
        self._restart = self._ledger.total
        self._ledger.load_state_dict(earlier.resumed.ledger)
        self._kept = self._ledger.total
        self._curve, self._checkpoints = Curve(earlier.points), earlier.checkpoints
        self.epochs_done = earlier.resumed.epochs_done
        if earlier.is_continued:
            self.stored.carry_on(earlier.record)
            self.record.config_key = earlier.record.config_key
        else:
            self.stored.branch_from(earlier.record, self._ledger.phases)
        self.record.model_name = earlier.record.model_name
        if earlier.record.optimizers:  # A schedule may since have lowered the rate for good.
            self.record.optimizers = earlier.record.optimizers
            self.record.config["train"]["lr"] = earlier.record.config["train"]["lr"]

    @property
    def resumes_cut_run(self) -> bool:
        return self._earlier is not None and not self._earlier.record.finished

    @property
    def run_id(self) -> str:
        """Of the run that has the weights so far."""
        earlier = None if self.is_stored else self._earlier
        return (earlier.record if earlier else self.record).run_id

    def _charge(self) -> None:
        if self._restarting:
            self._restart += self._ledger.lap()
        else:
            self._ledger.charge(self._phase)

    def switch(self, phase: str) -> None:
        if phase != self._phase:
            self._charge()
            self._phase = phase
            if self._saving:  # A fit that resumes from this checkpoint has paid for it.
                self._saving = False
                self._keep_checkpoint()

    def start_checkpoint(self) -> None:
        """Before the trainer writes it, since the fit may be killed at any time afterwards."""
        if not self._saving:
            self.switch("checkpoint")
            self._saving = True
            if self.stored.model and (model := self.stored.model()) and not self._is_sharded:
                with suppress(RuntimeError):  # Offloaded or quantised weights cannot be read.
                    self.stored.state.checkpoint_digests.append(weights_digest(model))
            self._keep_checkpoint()

    def _keep_checkpoint(self) -> None:
        self._add_checkpoint(self.step, self.epochs_done, self._ledger)
        self._save()

    def _add_checkpoint(self, step: int, epochs_done: float, ledger: Ledger) -> None:
        if self.is_stored and step and not self._partial:
            self._checkpoints[step] = ResumePoint(
                epochs_done=epochs_done, ledger=ledger.state_dict()
            )

    def start_step(self) -> None:
        if self._restarting:
            self._charge()
            self._restarting = False
        self.switch("train")
        self._rates.follow(self.record.optimizers)

    def end_step(self, step: int, epochs_done: float) -> None:
        self.step, self.epochs_done = step, epochs_done
        estimate = self._ledger.estimate(self._phase)
        if self._last_steps and self._last_steps[-1][0] == step:  # Gradients are accumulating.
            self._last_steps.pop()
        self._last_steps.append((step, epochs_done, estimate))
        if not self.is_stored:
            self._store_first()
        elif estimate.total.time_sec - self._recorded_at_sec >= SAVE_EVERY_SEC:
            self._charge()
            self._save()

    def _store_first(self) -> None:
        self.is_stored = True
        if earlier := self._earlier:
            epochs_kept = math.floor(round(earlier.resumed.epochs_done, 6))
            self.stored.add_interruption(epochs_kept, self._kept, self._restart)
        self._save()

    def add_point(self, epochs_done: float | None = None, **numbers: Any) -> None:
        self._charge()
        if self.is_stored or self._earlier:
            self.epochs_done = epochs_done or self.epochs_done
            self._curve.add_point(self.step, self.epochs_done, self._ledger)
        self.add_numbers(**numbers)
        if self.step in self._checkpoints:  # A resume keeps this point, and so its cost too.
            self._keep_checkpoint()
        else:
            self._save()

    def add_numbers(self, **numbers: Any) -> None:
        self._curve.add_numbers(self.step, **numbers)

    def add_validation(self, scores: ReportedScores, held_out: list[Split], **numbers: Any) -> None:
        """`held_out` is what was validated on, without the training data."""
        self.add_point(**numbers)
        self.stored.quality.add_validation_data(self.step, held_out)
        self._saw_training_scores |= not held_out
        # A trainer may repeat the validation that its checkpoint followed.
        is_repeat = self._restarting and self.step in self._curve.validations
        if held_out and self.step and not is_repeat:
            self._curve.add_validation(self.step, scores)
            self._save()

    def finish(self, model: torch.nn.Module, kept_step: int | None) -> None:
        """`kept_step` is whose weights the model has now, if they are not the last."""
        if isinstance(self._meter, TrackingMeter):
            self._meter.settle_gpus()
        self._charge()
        peak = highest(self._ranks.gather(devices.peak_vram_mb(self._device)))
        self._ranks.part()
        self._meter.stop()
        # A run that was cut after its last step needs no other to be whole.
        if not self.is_stored and self.resumes_cut_run:
            self._store_first()
        if self.is_stored:
            if self._gpus:
                peak, self.record.hardware = self._gpus.peak_vram_mb, self._gpus.describe()
            self.stored.raise_peaks(peak_vram_mb=peak)
            self._describe_model(model)
            self._end(kept_step)
        self.running = False
        self._open.close()

    def finished_earlier_part(self) -> StoredFit | None:
        """The run that it resumed, if that had finished and it made no further step."""
        if self.is_stored or not self._earlier:
            return None
        earlier = StoredFit.load(self._store, self._earlier.record)
        if earlier:
            earlier.model = self.stored.model
        return earlier

    def _describe_model(self, model: torch.nn.Module) -> None:
        state = self.stored.state
        state.training_diverged = self._curve.diverged
        if not self._is_sharded:
            with suppress(RuntimeError):  # Offloaded or quantised weights cannot be read.
                self.record.set_totals(**stats.sizes(model))
                # Hugging Face's Trainer leaves a loss that is not finite out of its logs.
                state.training_diverged |= any(w.isnan().any() for w in model.parameters())
                state.weights_digest = weights_digest(model)

    def _end(self, kept_step: int | None) -> None:
        self.record.set_totals(
            epochs_run=math.ceil(round(self.epochs_done, 6)),
            best_val_accuracy=highest(point["val_accuracy"] for point in self._curve.points),
            trained_samples=self._epoch_size and self._epoch_size.samples_in(self.epochs_done),
            trained_tokens=self.tokens,
        )
        if not self._earlier:
            self._rates.drop_scales(self.record.optimizers)
        self.stored.quality.take_fingerprints()
        scores = self._curve.validation_at(kept_step)
        if self._saw_training_scores and not scores.figures:
            scores = ReportedScores(doubts=[ONLY_TRAINING_DATA])
        self._add_last_checkpoints(replace=not self._partial)
        self.stored.finish_with(scores, incomplete=self._partial)
        if self._ranks.leads:
            totals, folder = self.record.totals, self._store.folder(self.record)
            costs = units.joules(totals.total_energy_j), units.duration(totals.total_time_sec)
            log.info("%s in %s, stored in %s", *costs, folder)
            if self.record.error:
                log.warning("this run adds no row: %s", self.record.error)

    def abandon(self, status: Status, error: str) -> None:
        """Sends nothing to other ranks, so it works after one has died."""
        if not self.running:
            return
        self.running = False
        self._ranks.part()
        with self._open:
            self._meter.__exit__(error)
            if self.is_stored:
                ledgers = [self._ledger, *(ledger for *_, ledger in self._last_steps)]
                self.stored.ledger = self._ledger = max(ledgers, key=lambda one: one.total.time_sec)
                self._add_last_checkpoints(replace=False)
                self.stored.fail(status, error)

    def _add_last_checkpoints(self, replace: bool) -> None:
        if replace or self.step not in self._checkpoints:
            self._add_checkpoint(self.step, self.epochs_done, self._ledger)
        for step, epochs_done, ledger in self._last_steps:
            if step not in self._checkpoints:
                self._add_checkpoint(step, epochs_done, ledger)

    def _save(self) -> None:
        if self.is_stored:
            self._recorded_at_sec = self._ledger.total.time_sec
            self.stored.epochs = self._curve.points or None
            self.stored.save()
