"""The public Meter: someone's own loop, metered and stored as a run. It needs no torch."""

import math
import os
from pathlib import Path
from typing import Any, Literal

from e2am import energy
from e2am.common.calls import checked_call
from e2am.common.errors import UserError
from e2am.recording import own_figures
from e2am.recording.own_gpus import OwnGpus
from e2am.recording.own_meter import OwnMeter, energy_settings
from e2am.results import store, table
from e2am.results.builder import RecordBuilder, epoch_costs, new_run_id
from e2am.results.record import now


class Meter(OwnMeter):
    """Meters any code, as a `with` block or from `start()` to `stop()`.

    `device` is a torch device, its name, or a list of them. By default, every GPU in use counts.
    """

    @checked_call("Meter('cuda:0', country='FRA')", "The run's names and figures go to save().")
    def __init__(
        self,
        device: Any = "auto",
        *,
        scope: Literal["all", "gpu", "host"] = "all",
        country: str | None = None,
        region: str | None = None,
        carbon_intensity_g_per_kwh: float | None = None,
        pue: float = 1.0,
    ) -> None:
        settings = energy_settings(
            scope=scope,
            country=country,
            region=region,
            carbon_intensity_g_per_kwh=carbon_intensity_g_per_kwh,
            pue=pue,
        )
        super().__init__(settings, OwnGpus(device))
        self._epochs: list[store.Epoch] = []
        self._trained = energy.Usage()
        self._failed = False
        self._saved_as: tuple[str, tuple] | None = None

    def start(self) -> "Meter":
        if self._origin is None:
            self._started_at = now()
        return super().start()

    def __exit__(self, *error: object) -> None:
        self._failed = any(error) and not self._stopped.is_set()
        super().__exit__(*error)

    @checked_call("end_epoch(val_accuracy=0.9, train_loss=0.3)")
    def end_epoch(self, val_accuracy: float | None = None, **numbers: float | None) -> None:
        """Add a point to the run's curve. Further numbers, such as `train_loss`, become columns."""
        whole, trained = self.read(), self.windows.get("train")
        steps = None
        if trained:
            steps, self._trained = trained - self._trained, trained
        self._epochs.append(
            {
                "epoch": len(self._epochs) + 1,
                "train_loss": None,
                "val_accuracy": own_figures.share("val_accuracy", val_accuracy),
                "lr": None,
                **{name: own_figures.number(name, value) for name, value in numbers.items()},
                **epoch_costs(steps, whole),
            }
        )

    @checked_call(
        "save('VARIANT', model='MODEL', dataset='DATA', seed=0)",
        "To store anything else, write settings={'NAME': ...}.",
    )
    def save(
        self,
        variant: str,
        *,
        model: str,
        dataset: str,
        seed: int,
        accuracy: float | None = None,
        loss: float | None = None,
        perplexity: float | None = None,
        final_accuracy: float | None = None,
        final_f1_score: float | None = None,
        num_parameters: int | None = None,
        nonzero_parameters: int | None = None,
        flops_or_macs: int | None = None,
        model_size_mb: float | None = None,
        settings: dict[str, Any] | None = None,
        results_dir: str | Path = "results",
    ) -> dict[str, Any]:
        """Store the ended block as a run, and give its row.

        `accuracy`, `loss` and `perplexity` are on test data. The other figures fill their columns.
        """
        if self._final is None or self._failed:
            raise UserError(
                "save() comes after the `with` block has ended without error, or after stop()."
            )
        if not isinstance(results_dir, str | os.PathLike):
            raise UserError(f"results_dir should be a folder's path, not {results_dir!r}.")
        own_figures.check_names(variant=variant, model=model, dataset=dataset)
        settings, seed = own_figures.checked_settings(settings, seed)
        totals, diverged = own_figures.as_totals(
            {
                "accuracy": accuracy,
                "loss": loss,
                "perplexity": perplexity,
                "final_accuracy": final_accuracy,
                "final_f1_score": final_f1_score,
                "num_parameters": num_parameters,
                "nonzero_parameters": nonzero_parameters,
                "flops_or_macs": flops_or_macs,
                "model_size_mb": model_size_mb,
            }
        )
        identity = variant, seed, model, dataset
        if self._saved_as and self._saved_as[1] != identity:
            raise UserError("this block is already saved as another run. Use a new Meter for each.")
        run_id = self._saved_as[0] if self._saved_as else new_run_id(variant, seed)
        builder = RecordBuilder(
            variant,
            seed,
            self._own_gpus.versions(),
            run_id=run_id,
            started_at=self._started_at,
            model_name=model,
            dataset_name=dataset,
            method_group="custom",
            config={"train": settings},
            hardware=self._own_gpus.describe(),
        )
        builder.set_meter(self)
        builder.set_costs(self, self.read(), self.windows)
        builder.set_totals(
            **totals,
            epochs_run=len(self._epochs) or None,
            peak_vram_mb=self._own_gpus.peak_vram_mb,
        )
        diverged |= not all(math.isfinite(epoch["train_loss"] or 0) for epoch in self._epochs)
        record = builder.end("diverged" if diverged else "completed")
        results = store.Store(results_dir)
        results.check_writable()
        self._saved_as = run_id, identity
        results.add(record, self._epochs)
        return table.row(record)
