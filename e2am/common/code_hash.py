"""A hash of the user's source and values that some classes and functions can reach.

Comments, docstrings and whatever else the same files or notebook hold do not change it.
"""

import argparse
import ast
import dataclasses
import functools
import hashlib
import importlib.util
import inspect
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from e2am.common import function_source

# Their versions are recorded instead, also where they are installed from a checkout.
_LIBRARIES = {"e2am", "torch", "timm", "torchvision", "numpy", *sys.stdlib_module_names}
# What @dataclass writes. It has no source, and follows from the fields.
_GENERATED = ("__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__")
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
    return _is_users_package(package, place)


def _is_users_package(package: str, place: Any) -> bool:
    return package not in _LIBRARIES and not re.search("(site|dist)-packages", str(place))


def digest(roots: Iterable[Any]) -> str:
    pieces = "\0".join(_pieces(tuple(roots), seen={}))
    return "source-" + hashlib.sha256(pieces.encode(errors="replace")).hexdigest()[:12]


def _pieces(item: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(item, str | bytes | int | float | None):
        yield repr(item)
    elif id(item) in seen and not isinstance(item, tuple):
        yield "again"
    else:
        seen[id(item)] = item  # Held, so that its id is not used again.
        yield "("
        for part in _parts(item):
            yield from _pieces(part, seen)
        yield ")"


def _parts(item: Any) -> list[Any]:
    if isinstance(item, tuple | list | deque | dict):
        return list(item.items() if isinstance(item, dict) else item)
    if isinstance(item, set | frozenset):
        return sorted(item, key=_text)
    if type(item) in _WRAPPERS:
        return [getattr(item, name) for name in _WRAPPERS[type(item)]]
    if isinstance(item, ModuleType):
        return [item.__name__]
    if isinstance(item, type):
        return _class_parts(item) if is_users(item) else [item.__module__, item.__qualname__]
    parts = _function_parts(item) if isinstance(item, FunctionType) else []
    if wrapped := getattr(item, "__dict__", {}).get("__wrapped__"):
        return [wrapped, *parts]
    return parts or _instance_parts(item)


def _instance_parts(item: Any) -> list[Any]:
    """A repr shows no weights, no code, and only the corners of a large array."""
    torch = sys.modules.get("torch")  # Unless it is loaded, there are no tensors.
    if torch and isinstance(item, torch.nn.Module):
        bookkeeping = vars(torch.nn.Module()).keys() - {"_modules", "_parameters", "_buffers"}
        hooks = [*item._forward_pre_hooks.values(), *item._forward_hooks.values()]
        return [type(item), hooks, {k: v for k, v in vars(item).items() if k not in bookkeeping}]
    if torch and isinstance(item, torch.Tensor):
        if item.is_meta or torch.nn.parameter.is_lazy(item):
            return [_text(item)]
        values = item.dequantize() if item.is_quantized else item.detach().to_dense()
        flat = torch.empty(values.numel(), dtype=values.dtype, device="cpu")
        data = flat.copy_(values.flatten()).view(torch.uint8).numpy()
        return [str(item.dtype), tuple(item.shape), item.requires_grad, data]
    if is_users(type(item)) or isinstance(item, SimpleNamespace | argparse.Namespace):
        return [type(item), _text(item), _settings_of(item)]
    if hasattr(type(item), "__array__"):  # Of NumPy or pandas.
        array = np.asarray(item)
        data = array.tolist() if array.dtype.hasobject else hashlib.sha256(array.tobytes()).digest()
        return [str(array.dtype), array.shape, list(getattr(item, "columns", ())), data]
    if type(item).__module__.startswith(("torchvision.", "timm.")):  # Such as Compose and Lambda.
        return [_text(item), _settings_of(item)]
    return [_text(item)]


def _text(item: Any) -> str:
    return without_addresses(repr(item))


def without_addresses(text: str) -> str:
    return re.sub(r"0x[0-9a-fA-F]{6,}", "", text)


def _settings_of(instance: Any) -> dict[str, Any]:
    slots = {name: getattr(instance, name, None) for name in getattr(instance, "__slots__", ())}
    values = slots | getattr(instance, "__dict__", {})
    return {name: value for name, value in values.items() if not name.startswith("_")}


def _class_parts(kind: type) -> list[Any]:
    """Of what Python itself puts in a class, such as its first line, only the methods count."""
    members = {
        name: value
        for name, value in vars(kind).items()
        if isinstance(value, FunctionType) or not name.startswith("__")
    }
    if dataclasses.is_dataclass(kind):
        for name in members.keys() & _GENERATED:
            if inspect.unwrap(members[name]).__code__.co_filename == "<string>":
                del members[name]
        members |= {f.name: (f.default, f.default_factory) for f in dataclasses.fields(kind)}
    return [kind.__bases__, members]


def _function_parts(function: FunctionType) -> list[Any]:
    if function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES:
        return [function.__qualname__]
    if not is_users(function):
        return [function.__module__, function.__qualname__]
    source, variables = function_source.read(function.__code__), function.__globals__
    parts = [source.content, function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            parts.append(cell.cell_contents)
    # A list that is only appended to is a log, and changes no result.
    logs = {name for name in source.appends_to if type(variables.get(name)) is list}
    values = _look_up(source.reads | source.appends_to - logs, variables)
    values += [module for node in source.imports for module in _imported(node, variables)]
    opened = []
    for value in values:  # It grows by what the function may take from each of the user's modules.
        if isinstance(value, ModuleType) and is_users(value) and value not in opened:
            opened.append(value)
            values += _look_up(source.all_names, vars(value))
    return parts + values


def _look_up(names: set[str], variables: dict[str, Any]) -> list[Any]:
    return [variables[n] for n in sorted(names) if n in variables and not n.startswith("__")]


def _imported(node: ast.Import | ast.ImportFrom, variables: dict[str, Any]) -> list[ModuleType]:
    """The user's modules that a statement imports. They are imported now, as a call would."""
    names = [alias.name for alias in node.names]
    # It may be in a branch that never runs. If not, the call will report the fault.
    with suppress(Exception, SystemExit):
        if isinstance(node, ast.Import):
            modules = [__import__(name) for name in names if _finds_users(name)]
            # `import a.b` gives `a`, from which the function goes on to `b`.
            return modules + [sys.modules[name] for name in names if _finds_users(name)]
        if node.level or _finds_users(node.module or ""):
            return [__import__(node.module or "", variables, None, names, node.level)]
    return []


def _finds_users(module: str) -> bool:
    """Without importing it, which for a library may take seconds."""
    package = module.partition(".")[0]
    if package in sys.modules:
        return is_users(sys.modules[package])
    spec = importlib.util.find_spec(package)
    return bool(spec and _is_users_package(package, spec.origin or spec.submodule_search_locations))
