"""Stores each `fit()` of a Lightning Trainer as a run."""

import os
import re
from typing import Any

import lightning
import torch
from lightning.pytorch import LightningModule, Trainer, strategies

from e2am.common.errors import first_line
from e2am.integrations.callback import BaseCallback
from e2am.integrations.fit import Facts

__all__ = ["EnergyCallback"]

_PRECISIONS = {"64": "float64", "32": "float32", "16": "float16", "bf16": "bfloat16"}
_VALIDATION = r"(?i)(^|[^a-z])val(id|idation)?([^a-z]|$)"
_SHARDED = (strategies.FSDPStrategy, strategies.DeepSpeedStrategy, strategies.ModelParallelStrategy)


def _settings(trainer: Trainer) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "epochs": trainer.max_epochs,
        "max_steps": trainer.max_steps,
        "batches_per_update": trainer.accumulate_grad_batches,
    }
    if trainer.optimizers:
        group = trainer.optimizers[0].param_groups[0]
        settings["lr"] = float(group.get("initial_lr", group.get("lr")) or 0)
    return {key: value for key, value in settings.items() if value and value > 0}


def _seed() -> int | None:
    """That of `seed_everything` or `torch.manual_seed`. Torch's own random one has 64 bits."""
    seed = int(os.environ.get("PL_GLOBAL_SEED", torch.initial_seed()))
    return seed if seed < 2**32 else None


def _epochs_done(trainer: Trainer, batches: int) -> float:
    return trainer.current_epoch + min(batches / (trainer.num_training_batches or 1), 1)


class EnergyCallback(BaseCallback, lightning.Callback):
    """`Trainer(callbacks=[EnergyCallback("amp")])`. docs/callbacks.md has the arguments."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        precision = _PRECISIONS.get(trainer.precision.partition("-")[0], trainer.precision)
        facts = Facts(
            trainer.strategy.root_device,
            type(pl_module).__name__,
            _seed(),
            precision,
            _settings(trainer),
            {"lightning": lightning.__version__},
        )
        self._batches, self._epochs_done = 0, 0.0
        self._begin(facts, pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._running:
            self._running.resumed_from_step = trainer.global_step
            if batch_size := getattr(trainer.train_dataloader, "batch_size", None):
                settings = self._running.record.config["train"]
                settings.setdefault("batch_size", batch_size * trainer.world_size)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._switch("train")

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._batches = batch_idx + 1
        self._switch("train")

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._switch("validate")
        # Lightning keeps all metrics in one place, and those of this validation are new objects.
        self._metrics_before = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metrics = trainer.callback_metrics
        named = {name: value for name, value in metrics.items() if re.search(_VALIDATION, name)}
        new = {
            name: value
            for name, value in metrics.items()
            if "train" not in name.lower() and value is not self._metrics_before.get(name)
        }
        if not self._running:
            self._score_afterwards(pl_module, named | new, is_test=False)
            return
        if not trainer.sanity_checking:
            done = _epochs_done(trainer, self._batches)
            self._running.add_validation(trainer.global_step, done, self._scores(named | new))
            self._running.add_to_point(trainer.global_step, **self._training_numbers(trainer))
        self._switch("train")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A loader without a length has no share of an epoch.
        self._epochs_done = _epochs_done(trainer, self._batches)
        if self._epochs_done == trainer.current_epoch:
            self._epochs_done += 1
        if self._running:
            numbers = self._training_numbers(trainer)
            self._running.add_point(trainer.global_step, self._epochs_done, **numbers)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **kwargs: Any
    ) -> None:
        # Kept as it is, since reading it would wait for the GPU.
        self._last_loss = outputs.get("loss") if isinstance(outputs, dict) else outputs

    def _training_numbers(self, trainer: Trainer) -> dict[str, Any]:
        """The training loss that the module logs, or else the last batch's."""
        logged = {k: v for k, v in trainer.callback_metrics.items() if "train" in k.lower()}
        loss = self._scores(logged).figures.get("loss")
        if loss is None and self._last_loss is not None:
            loss = self._last_loss * trainer.accumulate_grad_batches
        groups = trainer.optimizers[0].param_groups if trainer.optimizers else [{}]
        return {"train_loss": loss, "lr": groups[0].get("lr")}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._switch("checkpoint")

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._running:
            whole = None if isinstance(trainer.strategy, _SHARDED) else pl_module
            self._running.finish(whole, self._epochs_done)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._score_afterwards(pl_module, trainer.callback_metrics, is_test=True)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if self._fit:
            stopped = isinstance(exception, KeyboardInterrupt | SystemExit)
            self._fit.abandon("interrupted" if stopped else "failed", first_line(exception))
