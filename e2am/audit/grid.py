"""A file as people save or paste it, to a heading row and rows of cells."""

import csv
import io
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from charset_normalizer import from_bytes

from e2am.audit.columns import meaning, meanings
from e2am.common.errors import UserError, first_line
from e2am.common.paths import expand

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 20 * 2**20, 20_000, 500
# What editors and spreadsheets save. Among all encodings, a short table's is often misjudged.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252", "latin_1"]
# A title or a card's text may stand above the headings.
_HEADING_WITHIN = 200
# The Hub's viewer writes each column's type under its name.
_TYPE = r"(string|large_string|stringclasses|stringlengths|u?int\d+|float\d+|bool|null)"

Line = tuple[int, list[str]]


@dataclass
class Grid:
    headings: list[str]
    rows: list[Line]
    # The decimal mark, where the format fixes it.
    decimal: str | None = None
    # In a file of several tables, each one's title by the line that it starts at.
    titles: dict[int, str] = field(default_factory=dict)


def _clean(cell: str) -> str:
    cell = re.sub(r"\\([\\_*|])", r"\1", cell.replace("\u200b", "").replace("\ufeff", "")).strip()
    return re.sub(r"^(\*\*|\*|`|__)(.+)\1$", r"\2", cell).strip()


def _heading(cell: str) -> str:
    return re.sub(rf"(?s)\s+{_TYPE}(?![a-z_]).*", "", cell)


def _score(cells: list[str]) -> int:
    if len(cells) > MAX_COLUMNS:
        return 0
    headings = [_heading(cell) for cell in cells if len(cell) < 200]
    return len({known.role for known in meanings(headings).values()})


def _split(text: str, separator: str) -> Iterator[Line]:
    if separator in (",", ";", "\t"):
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for cells in reader:
            yield reader.line_num, [_clean(cell) for cell in cells]
        return
    for number, line in enumerate(text.split("\n"), 1):
        line = re.sub(r"^\||(?<!\\)\|$", "", line.strip())
        yield number, [_clean(cell) for cell in re.split(separator, line)]


def _separated(text: str) -> Grid | None:
    """By whichever separator gives the most headings that mean something."""
    top = "\n".join(line[:20_000] for line in text.split("\n", _HEADING_WITHIN)[:_HEADING_WITHIN])
    best = 1, 0, ""
    for separator in (",", ";", "\t", r"(?<!\\)\|", r"\s{2,}", r"\s+"):
        for number, cells in _split(top, separator):
            if (score := _score(cells)) > best[0]:
                best = score, number, separator
    _, heading_line, separator = best
    if not separator:
        return None
    lines = (line for line in _split(text, separator) if line[0] >= heading_line)
    headings = [_heading(cell) for cell in next(lines)[1]]
    above = (line.strip("#*,;\t ") for line in reversed(top.split("\n")[: heading_line - 1]))
    rows: list[Line] = []
    titles = {heading_line: next(filter(None, above), "first table")}
    for number, cells in lines:
        if [_heading(cell) for cell in cells] == headings:
            # Repeated headings start another table only if a title comes before them.
            if rows and not any(rows[-1][1][1:]):
                titles[number] = rows.pop()[1][0].strip("#* ")
        elif not all(re.fullmatch(r"[-:=+ ]*", cell) for cell in cells):
            rows.append((number, cells))
        if len(rows) > MAX_ROWS:
            raise UserError(f"it has more than {MAX_ROWS:,} rows")
    return Grid(headings, rows, titles=titles if len(titles) > 1 else {})


def _pasted(text: str) -> Grid | None:
    """Text from a web page, where headings, and maybe all cells, stand on lines of their own."""
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(" \t|")]
    cells = [(n, c) for n, line in lines for c in map(_clean, re.split(r"[\t|]", line)) if c]
    cells = [(n, cell) for n, cell in cells if not re.fullmatch(r":?--+:?", cell)]
    top = [cell for _, cell in cells[: 4 * MAX_COLUMNS]]
    typed = [i for i in range(1, len(top)) if re.match(rf"{_TYPE}(?![a-z_])", top[i])]
    if typed and typed[0] < 20 and typed[1:] and typed[1] - typed[0] <= 5:
        # `null` is also a cell, so headings end where the types stop coming every few lines.
        last = next((n for n in range(1, len(typed)) if typed[n] - typed[n - 1] > 5), len(typed))
        headings, start = [top[i - 1] for i in typed[:last]], typed[last - 1] + 1
    else:
        known = [i for i, cell in enumerate(top) if meaning(cell)]
        numeric = next((i for i, cell in enumerate(top) if re.match(r"[\d.]+\b", cell)), 0)
        if not (known := [i for i in known if i < numeric]):
            return None
        headings, start = top[known[0] : known[-1] + 1], known[-1] + 1
    if _score(headings) < 2:
        return None
    width, body = len(headings), cells[start:]
    for separator in ("\t", "|"):
        split = [
            (n, line.strip(" |").split(separator)) for n, line in lines if body and n >= body[0][0]
        ]
        if rows := [(n, list(map(_clean, row))) for n, row in split if len(row) >= width]:
            return Grid(headings, rows)
    # The last heading's range of values may still stand before the first row.
    body = body[len(body) % width :] if typed and len(body) % width <= 3 else body
    if len(body) % width:
        raise UserError(f"its cells do not fill rows of {width}; an empty cell may have been lost")
    rows = [
        (body[i][0], [cell for _, cell in body[i : i + width]]) for i in range(0, len(body), width)
    ]
    return Grid(headings, rows)


def _parquet(data: bytes) -> Grid:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(io.BytesIO(data))
        if file.metadata.num_rows > MAX_ROWS or file.metadata.num_columns > MAX_COLUMNS:
            raise UserError(f"it has more than {MAX_ROWS:,} rows or {MAX_COLUMNS} columns")
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"it is truncated or damaged ({first_line(error)})") from None
    values = zip(*(column.to_pylist() for column in table.columns), strict=True)
    rows = [(n, ["" if v is None else str(v) for v in row]) for n, row in enumerate(values, 1)]
    return Grid(table.column_names, rows, decimal=".")


def read(name: str) -> Grid:
    """`-` is standard input. Errors do not name the file: the caller does."""
    try:
        with sys.stdin.buffer if name == "-" else expand(name).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(str(error.strerror).lower()) from None
    if len(data) > MAX_BYTES:
        raise UserError(f"it is larger than {MAX_BYTES >> 20} MiB")
    if data.startswith(b"PAR1"):
        return _parquet(data)
    decoded = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    text = re.sub(r"\r+\n?", "\n", str(decoded)).rstrip("\x1a\0")
    if decoded is None or "\0" in text or data.startswith(b"PK\x03"):
        raise UserError("it is not text or parquet; save a workbook as CSV first")
    try:
        grid = _separated(text) or _pasted(text)
    except csv.Error as error:
        raise UserError(f"it is not a table ({error})") from None
    if grid is None:
        raise UserError("found no heading row, such as: variant_name, total_energy_j, accuracy")
    return grid
