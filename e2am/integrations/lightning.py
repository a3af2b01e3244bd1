"""Stores each `fit()` of a Lightning Trainer as a run."""

import os
import re
from typing import Any

import lightning
import torch
from lightning.pytorch import LightningModule, Trainer, strategies
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from lightning.pytorch.utilities import CombinedLoader

from e2am.common.errors import first_line
from e2am.integrations import facts
from e2am.integrations.callback import CHECKPOINT_KEY, BaseCallback
from e2am.integrations.fit import MeteredFit
from e2am.integrations.guard import guard_hooks
from e2am.integrations.splits import PROBED, REMEMBERED, Split
from e2am.recording import metric_names

__all__ = ["EnergyCallback"]

_PRECISIONS = {"64": "float64", "16": "float16", "bf16": "bfloat16"}
_VALIDATION = r"(?i)(^|[^a-z])val(id|idation)?([^a-z]|$)"
_SHARDED = (strategies.FSDPStrategy, strategies.DeepSpeedStrategy, strategies.ModelParallelStrategy)


def _seed() -> int | None:
    """That of `seed_everything` or `torch.manual_seed`. Torch's own random one has 64 bits."""
    seed = int(os.environ.get("PL_GLOBAL_SEED", torch.initial_seed()))
    return seed if seed < 2**32 else None


def _precision(trainer: Trainer, model: LightningModule) -> str:
    stated = trainer.precision_plugin.precision
    if stated == "32-true":  # It leaves the weights as they are.
        return facts.weights_dtype(model)
    return _PRECISIONS.get(stated.partition("-")[0], stated)


def _loaders(loaders: Any) -> list[Any]:
    return [] if loaders is None else CombinedLoader(loaders).flattened


def _splits(loaders: Any, digests: int = PROBED) -> list[Split]:
    return [Split(loader, digests) for loader in _loaders(loaders)]


def _batch_size(trainer: Trainer) -> int | None:
    """Over all ranks, and over all loaders if a step takes a batch from each."""
    sizes = [facts.batch_size(loader) for loader in _loaders(trainer.train_dataloader)]
    return sum(filter(None, sizes)) * trainer.world_size if all(sizes) else None


def _epoch_size(trainer: Trainer) -> facts.EpochSize | None:
    """Only of one loader that stays the same."""
    loaders, batches = _loaders(trainer.train_dataloader), trainer.num_training_batches
    if len(loaders) != 1 or trainer.reload_dataloaders_every_n_epochs:  # type: ignore[attr-defined]
        return None
    samples, batch_size = facts.sampler_length(loaders[0]), _batch_size(trainer)
    if not (samples and batch_size and 0 < batches < float("inf")):
        return None
    return facts.EpochSize(int(batches), batch_size, samples * trainer.world_size)


def _batches_per_update(trainer: Trainer) -> int:
    """In the first epoch, if a scheduler sets it."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, GradientAccumulationScheduler):
            return callback.get_accumulate_grad_batches(0)
    return trainer.accumulate_grad_batches


@guard_hooks
class EnergyCallback(BaseCallback, lightning.Callback):
    """`Trainer(callbacks=[EnergyCallback("amp")])`. docs/callbacks.md has the arguments."""

    # The run that wrote the checkpoint which this call of the trainer has loaded.
    _checkpoint_run_id: str | None = None
    _last_loss: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_last_loss": None, "_metrics_before": {}}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._checkpoint_run_id = None

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._checkpoint_run_id = checkpoint.get(CHECKPOINT_KEY, self._checkpoint_run_id)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if (fit := self._running) and fit.has_begun:
            checkpoint[CHECKPOINT_KEY] = fit.run_id
            fit.start_checkpoint()
        elif stored := self._run_of(pl_module, None):
            checkpoint[CHECKPOINT_KEY] = stored.record.run_id

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        self._join_ranks()
        # A trainer that fits again goes on from its last step, without a checkpoint.
        if not trainer.ckpt_path and (stored := self._run_of(pl_module, None)):
            self._checkpoint_run_id = stored.record.run_id
        self._last_loss = None
        self._start_meter(trainer.strategy.root_device)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._running:
            self._describe(self._running, trainer, pl_module)

    def _describe(self, fit: MeteredFit, trainer: Trainer, model: LightningModule) -> None:
        settings = {
            "epochs": trainer.max_epochs,
            "max_steps": trainer.max_steps,
            "batches_per_update": _batches_per_update(trainer),
            "batch_size": _batch_size(trainer),
        }
        stated = facts.Facts(
            model=type(model).__name__,
            seed=_seed(),
            precision=_precision(trainer, model),
            settings=settings,
            libraries={"lightning": lightning.__version__},
            optimizers=trainer.optimizers,
            training_data=_splits(trainer.train_dataloader, REMEMBERED),
            step=trainer.global_step,
            resumed_run_id=self._checkpoint_run_id,
            is_sharded=isinstance(trainer.strategy, _SHARDED),
            epoch_size=_epoch_size(trainer),
        )
        self._begin(fit, stated, model)

    def on_train_batch_start(self, *_: Any, **kwargs: Any) -> None:
        if self._running:
            self._running.start_step()

    on_train_epoch_start = on_train_batch_start

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._running:
            # Kept as it is, since reading it would wait for the GPU.
            self._last_loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
            share = min((batch_idx + 1) / (trainer.num_training_batches or 1), 1)
            self._running.end_step(trainer.global_step, trainer.current_epoch + share)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._switch("validate")
        # Lightning keeps all metrics in one place, and those of this validation are new objects.
        self._metrics_before = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._score(trainer, pl_module, trainer.val_dataloaders, is_test=False)
        elif (fit := self._running) and not trainer.sanity_checking:
            logged = {
                name: value
                for name, value in trainer.callback_metrics.items()
                if re.search(_VALIDATION, name) or value is not self._metrics_before.get(name)
            }
            scores = self._held_out_scores(fit.stored, logged, _splits(trainer.val_dataloaders))
            fit.add_validation(*scores, **self._training_numbers(trainer))
        self._switch("train")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if fit := self._running:
            # A loader without a length has no share of an epoch.
            has_share = trainer.num_training_batches != float("inf")
            epochs_done = fit.epochs_done if has_share else trainer.current_epoch + 1
            fit.add_point(epochs_done, **self._training_numbers(trainer))

    def _training_numbers(self, trainer: Trainer) -> dict[str, Any]:
        """The training loss that the module logs, or else the last batch's."""
        logged = {k: v for k, v in trainer.callback_metrics.items() if metric_names.is_training(k)}
        loss = self._scores(logged).figures.get("loss")
        if loss is None and self._last_loss is not None:
            loss = self._last_loss * trainer.accumulate_grad_batches
        group = facts.first_group(trainer.optimizers[0]) if trainer.optimizers else {}
        return {"train_loss": loss, "lr": group.get("lr")}

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if fit := self._running:
            if not fit.has_begun:  # It had no step left, but may complete a run that was cut.
                self._describe(fit, trainer, pl_module)
            self._finish(fit, pl_module)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._score(trainer, pl_module, trainer.test_dataloaders, is_test=True)

    def _score(self, trainer: Trainer, model: LightningModule, loaders: Any, is_test: bool) -> None:
        if not trainer.fast_dev_run:  # type: ignore[attr-defined]
            stored = self._run_of(model, self._checkpoint_run_id)
            self._score_afterwards(stored, trainer.callback_metrics, _splits(loaders), is_test)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if isinstance(exception, KeyboardInterrupt | SystemExit):
            self._abandon("interrupted", "its training was stopped.")
        else:
            self._abandon("failed", f"its training raised an error ({first_line(exception)}).")
