"""The shell commands of a comparison: their parameters, their grid and their names."""

import csv
import math
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from itertools import product

from e2am.common.errors import UserError, unknown
from e2am.compare.command_run import SHELL

MAX_VARIANTS = 64
SEED = "seed"
# Not the shell's ${NAME}. Braces around any other word are left as they are.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
# What may have been meant as one. Git has @{u}, curl %{url}, and xargs -I {name}.
_PLACEHOLDER_LIKE = re.compile(r"(?<![$@%^\\])\{ *([A-Za-z_][\w.-]*)(?::[\d.]*[dfs])? *\}")
# No shell gives any of these characters a meaning.
_PLAIN = re.compile(r"[\w@+=:,./\\-]+" if sys.platform == "win32" else r"[\w@%+=:,./-]+")
# These begin text that has other quoting rules.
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

    @property
    def identity(self) -> dict[str, object]:
        """For `config_key`, in which the name has always had its placeholders."""
        is_filled = self.label != self.template and not self.name.startswith(self.label)
        name = " ".join([self.label, *_assignments(self.params)]) if is_filled else self.name
        return asdict(self) | {"name": name}


def _assignments(params: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in params.items()]


def _open_quote(text: str) -> str:
    """The quotation mark that the text leaves open, if any."""
    quote = ""
    for symbol in re.findall(r"\\*.", text, re.DOTALL):
        is_escaped = len(symbol) % 2 == 0 and quote != "'"
        if symbol[-1] in "'\"" and not is_escaped and quote in ("", symbol[-1]):
            quote = "" if quote else symbol[-1]
    return quote


def fill(template: str, values: dict[str, str]) -> str:
    """Each value reaches the program as it is. Outside quotes, an empty one gives no argument."""

    def as_text(match: re.Match) -> str:
        value, before = values.get(match[1]), template[: match.start()]
        if not value or _PLAIN.fullmatch(value):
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


def _check_placeholders(template: str, known: list[str]) -> None:
    """Other languages have braces too, so within quotes only a near miss is taken for a mistake."""
    for match in _PLACEHOLDER_LIKE.finditer(template):
        word, before = match[1], template[: match.start()]
        is_simple = bool(_PLACEHOLDER.fullmatch(match[0]))
        if is_simple and word in known:
            continue
        # The command may define it, as a variable of Python's or as the marker of xargs.
        outside_braces = _PLACEHOLDER_LIKE.sub("", template)
        is_variable = re.search(rf"(?<![\w./-]){re.escape(word)}(?![\w/-])", outside_braces)
        is_marker = re.search(rf"(-I ?|--replace=)['\"]?{re.escape(match[0])}", template)
        is_quoted = _open_quote(before) or "<<" in before
        if is_marker or (is_quoted and is_variable):
            continue
        near = get_close_matches(word.lower(), [name.lower() for name in known], cutoff=0.75)
        if near or (is_simple and not is_quoted):
            raise UserError(
                f"{unknown('placeholder', match[0], [f'{{{name}}}' for name in known])} "
                f"--param fills one in, and \\{match[0]} is left to the shell."
            )


def _name(label: str, params: dict[str, str]) -> str:
    """The --name, filled in, and then the parameters that it does not mention."""
    mentioned = _PLACEHOLDER.findall(label)
    if missing := [key for key in mentioned if key not in params]:
        error = unknown("placeholder", f"{{{missing[0]}}}", [f"{{{key}}}" for key in params])
        raise UserError(f"{error} A --name takes only the --param of its own command.")
    rest = {key: value for key, value in params.items() if key not in mentioned}
    filled = _PLACEHOLDER.sub(lambda match: params[match[1]], label)
    return " ".join([filled, *_assignments(rest)] if filled.strip() else _assignments(params))


def variants(templates: list[str], names: list[str], params: list[str]) -> list[CommandVariant]:
    """Each command with every combination of the parameters that it uses. The baseline is first."""
    values = _parse_params(params)
    for template in templates:
        _check_placeholders(template, [*values, SEED])
    used = [[key for key in values if key in _PLACEHOLDER.findall(text)] for text in templates]
    for key in values:
        if not any(key in keys for keys in used):
            raise UserError(f"no command has {{{key}}}, where --param {key} would go.")
    count = sum(math.prod(len(values[key]) for key in keys) for keys in used)
    if count > MAX_VARIANTS:
        raise UserError(f"that makes {count:,} variants, and the most is {MAX_VARIANTS}.")
    found = []
    for template, label, keys in zip(templates, _labels(templates, names), used, strict=True):
        needs_label = len(templates) > 1 or not keys
        for combination in product(*(values[key] for key in keys)):
            chosen = dict(zip(keys, combination, strict=True))
            words = [label, *_assignments(chosen)] if needs_label else _assignments(chosen)
            name = _name(label, chosen) if names else " ".join(words)
            found.append(CommandVariant(name, template, label, chosen))
            _check_syntax(found[-1].line(0))
    for name, times in Counter(variant.name for variant in found).items():
        if times > 1:
            raise UserError(f"two variants would be named '{name}'. Choose another --name.")
    return found
