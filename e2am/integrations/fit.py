"""One fit by another framework's trainer, metered by phase and stored as a run.

Under several ranks, all make the same calls, and the first alone writes.
"""

import logging
import math
import threading
import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch

from e2am.common import units
from e2am.energy import EnergySettings, Meter, Usage
from e2am.energy.joint import JointMeter
from e2am.energy.ledger import Ledger
from e2am.energy.usage import highest
from e2am.models import stats
from e2am.results import table
from e2am.results.builder import RecordBuilder, epoch_costs
from e2am.results.record import Status
from e2am.results.store import Epoch, Store
from e2am.runs import own_figures
from e2am.runs.metric_names import Scores
from e2am.runs.own_gpus import OwnGpus
from e2am.runs.own_meter import OwnMeter
from e2am.training import device as devices
from e2am.training import distributed

log = logging.getLogger(__name__)

NOT_TESTED = "it comes from validation, and not from a test after the training"
SEVERAL_SETS = "of several validation sets, the first was taken; see accuracy_metric"
# Each thread's last fit. Hugging Face's Trainer tells no callback of an error that ends one.
_latest = threading.local()


@dataclass
class Facts:
    """What a trainer says of its fit."""

    device: torch.device
    model: str
    seed: int | None
    precision: str
    settings: dict[str, Any]
    libraries: dict[str, str]


class MeteredFit:
    def __init__(
        self, variant: str, dataset: str, facts: Facts, energy: EnergySettings, store: Store
    ) -> None:
        if earlier := getattr(_latest, "fit", None):
            earlier.abandon("interrupted", "its training never ended.")
        self._store, self._ranks = store, distributed.of_another_framework()
        self._meter, self._gpus = self._open_meter(facts.device, energy)
        self._builder = RecordBuilder(
            variant,
            facts.seed,
            {"torch": str(torch.__version__), **facts.libraries},
            # No fit is ever skipped. The key only names the lock that shows it to be running.
            config_key=uuid.uuid4().hex[:16],
            model_name=facts.model,
            dataset_name=dataset,
            method_group="custom",
            precision=facts.precision,
            config={"train": facts.settings},
            hardware=devices.describe(facts.device, ranks=self._ranks),
        )
        self.record, self._device = self._builder.record, facts.device
        self._ledger, self._phase = Ledger(self._meter), "train"
        self._curve: list[Epoch] = []
        self._trained_before = Usage()
        # By step, what each validation gave.
        self._validations: dict[int, Scores] = {}
        self._tested = self._diverged = self._warned_of_saving = False
        self.resumed_from_step = 0
        self._open = ExitStack()
        if self._ranks.leads:
            self._open.enter_context(store.claim(self.record))
            store.save(self.record)
        self._meter.start()
        self.running, _latest.fit = True, self

    def _open_meter(
        self, device: torch.device, energy: EnergySettings
    ) -> tuple[Meter, OwnGpus | None]:
        ranks = self._ranks
        if ranks.size > 1:
            devices.reset_peak_vram(device)
            return JointMeter(energy, *devices.metered(device), ranks.rank, ranks.gather), None
        # One process may spread its model or its batches over several cards.
        gpus = OwnGpus(device.type if device.type in ("cuda", "mps") else "cpu")
        return OwnMeter(energy, gpus), gpus

    def switch(self, phase: str) -> None:
        if phase != self._phase:
            self._ledger.charge(self._phase)
            self._phase = phase

    def add_point(self, step: int, epochs_done: float, **numbers: Any) -> None:
        """To the curve. Points of one step are one row, as an epoch's end and its validation."""
        self._ledger.charge(self._phase)
        if step == self.resumed_from_step:
            return
        trained = self._ledger.phases.get("train", Usage())
        costs = epoch_costs(trained - self._trained_before, self._ledger.total)
        if self._curve and self._curve[-1]["step"] == step:
            costs = {key: value for key, value in costs.items() if key.startswith("cumulative")}
        else:
            self._trained_before = trained
            empty = dict.fromkeys(["train_loss", "val_loss", "val_accuracy", "lr"])
            self._curve.append({"epoch": len(self._curve) + 1, **empty, "step": step})
        self._curve[-1] |= {**costs, "epochs_done": epochs_done}
        self.add_to_point(step, **numbers)
        self._save()

    def add_to_point(self, step: int, **numbers: Any) -> None:
        """Nothing, if that step has no point."""
        if self._curve and self._curve[-1]["step"] == step:
            self._curve[-1] |= {key: float(n) for key, n in numbers.items() if n is not None}

    def add_validation(self, step: int, epochs_done: float, scores: Scores) -> None:
        """Of several at one step, as on several sets, the first that has a figure gives it."""
        first = self._validations.get(step, Scores())
        doubts = [SEVERAL_SETS] if first.figures.keys() & scores.figures.keys() else scores.doubts
        self._validations[step] = Scores(scores.figures | first.figures, doubts)
        figures, _ = own_figures.readable(self._validations[step].figures)
        columns = {f"val_{name}": figures[name] for name in ("accuracy", "loss", "perplexity")}
        self.add_point(step, epochs_done, **columns)

    def finish(
        self, model: torch.nn.Module | None, epochs_done: float, kept_step: int | None = None
    ) -> None:
        """`model` is None if no rank holds it whole. `kept_step` is whose weights it has now."""
        self._ledger.charge(self._phase)
        peak = highest(self._ranks.gather(devices.peak_vram_mb(self._device)))
        self._meter.stop()
        self.running = False
        if self._gpus:
            peak, self.record.hardware = self._gpus.peak_vram_mb, self._gpus.describe()
        losses = [row["train_loss"] for row in self._curve if row["train_loss"] is not None]
        self._diverged = bool(losses) and not math.isfinite(losses[-1])
        if model is not None:
            with suppress(RuntimeError):  # Offloaded or quantised weights cannot be read.
                self._builder.set_totals(**stats.sizes(model))
                # Hugging Face's Trainer leaves a loss that is not finite out of its logs.
                self._diverged |= any(weights.isnan().any() for weights in model.parameters())
        accuracies = (row["val_accuracy"] for row in self._curve)
        self._builder.set_totals(
            peak_vram_mb=peak,
            epochs_run=math.ceil(round(epochs_done, 6)),
            best_val_accuracy=highest(accuracies),
        )
        last = list(self._validations.values())[-1] if self._validations else Scores()
        with self._open:
            self.score(self._validations.get(kept_step or -1, last), is_test=False)
        if self._ranks.leads:
            totals, folder = self.record.totals, self._store.folder(self.record)
            costs = units.joules(totals.total_energy_j), units.duration(totals.total_time_sec)
            log.info("%s in %s, stored in %s", *costs, folder)
            if self.record.error:
                log.warning("this run adds no row: %s", self.record.error)

    def score(self, scores: Scores, is_test: bool) -> None:
        """After the fit. A test's figures replace a validation's, and not the other way round."""
        figures, replaces = scores.figures, is_test or not self._tested
        if self.record.status != "running" and not (figures and replaces and self.record.finished):
            return
        self._tested = is_test
        readable, faults = own_figures.readable(figures)
        totals, diverged = own_figures.as_totals({name: readable[name] for name in figures})
        cleared = dict.fromkeys(["loss", "perplexity", "final_f1_score"])
        self._builder.set_totals(**cleared | totals)
        self.record.data_warnings = faults + scores.doubts
        if figures and not is_test:
            self.record.data_warnings.append(NOT_TESTED)
        if self.resumed_from_step:
            cause = f"it resumed at step {self.resumed_from_step}, so its cost is only a part."
            self._builder.end("interrupted", cause)
        elif diverged or self._diverged:
            self._builder.end("diverged", "its loss is not finite.")
        else:
            self._builder.end("completed")
        self._save()

    def abandon(self, status: Status, error: str) -> None:
        """Sends nothing to other ranks, so it works after one has died."""
        if self.running:
            self.running = False
            with self._open:
                self._meter.__exit__(error)
                self._builder.end(status, error)
                self._save()

    def row(self) -> dict[str, Any] | None:
        return table.row(self.record) if self.record.has_row else None

    def _save(self) -> None:
        self._builder.set_meter(self._meter)
        if self._ledger.phases:
            self._builder.set_costs(self._meter, self._ledger.total, self._ledger.phases)
        if not self._ranks.leads:
            return
        try:
            self._store.save(self.record)
            if self._curve:
                self._store.save_epochs(self.record, self._curve)
            if self.record.finished:
                self._store.rebuild_table(self.record)
        except OSError as error:  # The user's training matters more than its record.
            if not self._warned_of_saving or not self.running:
                log.warning("cannot store the run in %s (%s).", self._store.root, error.strerror)
            self._warned_of_saving = True
