"""Writing files so that a kill or a full disk never leaves half of one."""

import csv
import io
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Its folder is made if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


class Verbatim(str):
    """A cell that was read from a file, and goes back as it was."""


def write_csv(path: Path, columns: Iterable[str], rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(path, csv_text(columns, rows))


def csv_text(columns: Iterable[str], rows: Iterable[Mapping[str, Any]]) -> str:
    columns = list(columns)
    return _csv_line(columns) + "".join(_csv_line(map(row.get, columns)) for row in rows)


def _csv_line(cells: Iterable[Any]) -> str:
    # The writer quotes a lone carriage return only if its lines end with one.
    csv.writer(line := io.StringIO()).writerow(map(_inert, cells))
    return line.getvalue().removesuffix("\r\n") + "\n"


def _inert(value: Any) -> Any:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, Verbatim):
        return value
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value
    return value
