"""A hash of the user's own code that some classes and functions can reach.

It is of the code as it is loaded, so it serves in a notebook too. Comments, and whatever else the
same files hold, do not change it.
"""

import dis
import functools
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

# Their versions are recorded instead, also where they are installed from a checkout.
_LIBRARIES = {"e2am", "torch", "timm", "torchvision", "numpy", *sys.stdlib_module_names}
_WRAPPERS = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    MethodType: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
}


def is_users(item: Any) -> bool:
    name = item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", None)
    package = str(name).partition(".")[0]
    if package == "__main__":
        return True
    module = sys.modules.get(package)
    place = getattr(module, "__file__", None) or getattr(module, "__path__", "")
    return package not in _LIBRARIES and not re.search("(site|dist)-packages", str(place))


def of(roots: Iterable[Any]) -> str:
    digest, walk = hashlib.sha256(), _Walk()
    for root in roots:
        for piece in walk.pieces(root):
            digest.update(piece.encode(errors="replace") + b"\0")
    return digest.hexdigest()[:12]


class _Walk:
    def __init__(self) -> None:
        # The items are held, so that no id is used again.
        self._seen: dict[int, Any] = {}

    def pieces(self, item: Any) -> Iterator[str]:
        if isinstance(item, str | bytes | int | float | None):
            yield repr(item)
        elif isinstance(item, tuple):
            yield from self._all(item)
        elif id(item) in self._seen:
            yield "again"
        else:
            self._seen[id(item)] = item
            yield from self._all(self._parts(item))

    def _all(self, items: Iterable[Any]) -> Iterator[str]:
        yield "("
        for item in items:
            yield from self.pieces(item)
        yield ")"

    def _parts(self, item: Any) -> Iterable[Any]:
        if isinstance(item, list | dict):
            return list(item.items() if isinstance(item, dict) else item)
        if isinstance(item, set | frozenset):
            return sorted(item, key=_text)
        if isinstance(item, CodeType):
            return item.co_code, item.co_names, item.co_consts
        if type(item) in _WRAPPERS:
            return [getattr(item, name) for name in _WRAPPERS[type(item)]]
        if isinstance(item, ModuleType):
            return [item.__name__]
        if isinstance(item, type):
            return _class_parts(item) if is_users(item) else [item.__module__, item.__qualname__]
        if wrapped := getattr(item, "__dict__", {}).get("__wrapped__"):
            closure = _function_parts(item) if isinstance(item, FunctionType) else []
            return [wrapped, *closure]
        if isinstance(item, FunctionType):
            return _function_parts(item)
        if is_users(type(item)):
            return type(item), _text(item), _settings_of(item)
        return [_text(item)]


def _text(item: Any) -> str:
    return without_addresses(repr(item))


def without_addresses(text: str) -> str:
    return re.sub(r"0x[0-9a-fA-F]{6,}", "", text)


def _settings_of(instance: Any) -> dict[str, Any]:
    return {k: v for k, v in getattr(instance, "__dict__", {}).items() if not k.startswith("_")}


def _class_parts(kind: type) -> list[Any]:
    """Of what Python itself puts in a class, such as its first line, only the methods count."""
    members = vars(kind).items()
    own = [(k, v) for k, v in members if isinstance(v, FunctionType) or not k.startswith("__")]
    return [kind.__bases__, *own]


def _function_parts(function: FunctionType) -> list[Any]:
    if function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES:
        return [function.__qualname__]
    if not is_users(function):
        return [function.__module__, function.__qualname__]
    names, own_globals = sorted(_names_in(function.__code__)), _globals_in(function.__code__)
    cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__, *cells]
    namespaces = [function.__globals__]
    for namespace in namespaces:  # It grows by each of the user's modules that is named.
        wanted = sorted(own_globals) if namespace is function.__globals__ else names
        for name in (name for name in wanted if name in namespace and not name.startswith("__")):
            parts.append(value := namespace[name])
            is_own_module = isinstance(value, ModuleType) and is_users(value)
            if is_own_module and not any(vars(value) is other for other in namespaces):
                namespaces.append(vars(value))
    return parts


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _globals_in(code: CodeType) -> set[str]:
    """Without attributes: `self.model` says nothing of a notebook's own `model`."""
    inner = (_globals_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    return {step.argval for step in dis.get_instructions(code) if step.opname in loads}.union(
        *inner
    )


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True
