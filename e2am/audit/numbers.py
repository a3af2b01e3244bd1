"""Numbers as people write them: 1,234.5 and 1.234,5 and 77.8 % and 163 ± 2 kJ."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from e2am.audit.columns import FOOTNOTE, SECONDS, UNITS, spell_units

_EMPTY = r"(?i)[-\u2013\u2014?]*|#?n/?a|nan|null|none|<na>"
_NUMBER = re.compile(
    r"(?P<digits>[+-]?[.,]?\d[\d.,]*)(?:e(?P<exponent>[+-]?\d{1,3}))?"
    r"%?(?:(?:±|\+/?-)(?P<spread>[\d.,]+))?(?P<unit>%|[a-z]*(?:co2[a-z]*)?)"
)
_BRACKETED_UNIT = rf"[(\[]\s*((%|({'|'.join(sorted(UNITS))})\b)[^)\]]*)[)\]]"
# Days, hours, minutes and seconds. A capital M may be a million, and 45:10 has two readings.
_PART = r"(?:(\d+(?:\.\d+)?) ?(?:{}),? ?)?"
_IN_WORDS = "".join(map(_PART.format, ("d|days?", "h|hrs?|hours?", "m|mins?", "s|secs?")))
_ON_A_CLOCK = r"(?:(\d+) days?,? )?(\d+):(\d\d):(\d\d(?:\.\d+)?)"
_LOWERED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")


class Number(NamedTuple):
    value: float
    # Half of the last written digit: how far rounding alone can have moved it.
    rounding: float
    unit: str
    spread: float | None = None


def is_empty(cell: str) -> bool:
    return bool(re.fullmatch(_EMPTY, cell))


def _match(cell: str) -> re.Match | None:
    cell = spell_units(cell).lower().replace("−", "-").replace("\uff05", "%").replace("co₂", "co2")
    cell = re.sub(
        r"\s*[×x*·]\s*10(?:\^\{([+-]?\d+)\}|\^([+-]?\d+)|(⁻?[⁰¹²³⁴-⁹]+))",
        lambda m: "e" + (m[1] or m[2] or m[3]).translate(_LOWERED),
        cell,
    )
    if re.match(r"(2|10)(\^\{?-?\d|[⁻⁰¹²³⁴-⁹])", cell):  # A power, or a footnote.
        return None
    cell = re.sub(FOOTNOTE, " ", re.sub(r"\^\{\s*(±.*?)\}", r"\1", cell)).strip('=~≈"↑↓ ')
    if re.search(r"[.,]\d+\(\d+\)", cell):  # The spread of 1.2(3) may be 0.3, or 3.
        return None
    # In brackets, a bare number is a spread. What is neither that nor a unit is a remark.
    cell = re.sub(_BRACKETED_UNIT, r" \1", re.sub(r"\s*\(±?\s*([\d.,]+)\)", r"±\1", cell))
    cell = re.sub(r"\s*\(.*\)$", "", cell)
    if re.search(r"\d\s+(?!\d{3}(?!\d)|\d\d\s\d{3})\d", cell):  # Two numbers, and not thousands.
        return None
    return _NUMBER.fullmatch(re.sub(r"[\s'\u2019]|_(?=\s*±)", "", cell))


def is_number(cell: str) -> bool:
    return bool((match := _match(cell)) and match["unit"] in ("", "%"))


def _fits(digits: str, decimal: str) -> bool:
    group, point = ("," if decimal == "." else r"\."), re.escape(decimal)
    grouped = rf"[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}"
    return bool(re.fullmatch(rf"[+-]?(\d*|{grouped})({point}\d*)?", digits))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell proves. 1,234 proves nothing, while 0,234 and 1,234,567 do."""
    proven = set()
    for match in filter(None, map(_match, cells)):
        fitting = [mark for mark in ".," if _fits(match["digits"], mark)]
        if len(fitting) == 1:
            proven.add(fitting[0])
    return proven


def parse(cell: str, decimal: str | None) -> Number:
    """Raises ValueError, with the reason. With no known mark, 1.234 is taken as it usually is."""
    match = _match(cell)
    fitting = [mark for mark in ".," if match and _fits(match["digits"], mark)]
    if not match or not fitting:
        raise ValueError("is not a number")
    digits = match["digits"]
    if len(fitting) == 2 and decimal is None and "," in digits:
        raise ValueError("could have a decimal or a thousands comma; say which with --decimal")
    mark = fitting[0] if len(fitting) == 1 else decimal or "."
    whole, _, fraction = digits.replace("," if mark == "." else ".", "").partition(mark)
    exponent = int(match["exponent"] or 0)
    value = float(f"{whole}.{fraction}0e{exponent}")
    if not math.isfinite(value) or value < 0:
        raise ValueError("is not a possible amount")
    unit = "pct" if "%" in match[0] else match["unit"]
    spread = parse(match["spread"], mark).value if match["spread"] else None
    return Number(value, float(f"5e{exponent - len(fraction) - 1}"), unit, spread)


def duration(cell: str) -> Number | None:
    """For a time such as 1h 20m or 0:45:10."""
    cell = re.sub(FOOTNOTE, "", cell).strip("~≈ ")
    match = re.fullmatch(_IN_WORDS, cell) or re.fullmatch(_ON_A_CLOCK, cell)
    pairs = zip(match.groups() if match else (), (86400, 3600, 60, 1), strict=False)
    parts = [(parse(digits, "."), seconds) for digits, seconds in pairs if digits]
    # One part in a known unit is an ordinary number, whose decimal mark the table decides.
    if not parts or (len(parts) == 1 and cell.lstrip("0123456789. ") in SECONDS):
        return None
    last, seconds = parts[-1]
    return Number(sum(part.value * scale for part, scale in parts), last.rounding * seconds, "s")
