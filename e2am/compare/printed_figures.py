"""A run's figures, from the lines of JSON or the Python dicts that its command prints."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from e2am.common.settings import flatten
from e2am.recording import metric_names
from e2am.recording.reported import FIGURES, QUALITIES, WORK_COUNTS, is_lost

COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")

_MAY_HOLD_FIGURES = re.compile(r"acc|top|loss|perplexity|ppl|trained_", re.IGNORECASE)
# What stands before a result is nothing, a progress bar that did not end its line, or a label.
_LABEL = r"(?i:^(?!.*(?:train|config|arg)).*?(?:final|result|test|eval|valid|metrics)[\w ]*)"
_START = re.compile(rf"(?:^|[]|%]|it/s|s/it|\d/\d|{_LABEL})[^A-Za-z{{]*(\{{)")
_MAX_STARTS = 5
# As Python, numpy and torch print one.
_NUMBER = re.compile(r"(?:[\w.]+\()?([-+]?(?:nan|inf(?:inity)?|[\d.]+(?:e[-+]?\d+)?))\b", re.I)
_METRIC = r"(accuracy|acc|acc[_@]?1|(acc_)?top[_-]?1(_acc|_accuracy)?|loss|perplexity|ppl|f1)"
# In order of preference. Other names with such a word, as `grad_acc`, are no figures.
_TEST, _DOCUMENTED, _VALIDATION, _UNPREFIXED = _NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(final_)?(test|predict)[\W_]?(.*[\W_])?{_METRIC}|{_METRIC}[\W_]test",
        r"accuracy|loss|perplexity",
        rf"(final_)?(eval|val|dev)(id|idation)?[\W_]?(.*[\W_])?{_METRIC}"
        rf"|{_METRIC}[\W_](eval|val|valid|validation)",
        rf"(final_)?{_METRIC}",
    )
]
# A line with one of these reports progress, and one of these may say which data it is of.
_PROGRESS = {"epoch", "step", "global_step", "iter", "iteration", "batch", "lr", "learning_rate"}
_SPLIT_KEYS = ("split", "phase", "mode", "stage", "set", "subset", "dataset", "type")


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


def _named_as_held_out(values: Mapping[str, Any]) -> set[str]:
    """The figures whose names say that they are of validation or test data."""
    names = [name for name in values if _TEST.fullmatch(name) or _VALIDATION.fullmatch(name)]
    return set(metric_names.read(dict.fromkeys(names), {}).figures)


def _held_out(values: Mapping[str, Any], named_so_far: set[str]) -> dict[str, Any]:
    """The figures of a line, without those of the training set."""
    split = " ".join(str(values[key]) for key in _SPLIT_KEYS if key in values)
    if metric_names.is_training(split):
        return {}
    is_progress = _PROGRESS & set(values) and not re.search(r"(?i)\b(test|val|eval|dev)", split)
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
        found = metric_names.read(metrics, {}).figures
        # A script that says when a figure is of held-out data means the training data otherwise.
        if is_progress and pattern in (_DOCUMENTED, _UNPREFIXED):
            found = {name: found[name] for name in found.keys() - named_so_far}
        figures = found | figures
    if not figures.keys() & set(QUALITIES):
        return {}
    others = (name for name in FIGURES if name in values and name not in QUALITIES)
    return figures | {name: values[name] for name in others}


class ResultLines:
    def __init__(self) -> None:
        # By the last line that had a result, or a training loss that was not finite.
        self.diverged = False
        self._with_accuracy: dict[str, Any] = {}
        self._with_loss: dict[str, Any] = {}
        self._work_counts: dict[str, Any] = {}
        self._named_as_held_out: set[str] = set()
        self._lines_in_per_cent: set[frozenset[str]] = set()

    @property
    def figures(self) -> dict[str, Any]:
        """Those of the last line with an accuracy, or else with a loss or a perplexity.

        The counts of samples and tokens are the last ones on any line.
        """
        return (self._with_accuracy or self._with_loss) | self._work_counts

    def read(self, line: str) -> None:
        line = COLOUR.sub("", line).rstrip()
        if not line.endswith("}") or not _MAY_HOLD_FIGURES.search(line):
            return
        values = _dict_ending(line)
        self._work_counts |= {name: values[name] for name in WORK_COUNTS if name in values}
        self._named_as_held_out |= _named_as_held_out(values)
        if figures := _held_out(values, self._named_as_held_out):
            self.diverged = any(is_lost(figures.get(name)) for name in QUALITIES)
            if "accuracy" in figures:
                accuracy = self._on_its_scale(figures["accuracy"], frozenset(values))
                self._with_accuracy = figures | {"accuracy": accuracy}
            else:
                self._with_loss = figures
        self.diverged |= any(is_lost(values.get(name)) for name in ("loss", "train_loss"))
        # JavaScript and pandas write NaN as null.
        self.diverged |= all(values.get(name, 0) is None for name in ("accuracy", "loss"))

    def _on_its_scale(self, accuracy: Any, names: frozenset[str]) -> Any:
        """After 2.1, which can only be per cent, 0.9 in a line of the same names is too."""
        with suppress(TypeError, ValueError, OverflowError):
            if names in self._lines_in_per_cent and float(accuracy) <= 1:
                return float(accuracy) / 100
            if 1 < float(accuracy) <= 100:
                self._lines_in_per_cent.add(names)
        return accuracy
