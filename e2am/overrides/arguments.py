"""Command-line overrides as people type them, made fit for Hydra."""

import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from e2am.common.errors import UserError
from e2am.common.overrides import key_of

PATH_KEYS = ("results_dir", "data.root")
# Hydra's flags that take the next word as their value.
_VALUE_FLAGS = ("--cfg", "-c", "--package", "-p", "--config-dir", "-cd", "--info", "-i")


def parse(argument: str) -> Override:
    return OverridesParser.create().parse_override(argument)


def quoted(key: str, value: str) -> str:
    return f"{key}={QuotedString(value, Quote.single).with_quotes()}"


def _parses(argument: str) -> bool:
    try:
        parse(argument)
    except HydraException:
        return False
    return True


def quote_if_needed(argument: str, multirun: bool = False) -> str:
    """Quote a value that Hydra's grammar would reject or misread, such as a path with accents."""
    key, equals, value = argument.partition("=")
    if key.lstrip("+") == "variant.techniques":
        raise UserError("switch a variant's techniques with techniques.NAME.enabled=true or false.")
    already_quoted = value[:1] in ("'", '"')
    plain = already_quoted or value == "null" or "${" in value or (multirun and "," in value)
    if _parses(argument) and (key.lstrip("+") not in PATH_KEYS or plain or not value):
        return argument
    is_text = key.lstrip("+") in PATH_KEYS or not re.search(r"[\[\]{}(),]", value)
    if equals and is_text and not already_quoted and _parses(quoted(key, value)):
        return quoted(key, value)
    raise UserError(
        f"cannot read '{argument}'. Settings are written key=value, and a value with spaces or "
        "symbols needs quotes inside the shell's own, as in \"data.root='my data'\"."
    )


def split(argv: list[str]) -> tuple[list[str], list[str]]:
    """Hydra's flags, and the overrides."""
    multirun = "-m" in argv or "--multirun" in argv
    flags: list[str] = []
    overrides = []
    for previous, argument in zip(["", *argv], argv, strict=False):
        if argument.startswith("-") or (previous in _VALUE_FLAGS and "=" not in argument):
            flags.append(argument)
        else:
            overrides.append(quote_if_needed(argument, multirun))
    return flags, overrides


def shareable(overrides: list[str]) -> list[str]:
    """Those that reproduce a run anywhere: no paths, and nothing about how it was launched."""
    local = (*PATH_KEYS, "repeat")
    return [text for text in overrides if key_of(text) not in local]
