"""A table of text, and how a terminal shows it."""

import re
import shutil
import sys
from dataclasses import dataclass


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    # Aligned left, as the first column always is. The others hold figures.
    text_columns: tuple[str, ...] = ()

    @property
    def is_text(self) -> list[bool]:
        return [not n or column in self.text_columns for n, column in enumerate(self.columns)]


def one_line(text: str) -> str:
    """Without line breaks or the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def print_table(table: Table) -> None:
    """Where a terminal is too narrow, each name gets a line of its own, and no figure is split."""
    rows = [[one_line(cell) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    stacked = sum(widths) + 2 * len(widths) - 2 > room
    print(one_line(table.title))
    for number, row in enumerate(rows):
        cells = [
            cell.ljust(width) if is_text else cell.rjust(width)
            for cell, width, is_text in zip(row, widths, table.is_text, strict=True)
        ]
        if stacked:
            cells[0] = f"{row[0]}\n" if number else ""
        print("  ".join(cells).rstrip())
        if not number:
            print("-" * min(room, sum(widths[stacked:]) + 2 * (len(widths) - 1)))
    print()
