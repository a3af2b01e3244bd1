"""results.csv on disk. The runs decide its rows, so one that somebody edited is copied first."""

import csv
import hashlib
import logging
from contextlib import suppress
from datetime import datetime
from itertools import dropwhile
from pathlib import Path
from typing import Any

from e2am.common import files, text_files
from e2am.results.table import COLUMNS

log = logging.getLogger(__name__)


class TableFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = path.parent / ".locks" / "table.sha256"
        self._data = path.read_bytes() if path.is_file() else b""
        self._text = text_files.decode(self._data)
        self._rows: dict[str, dict[str, str]] = {}
        with suppress(csv.Error, ValueError):  # It is damaged, or has no headings.
            lines = (cells for _, cells in text_files.delimited_rows(self._text))
            headings, *body = dropwhile(lambda cells: "run_id" not in cells, lines)
            rows = (dict(zip(headings, cells, strict=False)) for cells in body)
            self._rows = {row.get("run_id", ""): row for row in rows}

    @property
    def is_ours(self) -> bool:
        """Also if it was cut short, or has a title above its headings."""
        if not self.path.is_file():
            return not self.path.exists()
        top = self._text[:8192]
        is_cut = ",".join(COLUMNS).startswith(top.strip("\0\n"))
        return is_cut or ("variant_name" in top and "run_id" in top)

    @property
    def run_ids(self) -> set[str]:
        return set(self._rows)

    @property
    def is_stamped(self) -> bool:
        """Whether it is, byte for byte, the table that e2am last wrote."""
        return self._stamp.is_file() and self._stamp.read_bytes() == _digest(self._data)

    def stamp_if_unedited(self, rows: list[dict[str, Any]]) -> bool:
        """For a table of an earlier release, which had no stamp, and maybe fewer columns."""
        lines = files.csv_text(COLUMNS, rows).encode().splitlines()
        unedited = all(any(n.startswith(old) for n in lines) for old in self._data.splitlines())
        if unedited:
            files.write_bytes(self._stamp, _digest(self._data))
        return unedited

    def write(self, rows: list[dict[str, Any]]) -> None:
        """Columns that the user added stay, by `run_id`."""
        headings = dict.fromkeys(name for row in self._rows.values() for name in row)
        added = [name for name in headings if name and name not in COLUMNS]
        gone = self.run_ids - {row["run_id"] for row in rows}
        loses_notes = any(self._rows[run_id].get(name) for run_id in gone for name in added)
        if loses_notes or not (self.is_stamped or self.stamp_if_unedited(rows)):
            copy = self.path.with_suffix(f".before-{datetime.now():%Y%m%d-%H%M%S-%f}.csv")
            copy.write_bytes(self._data)
            log.warning("%s holds more than its runs do. It is kept as %s.", self.path, copy.name)
        for row in rows:
            typed = self._rows.get(row["run_id"], {})
            row |= {name: files.Verbatim(typed.get(name, "")) for name in added}
        text = files.csv_text([*COLUMNS, *added], rows)
        files.write_text(self.path, text)
        files.write_bytes(self._stamp, _digest(text.encode()))


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()
