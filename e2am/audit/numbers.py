"""Numbers as people write them: 1,234.5 and 1.234,5 and 77.8 % and 163 ± 2 kJ."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

_EMPTY = r"(?i)[-\u2013\u2014?]*|#?n/?a|nan|null|none|<na>"
_NUMBER = re.compile(
    r"(?P<digits>[+-]?[.,]?\d[\d.,]*)(?:e(?P<exponent>[+-]?\d{1,3}))?"
    r"%?(?:(?:±|\+/?-)(?P<spread>[\d.,]+))?(?P<unit>%|[a-z]*)"
)


class Number(NamedTuple):
    value: float
    # Half of the last written digit: how far rounding alone can have moved it.
    rounding: float
    unit: str
    spread: float | None = None


def is_empty(cell: str) -> bool:
    return bool(re.fullmatch(_EMPTY, cell))


def _match(cell: str) -> re.Match | None:
    cell = re.sub(r"\s*[×x*]\s*10(\^|(?=[⁻⁰¹²³⁴-⁹]))", "e", cell)
    cell = unicodedata.normalize("NFKC", cell).lower().replace("−", "-").strip('=~≈"*†‡↑↓ ')
    # In brackets, a bare number is a spread. Anything else is a remark, such as a saving.
    cell = re.sub(r"\s*\(.*\)$", "", re.sub(r"\s*\(±?\s*([\d.,]+)\)", r"±\1", cell))
    return _NUMBER.fullmatch(re.sub(r"[\s'\u2019_]", "", cell))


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
    # Only their case tells these from mega.
    unit = {"mJ": "millijoules", "mWh": "milliwatthours"}.get(
        cell.split()[-1].lstrip("0123456789.,"), unit
    )
    spread = parse(match["spread"], mark).value if match["spread"] else None
    return Number(value, float(f"5e{exponent - len(fraction) - 1}"), unit, spread)
