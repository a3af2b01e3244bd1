"""What a user's code says of its run, checked before it goes into a record."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from e2am.common.errors import UserError
from e2am.common.settings import Count, Positive, Whole, check

QUALITIES = ("accuracy", "loss", "perplexity")
WORK_COUNTS = ("trained_samples", "trained_tokens")
_MAX_SHOWN = 200


def number(name: str, value: Any) -> float | None:
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise UserError(f"{name} should be a number, not {value!r}.") from None


def share(name: str, value: Any) -> float | None:
    figure = number(name, value)
    if figure is not None and not 0 <= figure <= 1:
        raise UserError(f"{name} should be from 0 to 1, not {figure:g}.")
    return figure


def _amount(name: str, value: Any) -> float | None:
    figure = number(name, value)
    if figure is not None and not 0 <= figure < 2**63:
        raise UserError(f"{name} should be 0 or more, and finite, not {figure:g}.")
    return figure


def count(name: str, value: Any) -> int | None:
    figure = _amount(name, value)
    return None if figure is None else round(figure)


# By the names that users give them. All but the first are those of their columns.
FIGURES: dict[str, Callable[[str, Any], float | None]] = {
    "accuracy": share,
    "loss": number,
    "perplexity": number,
    "final_accuracy": share,
    "final_f1_score": share,
    "num_parameters": count,
    "nonzero_parameters": count,
    "flops_or_macs": count,
    "model_size_mb": _amount,
    **dict.fromkeys(WORK_COUNTS, count),
}


def readable(reported: Mapping[str, Any]) -> tuple[dict[str, float | None], list[str]]:
    """Of a run whose work is already done: each figure or None, and what was wrong with any."""
    figures, faults = dict.fromkeys(name for name in FIGURES if name in reported), []
    for name in figures:
        check_figure = FIGURES[name]
        try:
            value = number(name, reported[name])
            if check_figure is share and value is not None and 1 < value <= 100:
                value /= 100
                faults.append(f"the run's {name} was above 1, and is read as per cent")
            figures[name] = check_figure(name, value)
        except UserError as error:
            faults.append(f"the run's {str(error).rstrip('.')[:_MAX_SHOWN]}")
    return figures, faults


def is_lost(value: Any) -> bool:
    """Whether it is NaN or infinite, as a number or as text."""
    with suppress(TypeError, ValueError, OverflowError):
        return not math.isfinite(float(value))
    return False


def check_names(**names: Any) -> None:
    for key, name in names.items():
        if not isinstance(name, str) or not name:
            raise UserError(f"{key} should be a name, as text.")


@dataclass
class _Tabled:
    """What lands in typed columns."""

    seed: Whole
    epochs: Count | None = None
    batch_size: Count | None = None
    lr: Positive | None = None


def checked_settings(settings: Mapping[str, Any] | None, seed: Any) -> tuple[dict[str, Any], int]:
    if not isinstance(settings, Mapping | None):
        raise UserError("settings should be a dict, such as {'batch_size': 32} or vars(args).")
    try:
        plain = json.loads(json.dumps(dict(settings or {}), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UserError(f"settings should hold plain numbers and text ({error}).") from None
    tabled = asdict(check(_Tabled, {**plain, "seed": seed}))
    whole_seed = tabled.pop("seed")
    return plain | {key: value for key, value in tabled.items() if value is not None}, whole_seed
