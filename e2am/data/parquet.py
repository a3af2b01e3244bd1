"""Image data sets in the Hub's parquet layout."""

import io
import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from e2am.common.errors import UserError, first_line
from e2am.data import decode
from e2am.data.scratch import Scratch
from e2am.data.source import Part, Source, hash_files

log = logging.getLogger(__name__)

_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
}
_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")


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
        return {_split_of(root, root.parent): [root]} if root.suffix == ".parquet" else {}
    for depth in range(5):
        paths = sorted(root.glob("*/" * depth + "[!.]*.parquet"))
        splits: dict[str, list[Path]] = {}
        for path in paths:
            splits.setdefault(_split_of(path, root), []).append(path)
        if splits:
            return splits
    return {}


def split_named(name: str) -> str | None:
    """The split that a word of a name such as `training_set` or `valid-00000` stands for."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return next((_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS), None)


def _split_of(path: Path, root: Path) -> str:
    """The split in the file's name, or else in its nearest folder's; with neither, `train`."""
    return next(filter(None, map(split_named, reversed(path.relative_to(root).parts))), "train")


def _check_shards(paths: list[Path]) -> None:
    folders = sorted({str(path.parent) for path in paths})
    if len(folders) > 1:
        raise UserError(
            f"found parquet files for one split in both {folders[0]} and {folders[1]}. "
            "Point data.root= at one of them."
        )
    shards = [re.search(r"-(\d+)-of-(\d+)", path.name) for path in paths]
    if numbered := [(int(shard[1]), int(shard[2])) for shard in shards if shard]:
        total = numbered[0][1]
        if len(set(numbered)) != total or len(paths) != total:
            raise UserError(
                f"{paths[0].name} is one of {total} shards, but {folders[0]} has {len(paths)} "
                "files for that split. Download the missing ones, or remove the extra ones."
            )


def _columns(schema: pa.Schema, path: Path) -> tuple[str, str]:
    def holds_images(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    image = next((field.name for field in schema if holds_images(field.type)), None)
    label = next((name for name in _LABEL_COLUMNS if name in schema.names), None)
    if image is None or label is None:
        raise UserError(
            f"{path} needs a column of images and one named label, "
            f"but has {', '.join(schema.names)}."
        )
    return image, label


def _class_names(schema: pa.Schema, label: str) -> list[str] | None:
    try:
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][label]["names"]
        return [str(name) for name in names]
    except (KeyError, TypeError, ValueError):
        return None


def _read_split(paths: list[Path]) -> tuple[Encoded, list, list[str] | None]:
    _check_shards(paths)
    data, offsets, labels, files, names = Scratch(), [0], [], [], None
    for path in paths:
        try:
            with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                image, label = _columns(file.schema_arrow, path)
                names = names or _class_names(file.schema_arrow, label)
                for batch in file.iter_batches(256, columns=[image, label], use_threads=False):
                    for cell in batch[image].to_pylist():
                        blob = (cell["bytes"] if isinstance(cell, dict) else cell) or b""
                        offsets.append(offsets[-1] + len(blob))
                        data.append(blob)
                    labels += batch[label].to_pylist()
                files.append((str(path), file.metadata.num_rows))
        except (pa.ArrowException, OSError) as error:
            raise UserError(
                f"{path} is truncated or is not parquet ({first_line(error)}). Download it again."
            ) from None
    return Encoded(data.seal(), np.array(offsets), files), labels, names


def read(name: str, splits: dict[str, list[Path]]) -> Source:
    if "train" not in splits:
        folder = next(iter(splits.values()))[0].parent
        raise UserError(f"{folder} has no train parquet file.")
    tables = {split: _read_split(paths) for split, paths in sorted(splits.items())}
    _, train_labels, names = tables["train"]
    numbered = all(isinstance(label, int) for label in train_labels)
    values = range(len(names)) if names and numbered else sorted(set(train_labels) - {None})
    number = {value: index for index, value in enumerate(values)}
    parts = {}
    for split, (images, labels, own_names) in tables.items():
        if split != "train" and all(label in (-1, None) for label in labels):
            log.warning("%s has no labels, so it is left out.", splits[split][0])
            continue
        if names and own_names and own_names != names:
            raise UserError(f"{splits[split][0]} names other classes than the train split does.")
        for row, label in enumerate(labels):
            if isinstance(label, list | dict) or label not in number:
                raise UserError(
                    f"{images.describe(row)} has the label {label!r}, "
                    "which is not a class of the training data."
                )
        parts[split] = Part(images, np.array([number[label] for label in labels], np.int64))
    classes = names if names and numbered else [str(value) for value in values]
    fingerprint = hash_files(path for _, paths in sorted(splits.items()) for path in paths)
    return Source(name, classes, fingerprint, **parts)
