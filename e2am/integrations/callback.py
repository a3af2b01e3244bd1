"""What the callbacks share: their arguments, the fit that is running, and the last that ended."""

import logging
import uuid
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch

from e2am.common import torchrun
from e2am.common.errors import first_line
from e2am.integrations.facts import Facts, peak_rates
from e2am.integrations.fit import MeteredFit
from e2am.integrations.guard import FitRanks
from e2am.integrations.splits import Split
from e2am.integrations.stored_fit import FitState, StoredFit
from e2am.recording import metric_names, reported
from e2am.recording.tracking_meter import energy_settings
from e2am.results.builder import new_record
from e2am.results.record import UNSTATED, Status
from e2am.results.store import Store

log = logging.getLogger(__name__)

# Under this key, a trainer's checkpoint holds the id of the run that wrote it.
CHECKPOINT_KEY = "e2am"


class BaseCallback:
    def __init__(
        self,
        variant: str = "unnamed",
        *,
        model: str | None = None,
        dataset: str = UNSTATED,
        seed: int | None = None,
        settings: dict[str, Any] | None = None,
        results_dir: str | Path = "results",
        accuracy_metric: str | None = None,
        loss_metric: str | None = None,
        scope: Literal["all", "gpu", "host"] = "all",
        country: str | None = None,
        region: str | None = None,
        carbon_intensity_g_per_kwh: float | None = None,
        pue: float = 1.0,
    ) -> None:
        reported.check_names(variant=variant, model=model or UNSTATED, dataset=dataset)
        self._settings, _ = reported.checked_settings(settings, seed or 0)
        self._variant, self._model, self._dataset, self._seed = variant, model, dataset, seed
        self._energy = energy_settings(
            scope=scope,
            country=country,
            region=region,
            carbon_intensity_g_per_kwh=carbon_intensity_g_per_kwh,
            pue=pue,
        )
        self._metric_names = {"accuracy": accuracy_metric, "loss": loss_metric}
        self._store = Store(results_dir)
        if torchrun.rank() == 0:
            self._store.check_writable()
        # Copies in the processes that a trainer launches share it, and mark their runs with it.
        self._id = uuid.uuid4().hex
        self._ranks: FitRanks | None = None
        self._fit: MeteredFit | None = None
        self._stored: StoredFit | None = None
        # The finished run that the last fit resumed, with no step left. A test may still follow.
        self._requeued: StoredFit | None = None
        self._has_failed = False

    def __getstate__(self) -> dict[str, Any]:
        """A copy finds the last fit in the results folder."""
        return vars(self) | dict.fromkeys(["_ranks", "_fit", "_stored", "_requeued"])

    @property
    def row(self) -> dict[str, Any] | None:
        """The row of the last fit that made a step, once it has ended."""
        stored = self._last_stored()
        return stored.row() if stored else None

    @property
    def _running(self) -> MeteredFit | None:
        return self._fit if self._fit and self._fit.running else None

    def _last_stored(self) -> StoredFit | None:
        """A process that the trainer launched may have stored a later fit, or a later score."""
        if self._fit and self._fit.is_stored:
            self._stored = self._fit.stored
        if not self._running:
            self._fit = None
            stored = (StoredFit.load(self._store, run) for run in self._store.records(quiet=True))
            ours = [fit for fit in stored if fit and fit.state.callback_id == self._id]
            # Of equal ones the first is taken, and only this process's knows its model.
            fits = filter(None, [self._stored, *ours])
            self._stored = max(fits, key=lambda fit: fit.state.saved_at, default=None)
        return self._stored

    def _join_ranks(self) -> None:
        """First in a fit, so that the others can be told of any fault that follows."""
        self._ranks = FitRanks()
        self._has_failed = False

    def _start_meter(self, device: torch.device) -> MeteredFit:
        assert self._ranks
        self._last_stored()
        store = Store(self._store.root.absolute())  # The working directory may change during a fit.
        self._fit = MeteredFit(device, self._ranks, self._energy, store)
        return self._fit

    def _begin(self, fit: MeteredFit, facts: Facts, model: torch.nn.Module) -> None:
        """What the user stated replaces what the trainer says."""
        optimizers = peak_rates(facts.optimizers)
        settings = {key: value for key, value in facts.settings.items() if value and value > 0}
        settings |= ({"lr": optimizers[0].lr} if optimizers else {}) | self._settings
        if optimizers and self._settings.get("lr"):
            optimizers[0].lr, facts.rate_is_stated = self._settings["lr"], True
        record = new_record(
            self._variant,
            facts.seed if self._seed is None else int(self._seed),
            {"torch": str(torch.__version__), **facts.libraries},
            # No fit is ever skipped. The key only names the lock that shows it to be running.
            config_key=uuid.uuid4().hex[:16],
            model_name=self._model or facts.model,
            dataset_name=self._dataset,
            method_group="custom",
            precision=facts.precision,
            config={"train": settings},
            optimizers=optimizers,
            hardware=fit.hardware,
        )
        fit.begin(record, facts, FitState(callback_id=self._id, model_id=id(model)))
        fit.stored.model = weakref.ref(model)

    def _finish(
        self,
        fit: MeteredFit,
        model: torch.nn.Module,
        kept_step: int | None = None,
    ) -> None:
        fit.finish(model, kept_step)
        self._requeued = fit.finished_earlier_part()
        self._ranks = None

    def _abandon(self, status: Status, error: str) -> None:
        self._ranks = None
        if self._fit:
            self._fit.abandon(status, error)

    def _fail(self, error: Exception) -> None:
        """A fit that had ended keeps its record."""
        cause = f"{type(error).__name__}: {first_line(error)}"
        if not self._has_failed:
            log.warning("e2am's callback failed, and the trainer goes on without it (%s).", cause)
        log.debug("Its traceback:", exc_info=error)
        self._has_failed = True
        if self._ranks:  # Only during a fit.
            self._ranks.withdraw()
            with suppress(Exception):  # The same fault may well come again.
                self._abandon("failed", f"e2am's callback failed ({cause}).")
            # The row of an earlier fit must not pass for this one's.
            self._id, self._fit, self._stored = uuid.uuid4().hex, None, None

    def _switch(self, phase: str) -> None:
        if self._running:
            self._running.switch(phase)

    def _run_of(self, model: torch.nn.Module, checkpoint_run_id: str | None) -> StoredFit | None:
        """The last fit, if this is its model."""
        fits = filter(None, [self._last_stored(), self._requeued])
        return next((fit for fit in fits if fit.has_model(model, checkpoint_run_id)), None)

    def _score_afterwards(
        self,
        stored: StoredFit | None,
        logged: Mapping[str, Any],
        splits: list[Split],
        is_test: bool,
    ) -> None:
        if not self._scores(logged).figures:
            return
        if not stored and (last := self._last_stored()):
            last.ignore_score("its model has none of that run's weights")
        elif stored and stored.record.finished:
            self._stored = stored
            scores, held_out = self._held_out_scores(stored, logged, splits)
            if held_out and scores.figures:
                stored.offer_score(scores, held_out[0], is_test)
            else:
                stored.ignore_score("it is on the training data")

    def _held_out_scores(
        self, stored: StoredFit, logged: Mapping[str, Any], splits: list[Split]
    ) -> tuple[metric_names.ReportedScores, list[Split]]:
        """Without the training data's. Of several loaders, Lightning numbers the metrics."""
        during_fit = bool(self._running)
        training = [
            n for n, s in enumerate(splits) if stored.quality.is_training_data(s, during_fit)
        ]
        endings = tuple(f"/dataloader_idx_{number}" for number in training)
        kept = {
            name: value
            for name, value in logged.items()
            if not (metric_names.is_training(name) or name.endswith(endings))
        }
        held_out = [split for number, split in enumerate(splits) if number not in training]
        return self._scores(kept), held_out if kept or not logged else []

    def _scores(self, logged: Mapping[str, Any]) -> metric_names.ReportedScores:
        return metric_names.read(logged, self._metric_names)
