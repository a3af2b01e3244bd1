"""Text that a config took from `${oc.env:NAME}`. It may be a secret, so records do not hold it.

A record has a mask in its place: the interpolation, and a digest that tells two values apart.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

_VARIABLE = re.compile(r"\$\{\s*oc\.env:\s*['\"]?(\w+)")
_PLACEHOLDER = re.compile(r"\$\{oc\.env:(\w+)\}")
_MASK = re.compile(r"(?P<template>.*\$\{oc\.env:\w+\}.*) #(?P<digest>[0-9a-f]{16})", re.DOTALL)


def digest(text: str) -> str:
    """Of the text, or of the text that it masks."""
    if mask := _MASK.fullmatch(text):
        return mask["digest"]
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def variables_in(values: Any) -> list[str]:
    """The names of those that the values, or their masks, refer to."""
    return list(dict.fromkeys(_VARIABLE.findall(str(values))))


def masks(typed: Any, resolved: Any) -> dict[str, str]:
    """A mask for each text that a variable gave, from a config before and after it is resolved."""
    # As they may also be used: OmegaConf's oc.decode strips spaces and quotation marks.
    values = {os.environ.get(name, ""): name for name in variables_in(typed)}
    values = {text.strip(" '\""): name for text, name in values.items()} | values
    found = {}
    for text in _interpolated(typed, resolved):
        template = _with_placeholders(text, values)
        if template != text:
            found[text] = f"{template} #{digest(text)}"
    return found


def _interpolated(typed: Any, resolved: Any) -> Iterator[str]:
    if isinstance(resolved, dict | list):
        for key in resolved if isinstance(resolved, dict) else range(len(resolved)):
            yield from _interpolated(typed if isinstance(typed, str) else typed[key], resolved[key])
    elif isinstance(resolved, str) and "${" in str(typed):
        yield resolved


def masked(values: Any, by_text: dict[str, str]) -> Any:
    return _map_texts(values, lambda text: by_text.get(text, text))


def hidden_in(values: Any, config: Any) -> Any:
    """`values` without what the variables of the config's masks hold, which an error may quote."""
    names = {os.environ.get(name, ""): name for name in variables_in(config)}
    return _map_texts(values, lambda text: _with_placeholders(text, names))


def _with_placeholders(text: str, names_by_value: dict[str, str]) -> str:
    longest_first = sorted(filter(None, names_by_value), key=len, reverse=True)
    pattern = "|".join(map(re.escape, longest_first)) or "(?!)"
    return re.sub(pattern, lambda value: f"${{oc.env:{names_by_value[value[0]]}}}", text)


def unmasked(values: Any) -> Any:
    """With each value that the environment still holds. The other masks stay."""

    def unmask(text: str) -> str:
        if mask := _MASK.fullmatch(text):
            value = _PLACEHOLDER.sub(lambda name: os.environ.get(name[1], ""), mask["template"])
            return value if digest(value) == mask["digest"] else text
        return text

    return _map_texts(values, unmask)


def _map_texts(values: Any, change: Callable[[str], str]) -> Any:
    if isinstance(values, dict):
        return {key: _map_texts(value, change) for key, value in values.items()}
    if isinstance(values, list):
        return [_map_texts(value, change) for value in values]
    return change(values) if isinstance(values, str) else values
