"""Image data sets in the Hub's parquet layout."""

import io
import json
import logging
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from e2am.common.errors import UserError, first_line
from e2am.common.grouping import grouped
from e2am.common.units import counted
from e2am.data import decode, naming, split_columns
from e2am.data.scratch import Scratch
from e2am.data.source import UNLABELLED, Source, SourcePart, hash_files, split_otherwise

log = logging.getLogger(__name__)

_BYTES = ("binary", "large_binary", "binary_view")
_SHARD = r"-(\d+)-of-(\d+)"
_IMAGE_COLUMNS = ("image", "img", "jpg", "png", "webp")


@dataclass
class Encoded:
    """Image files laid end to end."""

    data: Scratch
    offsets: np.ndarray
    files: list[tuple[str, int]]

    def open(self, index: int) -> Image.Image:
        return decode.open_image(io.BytesIO(self.data.read(*self.offsets[index : index + 2])))

    def describe(self, index: int) -> str:
        for name, rows in self.files:  # noqa: B007
            if index < rows:
                break
            index -= rows
        return f"row {index} of {name}"


def find(root: Path) -> dict[str, list[Path]]:
    """Parquet files by split, from the shallowest level of `root` that has any."""
    if root.is_file():
        return by_split([root], root.parent) if root.suffix == ".parquet" else {}
    for depth in range(5):
        if paths := sorted(root.glob("*/" * depth + "[!.]*.parquet")):
            return by_split(paths, root)
    return {}


def by_split(paths: list[Path], root: Path) -> dict[str, list[Path]]:
    splits = grouped(paths, lambda path: naming.split_of(path.relative_to(root)))
    others = splits.pop(None, [])
    if others and "train" in splits:  # Such as `unlabeled` or `extra`.
        log.warning("%s is of no train, val or test split, so it is left out.", others[0])
    named = {split: _of_one_split(files, root) for split, files in splits.items() if split}
    return {"train": others} | named if others else named


def _of_one_split(paths: list[Path], root: Path) -> list[Path]:
    """Both `test` and `test_hard` stand for the test split, which is then the first."""
    by_name: dict[str, list[Path]] = {}
    for path in paths:
        part = next(filter(naming.split_named, reversed(path.relative_to(root).parts)))
        name = re.sub(r"(-\d+-of-\d+.*)?\.parquet$", "", part)
        by_name.setdefault("_".join(naming.words(name)), []).append(path)
    if len(by_name) == 1:
        return paths
    names = " and ".join(by_name)
    if len({path.parent for path in paths}) == 1 and not any(
        re.search(_SHARD, p.name) for p in paths
    ):
        log.warning("%s: the files of %s are joined into one split.", paths[0].parent, names)
        return paths
    plain = [name for name in by_name if "_" not in name]
    if len(plain) != 1:
        raise UserError(f"{names} stand for the same split. Use a folder with only one of them.")
    log.warning("of the splits %s, only %s is used.", names, plain[0])
    return by_name[plain[0]]


def _check_shards(paths: list[Path]) -> None:
    folders = sorted({str(path.parent) for path in paths})
    if len(folders) > 1:
        raise UserError(
            f"found parquet files for one split in both {folders[0]} and {folders[1]}. "
            "Point data.root= at one of them."
        )
    shards = [re.search(_SHARD, path.name) for path in paths]
    if numbered := [(int(shard[1]), int(shard[2])) for shard in shards if shard]:
        total = numbered[0][1]
        if len(set(numbered)) != total or len(paths) != total:
            raise UserError(
                f"{paths[0].name} is one of {total} shards, but {folders[0]} has {len(paths)} "
                "files for that split. Download the missing ones, or remove the extra ones."
            )


def _holds_images(kind: pa.DataType) -> bool:
    return kind.get_field_index("bytes") >= 0 if pa.types.is_struct(kind) else str(kind) in _BYTES


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """By column, for those that the Hub's metadata calls a ClassLabel."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        named = {k: v["names"] for k, v in features.items() if isinstance(v, dict) and "names" in v}
        return {column: [str(name) for name in names] for column, names in named.items()}
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}


def _columns(schema: pa.Schema, path: Path, label: str | None) -> tuple[str, str | None]:
    images = [field.name for field in schema if _holds_images(field.type)]
    if not images:
        kinds = ", ".join(f"{field.name} ({str(field.type)[:40]})" for field in schema)
        raise UserError(f"{path} needs a column that holds image files, but has {kinds}.")
    split = naming.column_named(schema.names, split_columns.EXPLICIT)
    class_labels = [column for column in _class_names(schema) if column != split]
    only_one = class_labels[0] if len(class_labels) == 1 else None
    label = label or naming.column_named(schema.names) or only_one
    if label not in schema.names:
        label = None
    elif pa.types.is_nested(kind := schema.field(label).type):
        raise UserError(
            f"{path}: its column {label} is a {kind}, and e2am trains on one class an image. "
            "data.label_column= names another."
        )
    return naming.column_named(images, _IMAGE_COLUMNS) or images[0], label


class _Split(NamedTuple):
    images: Encoded
    labels: list
    class_names: list[str] | None
    columns: list[str]


def _read_split(paths: list[Path], label_column: str | None) -> _Split:
    _check_shards(paths)
    data, offsets, files = Scratch(), [0], []
    labels: list = []
    names = None
    for path in paths:
        try:
            with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                schema = file.schema_arrow
                image, label = _columns(schema, path, label_column)
                names = names or _class_names(schema).get(label or "")
                wanted = [image, label] if label else [image]
                for batch in file.iter_batches(256, columns=wanted, use_threads=False):
                    for cell in batch[image].to_pylist():
                        blob = (cell["bytes"] if isinstance(cell, dict) else cell) or b""
                        offsets.append(offsets[-1] + len(blob))
                        data.append(blob)
                    labels += batch[label].to_pylist() if label else [None] * len(batch)
                files.append((str(path), file.metadata.num_rows))
        except (pa.ArrowException, OSError) as error:
            raise _not_parquet(path, error) from None
    if labels and not offsets[-1]:
        raise UserError(
            f"{paths[0]} holds only the paths of its images, and not their bytes. Put the images "
            "in a folder, with a metadata.csv of file_name and label."
        )
    images = Encoded(data.seal(), np.array(offsets), files)
    return _Split(images, list(map(_whole, labels)), names, schema.names)


def _not_parquet(path: Path, error: Exception) -> UserError:
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            return UserError(f"{path} is only a Git LFS pointer. Run `git lfs pull` there.")
    return UserError(
        f"{path} is truncated or is not parquet ({first_line(error)}). Download it again."
    )


def _whole(label: Any) -> Any:
    """Pandas stores whole numbers as floats once one is missing."""
    if isinstance(label, float):
        return None if math.isnan(label) else int(label) if label.is_integer() else label
    return label


def _stated_splits(paths: list[Path], label_column: str | None) -> list[str]:
    """By row of the training files. Empty if no column gives them."""
    by_row: dict[str, dict[int, Any]] = defaultdict(dict)
    count = 0
    for path in paths:
        with pq.ParquetFile(path) as file:
            schema, start, count = file.schema_arrow, count, count + file.metadata.num_rows
            taken = _columns(schema, path, label_column)
            flat = (f.name for f in schema if not (f.name in taken or pa.types.is_nested(f.type)))
            cells = file.read(split_columns.candidates(flat), use_threads=False).to_pydict()
        for column, values in cells.items():
            names = dict(enumerate(_class_names(schema).get(column, ())))
            by_row[column].update(enumerate((names.get(value, value) for value in values), start))
    columns = {column: list(map(values.get, range(count))) for column, values in by_row.items()}
    return [split or "train" for split in split_columns.read(paths[0], columns)]


def _divided(
    train: SourcePart, stated: list[str], filed: set[str], path: Path
) -> dict[str, SourcePart]:
    """The parts that a column makes of the training files. `filed` splits have separate files."""
    found = set(stated)
    if found <= {"train"}:
        return {}
    if "train" not in found or found & filed:
        log.warning("%s: its column of splits contradicts the files' names, which count.", path)
        return {}
    for other in sorted(found.difference(split_columns.SPLITS)):
        rows = counted(stated.count(other), "row")
        log.warning("%s: leaving out %s of the split %r.", path, rows, other)
    parts = {
        split: SourcePart(
            train.images, np.where(np.array(stated) == split, train.labels, UNLABELLED)
        )
        for split in found.intersection(split_columns.SPLITS)
    }
    # As with files, a test split often has no labels.
    return {s: part for s, part in parts.items() if s == "train" or part.labels.max() != UNLABELLED}


def read(
    name: str, splits: dict[str, list[Path]], label_column: str | None = None, fixed: bool = False
) -> Source:
    """With `fixed`, the files' names alone give the splits, whatever a column says."""
    if "train" not in splits:
        folder = next(iter(splits.values()))[0].parent
        raise UserError(f"{folder} has no train parquet file.")
    tables = {split: _read_split(paths, label_column) for split, paths in sorted(splits.items())}
    train, first = tables["train"], splits["train"][0]
    missing = naming.unlabelled_values(train.labels)
    values: Any = sorted(set(train.labels) - missing)
    if len(values) < 2 and not (values and train.class_names):
        raise UserError(
            f"{first} has no column of labels with two classes or more. "
            f"data.label_column= names one of: {', '.join(train.columns)}."
        )
    if fractions := [value for value in values if isinstance(value, float)]:
        raise UserError(f"{first} has labels such as {fractions[0]}, which are not classes.")
    classes = [str(value) for value in values]
    if train.class_names and all(isinstance(value, int) for value in values):
        classes, values, missing = train.class_names, range(len(train.class_names)), missing | {-1}
    number = {value: index for index, value in enumerate(values)}
    number |= dict.fromkeys(missing, UNLABELLED)
    parts = {}
    for split, (images, labels, split_names, _) in tables.items():
        path, unlabelled = splits[split][0], sum(label in missing for label in labels)
        if unlabelled == len(labels):
            log.warning("%s has no labels, so it is left out.", path)
            continue
        if unlabelled:
            log.warning("%s: leaving out %s with no label.", path, counted(unlabelled, "row"))
        if train.class_names and split_names and split_names != train.class_names:
            raise UserError(f"{path} names other classes than the train split does.")
        for row, label in enumerate(labels):
            if label not in number:
                raise UserError(
                    f"{images.describe(row)} has the label {label!r}, "
                    "which is not a class of the training data."
                )
        parts[split] = SourcePart(images, np.array([number[label] for label in labels], np.int64))
    fingerprint = hash_files(path for _, paths in sorted(splits.items()) for path in paths)
    stated = [] if fixed else _stated_splits(splits["train"], label_column)
    if divided := _divided(parts["train"], stated, parts.keys() - {"train"}, first):
        parts, fingerprint = parts | divided, split_otherwise(fingerprint, "by a column")
    return Source(name, classes, fingerprint, **parts)
