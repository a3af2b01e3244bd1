"""A table of text, and how a terminal shows it."""

import io
import os
import re
import shutil
import sys
import textwrap
from dataclasses import dataclass, field, replace

# Where the output is no terminal.
WIDTH = 100
_COLOURS = {"good": "32", "mixed": "33", "bad": "31"}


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
            f"{'All' if len(own) >= every > 2 else ', '.join(own)}: {text}."
            for text, own in names.items()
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


def _lines(table: Table, first_column: int, short_headings: bool = False) -> list[str]:
    from rich import box, console
    from rich import table as tables

    ruled = box.Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)
    drawn = tables.Table(box=ruled, show_edge=False, padding=(0, 1, 0, 0))
    for number in range(first_column, len(table.columns)):
        heading = one_line(table.columns[number])
        if short_headings:
            room = max((len(row[number]) for row in table.rows), default=0)
            heading = textwrap.fill(heading, max(room, 7), break_long_words=False)
        drawn.add_column(heading, justify="left" if table.is_text[number] else "right")
    for row in table.rows:
        drawn.add_row(*map(one_line, row[first_column:]))
    page = console.Console(file=io.StringIO(), width=10**6, markup=False, emoji=False)
    return [
        "".join(part.text for part in line).rstrip() for line in page.render_lines(drawn, pad=False)
    ]


def _fitted(table: Table) -> tuple[list[str], list[str], list[str]]:
    """The heading's lines, the rows and the footnotes, in the first layout that is narrow enough.

    In the last, each name has a line of its own. No figure is ever split.
    """
    count = len(table.rows)
    for own, short in ((table.with_remarks(), False), (table, False), (table, True)):
        lines = _lines(own, 0, short)
        if max(map(len, lines)) <= width() or not count or len(table.columns) == 1:
            return lines[: len(lines) - count], lines[len(lines) - count :], own.footnotes()
    lines = _lines(table, 1, True)
    rows = zip(table.rows, lines[-count:], strict=True)
    named = [f"{one_line(row[0])}\n  {line}" for row, line in rows]
    return [f"  {line}" for line in lines[:-count]], named, table.footnotes()


def print_table(table: Table) -> None:
    heading, rows, footnotes = _fitted(table)
    if sys.stdout.isatty() and "NO_COLOR" not in os.environ:
        for (row, column), mark in table.marks.items():
            before, cell, after = rows[row].rpartition(table.rows[row][column])
            rows[row] = f"{before}\x1b[1;{_COLOURS[mark]}m{cell}\x1b[0m{after}"
    notes = (wrapped(text, "  ") for text in footnotes)
    print(wrapped(table.title), *heading, *rows, *notes, sep="\n", end="\n\n")
