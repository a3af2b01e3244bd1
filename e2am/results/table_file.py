"""results.csv on disk, where people add to it. The runs decide its rows; nothing typed is lost."""

import codecs
import csv
import logging
import shutil
import time
from collections.abc import Collection
from itertools import zip_longest
from pathlib import Path
from typing import Any

from e2am.common import files, text_files
from e2am.common.text_table import one_line
from e2am.results.table import COLUMNS

log = logging.getLogger(__name__)

_HEADER = ",".join(COLUMNS)


class TableFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        data = path.read_bytes() if path.is_file() else b""
        self._text = text_files.decode(data)
        self._doubt = None if _is_unicode(data) else "text that is not UTF-8 may be misread"
        try:
            lines = [cells for _, cells in text_files.delimited_rows(self._text)]
        except csv.Error:
            lines, self._doubt = [], "what cannot be read as CSV goes"
        self._headings: list[str] = []
        for number, (name, *cells) in enumerate(zip_longest(*lines, fillvalue=""), 1):
            if any(cells) and not name:
                name = f"column {number}"
            while name and name in self._headings:
                name = f"{name} (column {number})"
            self._headings.append(name)
        self._rows = [dict(zip(self._headings, cells, strict=False)) for cells in lines[1:]]

    @property
    def is_ours(self) -> bool:
        """Also if it was cut short, or has a title above its headings."""
        if not self.path.is_file():
            return not self.path.exists()
        top = self._text[:8192]
        return _HEADER.startswith(top.strip("\0\n")) or ("variant_name" in top and "run_id" in top)

    @property
    def run_ids(self) -> set[str]:
        return {row.get("run_id", "") for row in self._rows}

    def write(self, rows: list[dict[str, Any]], just_saved: Collection[str] = ()) -> None:
        """Columns of the user's own stay, by `run_id`."""
        readable = "run_id" in self._headings and not _HEADER.startswith(self._text)
        own_columns = [name for name in self._headings if name and name not in COLUMNS and readable]
        earlier = {row.get("run_id"): row for row in self._rows}
        for row in rows:
            typed = earlier.get(row["run_id"], {})
            row |= {name: files.Verbatim(typed.get(name, "")) for name in own_columns}
        if loss := self._doubt or self._loss({row["run_id"]: row for row in rows}, just_saved):
            copy = self.path.with_suffix(time.strftime(".before-%Y%m%d-%H%M%S.csv"))
            shutil.copyfile(self.path, copy)
            log.warning("%s follows the runs, so %s. It is kept as %s.", self.path, loss, copy.name)
        files.write_csv(self.path, [*COLUMNS, *own_columns], rows)

    def _loss(self, rows: dict[str, dict[str, Any]], just_saved: Collection[str]) -> str | None:
        """Something in the file that these rows do not hold."""
        for number, earlier in enumerate(self._rows, 2):
            row = rows.get(earlier.get("run_id", ""))
            if row is None:
                return f"row {number} goes, since it has no run in runs/"
            for name, cell in earlier.items():
                if name in COLUMNS and row["run_id"] in just_saved:
                    continue  # Its figures change without any edit.
                if cell and not _holds(row.get(name), cell, name):
                    return f"{name} in row {number} is put back"
        return None


def _holds(new: Any, old: str, column: str) -> bool:
    if column == "warnings":  # They grow when another run turns out to have overlapped.
        return set(_plain(old).split(";")) <= set(_plain(new).split(";"))
    return _plain(old) == _plain(new)


def _is_unicode(data: bytes) -> bool:
    """Nothing in a file tells one regional encoding from another."""
    try:
        data.decode("utf-16" if data.startswith(codecs.BOM_UTF16_LE) else "utf-8")
    except UnicodeDecodeError:
        return False
    return True


def _plain(cell: Any) -> str:
    """Without what writing and reading a file may change."""
    return "".join(one_line("" if cell is None else str(cell)).split()).removeprefix("'")
