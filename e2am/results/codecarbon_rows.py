"""The rows of CodeCarbon's files, as its versions wrote them. For the report and the audit."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from e2am.common.errors import UserError
from e2am.common.units import listed_places

NEEDED = ("project_name", "duration", "energy_consumed")
# A tracker names an unnamed task by a UUID, and adds one to a name that it has seen before.
_TASK_UUID = r"(?i)(^|_)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_TRACKING_MODES = {"machine", "process"}


@dataclass
class Row:
    # Where a reader would find it, such as `line 3`.
    place: str
    cells: dict[str, str]

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    @property
    def task(self) -> str:
        """As its user named it."""
        return re.sub(_TASK_UUID, "", self.text("task_name"))

    @property
    def reading_of(self) -> Hashable:
        """The same in a tracker's rows, which are running totals. None if it names no tracker."""
        task = self.text("task_name")
        return (
            (run, task, task and self.text("timestamp")) if (run := self.text("run_id")) else None
        )


def is_heading(cells: Iterable[str]) -> bool:
    return set(NEEDED) <= {cell.lower() for cell in cells}


def read(lines: Iterable[tuple[str, list[str]]]) -> list[Row]:
    """Each row under the last heading above it, since files get joined. None is read shifted."""
    rows, headings, misfits = [], list[str](), dict[str, list[str]]()
    for place, cells in lines:
        if is_heading(cells):
            last = max(number for number, cell in enumerate(cells) if cell)
            headings = [cell.lower() for cell in cells[: last + 1]]
        elif headings and (fault := _misfit(headings, cells)):
            misfits.setdefault(fault, []).append(place)
        elif headings:
            rows.append(Row(place, dict(zip(headings, cells, strict=False))))
    if misfits:
        faults = "; ".join(f"{listed_places(places)}: {fault}" for fault, places in misfits.items())
        raise UserError(
            f"{faults}. Some releases of CodeCarbon, such as 3.2.9, leave out empty cells when "
            "they append a row. Put each cell under its heading, or delete the columns after "
            "energy_consumed"
        )
    return rows


def _misfit(headings: list[str], cells: list[str]) -> str | None:
    if not any(cells[1:]) and not "".join(cells)[:1].isdigit():
        return None  # A title or a remark, whereas a row that was cut off begins with its date.
    if len(cells) < len(headings):
        return f"short, with fewer cells than the {len(headings)} headings"
    if any(cells[len(headings) :]):
        return f"long, with more cells than the {len(headings)} headings"
    # A spreadsheet fills a short row up at its end, where the cells are not missing.
    mode = dict(zip(headings, cells, strict=False)).get("tracking_mode", "machine")
    after_figures = cells[headings.index("energy_consumed") :]
    if mode not in _TRACKING_MODES and _TRACKING_MODES.intersection(after_figures):
        return "short, with cells under the wrong headings"
    return None


def variant_names(rows: Sequence[Row]) -> list[str]:
    """The tasks' names, unless only the projects tell the rows apart."""
    by_task = [row.task or row.text("project_name") for row in rows]
    by_project = [row.text("project_name") for row in rows]
    return by_project if len(set(by_task)) == 1 < len(set(by_project)) else by_task
