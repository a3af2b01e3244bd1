"""A table of text, and how a terminal shows it."""

import re
import shutil
import sys
from dataclasses import dataclass, field

_ANY_WIDTH, _LEAST_TEXT_WIDTH = 10**6, 12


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


def print_table(table: Table) -> None:
    """In a narrow terminal, names and words wrap. A figure is never split or cut."""
    import rich.box
    import rich.console
    import rich.table

    shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for heading, is_text in zip(table.columns, table.is_text, strict=True):
        justify: rich.console.JustifyMethod = "left" if is_text else "right"
        shown.add_column(one_line(heading), justify=justify, no_wrap=not is_text, overflow="fold")
    for row in table.rows:
        shown.add_row(*map(one_line, row))
    console = rich.console.Console(width=_ANY_WIDTH, markup=False, emoji=False, highlight=False)
    if sys.stdout.isatty():
        least = sum(
            2 + (_LEAST_TEXT_WIDTH if is_text else max(map(len, cells)))
            for is_text, *cells in zip(table.is_text, table.columns, *table.rows, strict=True)
        )
        console.width = max(shutil.get_terminal_size().columns, least)
    print(one_line(table.title))
    console.print(shown)
    print()
