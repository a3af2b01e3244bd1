"""Hashes of what a run takes from the user that its settings only name: code, and weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import timm
from torch import nn

from e2am.common import code_hash, usercode
from e2am.data.source import hash_files
from e2am.models import ModelSettings
from e2am.runs.config import Config

_WEIGHTS = (".safetensors", ".pt", ".pth", ".tar", ".bin", ".ckpt", ".npz", ".npy")


def model_hashes(settings: ModelSettings, model: nn.Module) -> dict[str, str]:
    """Empty for one that the libraries' versions already pin down."""
    makers: list[Any] = [usercode.find(settings.factory)] if settings.factory else []
    if not makers and timm.is_model(settings.name):
        makers = [timm.models.model_entrypoint(settings.name.partition(".")[0])]
    # Its layers' classes too, since code may find them by a name that no reading of it can follow.
    classes = dict.fromkeys(type(module) for module in model.modules())
    users = [item for item in (*makers, *classes) if code_hash.is_users(item)]
    named = list(_named({"name": settings.name, **settings.args}))
    if not (users or named):
        return {}
    shapes = [(name, tuple(tensor.shape)) for name, tensor in model.state_dict().items()]
    layers = [code_hash.without_addresses(module.extra_repr()) for module in model.modules()]
    return {"model": code_hash.digest([*users, *classes, *named, shapes, layers])}


def technique_hashes(config: Config) -> dict[str, str]:
    entries = {name: config.techniques[name] for name in config.enabled()}
    return {
        f"techniques.{name}": code_hash.digest(_named(entry))
        for name, entry in entries.items()
        if "_target_" in entry
    }


def _named(value: Any) -> Iterator[Any]:
    """The code that these settings name, and hashes of the files that they name."""
    if isinstance(value, dict):
        if "_target_" in value:
            yield usercode.find(str(value["_target_"]))
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _named(item)
    elif isinstance(value, str) and (paths := _files(value)):
        yield hash_files(paths)


def _files(text: str) -> list[Path]:
    path = Path(text.removeprefix("local-dir:"))
    try:
        if (path / "config.json").is_file():  # A model as the Hub's libraries save it.
            return sorted(inner for inner in path.iterdir() if inner.is_file())
        return [path] if path.suffix in _WEIGHTS and path.is_file() else []
    except (OSError, ValueError):
        return []
