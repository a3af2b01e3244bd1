"""The tables in a file, as rows of text. Libraries read the formats."""

import io
import re
import sys
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from e2am.common import text_files
from e2am.common.errors import UserError, first_line
from e2am.common.paths import expand

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 20 * 2**20, 20_000, 500
# The Hub's viewer writes each column's type, and its range, after its name.
VIEWERS_TYPE = r"(?:string(?:classes|lengths)?|large_string|u?int\d+|float\d+|bool|null)(?![a-z_])"
_MARKDOWN_RULE = r"(?m)^ *\|? *:?-+:? *(\| *:?-+:? *)+\|? *$"
_TITLES = "preceding::*[self::h1|self::h2|self::h3|self::h4|self::p[strong and not(text())]]"
_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
# The macros of siunitx. Any other keeps its name, as kWh does.
_SYMBOLS = {"micro": "u", "milli": "m", "kilo": "k", "mega": "M", "giga": "G", "per": "/"}
_SYMBOLS |= {"joule": "J", "watt": "W", "hour": "h", "minute": "min", "second": "s", "tonne": "t"}
_SYMBOLS |= {"gram": "g", "kilogram": "kg", "mebi": "Mi", "gibi": "Gi", "byte": "B"}
_SYMBOLS |= {"percent": r"\%"}

# Where a reader would find it, and its cells.
Line = tuple[str, list[str]]


class RawTable(NamedTuple):
    lines: list[Line]
    title: str | None = None
    # The decimal mark, where the format fixes it.
    decimal: str | None = None


def read(name: str) -> list[RawTable] | str:
    """Or its text, if no markup shows the tables. `-` is standard input."""
    try:
        with sys.stdin.buffer if name == "-" else expand(name).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(str(error.strerror).lower()) from None
    if len(data) > MAX_BYTES:
        raise UserError(f"it is larger than {MAX_BYTES >> 20} MiB")
    if data.startswith((b"PAR1", b"PK\x03")):
        try:
            return [_parquet(data)] if data.startswith(b"PAR1") else _workbook(data)
        except UserError:
            raise
        except Exception as error:  # Both readers raise many kinds.
            raise UserError(f"it is not a whole .xlsx or parquet ({first_line(error)})") from None
    text = text_files.decode(data)
    if "\0" in text or data.startswith((b"%PDF", b"\xd0\xcf")):
        raise UserError("it is not text, .xlsx or parquet")
    check_size(text.count("\n") // 10, 0)  # Pasted text may have a line for each cell.
    if re.search(r"\\begin\{(tabular|longtable)", text) and not re.search(_MARKDOWN_RULE, text):
        return list(_latex(text))
    if re.search(_MARKDOWN_RULE, text) or "<table" in text:
        return list(_markdown(text)) or text
    return text


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise UserError(f"it has more than {MAX_ROWS:,} rows or {MAX_COLUMNS} columns")


def _lines(frame: Any) -> list[Line]:
    cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    return [(f"row {number}", list(map(str, row))) for number, row in enumerate(cells, 1)]


def _parquet(data: bytes) -> RawTable:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(io.BytesIO(data))
    check_size(file.metadata.num_rows, file.metadata.num_columns)
    frame = file.read().to_pandas(ignore_metadata=True)
    return RawTable([("row 0", list(frame.columns)), *_lines(frame)], decimal=".")


def _workbook(data: bytes) -> list[RawTable]:
    import pandas as pd

    if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > 5 * MAX_BYTES:
        raise UserError(f"it unpacks to more than {5 * MAX_BYTES >> 20} MiB")
    options = {"header": None, "nrows": MAX_ROWS + 2, "dtype": object, "keep_default_na": False}
    sheets = pd.read_excel(io.BytesIO(data), sheet_name=None, engine="openpyxl", **options)
    return [RawTable(_lines(frame), title, ".") for title, frame in sheets.items() if len(frame)]


def _markdown(text: str) -> Iterator[RawTable]:
    """Markdown becomes HTML, which it may also hold."""
    import pandas as pd
    from lxml import html
    from markdown_it import MarkdownIt

    # On the Hub's page, headings wrap inside their cells.
    if rule := re.search(_MARKDOWN_RULE, text):
        before, gap, heading = text[: rule.start()].rpartition("\n\n")
        if re.search(rf"\w\s+{VIEWERS_TYPE}[^|]*\|[^|]*\w\s+{VIEWERS_TYPE}", heading):
            text = f"{before}{gap}{' '.join(heading.split())}\n{text[rule.start() :]}"
    page = html.fragment_fromstring(MarkdownIt().enable("table").render(text), create_parent=True)
    for element in page.iter("th", "thead"):  # Or pandas would decide which rows are headings.
        element.tag = {"th": "td", "thead": "tbody"}[element.tag]
    # As plain text, their digits would join the figure before them.
    for element in list(page.iter("sup", "sub", "small", "a")):
        inner = element.text_content()
        if element.tag == "sup" or re.fullmatch(r"[\d.]+", inner):
            element.clear(keep_tail=True)
            element.text = {"sup": "^{%s}", "sub": "_%s"}.get(element.tag, " %s") % inner
    for table in page.xpath("//table[.//td[normalize-space()]]"):
        titles = table.xpath(_TITLES)
        width = max(map(len, table.iter("tr")))
        spans = [int(span) for span in table.xpath(".//@colspan | .//@rowspan") if span.isdecimal()]
        check_size(len(table.findall(".//tr")) - 1, max([width, *spans]))
        as_text = {"converters": dict.fromkeys(range(width), str), "keep_default_na": False}
        markup = io.StringIO(html.tostring(table, encoding="unicode"))
        frame = pd.read_html(
            markup, flavor="lxml", thousands=None, displayed_only=False, **as_text
        )[0]
        yield RawTable(_lines(frame), titles[-1].text_content().strip() if titles else None)


def _latex_cell(source: str) -> str:
    from pylatexenc.latex2text import LatexNodes2Text

    source = re.sub(rf"\\multirow(\[.*?\])?{_GROUP}(\[.*?\])?({_GROUP}|\*)(\[.*?\])?", "", source)
    source = re.sub(
        rf"\\(?:si|unit|SI|qty|num)(?:\[.*?\])?((?:{_GROUP})+)",
        lambda m: re.sub(r"\\(?!pm|times)([A-Za-z]+) *", lambda u: _SYMBOLS.get(u[1], u[1]), m[1]),
        source,
    )
    superscript = rf"(?:\^|\\textsuperscript|\\tnote|\\tmark)\s*({_GROUP}|\[\w*\]|\\[a-z]+|[\w*])"
    source = re.sub(superscript, lambda m: rf"^\{{{m[1]}\}}", source)
    return LatexNodes2Text().latex_to_text(source).strip()


def _latex_rows(sources: list[list[str]]) -> list[list[str]]:
    """A cell that spans rows is repeated in each. With a negative count, it stands in the last."""
    rows = [list(map(_latex_cell, row)) for row in sources]
    for number, row in enumerate(sources):
        for column, source in enumerate(row):
            if span := re.search(r"\\multirow(?:\[.*?\])?\{(-?)(\d+)", source):
                count = int(span[2])
                others = rows[:number][::-1] if span[1] else rows[number + 1 :]
                for other in others[: max(count - 1, 0)]:
                    if other[column : column + 1] != [""]:
                        break
                    other[column] = rows[number][column]
    return rows


def _latex(text: str) -> Iterator[RawTable]:
    text = re.sub(r"(?<!\\)%.*", "", text)
    # Lines, colours, sizes and notes, whose arguments would pass for a part of the figure.
    unseen = r"c(mid)?(rule|line)|(row|cell)color|[hv]?phantom|(rotate|scale|raise)box|cite\w*"
    text = re.sub(rf"\\({unseen}|(table)?footnote|footref)(\(.*?\)|\[.*?\])*{_GROUP}", "", text)
    text = re.sub(r"\\footnotemark(\[.*?\])?", "", text)
    # A line break inside a cell would pass for a row's end.
    text = re.sub(
        rf"\\(makecell|shortstack|thead)(\[.*?\])?({_GROUP})",
        lambda m: m[3].replace("\\\\", " "),
        text,
    )
    text = re.sub(
        rf"\\multicolumn\{{(\d\d?)\}}{_GROUP}({_GROUP})",
        lambda m: "&".join([m[2]] * int(m[1])),
        text,
    )
    environment = rf"(?s)\\begin\{{(tabular.?|longtable)\}}(?:\[.*?\]|{_GROUP})*(.*?)\\end\{{\1\}}"
    for match in re.finditer(environment, text):
        sources = [re.split(r"(?<!\\)&", row) for row in re.split(r"\\\\(?:\[.*?\])?", match[2])]
        check_size(len(sources), 0)
        yield RawTable(
            [(f"row {number}", row) for number, row in enumerate(_latex_rows(sources), 1)]
        )
