"""A model from its settings."""

from dataclasses import dataclass
from typing import Any

import timm
from torch import nn

from e2am.errors import UserError, first_line, unknown
from e2am.settings import Settings


@dataclass
class ModelSettings(Settings):
    name: str
    pretrained: bool
    args: dict[str, Any]


def build(settings: ModelSettings, num_classes: int, image_size: int) -> nn.Module:
    """The stock model, on the CPU, with weights drawn from torch's global generator."""
    name = settings.name
    if not timm.is_model(name):
        raise unknown("model", name, timm.list_models())
    if "." in name and name not in timm.list_pretrained():
        raise unknown("model", name, timm.list_pretrained())
    args = {"pretrained": settings.pretrained, "num_classes": num_classes, **settings.args}
    config = timm.models.get_pretrained_cfg(name)
    if config is not None and config.fixed_input_size:
        args.setdefault("img_size", image_size)
    try:
        return timm.create_model(name, **args)
    except Exception as error:
        with_weights = " with pretrained weights" * settings.pretrained
        raise UserError(f"cannot build {name}{with_weights}: {first_line(error)}") from None
