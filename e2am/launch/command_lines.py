"""The shell commands of a comparison: their parameters, their grid and their names."""

import csv
import math
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from itertools import product

from e2am.common.errors import UserError
from e2am.runs.command_run import SHELL

MAX_VARIANTS = 64
SEED = "seed"
# Not the shell's own ${NAME}. Braces around any other word are left as they are.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
# No shell gives any of these characters a meaning.
_PLAIN = re.compile(r"[\w@+=:,./\\-]+" if sys.platform == "win32" else r"[\w@%+=:,./-]+")
# These begin text that has quoting rules of its own.
_NESTING = ("`", "$(", "${", "$'", "<<")


@dataclass
class CommandVariant:
    name: str
    template: str
    # The name given to the template, or else the template.
    label: str
    params: dict[str, str]

    def line(self, seed: int) -> str:
        return fill(self.template, {**self.params, SEED: str(seed)})


def _open_quote(text: str) -> str:
    """The quotation mark that the text leaves open, if any."""
    quote = ""
    for symbol in re.findall(r"\\*.", text, re.DOTALL):
        is_escaped = len(symbol) % 2 == 0 and quote != "'"
        if symbol[-1] in "'\"" and not is_escaped and quote in ("", symbol[-1]):
            quote = "" if quote else symbol[-1]
    return quote


def fill(template: str, values: dict[str, str]) -> str:
    """Each value reaches the program as it is, within quotation marks or outside them."""

    def as_text(match: re.Match) -> str:
        value, before = values.get(match[1]), template[: match.start()]
        if value is None or _PLAIN.fullmatch(value):
            return match[0] if value is None else value
        unclosed = re.sub(r"\$\{\w+\}|\$\([^()'\"`]*\)", "", before)
        if sys.platform == "win32" or before.endswith("\\") or any(n in unclosed for n in _NESTING):
            raise UserError(
                f"the value '{value}' cannot be kept from the shell where {match[0]} stands. "
                "Use letters, digits and .-_/ there, or move that part into a script."
            )
        quote = _open_quote(before)
        return f"{quote}{shlex.quote(value)}{quote}"

    return _PLACEHOLDER.sub(as_text, template)


def _parse_params(texts: list[str]) -> dict[str, list[str]]:
    params: dict[str, list[str]] = {}
    for text in texts:
        name, _, listed = text.partition("=")
        if not re.fullmatch(r"\w+", name) or not listed:
            raise UserError(f"write --param as NAME=A,B, not '{text}'.")
        if name == SEED:
            raise UserError("{seed} is filled in by --seeds N, and is no --param.")
        if name in params:
            raise UserError(f"--param {name} is given twice. List its values once: {name}=A,B.")
        try:
            (params[name],) = csv.reader([listed], strict=True)
        except csv.Error:
            raise UserError(
                f'cannot split --param {name} into values. Write one with a comma as "a,b", '
                "and use no line breaks."
            ) from None
        if len(set(params[name])) < len(params[name]):
            raise UserError(f"--param {name} lists a value twice.")
    return params


def _labels(templates: list[str], names: list[str]) -> list[str]:
    if names and len(names) != len(templates):
        raise UserError(
            f"there are {len(templates)} commands and {len(names)} --name. "
            "Write one for each: --name A --name B."
        )
    if len(set(names)) < len(names) or not all(map(str.strip, names)):
        raise UserError("each --name should be a different text.")
    seen: Counter[str] = Counter()
    labels = []
    for label in names or templates:
        seen[label] += 1  # One command may be given twice, to see the noise.
        labels.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return labels


def _check_syntax(line: str) -> None:
    if not line.strip():
        raise UserError("a command is empty.")
    if re.fullmatch(r"\w+=[^\s;&|]*", line):
        raise UserError(f"{line} is no command. Put --param or --energy before each of its kind.")
    if SHELL and os.path.isfile(line) and not os.access(line, os.X_OK):  # noqa: PTH113
        raise UserError(f'{line} is no command. Put each whole one in quotes: "python {line}".')
    if SHELL:
        check = subprocess.run([SHELL, "-n", "-c", line], capture_output=True, errors="replace")
        if check.returncode:
            reason = check.stderr.partition("\n")[0].split(": ", 3)[-1]
            raise UserError(f"the shell cannot read the command {line} ({reason}).")


def variants(templates: list[str], names: list[str], params: list[str]) -> list[CommandVariant]:
    """Each command with every combination of the parameters that it uses. The baseline is first."""
    values = _parse_params(params)
    used = [[key for key in values if key in _PLACEHOLDER.findall(text)] for text in templates]
    for key in values:
        if not any(key in keys for keys in used):
            raise UserError(f"no command has {{{key}}}, where --param {key} would go.")
    count = sum(math.prod(len(values[key]) for key in keys) for keys in used)
    if count > MAX_VARIANTS:
        raise UserError(f"that makes {count:,} variants, and the most is {MAX_VARIANTS}.")
    found = []
    for template, label, keys in zip(templates, _labels(templates, names), used, strict=True):
        needs_label = bool(names) or len(templates) > 1 or not keys
        for combination in product(*(values[key] for key in keys)):
            chosen = dict(zip(keys, combination, strict=True))
            words = [f"{key}={value}" for key, value in chosen.items()]
            name = " ".join([label, *words] if needs_label else words)
            found.append(CommandVariant(name, template, label, chosen))
            _check_syntax(found[-1].line(0))
    return found
