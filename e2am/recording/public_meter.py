"""The public Meter: a user's loop, metered and stored as a run. It needs no torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from e2am.common.calls import checked_call
from e2am.common.errors import UserError, first_line
from e2am.energy.ledger import WindowLedger
from e2am.recording import reported
from e2am.recording.gpu_tracker import GpuTracker
from e2am.recording.recording import LOSS_NOT_FINITE, Recording
from e2am.recording.tracking_meter import TrackingMeter, energy_settings
from e2am.results import store, table
from e2am.results.builder import new_record, new_run_id
from e2am.results.record import INFERENCE, Status, now


class Meter(TrackingMeter):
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
        super().__init__(settings, GpuTracker(device))
        self._epochs: list[store.Epoch] = []
        self._ledger = WindowLedger(self)
        self._nested_windows: dict[str, bool] = {}
        self._error: BaseException | None = None
        self._saved_as: tuple[str, tuple] | None = None

    def start(self) -> "Meter":
        if self._origin is None:
            self._started_at = now()
        return super().start()

    def __exit__(self, *error: object) -> None:
        if isinstance(error[1], BaseException) and not self._stopped.is_set():
            self._error = error[1]
        super().__exit__(*error)

    @contextmanager
    def window(self, name: str) -> Iterator[None]:
        name = str(name)
        with super().window(name):
            with self._windows_lock:
                is_nested = any(other != name for other, _ in self._open_windows)
                # Reopened inside another, a window that is still open stays the outer one.
                if sum(other == name for other, _ in self._open_windows) == 1:
                    was_nested = self._nested_windows.get(name, False)
                    self._nested_windows[name] = is_nested or was_nested
            yield

    @checked_call("end_epoch(val_accuracy=0.9, train_loss=0.3)")
    def end_epoch(self, val_accuracy: float | None = None, **numbers: float | None) -> None:
        """Add a point to the run's curve. Further numbers, such as `train_loss`, become columns."""
        self._epochs.append(
            {
                "epoch": len(self._epochs) + 1,
                "train_loss": None,
                "val_accuracy": reported.share("val_accuracy", val_accuracy),
                "lr": None,
                **{name: reported.number(name, value) for name, value in numbers.items()},
                **self._ledger.close_epoch(),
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
        trained_samples: int | None = None,
        trained_tokens: int | None = None,
        inferences: int | None = None,
        settings: dict[str, Any] | None = None,
        results_dir: str | Path = "results",
    ) -> dict[str, Any]:
        """Store the ended block as a run, and give its row.

        `accuracy`, `loss` and `perplexity` are on test data. The other figures fill their columns.
        `inferences` is how many were made in the window named `inference`.
        """
        if self._final is None:
            raise UserError("save() comes after the `with` block has ended, or after stop().")
        if not isinstance(results_dir, str | os.PathLike):
            raise UserError(f"results_dir should be a folder's path, not {results_dir!r}.")
        reported.check_names(variant=variant, model=model, dataset=dataset)
        settings, seed = reported.checked_settings(settings, seed)
        figures = {
            "accuracy": accuracy,
            "loss": loss,
            "perplexity": perplexity,
            "final_accuracy": final_accuracy,
            "final_f1_score": final_f1_score,
            "num_parameters": num_parameters,
            "nonzero_parameters": nonzero_parameters,
            "flops_or_macs": flops_or_macs,
            "model_size_mb": model_size_mb,
            "trained_samples": trained_samples,
            "trained_tokens": trained_tokens,
        }
        inferences = reported.count("inferences", inferences)
        if inferences and INFERENCE not in self.windows and not self._error:
            raise UserError(
                f"inferences counts those made in meter.window('{INFERENCE}'), "
                "and this block had no such window."
            )
        figures = {name: reported.FIGURES[name](name, value) for name, value in figures.items()}
        identity = variant, seed, model, dataset
        if self._saved_as and self._saved_as[1] != identity:
            raise UserError("this block is already saved as another run. Use a new Meter for each.")
        run_id = self._saved_as[0] if self._saved_as else new_run_id(variant, seed)
        record = new_record(
            variant,
            seed,
            self.gpu_tracker.versions(),
            run_id=run_id,
            started_at=self._started_at,
            model_name=model,
            dataset_name=dataset,
            method_group="custom",
            config={"train": settings},
            hardware=self.gpu_tracker.describe(),
            nested_windows=self._nested_windows,
        )
        record.set_totals(
            epochs_run=len(self._epochs) or None,
            peak_vram_mb=self.gpu_tracker.peak_vram_mb,
            inferences=inferences,
        )
        recording = Recording(record, store.Store(results_dir), self._ledger)
        recording.epochs = self._epochs or None
        recording.store.check_writable()
        self._saved_as = run_id, identity
        if error := self._error:
            status: Status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            recording.fail(status, f"it ended with {type(error).__name__} ({first_line(error)}).")
            raise UserError(
                f"the `with` block did not end without error, so it is stored as {status}, "
                "with its cost and no row."
            )
        diverged = recording.set_figures(figures)
        diverged |= any(reported.is_lost(epoch["train_loss"]) for epoch in self._epochs)
        recording.finish(LOSS_NOT_FINITE if diverged else None)
        return table.row(record)
