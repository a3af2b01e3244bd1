"""Stores each `train()` of a Hugging Face Trainer as a run."""

from pathlib import Path
from typing import Any

import transformers
from transformers import TrainerControl, TrainerState, TrainingArguments

from e2am.integrations.callback import BaseCallback
from e2am.integrations.fit import Facts

__all__ = ["EnergyCallback"]


def _model_name(model: Any) -> str:
    """Its name on the Hub, or its folder's without the path, or else its class's."""
    name = getattr(getattr(model, "config", None), "name_or_path", "")
    if name and Path(name).is_dir():
        return Path(name).resolve().name
    return name or type(model).__name__


def _settings(args: TrainingArguments) -> dict[str, Any]:
    epochs: float = args.num_train_epochs
    if args.max_steps > 0:
        budget: dict[str, float] = {"max_steps": args.max_steps}
    else:
        budget = {"epochs": int(epochs)} if epochs == int(epochs) else {"max_epochs": epochs}
    return budget | {
        "batch_size": args.train_batch_size * args.world_size,
        "batches_per_update": args.gradient_accumulation_steps,
        "lr": args.learning_rate,
    }


class EnergyCallback(BaseCallback, transformers.TrainerCallback):
    """`Trainer(..., callbacks=[EnergyCallback("lora")])`. docs/callbacks.md has the arguments."""

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        facts = Facts(
            args.device,
            _model_name(kwargs["model"]),
            args.seed,
            "bfloat16" if args.bf16 else "float16" if args.fp16 else _weights_type(kwargs["model"]),
            _settings(args),
            {"transformers": transformers.__version__},
        )
        self._last_log: dict[str, Any] = {}
        self._begin(facts, kwargs["model"]).resumed_from_step = state.global_step
        if args.eval_on_start:
            self._switch("validate")

    def on_step_begin(self, *_: Any, **kwargs: Any) -> None:
        self._switch("train")

    on_epoch_begin = on_save = on_step_begin

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if control.should_evaluate or control.should_save:
            self._switch("validate" if control.should_evaluate else "checkpoint")

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._running:
            self._running.add_point(state.global_step, state.epoch or 0, **self._take_log())
        self.on_step_end(args, state, control)

    def on_prediction_step(self, *_: Any, **kwargs: Any) -> None:
        self._switch("validate")  # For an evaluation that a later callback asked for.

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        logs = kwargs["logs"]
        if self._running and "loss" in logs:
            self._last_log = {"train_loss": logs["loss"], "lr": logs.get("learning_rate")}
            self._running.add_to_point(state.global_step, **self._last_log)

    def _take_log(self) -> dict[str, Any]:
        logged, self._last_log = self._last_log, {}
        return logged

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        metrics = kwargs["metrics"]
        validation = {name: value for name, value in metrics.items() if name.startswith("eval_")}
        if not self._running:
            test = {name: value for name, value in metrics.items() if name.startswith("test_")}
            self._score_afterwards(kwargs["model"], test or validation, is_test=bool(test))
            return
        if validation:
            step = state.global_step
            self._running.add_validation(step, state.epoch or 0, self._scores(validation))
            self._running.add_to_point(step, **self._take_log())
        # The Trainer decides only after this whether a new best is saved.
        may_save = control.should_save or args.save_strategy == "best"
        self._switch("checkpoint" if may_save else "train")

    def on_predict(self, *_: Any, metrics: dict[str, Any], **kwargs: Any) -> None:  # type: ignore[override]
        if not self._running:
            self._score_afterwards(kwargs["model"], metrics, is_test=True)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._running:
            self._running.finish(
                None if args.fsdp or args.deepspeed else kwargs["model"],
                state.epoch or 0,
                state.best_global_step if args.load_best_model_at_end else None,
            )


def _weights_type(model: Any) -> str:
    return str(next(model.parameters()).dtype).removeprefix("torch.")
