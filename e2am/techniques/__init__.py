"""One file a technique, named as its entry under `techniques` in the config."""

import importlib
import pkgutil
from typing import Any

from e2am.errors import unknown
from e2am.settings import check
from e2am.techniques.base import Technique


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name != "base"]


def _find(name: str) -> type[Technique]:
    if name not in names():
        raise unknown("technique", name, names())
    module = importlib.import_module(f"{__name__}.{name}")
    return next(kind for kind in Technique.__subclasses__() if kind.__module__ == module.__name__)


def build(name: str, entry: dict[str, Any]) -> Technique:
    """The technique of one config entry, with its settings checked."""
    settings = {key: value for key, value in entry.items() if key != "enabled"}
    return check(_find(name), settings, prefix=f"techniques.{name}.")
