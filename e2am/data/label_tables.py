"""Labels in a CSV, TSV or JSON Lines file beside the images."""

import csv
import json
import logging
import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from e2am.common import text_files
from e2am.common.errors import UserError, first_line
from e2am.common.units import counted
from e2am.data import naming
from e2am.data.source import DataSettings

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".jsonl")
_FILE_COLUMNS = (
    *("file_name", "filename", "file", "file_path", "filepath", "filepaths", "path", "image_path"),
    *("image", "img", "image_name", "image_id", "img_name", "id"),
)
_SPLIT_COLUMNS = ("split", "set", "subset", "data_set")
# Beside class folders, any other table may be a model's predictions.
_SAYS_LABELS = r"(?i)metadata|label|annotation"
_HEADINGS_WITHIN = 20

# By split and class, the images' paths.
Splits = dict[str, dict[str, list[str]]]


class _Entry(NamedTuple):
    place: str
    file: str
    label: str
    split: str | None


def read(root: Path, images: list[str], has_class_folders: bool, settings: DataSettings) -> Splits:
    """Empty if no table labels them. `images` are all that lie under `root`."""
    patterns = (f"{'*/' * depth}[!.]*" for depth in range(3))
    tables = sorted(p for glob in patterns for p in root.glob(glob) if p.suffix.lower() in SUFFIXES)
    tables = [
        path
        for path in tables
        if "submission" not in path.name.lower()
        and (
            not has_class_folders
            or re.search(_SAYS_LABELS, path.stem)
            or naming.split_named(path.stem)
        )
    ]
    index, absent, complaints = _Index(root, images), [], []
    labelled: dict[str, tuple[str, str]] = {}
    for table in tables:
        entries = _entries(table, settings.label_column)
        if isinstance(entries, str):
            complaints.append(entries)
            continue
        for entry in entries:
            split = entry.split or naming.split_of(table.relative_to(root))
            if (image := index.find(entry, table.parent, split)) is None:
                absent.append(entry)
                continue
            split = split or naming.split_of(Path(image).parent.relative_to(root)) or "train"
            if labelled.setdefault(image, (entry.label, split)) != (entry.label, split):
                raise UserError(f"{entry.place} gives {entry.file} a second label or split.")
    if absent:
        text = f"{absent[0].place} names {absent[0].file}, which is not under {root}"
        if not settings.skip_unreadable:
            raise UserError(f"{text} ({len(absent)} such). data.skip_unreadable=true skips them.")
        log.warning("%s (%d such).", text, len(absent))
    if complaints and not labelled:
        if settings.label_column or not has_class_folders:
            raise UserError(f"{complaints[0]}.")
        log.warning("%s. The folders are taken as the classes.", complaints[0])
    return _by_class(images, labelled) if labelled else {}


def _by_class(images: list[str], labelled: dict[str, tuple[str, str]]) -> Splits:
    missing = naming.unlabelled_values(label for label, _ in labelled.values())
    splits: Splits = defaultdict(lambda: defaultdict(list))
    unlabelled: list[str] = []
    for image in images:  # In the folders' order, so that sorting a table changes nothing.
        label, split = labelled.get(image, ("", ""))
        (unlabelled if label in missing else splits[split][label]).append(image)
    if unlabelled:
        count = counted(len(unlabelled), "image")
        log.warning("leaving out %s with no label, such as %s.", count, unlabelled[0])
    spellings = defaultdict(set)
    for label, _ in labelled.values():
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].add(label)
    for alike in (sorted(alike) for alike in spellings.values() if len(alike) > 1):
        log.warning("the labels %s are taken as different classes.", " and ".join(map(repr, alike)))
    return {split: dict(classes) for split, classes in splits.items()}


def _entries(table: Path, label_column: str | None) -> list[_Entry] | str:
    """Or why it is no table of labels."""
    rows = _rows(table)
    columns = list(dict.fromkeys(column for _, row in rows for column in row if column))
    file = naming.column_named(columns, _FILE_COLUMNS)
    split = naming.column_named(columns, _SPLIT_COLUMNS)
    label = label_column or naming.column_named(columns)
    others = [column for column in columns if column not in (file, split)]
    # A lone further column holds classes if its values repeat, which captions do not.
    if (
        not label
        and len(others) == 1
        and len({str(r.get(others[0])) for _, r in rows}) <= len(rows) / 2
    ):
        label = others[0]
    if not rows:
        return f"{table} has no rows"
    if not file:
        return (
            f"{table} has no column of file names, such as file_name; it has {', '.join(columns)}"
        )
    if label not in others:
        return (
            f"{table} has no column of labels; data.label_column= names one of {', '.join(others)}"
        )
    entries = []
    for line, row in rows:
        place, name, stated = f"{table}, line {line},", _text(row.get(file)), _text(row.get(split))
        if isinstance(row.get(label), list | dict):
            raise UserError(f"{place} has several labels, and e2am trains on one class an image.")
        if stated and not naming.split_named(stated):
            raise UserError(f"{place} has the split '{stated}', which is not train, val or test.")
        if name and name != file:  # Files that were joined repeat their headings.
            entries.append(_Entry(place, name, _text(row.get(label)), naming.split_named(stated)))
    return entries


def _text(value: Any) -> str:
    """Pandas writes whole numbers as 3.0 once one is missing."""
    text = "" if value is None or value != value else unicodedata.normalize("NFC", str(value))
    return re.sub(r"^(-?\d+)\.0$", r"\1", text.strip())


def _rows(table: Path) -> list[tuple[int, dict[Any, Any]]]:
    text = text_files.decode(table.read_bytes())
    try:
        if table.suffix.lower() == ".jsonl":
            lines = enumerate(text.split("\n"), 1)
            return [(number, dict(json.loads(line))) for number, line in lines if line.strip()]
        rows = text_files.delimited_rows(text)
    except (ValueError, TypeError, RecursionError, csv.Error) as error:
        raise UserError(f"{table} is damaged ({first_line(error)}).") from None
    top = [cells for _, cells in rows[:_HEADINGS_WITHIN]]
    start = next((n for n, cells in enumerate(top) if naming.column_named(cells, _FILE_COLUMNS)), 0)
    body = ((line, cells) for line, cells in rows[start + 1 :] if any(cells[1:]) or "." in cells[0])
    return [(line, dict(zip(top[start], cells, strict=False))) for line, cells in body]


class _Index:
    """Finds an image by its path, or by a name that no other has, with or without its suffix."""

    def __init__(self, root: Path, images: list[str]) -> None:
        self._root, self._images = root, images

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for image in self._images:
            name = _text(os.path.basename(image))  # noqa: PTH119
            by_name[name].append(image)
            by_name[name.rpartition(".")[0]].append(image)
        return by_name

    def find(self, entry: _Entry, folder: Path, split: str | None) -> str | None:
        typed = PurePosixPath(entry.file.replace("\\", "/"))
        matches = self._by_name.get(typed.name, [])
        if typed.parent.name:  # Or a missing cat/1.jpg would be taken for dog/1.jpg.
            folders = (typed.parent.name, folder.name)
            matches = [m for m in matches if _text(Path(m).parent.name) in map(_text, folders)]
        if len(matches) > 1:
            matches = self._narrow(matches, typed.parent, folder, split)
        if len(matches) > 1:
            raise UserError(f"{entry.place} could mean {matches[0]} or {matches[1]}.")
        return matches[0] if matches else None

    def _narrow(
        self, matches: list[str], typed: PurePosixPath, folder: Path, split: str | None
    ) -> list[str]:
        parents = {image: Path(_text(image)).parent for image in matches}
        for base in (folder, self._root):
            if exact := [image for image in matches if parents[image] == Path(_text(base / typed))]:
                return exact
        inside = {image: Path(image).parent.relative_to(self._root) for image in matches}
        # A path from another machine still ends in the image's own folders.
        alike = [m for m in matches if inside[m].parts and typed.match(str(inside[m]))]
        return alike or [m for m in matches if naming.split_of(inside[m]) == split] or matches
