"""Finding the heading row of a table, and a table in plain text."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mode

from e2am.audit import formats, numbers
from e2am.audit.columns import NUMBERS, UNITS, meaning, meanings, normalise
from e2am.audit.formats import MAX_COLUMNS, VIEWERS_TYPE, Line, RawTable
from e2am.common import text_files
from e2am.common.errors import UserError

# A title or a card's text may stand above the headings.
_HEADING_WITHIN = 200
_UNIT = r"(?i)units?|-|[(\[].*[)\]]"


@dataclass
class Grid:
    headings: list[str]
    rows: list[Line]
    title: str | None = None
    decimal: str | None = None


def read(name: str, renamed: dict[str, str]) -> list[Grid]:
    tables = formats.read(name)
    if isinstance(tables, str):
        tables = [_separated(tables, renamed) or _pasted(tables)]
    return [grid for table in tables for grid in _grids(table, renamed)]


def _clean(cell: str) -> str:
    cell = " ".join(cell.replace("\u200b", "").split())
    return re.sub(r"^(\*\*|`)(.+)\1$", r"\2", cell)


def _headings(cells: list[str], renamed: dict[str, str]) -> list[str]:
    plain = (re.sub(rf"^(?:.* )?(\S+) {VIEWERS_TYPE}.*", r"\1", _clean(cell)) for cell in cells)
    return [renamed.get(heading, heading) for heading in plain]


def _score(cells: list[str], renamed: dict[str, str]) -> int:
    """How many kinds of heading that mean something it has."""
    short = [cell for cell in cells[:MAX_COLUMNS] if len(cell) < 200]
    return len({known.role for known in meanings(_headings(short, renamed)).values()})


def _joined(heading: str, below: str, renamed: dict[str, str]) -> str:
    """With the cell below it, unless that only repeats its unit."""
    known, unit = meanings([heading]).get(0), normalise(below)
    if numbers.is_empty(below) or below == heading:
        return heading
    if known and known.scale and unit in (scales := NUMBERS[known.role][1]):
        if scales[unit] not in (known.scale, None) and heading not in renamed.values():
            raise UserError(f"'{heading}' has another unit, {below}, below it; see --column")
        return heading
    stem = re.sub(rf"(?i)[\W_]+{re.escape(below.strip('()[]'))}\W*$", "", heading)
    joined = f"{stem} {below}".strip()
    return renamed.get(joined, joined)


def _layout(cells: list[str]) -> list[bool] | None:
    """Which cells a line with only one text fills."""
    return list(map(bool, cells)) if len(set(cells) - {""}) == 1 else None


def _grids(table: RawTable, renamed: dict[str, str]) -> Iterator[Grid]:
    lines = [(place, list(map(_clean, cells))) for place, cells in table.lines]
    lines = [line for line in lines if not all(re.fullmatch(r"[-:=+ ]*", c) for c in line[1])]
    if not lines:
        return
    formats.check_size(len(lines) - 1, max(len(cells) for _, cells in lines))
    scores = [_score(cells, renamed) for _, cells in lines[:_HEADING_WITHIN]]
    sideways = _score([cells[0] for _, cells in lines[1:]], renamed)
    on_its_side = sideways > max(*scores, 1) or (sideways >= max(scores) > scores[0] == 0)
    if on_its_side and len({len(cells) for _, cells in lines}) == 1:
        turned = enumerate(zip(*(cells for _, cells in lines), strict=True), 1)
        lines, scores = [(f"column {number}", list(cells)) for number, cells in turned], [1]
    start = scores.index(max(scores))
    heading_cells = lines[start][1]
    headings = _headings(heading_cells, renamed)
    # Units, or the parts of a heading that spans columns, may have a separate row.
    for _, below in lines[start + 1 : start + 2]:
        continues = len(below) == len(headings) and (
            below[0] in ("", heading_cells[0]) or re.fullmatch(_UNIT, below[0])
        )
        # The first section's title is laid out as the later ones are.
        later = (_layout(cells) for _, cells in lines[start + 2 :])
        is_title = _layout(below) and _layout(below) in later and normalise(max(below)) not in UNITS
        has_figures = any(map(numbers.is_number, below))
        if continues and below != heading_cells and not (is_title or has_figures):
            pairs = zip(headings, below, strict=True)
            headings, start = [_joined(*pair, renamed) for pair in pairs], start + 1
    above = lines[start - 1][1] if start else [""]
    grid = Grid(headings, [], table.title or above[0].strip("#* ") or None, table.decimal)
    for place, cells in lines[start + 1 :]:
        if cells != heading_cells:
            grid.rows.append((place, cells))
        elif grid.rows and not any(grid.rows[-1][1][1:]):  # Repeated headings, after a title.
            title = grid.rows.pop()[1][0].strip("#* ")
            yield grid
            grid = Grid(headings, [], title, table.decimal)
    yield grid


def _split(text: str, separator: str) -> list[Line]:
    if separator in (",", ";", "\t"):
        try:
            rows = text_files.numbered_rows(text, separator)
        except csv.Error as error:
            raise UserError(f"it is not a table ({error})") from None
    else:
        lines = (line.strip().strip("|") for line in text.split("\n"))
        rows = list(enumerate((re.split(separator, line) for line in lines), 1))
    return [(f"line {number}", cells) for number, cells in rows]


def _is_even(text: str, separator: str) -> bool:
    """Whether most of its lines have one number of cells, and that above one."""
    widths = [len(cells) for _, cells in _split(text, separator) if any(cells)]
    return mode(widths) > 1 and 2 * widths.count(mode(widths)) > len(widths)


def _separated(text: str, renamed: dict[str, str]) -> RawTable | None:
    """By whichever separator gives the most headings that mean something."""
    top = "\n".join(line[:20_000] for line in text.split("\n", _HEADING_WITHIN)[:_HEADING_WITHIN])
    scores = {
        separator: max((_score(cells, renamed) for _, cells in _split(top, separator)), default=0)
        for separator in (",", ";", "\t", r"\|", r"\s{2,}", r"\s+")
    }
    # Split at its spaces, a heading such as `GPU energy in joules` may pass for several.
    if any(score > 1 and _is_even(top, mark) for mark, score in list(scores.items())[:3]):
        del scores[r"\s+"]
    best = max(scores, key=scores.__getitem__)
    if scores[best] > 1:
        return RawTable(_split(text, best))
    if re.search(rf"(?m)^{VIEWERS_TYPE}", top) or not re.search(r"[,;\t]", top.split("\n")[0]):
        return None
    return RawTable(
        [(f"line {number}", cells) for number, cells in text_files.delimited_rows(text)]
    )


def _pasted(text: str) -> RawTable:
    """Text from a web page, where headings, and maybe all cells, stand on separate lines."""
    lines = [(f"line {n}", line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    cells = [
        (n, c) for n, (_, line) in enumerate(lines) for c in re.split(r"\s*[\t|]\s*", line) if c
    ]
    top = [cell.strip() for _, cell in cells[: 4 * MAX_COLUMNS]]
    typed = [i for i in range(1, len(top)) if re.match(VIEWERS_TYPE, top[i])]
    # `null` is also a cell, so headings end where the types stop coming every few lines.
    typed = typed[: next((n for n in range(1, len(typed)) if typed[n] - typed[n - 1] > 5), None)]
    numeric = next((i for i, cell in enumerate(top) if re.match(r"[\d.]+\b", cell)), 0)
    known = [i for i, cell in enumerate(top[:numeric]) if meaning(cell)]
    if len(typed) > 1:
        headings, body = [top[i - 1] for i in typed], cells[typed[-1] + 1 :]
    elif len(known) > 1:
        headings, body = top[known[0] : known[-1] + 1], cells[known[-1] + 1 :]
    else:
        return RawTable([])
    width, rest = len(headings), lines[body[0][0] :] if body else []
    split = [(place, re.split(r"[\t|]", line.strip(" |"))) for place, line in rest]
    if rows := [row for row in split if len(row[1]) >= width]:
        return RawTable([("", headings), *rows])
    # The last heading's range of values may still stand before the first row.
    body = body[len(body) % width :] if typed and len(body) % width <= 3 else body
    if len(body) % width:
        raise UserError(f"its cells do not fill rows of {width}; an empty cell may have been lost")
    chunks = (body[start : start + width] for start in range(0, len(body), width))
    return RawTable([("", headings), *((lines[c[0][0]][0], [x for _, x in c]) for c in chunks)])
