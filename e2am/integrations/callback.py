"""What the callbacks share: their arguments, and how a trainer's metrics are read."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from e2am.common import torchrun
from e2am.integrations.fit import Facts, MeteredFit
from e2am.results.record import UNSTATED
from e2am.results.store import Store
from e2am.runs import own_figures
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
        # By figure, how the name of its metric ends.
        self._metric_names = {
            "accuracy": re.escape(accuracy_metric) if accuracy_metric else "accuracy|acc",
            "loss": "loss",
            "perplexity": "perplexity|ppl",
            "final_f1_score": "f1|f1_?score",
        }
        self._store = Store(results_dir)
        if torchrun.rank() == 0:
            self._store.check_writable()
        self._fit: MeteredFit | None = None

    @property
    def row(self) -> dict[str, Any] | None:
        """The row of the last fit, once it has ended."""
        return self._fit.row() if self._fit and not self._fit.running else None

    def _begin(self, facts: Facts) -> MeteredFit:
        """What the user stated replaces what the trainer says."""
        facts.model = self._model or facts.model
        facts.seed = facts.seed if self._seed is None else int(self._seed)
        facts.settings |= self._settings
        self._fit = MeteredFit(self._variant, self._dataset, facts, self._energy, self._store)
        return self._fit

    @property
    def _running(self) -> MeteredFit | None:
        return self._fit if self._fit and self._fit.running else None

    def _switch(self, phase: str) -> None:
        if self._running:
            self._running.switch(phase)

    def _figures(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Where several metrics could be one figure, that with the shortest name is taken."""
        figures = {}
        for figure, endings in self._metric_names.items():
            pattern = rf"(^|[_/.-])({endings})(_epoch)?(/dataloader_idx_0)?$"
            if names := [name for name in metrics if re.search(pattern, name, re.IGNORECASE)]:
                figures[figure] = metrics[min(names, key=len)]
        return figures
