"""The public Meter: someone's own loop, metered and stored as a run. It needs no torch."""

import json
import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from e2am import energy
from e2am.common.errors import UserError
from e2am.common.settings import Count, Positive, Whole, check
from e2am.energy.parts import Part
from e2am.results import store, table
from e2am.results.builder import RecordBuilder, epoch_costs, new_run_id
from e2am.results.record import now
from e2am.runs.own_gpus import OwnGpus, torch_has_begun_on_cuda


@dataclass
class _Tabled:
    """What `save` is given that lands in typed columns."""

    seed: Whole
    epochs: Count | None = None
    batch_size: Count | None = None
    lr: Positive | None = None


def _number(name: str, value: Any) -> float | None:
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"{name} should be a number, not {value!r}.") from None


def _share(name: str, value: Any) -> float | None:
    number = _number(name, value)
    if number is not None and not 0 <= number <= 1:
        raise UserError(f"{name} should be from 0 to 1, not {number:g}.")
    return number


class Meter(energy.Meter):
    """Meters any code, as a `with` block or from `start()` to `stop()`.

    `device` is a torch device, its name, or a list of them. By default, every GPU in use counts.
    """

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
        try:
            settings = energy.EnergySettings(
                scope, country, region, carbon_intensity_g_per_kwh, pue
            )
        except ValueError as error:
            raise UserError(f"{error}.") from None
        self._own_gpus = OwnGpus(device)
        super().__init__(settings, self._own_gpus.names, self._own_gpus.sync)
        self._epochs: list[store.Epoch] = []
        self._trained = energy.Usage()
        self._failed = False
        self._earlier_pids: set[int] | None = None
        self._saved_as: tuple[str, tuple] | None = None

    def start(self) -> "Meter":
        if self._origin is None:
            self._own_gpus.start()
            self._started_at = now()
        return super().start()

    def __exit__(self, *error: object) -> None:
        self._failed = any(error) and not self._stopped.is_set()
        super().__exit__(*error)

    def _gpus_in_use(self) -> list[Part]:
        return [self._gpus[name] for name in self._own_gpus.in_use]

    def _watch_host(self) -> None:
        super()._watch_host()
        pids = {name: part.reader.pids for name, part in self._gpus.items() if part.reader}
        # Torch opens cards that it never works on, and its allocations tell better.
        family = self._tree.pids - ({os.getpid()} if torch_has_begun_on_cuda() else set())
        self._own_gpus.watch({name for name in pids if pids[name] & family})
        uncounted = {
            pid for name in pids if name not in self._own_gpus.in_use for pid in pids[name]
        }
        if self._earlier_pids is None:
            self._earlier_pids = {pid for own in pids.values() for pid in own}
        # In a container, the driver gives the host's numbers, which say nothing of whose they are.
        unplaced = not all(map(psutil.pid_exists, uncounted - self._earlier_pids))
        # Not before the end, since a card may yet turn out to be ours.
        if unplaced or (uncounted and not self._own_gpus.in_use and self._stopped.is_set()):
            self._warn("a GPU with work on it is not counted; if that is yours, name the device")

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
                "val_accuracy": _share("val_accuracy", val_accuracy),
                "lr": None,
                **{name: _number(name, value) for name, value in numbers.items()},
                **epoch_costs(steps, whole),
            }
        )

    def save(
        self,
        variant: str,
        *,
        model: str,
        dataset: str,
        seed: int,
        accuracy: float | None = None,
        settings: dict[str, Any] | None = None,
        results_dir: str | Path = "results",
    ) -> dict[str, Any]:
        """Store the ended block as a run, and give its row. `accuracy` is on test data."""
        if self._final is None or self._failed:
            raise UserError(
                "save() comes after the `with` block has ended without error, or after stop()."
            )
        names = {"variant": variant, "model": model, "dataset": dataset}
        if wrong := [key for key, name in names.items() if not isinstance(name, str) or not name]:
            raise UserError(f"{wrong[0]} should be a name, as text.")
        try:
            settings = json.loads(json.dumps(settings or {}, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise UserError(f"settings should hold plain numbers and text ({error}).") from None
        tabled = asdict(check(_Tabled, {**settings, "seed": seed}))
        seed = tabled.pop("seed")
        settings |= {key: value for key, value in tabled.items() if value is not None}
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
            best_accuracy=_share("accuracy", accuracy),
            epochs_run=len(self._epochs) or None,
            peak_vram_mb=self._own_gpus.peak_vram_mb,
        )
        losses = [epoch["train_loss"] or 0 for epoch in self._epochs]
        record = builder.end("completed" if all(map(math.isfinite, losses)) else "diverged")
        results = store.Store(results_dir)
        results.check_writable()
        self._saved_as = run_id, identity
        if self._epochs:
            results.folder(record).mkdir(exist_ok=True)
            results.save_epochs(record, self._epochs)
        results.save(record)
        results.rebuild_table(record)
        return table.row(record)
