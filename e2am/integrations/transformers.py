"""Stores each `train()` of a Hugging Face Trainer as a run."""

from pathlib import Path
from typing import Any

import transformers
from transformers import TrainerControl, TrainerState, TrainingArguments

from e2am.integrations import facts
from e2am.integrations.callback import CHECKPOINT_KEY, BaseCallback
from e2am.integrations.guard import guard_hooks
from e2am.integrations.splits import REMEMBERED, Split

__all__ = ["EnergyCallback"]

_PRECISIONS = {"bf16": "bfloat16", "fp16": "float16", "fp8": "float8"}
_VALIDATION_PREFIXES = ("eval_", "val_", "valid_", "validation_", "dev_")


def _model_name(model: Any) -> str:
    """Its name on the Hub, or its folder's without the path, or else its class's."""
    name = getattr(getattr(model, "config", None), "name_or_path", "")
    if name and Path(name).is_dir():
        return Path(name).resolve().name
    return name or type(model).__name__


def _settings(args: TrainingArguments, loader: Any) -> dict[str, Any]:
    epochs: float = args.num_train_epochs
    if args.max_steps > 0:
        budget: dict[str, float] = {"max_steps": args.max_steps}
    else:
        budget = {"epochs": int(epochs)} if epochs == int(epochs) else {"max_epochs": epochs}
    ranks = 1 if args.accelerator_config.split_batches else args.world_size  # type: ignore[union-attr]
    return budget | {
        "batch_size": (facts.batch_size(loader) or 0) * ranks,
        "batches_per_update": args.gradient_accumulation_steps,
    }


def _epoch_size(args: TrainingArguments, loader: Any) -> facts.EpochSize | None:
    samples, batch_size = facts.sampler_length(loader), _settings(args, loader)["batch_size"]
    if not (samples and batch_size and len(loader)):
        return None
    return facts.EpochSize(len(loader), batch_size, samples)


def _precision(args: TrainingArguments, model: Any) -> str:
    """`mixed_precision` is what accelerate is given, from the arguments or the environment."""
    mixed = args.mixed_precision
    is_ignored = mixed == "fp16" and args.device.type == "cpu"
    return facts.weights_dtype(model) if mixed == "no" or is_ignored else _PRECISIONS[mixed]


@guard_hooks
class EnergyCallback(BaseCallback, transformers.TrainerCallback):
    """`Trainer(..., callbacks=[EnergyCallback("lora")])`. docs/callbacks.md has the arguments."""

    # From a resume with no step left, to the end of that `train()`.
    _is_past_budget = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._join_ranks()
        self._is_past_budget = False
        model, optimizer, loader = kwargs["model"], kwargs["optimizer"], kwargs["train_dataloader"]
        # The Trainer writes this into each checkpoint, and reads it back.
        saved: Any = state.stateful_callbacks
        stated = facts.Facts(
            model=_model_name(model),
            seed=args.seed,
            precision=_precision(args, model),
            settings=_settings(args, loader),
            libraries={"transformers": transformers.__version__},
            optimizers=[optimizer],
            training_data=[Split(loader, REMEMBERED)],
            step=state.global_step,
            resumed_run_id=saved.pop(CHECKPOINT_KEY, {}).get("run_id"),
            is_sharded=bool(args.fsdp or args.deepspeed),
            epoch_size=_epoch_size(args, loader),
        )
        self._last_log: dict[str, Any] = {}
        fit = self._start_meter(args.device)
        self._begin(fit, stated, model)
        if 0 < args.max_steps <= state.global_step and not fit.resumes_cut_run:
            # In the middle of an epoch, the Trainer would make one step beyond the budget.
            self._finish(fit, model)
            self._is_past_budget = True
            return
        saved[CHECKPOINT_KEY] = {"run_id": fit.record.run_id}
        if args.eval_on_start:
            self._switch("validate")

    def on_epoch_begin(self, *_: Any, **kwargs: Any) -> None:
        self._switch("train")

    on_save = on_epoch_begin

    def on_step_begin(self, *_: Any, **kwargs: Any) -> None:
        if self._running:
            self._running.start_step()

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._running:
            self._running.end_step(state.global_step, state.epoch or 0)
            self._prepare_for(control.should_evaluate, control.should_save)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._running:
            self._running.add_point(**self._take_log())
            self._prepare_for(control.should_evaluate, control.should_save)

    def _prepare_for(self, evaluation: bool, checkpoint: bool) -> None:
        if evaluation:
            self._switch("validate")
        elif checkpoint and self._running:
            self._running.start_checkpoint()

    def on_prediction_step(self, *_: Any, **kwargs: Any) -> None:
        self._switch("validate")  # For an evaluation that a later callback asked for.

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        logs = kwargs["logs"]
        if self._running and "loss" in logs:
            self._last_log = {"train_loss": logs["loss"], "lr": logs.get("learning_rate")}
            self._running.add_numbers(**self._last_log)

    def _take_log(self) -> dict[str, Any]:
        logged, self._last_log = self._last_log, {}
        return logged

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._is_past_budget:
            return
        metrics, splits = kwargs["metrics"], [Split(kwargs["eval_dataloader"])]
        if not (fit := self._running):
            is_test = any(name.startswith("test_") for name in metrics)
            self._score_afterwards(self._run_of(kwargs["model"], None), metrics, splits, is_test)
            return
        if validation := {name: x for name, x in metrics.items() if name.startswith("eval_")}:
            scores = self._held_out_scores(fit.stored, validation, splits)
            fit.add_validation(*scores, **self._take_log())
        # The Trainer decides only after this whether a new best is saved.
        if control.should_save or args.save_strategy == "best":
            fit.start_checkpoint()
        else:
            fit.switch("train")

    def on_predict(self, *_: Any, metrics: dict[str, Any], **kwargs: Any) -> None:  # type: ignore[override]
        if not self._running:
            stored, split = self._run_of(kwargs["model"], None), Split(kwargs["eval_dataloader"])
            is_test = not any(name.startswith(_VALIDATION_PREFIXES) for name in metrics)
            self._score_afterwards(stored, metrics, [split], is_test)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._is_past_budget = False
        if self._running:
            if args.include_num_input_tokens_seen not in ("no", False):
                self._running.tokens = state.num_input_tokens_seen or None
            kept_step = state.best_global_step if args.load_best_model_at_end else None
            self._finish(self._running, kwargs["model"], kept_step)
