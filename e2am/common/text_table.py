"""A table of text, and how a terminal shows it."""

import re
import shutil
import sys
import textwrap
from dataclasses import dataclass, field, replace

from rich import box
from rich import table as tables
from rich.console import Console
from rich.text import Text

# Where the output is no terminal.
WIDTH = 100
_STYLES = {"good": "bold green", "mixed": "bold yellow", "bad": "bold red"}


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    # Aligned left, as the first column always is. The others hold figures.
    text_columns: tuple[str, ...] = ()
    # By row and column, "good", "mixed" or "bad" for the cells that a reader should see first.
    marks: dict[tuple[int, int], str] = field(default_factory=dict)
    # By row, what qualifies its last cell.
    remarks: dict[int, str] = field(default_factory=dict)
    # For a file's name, or a label.
    name: str = ""

    def with_remarks(self) -> "Table":
        """The remarks in their cells, for a page that can wrap them."""
        rows = [list(row) for row in self.rows]
        for number, remark in self.remarks.items():
            rows[number][-1] = f"{rows[number][-1]} ({remark})".strip()
        return replace(self, rows=rows, remarks={})

    def footnotes(self) -> list[str]:
        """The remarks as lines, each with the rows that it is about."""
        names: dict[str, list[str]] = {}
        for number, remark in self.remarks.items():
            names.setdefault(remark, []).append(self.rows[number][0])
        every = len(self.rows) - 1
        return [
            f"{'All' if len(rows) >= every > 2 else ', '.join(rows)}: {text}."
            for text, rows in names.items()
        ]

    @property
    def is_text(self) -> list[bool]:
        return [n == 0 or column in self.text_columns for n, column in enumerate(self.columns)]


def one_line(text: str) -> str:
    """Without line breaks or the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else WIDTH


def wrapped(text: str, indent: str = "") -> str:
    rest = " " * len(indent)
    options: dict = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(
        one_line(text), width(), initial_indent=indent, subsequent_indent=rest, **options
    )


def _console() -> Console:
    return Console(width=10**6, markup=False, emoji=False, highlight=False, force_jupyter=False)


def _lines(table: Table, first_column: int, short_headings: bool = False) -> list[Text]:
    ruled = box.Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)
    drawn = tables.Table(box=ruled, show_edge=False, padding=(0, 1, 0, 0), header_style=None)
    for number in range(first_column, len(table.columns)):
        heading = one_line(table.columns[number])
        if short_headings:
            room = max((len(row[number]) for row in table.rows), default=0)
            heading = textwrap.fill(heading, max(room, 7), break_long_words=False)
        drawn.add_column(heading, justify="left" if table.is_text[number] else "right")
    cells = [[Text(one_line(cell)) for cell in row] for row in table.rows]
    for (number, column), mark in table.marks.items():
        cells[number][column].stylize(_STYLES[mark])
    for row in cells:
        drawn.add_row(*row[first_column:])
    rendered = _console().render_lines(drawn, pad=False)
    lines = [Text.assemble(*((part.text, part.style or "") for part in line)) for line in rendered]
    for line in lines:
        line.rstrip()
    return lines


def _fitted(table: Table) -> tuple[list[Text], list[str]]:
    """The lines and the footnotes, in the first layout that is narrow enough.

    In the last, each name has a line to itself. No figure is ever split.
    """
    count = len(table.rows)
    for layout, short in ((table.with_remarks(), False), (table, False), (table, True)):
        lines = _lines(layout, 0, short)
        if max(map(len, lines)) <= width() or not count or len(table.columns) == 1:
            return lines, layout.footnotes()
    lines = [Text("  ") + line for line in _lines(table, 1, True)]
    rows = zip(table.rows, lines[-count:], strict=True)
    named = [Text(f"{one_line(row[0])}\n") + line for row, line in rows]
    return lines[:-count] + named, table.footnotes()


def print_table(table: Table) -> None:
    lines, footnotes = _fitted(table)
    console = _console()
    with console.capture() as captured:  # rich itself would exit on a closed pipe.
        console.print(*lines, sep="\n", end="", soft_wrap=True)
    notes = (wrapped(text, "  ") for text in footnotes)
    print(wrapped(table.title), captured.get(), *notes, sep="\n", end="\n\n")
