"""`--quality REGEX`: where a command's output has its accuracy, loss or perplexity."""

import math
import re
from collections.abc import Iterable
from typing import Any

from e2am.common.errors import UserError, unknown
from e2am.compare.printed_figures import COLOUR
from e2am.recording.reported import QUALITIES

# A pattern of digits would pass over a last `loss: nan`, and take an earlier epoch's for the
# result. So the pattern is shown this number in its place.
_NOT_FINITE = re.compile(r"-?\b(nan|inf(inity)?)\b", re.IGNORECASE)
_STAND_IN = "9.090807060504"


def _number(text: str) -> float:
    text = text.strip().rstrip("%.,; ")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text):
        text = text.replace(",", "")
    return math.nan if text == _STAND_IN else float(text)


class QualityPattern:
    def __init__(self, text: str) -> None:
        try:
            self._regex = re.compile(text, re.MULTILINE)
        except (re.error, OverflowError, RecursionError) as error:
            raise UserError(f"--quality is no regular expression ({error}).") from None
        named = self._regex.groupindex
        for name in named:
            if name not in QUALITIES:
                raise unknown("--quality group", name, QUALITIES)
        self._groups = {name: [number] for name, number in named.items()}
        unnamed = [n for n in range(1, self._regex.groups + 1) if n not in named.values()]
        if not named and len(unnamed) in (1, 2):
            self._groups["accuracy"] = unnamed
        if not self._groups:
            raise UserError(
                f"--quality has {len(unnamed)} groups. Give it one around the accuracy, as "
                r"'Accuracy: ([\d.]+)', two for a ratio, or named ones, as (?P<loss>\S+). "
                "Write any other as (?:...)."
            )

    def search(self, blocks: Iterable[str]) -> dict[str, Any]:
        """Each figure's last match. One that is no number stays text."""
        figures: dict[str, Any] = {}
        in_per_cent = False
        for block in blocks:
            block = COLOUR.sub("", block)
            if not _NOT_FINITE.search(self._regex.pattern):
                block = _NOT_FINITE.sub(_STAND_IN, block)
            for match in self._regex.finditer(block):
                for name, groups in self._groups.items():
                    if taken := [number for number in groups if match[number] is not None]:
                        text = _text(match, taken)
                        figures[name] = value = _value(text, name)
                        if name == "accuracy" and isinstance(value, float):
                            # After a 62.5, a 0.9 is per cent as well.
                            in_per_cent |= 1 < value <= 100
                            if in_per_cent and value <= 1 and not re.search("[/%]", text):
                                figures[name] = value / 100
        return figures


def _text(match: re.Match, groups: list[int]) -> str:
    """A ratio, or else a number with any per cent sign that follows it."""
    text, end = "/".join(match[number] for number in groups), match.end(groups[0])
    has_sign = match.string[end : end + 2].lstrip(" ").startswith("%")
    return f"{text}%" if has_sign and "/" not in text else text


def _value(text: str, name: str) -> float | str:
    top, is_ratio, bottom = text.partition("/")
    try:
        if is_ratio:
            ratio = _number(top) / _number(bottom)
            return text if name == "accuracy" and ratio > 1 else ratio
        is_per_cent = name == "accuracy" and "%" in text
        return _number(text) / (100 if is_per_cent else 1)
    except (ValueError, ZeroDivisionError):
        return text
