"""A hash of the user's own code that some classes and functions can reach.

It is of the code as it is loaded, so it serves in a notebook too. Comments, docstrings and
whatever else the same files hold do not change it.
"""

import argparse
import dis
import functools
import hashlib
import importlib.util
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

# Their versions are recorded instead, also where they are installed from a checkout.
_LIBRARIES = {"e2am", "torch", "timm", "torchvision", "numpy", *sys.stdlib_module_names}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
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
        if isinstance(item, list | deque | dict):
            return list(item.items() if isinstance(item, dict) else item)
        if isinstance(item, set | frozenset):
            return sorted(item, key=_text)
        if isinstance(item, CodeType):
            return [(step.opname, _operand(step, item)) for step in _steps(item)]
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
        return _instance_parts(item)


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
    if hasattr(type(item), "__array__"):  # NumPy's and pandas' own.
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
    members = vars(kind).items()
    own = [(k, v) for k, v in members if isinstance(v, FunctionType) or not k.startswith("__")]
    return [kind.__bases__, *own]


def _function_parts(function: FunctionType) -> list[Any]:
    if function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES:
        return [function.__qualname__]
    if not is_users(function):
        return [function.__module__, function.__qualname__]
    names, own_globals = sorted(_names_in(function.__code__)), _globals_read(function)
    cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__, *cells]
    namespaces = [function.__globals__, *map(vars, _imported_in(function))]
    # It grows by each of the user's modules that is named.
    for number, namespace in enumerate(namespaces):
        wanted = names if number else sorted(own_globals)
        for name in (name for name in wanted if name in namespace and not name.startswith("__")):
            parts.append(value := namespace[name])
            is_own_module = isinstance(value, ModuleType) and is_users(value)
            if is_own_module and not any(vars(value) is other for other in namespaces):
                namespaces.append(vars(value))
    return parts


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _operand(step: dis.Instruction, code: CodeType) -> Any:
    """A constant by its value, since a docstring takes a place among the constants."""
    if step.opcode in dis.hasconst:
        return code.co_consts[step.arg or 0]
    return step.argval if step.opcode in dis.hasname else step.arg


def _names_in(code: CodeType) -> set[str]:
    return {name for inner in _with_inner(code) for name in inner.co_names}


def _globals_read(function: FunctionType) -> set[str]:
    """Without attributes: `self.model` says nothing of a notebook's own `model`."""
    names = set()
    for code in _with_inner(function.__code__):
        for step, following in pairwise(_steps(code)):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                # A list that is only appended to is a log, and changes no result.
                appends = following.opname in _ATTRIBUTE_LOADS and following.argval == "append"
                if not (appends and type(function.__globals__.get(step.argval)) is list):
                    names.add(step.argval)
    return names


def _imported_in(function: FunctionType) -> list[ModuleType]:
    """The user's modules that its body imports. They are imported now, as a call would."""
    modules = []
    for code in _with_inner(function.__code__):
        steps = _steps(code)
        for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname != "IMPORT_NAME":
                continue
            # It may be in a branch that never runs. If not, the call will report the fault.
            with suppress(Exception, SystemExit):
                if level.argval or _finds_users(step.argval.partition(".")[0]):
                    where = (function.__globals__, None, wanted.argval, level.argval)
                    modules.append(__import__(step.argval, *where))
    return modules


def _finds_users(package: str) -> bool:
    """Without importing it, which for a library may take seconds."""
    if package in sys.modules:
        return is_users(sys.modules[package])
    spec = importlib.util.find_spec(package)
    return bool(spec and _is_users_package(package, spec.origin or spec.submodule_search_locations))


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True
