"""A run's figures, from the lines of JSON or the Python dicts that its command prints."""

import ast
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from e2am.common.settings import flatten
from e2am.runs import metric_names, own_figures

QUALITIES = ("accuracy", "loss", "perplexity")
COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")

_MAY_HOLD_QUALITY = re.compile(r"acc|top|loss|perplexity|ppl", re.IGNORECASE)
# What stands before a result is nothing, or a progress bar that did not end its line.
_START = re.compile(r"(?:^|[]|%]|it/s|s/it|\d/\d)[^A-Za-z{]*(\{)")
_MAX_STARTS = 5
# As Python, numpy and torch print one.
_NUMBER = re.compile(r"(?:[\w.]+\()?([-+]?(?:nan|inf(?:inity)?|[\d.]+(?:e[-+]?\d+)?))\b", re.I)
_METRIC = r"(accuracy|acc|acc[_@]?1|(acc_)?top[_-]?1(_acc|_accuracy)?|loss|perplexity|ppl|f1)"
# In order of preference. Other names with such a word, as `grad_acc`, are no figures.
_NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"accuracy|loss|perplexity",
        rf"(final_)?(test|predict)[\W_]?(.*[\W_])?{_METRIC}|{_METRIC}[\W_]test",
        rf"(final_)?(eval|val|dev)(id|idation)?[\W_]?(.*[\W_])?{_METRIC}"
        rf"|{_METRIC}[\W_](eval|val|valid|validation)",
        rf"(final_)?{_METRIC}",
    )
]
_UNPREFIXED = _NAMES[-1]


def _python_value(node: ast.expr) -> Any:
    """Parsed and never run."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(k.value): _python_value(v) for k, v in pairs if isinstance(k, ast.Constant)}
    number = _NUMBER.match(ast.unparse(node))
    return number and number[1]


def _dict_ending(line: str) -> dict[str, Any]:
    for start in list(_START.finditer(line))[:_MAX_STARTS]:
        text = line[start.start(1) :]
        for parse in (json.loads, lambda text: _python_value(ast.parse(text, mode="eval").body)):
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
                if isinstance(values := parse(text), dict):
                    return flatten(values)
    return {}


def _held_out(values: Mapping[str, Any]) -> dict[str, Any]:
    """The figures of a line, without those of the training set."""
    is_hugging_face_step = "accuracy" not in values and (
        "epoch" in values and ("learning_rate" in values or "grad_norm" in values)
    )
    is_keras_epoch = "loss" in values and "val_loss" in values
    names = [name for name in values if "train" not in name.lower() and values[name] is not None]
    if is_hugging_face_step or is_keras_epoch:
        names = [name for name in names if not _UNPREFIXED.fullmatch(name)]
    figures: dict[str, Any] = {}
    for pattern in _NAMES:
        metrics = {name: values[name] for name in names if pattern.fullmatch(name)}
        figures = metric_names.read(metrics, {}).figures | figures
    if not figures.keys() & set(QUALITIES):
        return {}
    others = (name for name in own_figures.FIGURES if name in values and name not in QUALITIES)
    return figures | {name: values[name] for name in others}


def is_lost(value: Any) -> bool:
    """Whether it is NaN or infinite, as a number or as text."""
    with suppress(TypeError, ValueError, OverflowError):
        return not math.isfinite(float(value))
    return False


class ResultLines:
    def __init__(self) -> None:
        # By the last line that had a result, or a training loss that was not finite.
        self.diverged = False
        self._with_accuracy: dict[str, Any] = {}
        self._with_loss: dict[str, Any] = {}

    @property
    def figures(self) -> dict[str, Any]:
        """Those of the last line with an accuracy, or else with a loss or a perplexity."""
        return self._with_accuracy or self._with_loss

    def read(self, line: str) -> None:
        line = COLOUR.sub("", line).rstrip()
        if not line.endswith("}") or not _MAY_HOLD_QUALITY.search(line):
            return
        values = _dict_ending(line)
        if figures := _held_out(values):
            self.diverged = any(is_lost(figures.get(name)) for name in QUALITIES)
            if "accuracy" in figures:
                self._with_accuracy = figures
            else:
                self._with_loss = figures
        self.diverged |= any(is_lost(values.get(name)) for name in ("loss", "train_loss"))
