"""The default settings of a run, and those that earlier releases gave it."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import yaml

from e2am.common.overrides import key_of
from e2am.common.paths import HOME
from e2am.common.settings import flatten
from e2am.results.record import Kind, Record

# What every model had up to commit 20f2f45, whose records lack `train.warmup_updates`.
_EARLIER = {
    "train.lr": 2e-4,
    "train.weight_decay": 0.05,
    "train.label_smoothing": None,
    "train.warmup_updates": None,
}
_BY_MODEL = "${by_model:"


@cache
def as_written() -> dict[str, Any]:
    """Those of conf/config.yaml, by dotted key."""
    values = yaml.safe_load((HOME / "conf" / "config.yaml").read_text("utf-8"))
    presets = [entry for entry in values.pop("defaults") if isinstance(entry, dict)]
    return flatten(values) | {f"{k}.name": v for entry in presets for k, v in entry.items()}


def by_model(choices: Mapping[str, Any], model: Mapping[str, Any]) -> Any:
    """A setting for the model, which `choices` has under `pretrained`, its name, or `other`."""
    if model.get("pretrained") and "pretrained" in choices:
        return choices["pretrained"]
    is_users = "_target_" in model or model.get("factory")
    return choices[model["name"] if not is_users and model.get("name") in choices else "other"]


@cache
def _choices() -> dict[str, dict[str, Any]]:
    return {
        key: yaml.safe_load(value.removeprefix(_BY_MODEL).removesuffix("}"))
        for key, value in as_written().items()
        if str(value).startswith(_BY_MODEL)
    }


def _todays(record: Record) -> dict[str, Any]:
    model = record.config.get("model") or {}
    return as_written() | {key: by_model(choices, model) for key, choices in _choices().items()}


def _is_from_earlier_release(record: Record) -> bool:
    return "warmup_updates" not in record.config.get("train", {})


def when_it_ran(record: Record) -> dict[str, Any]:
    """The defaults for its model, in the release that made it."""
    return _todays(record) | (_EARLIER if _is_from_earlier_release(record) else {})


def changed_since(record: Record) -> dict[str, Any]:
    """The settings that it had without asking, and that its command must now ask for."""
    if record.kind is not Kind.TRAINER:
        return {}
    stored, todays = flatten(record.config), _todays(record)
    changed = {
        key: value
        for key, value in when_it_ran(record).items()
        if stored.get(key) == value != todays[key]
    }
    if "train.tf32" not in stored and record.hardware.get("device") == "cuda":
        changed["train.tf32"] = False
    typed = set(map(key_of, record.overrides))
    return {key: value for key, value in changed.items() if key not in typed}


def as_overrides(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


def notice_of_change(
    train: Mapping[str, Any], overrides: Iterable[str], same_task: Sequence[Record]
) -> str | None:
    """If a job's `train` settings differ from those of stored runs in defaults alone.

    They may be of any seed and variant, since a user who adds one means to extend the same study.
    """
    typed = set(map(key_of, overrides))
    for other in reversed(same_task):
        ours, theirs = (flatten({"train": each}) for each in (train, other.config.get("train", {})))
        differing = {key for key in ours | theirs if ours.get(key) != theirs.get(key)}
        if other.hardware.get("device") != "cuda":
            differing.discard("train.tf32")
        earlier = {key: value for key, value in changed_since(other).items() if key in differing}
        if differing and differing == earlier.keys() - typed:
            return (
                "this folder's runs had other defaults, so new ones start beside them. To skip, "
                f"resume or extend the stored ones, stop and add: {' '.join(as_overrides(earlier))}"
            )
    return None


def ends_within_warmup(record: Record) -> bool:
    """Even with an update for every batch."""
    train, images = record.config["train"], record.data.get("train_images")
    if not (images and train.get("warmup_updates")):
        return False
    return train["epochs"] * math.ceil(images / train["batch_size"]) <= train["warmup_updates"]
