"""Labels in a CSV, TSV or JSON Lines file beside the images."""

import csv
import json
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from e2am.common import text_files
from e2am.common.errors import UserError, first_line
from e2am.common.units import counted
from e2am.data import naming, split_columns
from e2am.data.image_index import FILE_SUFFIX, ImageIndex
from e2am.data.naming import plain_text
from e2am.data.source import DataSettings

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".jsonl")
_FILE_COLUMNS = (
    *("file_name", "filename", "file", "file_path", "filepath", "filepaths", "path", "image_path"),
    *("image", "img", "image_name", "image_id", "img_name"),
)
# These may as well number the rows, so they have no claim over another column that names files.
_ID_COLUMNS = ("id", "id_code")
# With any other word in its name, a table may hold a model's predictions or a list of mistakes.
_LABEL_WORDS = {"metadata", "label", "labels", "annotation", "annotations"}
_NEUTRAL_WORDS = {"image", "images", "img", "data", "dataset", "set", "split", "list", "all", "v"}
# What pandas and spreadsheets write where a value is missing, and what may also be a class.
_MISSING = r"NaN|nan|<NA>|#N/A|#[A-Z/0]+[!?]"
_MAYBE_MISSING = {"na", "n/a", "null", "none", "nan", "?", "-"}
_HEADINGS_WITHIN = 20

# By split and class, the images' paths.
Splits = dict[str, dict[str, list[str]]]
# Each with its line, and its cells by their headings.
_Rows = list[tuple[int, dict[Any, Any]]]


class _Entry(NamedTuple):
    place: str
    file: str
    label: str
    split: str | None


class _Table(NamedTuple):
    path: Path
    file_column: str
    # None in a table that only gives splits.
    label_column: str | None
    rows: _Rows


class NoLabels(UserError):
    """The tables give no classes, though the folders or parquet files still may."""


def read(root: Path, images: list[str], has_class_folders: bool, settings: DataSettings) -> Splits:
    """Empty if there is no table to read. `images` are all that lie under `root`."""
    index, absent = ImageIndex(root, images), []
    tables = _choose(root, index, has_class_folders, settings.label_column)
    stated: list[tuple[str, _Entry]] = []
    for table in tables:
        for entry in _entries(table, naming.split_of(table.path.relative_to(root))):
            if image := index.find(entry.file, entry.place, table.path.parent, entry.split):
                stated.append((image, entry))
            else:
                absent.append(entry)
    if absent:
        text = f"{absent[0].place} names {absent[0].file}, which is not under {root}"
        if not settings.skip_unreadable:
            raise UserError(f"{text} ({len(absent)} such). data.skip_unreadable=true skips them.")
        log.warning("%s (%d such).", text, len(absent))
    if not stated:
        return {}
    folder_splits = _splits_of_folders(root, stated)
    labelled: dict[str, tuple[str, str]] = {}
    for image, entry in stated:
        split = entry.split or folder_splits[Path(image).parent]
        if labelled.setdefault(image, (entry.label, split)) != (entry.label, split):
            raise UserError(f"{entry.place} gives {entry.file} a second label or split.")
    if all(split != "train" for _, split in labelled.values()):
        raise NoLabels(f"{tables[0].path} labels no training images.")
    for table in tables:
        log.info("The labels are from the column %s of %s.", table.label_column, table.path)
    return _by_class(images, labelled)


def read_splits(root: Path, images: list[str]) -> dict[str, str]:
    """For class folders: by image, the split that a table such as splits.csv gives it."""
    index, stated = ImageIndex(root, images), dict[str, str]()
    for path in filter(_is_named_for_splits, _paths(root)):
        try:
            rows = _rows(path)
            table = _Table(path, _file_column(path, rows, index), None, rows)
        except UserError:  # It is about something else.
            continue
        for entry in _entries(table, None):
            image = entry.split and index.find(entry.file, entry.place, path.parent, entry.split)
            if image and entry.split and stated.setdefault(image, entry.split) != entry.split:
                raise UserError(f"{entry.place} gives {entry.file} a second split.")
    return stated


def _paths(root: Path) -> list[Path]:
    patterns = (f"{'*/' * depth}[!.]*" for depth in range(3))
    paths = sorted(p for glob in patterns for p in root.glob(glob) if p.suffix.lower() in SUFFIXES)
    return [path for path in paths if "submission" not in path.name.lower()]


def _choose(
    root: Path, index: ImageIndex, has_class_folders: bool, label_column: str | None
) -> list[_Table]:
    """Those named as tables of labels. Others count only where nothing else gives the classes."""
    paths = _paths(root)
    named = list(filter(_is_named_for_labels, paths))
    others = [path for path in paths if not _is_named_for_labels(path)]
    tables, complaints = _open_all(named, index, label_column)
    if not tables and (label_column or not has_class_folders):
        tables, more = _open_all(others, index, label_column)
        complaints, others = complaints + more, []
    for path in others:
        with suppress(UserError):  # Whatever else is wrong with it is of no concern.
            column = _open(path, index, label_column).label_column
            cure = f"name it labels{path.suffix}" if tables else f"set data.label_column={column}"
            log.warning("%s is not read. If it holds the true labels, %s.", path, cure)
    if not tables and (complaints or label_column):
        raise NoLabels(complaints[0] if complaints else f"{root} has no table of labels.")
    return tables


def _is_named_for_labels(path: Path) -> bool:
    words = set(naming.words(path.stem)) - _NEUTRAL_WORDS
    return bool(words) and all(word in _LABEL_WORDS or naming.split_named(word) for word in words)


def _is_named_for_splits(path: Path) -> bool:
    words = set(naming.words(path.stem)) - _NEUTRAL_WORDS - _LABEL_WORDS - {"splits", "partition"}
    return all(map(naming.split_named, words))


def _headings(rows: _Rows) -> list[str]:
    return list(dict.fromkeys(column for _, row in rows for column in row if column))


def _open_all(
    paths: list[Path], index: ImageIndex, label_column: str | None
) -> tuple[list[_Table], list[str]]:
    """The tables, and why the rest are none. A test split often has no labels, so it comes last."""
    tables, complaints = [], []
    for path in sorted(paths, key=lambda path: naming.split_named(path.stem) in ("val", "test")):
        try:
            tables.append(_open(path, index, label_column))
        except NoLabels as error:
            complaints.append(str(error))
    return tables, complaints


def _open(path: Path, index: ImageIndex, label_column: str | None) -> _Table:
    rows = _rows(path)
    if not rows:
        raise NoLabels(f"{path} has no rows.")
    columns = _headings(rows)
    label = label_column or naming.column_named(columns)
    file = _file_column(path, rows, index, label)
    if re.search(FILE_SUFFIX, file) and index.count([file]):
        raise NoLabels(f"{path} needs a first line of headings, such as file_name,label.")
    if label is None or label not in columns:
        others = ", ".join(column for column in columns if column != file)
        cure = f"; data.label_column= names one of {others}" if others else ""
        raise NoLabels(f"{path} has no column of labels{cure}.")
    return _Table(path, file, label, rows)


def _file_column(path: Path, rows: _Rows, index: ImageIndex, label: str | None = None) -> str:
    """The one whose values name the images. Row numbers may match names such as 7.png by chance."""
    values = {c: {plain_text(row.get(c)) for _, row in rows} for c in _headings(rows) if c != label}
    counts = {column: index.count(names) for column, names in values.items()}
    most = max(counts.values(), default=0)
    if not most:
        raise NoLabels(f"{path} has no column that names the images; it has {', '.join(values)}.")
    columns = [column for column, count in counts.items() if count > most / 2]
    with_suffix = [c for c in columns if any(re.search(FILE_SUFFIX, name) for name in values[c])]
    columns = with_suffix or columns
    if usual := naming.column_named(columns, _FILE_COLUMNS):
        return usual
    if len(columns) > 1:
        raise NoLabels(
            f"{path} could name the images in {' or '.join(columns)}. Call the right one file_name."
        )
    return columns[0]


def _splits_of_folders(root: Path, stated: list[tuple[str, _Entry]]) -> dict[Path, str]:
    """The folder of a class, such as `test_tube` or `train`, names no split."""
    folders, labels = set(), defaultdict(set)
    for image, entry in stated:
        folders.add(folder := Path(image).parent)
        labels[folder.name].add(entry.label)
    one_class_each = all(len(inside) == 1 for inside in labels.values())
    splits = {}
    for folder in folders:
        path = folder.relative_to(root)
        is_class = one_class_each or folder.name in labels[folder.name]
        splits[folder] = naming.split_of(path.parent if is_class else path) or "train"
    return splits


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
    _warn_of_doubtful({label for label, _ in labelled.values()} - missing)
    return {split: dict(classes) for split, classes in splits.items()}


def _warn_of_doubtful(labels: set[str]) -> None:
    spellings = defaultdict(set)
    for label in sorted(labels):
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].add(label)
        if label.lower() in _MAYBE_MISSING:
            log.warning("%r is taken as a class. If it means no label, empty those cells.", label)
    for alike in (sorted(alike) for alike in spellings.values() if len(alike) > 1):
        log.warning("the labels %s are taken as different classes.", " and ".join(map(repr, alike)))
    parts = {label: set(re.split(r"[\s,;|+/]+", label)) for label in sorted(labels)}
    # Names have spaces too, but only combinations make more labels than there are words.
    are_combinations = len(labels) > len(set().union(*parts.values()))
    for label, words in parts.items():
        if len(words) > 1 and (are_combinations or words <= labels or re.search("[|;]", label)):
            log.warning("%r looks like several labels, and is taken as one class.", label)
            break


def _entries(table: _Table, table_split: str | None) -> Iterable[_Entry]:
    # Files that were joined repeat their headings.
    names = ((line, row, plain_text(row.get(table.file_column))) for line, row in table.rows)
    rows = [(line, row, name) for line, row, name in names if name not in ("", table.file_column)]
    others = (c for c in _headings(table.rows) if c not in (table.file_column, table.label_column))
    columns = {c: [row.get(c) for _, row, _ in rows] for c in split_columns.candidates(others)}
    splits = split_columns.read(table.path, columns, held_out=table_split in ("val", "test"))
    if not splits and (explicit := naming.column_named(columns, split_columns.EXPLICIT)):
        splits = list(map(plain_text, columns[explicit])) if table.label_column else []
    for (line, row, name), split in zip(rows, splits or [""] * len(rows), strict=True):
        place = f"{table.path}, line {line},"
        if split and split not in split_columns.SPLITS:
            raise UserError(f"{place} has the split '{split}', which is not train, val or test.")
        label = _label(row.get(table.label_column), place) if table.label_column else ""
        yield _Entry(place, name, label, split or table_split)


def _label(value: Any, place: str) -> str:
    label = plain_text(value)
    if isinstance(value, list | dict) or re.fullmatch(r"\[.*[, ].*]", label):
        raise UserError(f"{place} has several labels, and e2am trains on one class an image.")
    if re.fullmatch(r"[-+]?(\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?|\de-\d+)", label, re.IGNORECASE):
        raise UserError(
            f"{place} has the label {label}, and e2am trains on classes, not on quantities. "
            "If it is a class, put a letter in its name."
        )
    return "" if re.fullmatch(_MISSING, label) else label


def _rows(table: Path) -> _Rows:
    text = text_files.decode(table.read_bytes())
    try:
        if table.suffix.lower() == ".jsonl":
            lines = enumerate(text.split("\n"), 1)
            return [(number, dict(json.loads(line))) for number, line in lines if line.strip()]
        rows = text_files.delimited_rows(text)
    except (ValueError, TypeError, RecursionError, csv.Error) as error:
        raise UserError(f"{table} is damaged ({first_line(error)}).") from None
    top = [cells for _, cells in rows[:_HEADINGS_WITHIN]]
    usual = (*_FILE_COLUMNS, *_ID_COLUMNS, "label")
    start = next((n for n, cells in enumerate(top) if naming.column_named(cells, usual)), 0)
    body = rows[start + 1 :]
    if body and len(top[start]) > 1:  # A line with one cell is a remark, unless it names a file.
        body = [(line, cells) for line, cells in body if any(cells[1:]) or "." in cells[0]]
    return [(line, dict(zip(top[start], cells, strict=False))) for line, cells in body]
