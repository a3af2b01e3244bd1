"""One file a technique, named as its entry under `techniques` in the config."""

import importlib
import pkgutil
from typing import Any, TypeGuard

from e2am import usercode
from e2am.errors import UserError, unknown
from e2am.settings import check
from e2am.techniques.base import Technique


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name != "base"]


def _is_technique(kind: object) -> TypeGuard[type[Technique]]:
    return isinstance(kind, type) and issubclass(kind, Technique)


def _find(name: str) -> type[Technique]:
    if name not in names():
        raise unknown("technique", name, names())
    module = importlib.import_module(f"{__name__}.{name}")
    for kind in vars(module).values():
        if _is_technique(kind) and kind.__module__ == module.__name__:
            return kind
    raise UserError(f"{module.__name__} has no dataclass that extends Technique.")


def _find_users(target: str) -> type[Technique]:
    kind = usercode.find(str(target))
    if not _is_technique(kind):
        raise UserError(f"{target} should be a dataclass that extends e2am.Technique.")
    return kind


def build(name: str, entry: dict[str, Any]) -> Technique:
    """The technique of one config entry, with its settings checked."""
    kind = _find_users(entry["_target_"]) if "_target_" in entry else _find(name)
    if kind.evidence is Technique.evidence:
        raise UserError(f"{kind.__name__} needs an evidence() method, to say whether it acted.")
    settings = {k: v for k, v in entry.items() if k not in ("enabled", "_target_", "source_hash")}
    return check(kind, settings, prefix=f"techniques.{name}.")
