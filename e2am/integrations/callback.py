"""What the callbacks share: their arguments, and the fit that is running."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from e2am.common import torchrun
from e2am.integrations.fit import Facts, MeteredFit
from e2am.results.record import UNSTATED
from e2am.results.store import Store
from e2am.runs import metric_names, own_figures
from e2am.runs.own_meter import energy_settings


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
        own_figures.check_names(variant=variant, model=model or UNSTATED, dataset=dataset)
        self._settings, _ = own_figures.checked_settings(settings, seed or 0)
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
        self._fit: MeteredFit | None = None

    @property
    def row(self) -> dict[str, Any] | None:
        """The row of the last fit, once it has ended."""
        return self._fit.row() if self._fit and not self._fit.running else None

    def _begin(self, facts: Facts, model: object) -> MeteredFit:
        """What the user stated replaces what the trainer says."""
        facts.model = self._model or facts.model
        facts.seed = facts.seed if self._seed is None else int(self._seed)
        facts.settings |= self._settings
        self._fit = MeteredFit(self._variant, self._dataset, facts, self._energy, self._store)
        self._model_id = id(model)
        return self._fit

    @property
    def _running(self) -> MeteredFit | None:
        return self._fit if self._fit and self._fit.running else None

    def _switch(self, phase: str) -> None:
        if self._running:
            self._running.switch(phase)

    def _score_afterwards(self, model: object, logged: Mapping[str, Any], is_test: bool) -> None:
        if self._fit and not self._fit.running and id(model) == self._model_id:
            self._fit.score(self._scores(logged), is_test)

    def _scores(self, logged: Mapping[str, Any]) -> metric_names.Scores:
        return metric_names.read(logged, self._metric_names)
