"""A table of text, and how a terminal shows it."""

import io
import re
import shutil
import sys
from dataclasses import dataclass, field


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    # Aligned left, as the first column always is. The others hold figures.
    text_columns: tuple[str, ...] = ()
    # By row and column, "good" or "bad" for the cells that a reader should see first.
    marks: dict[tuple[int, int], str] = field(default_factory=dict)

    @property
    def is_text(self) -> list[bool]:
        return [n == 0 or column in self.text_columns for n, column in enumerate(self.columns)]


def one_line(text: str) -> str:
    """Without line breaks or the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def _lines(table: Table, first_column: int) -> list[str]:
    from rich import box, console
    from rich import table as tables

    ruled = box.Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)
    drawn = tables.Table(box=ruled, show_edge=False, padding=(0, 1, 0, 0))
    for heading, is_text in list(zip(table.columns, table.is_text, strict=True))[first_column:]:
        drawn.add_column(one_line(heading), justify="left" if is_text else "right")
    for row in table.rows:
        drawn.add_row(*map(one_line, row[first_column:]))
    page = console.Console(file=io.StringIO(), width=10**6, markup=False, emoji=False)
    return [
        "".join(part.text for part in line).rstrip() for line in page.render_lines(drawn, pad=False)
    ]


def print_table(table: Table) -> None:
    """Where a terminal is too narrow, each name gets a line of its own, and no figure is split."""
    lines = _lines(table, 0)
    if sys.stdout.isatty() and max(map(len, lines)) > shutil.get_terminal_size().columns:
        heading, rule, *figures = _lines(table, 1)
        named = (
            f"{one_line(row[0])}\n  {line}" for row, line in zip(table.rows, figures, strict=True)
        )
        lines = [f"  {heading}", f"--{rule}", *named]
    print(one_line(table.title), *lines, sep="\n", end="\n\n")
