"""What is shared of a compared command: its --name, and the values that tell its variants apart."""

import csv
import re

from e2am.results import private_names
from e2am.results.record import Command, Record
from e2am.results.stand_ins import COMMAND, PATTERN, VERSION, stand_in

_PARAM = "--param="


def listed_values(records: list[Record], published: list[Record]) -> set[tuple[str, str]]:
    """The names and values of each --param that had several.

    A value that a dataset already has goes as it went there, or its variant would be split in two.
    """
    words = {word for record in records if record.command for word in record.command.arguments}
    found: set[tuple[str, str]] = set()
    for word in (word for word in words if word.startswith(_PARAM)):
        name, _, listed = word.removeprefix(_PARAM).partition("=")
        values = [value for row in csv.reader(listed.splitlines()) for value in row]
        found |= {(name, value) for value in values if len(values) > 1}
    known = {pair for r in published if r.command for pair in r.command.params.items()}
    # A record without arguments has been shared before, and so have its values.
    shared = (r.command for r in published if r.command and not r.command.arguments)
    found |= {pair for command in shared for pair in command.params.items()}
    has_stand_ins = {name for name, value in known if PATTERN.fullmatch(value)}
    earlier = {pair for pair in found - known if pair[0] in has_stand_ins}
    return found - {(name, value) for name, value in earlier if (name, stand_in(value)) in known}


def withheld(record: Record, listed: set[tuple[str, str]]) -> tuple[Command, str]:
    """The record's command, and the name of its variant."""
    command = record.command
    assert command
    params = {
        name: value if _is_public(name, value, listed) else stand_in(value)
        for name, value in command.params.items()
    }
    label = _label(command)
    shared = Command(
        template=stand_in(command.template, COMMAND),
        baseline=stand_in(command.baseline, COMMAND),
        label=label,
        params=params,
        # A plain hash of the command, against which guesses could be tried.
        version=command.version and stand_in(command.version, VERSION),
        quality=command.quality and stand_in(command.quality),
        start=command.start and stand_in(command.start),
        turns=command.turns,
        git_state=command.git_state and stand_in(command.git_state, VERSION),
    )
    if (label, params) == (command.label, command.params):
        return shared, record.variant_name
    if record.variant_name == " ".join(_as_words(command.params)):
        return shared, " ".join(_as_words(params))
    filled = re.sub(r"\{(\w+)\}", lambda name: params.get(name[1], name[0]), label)
    rest = {name: value for name, value in params.items() if f"{{{name}}}" not in label}
    return shared, " ".join([filled, *_as_words(rest)])


def _as_words(params: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in params.items()]


def _is_public(name: str, value: str, listed: set[tuple[str, str]]) -> bool:
    is_private = private_names.is_private(value) or private_names.names_a_secret(name, value)
    return not value or ((name, value) in listed and not is_private)


def _label(command: Command) -> str:
    """Without a --name it is the command itself, with a number if that was given twice."""
    if unnamed := re.fullmatch(rf"{re.escape(command.template)}( #\d+)?", command.label):
        return stand_in(command.template, COMMAND) + (unnamed[1] or "")
    return stand_in(command.label) if private_names.is_private(command.label) else command.label
