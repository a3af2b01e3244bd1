"""The user's images: a folder for each class, a table of labels, or parquet files."""

import hashlib
import logging
import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from e2am.common.errors import UserError
from e2am.data import decode, label_tables, naming, parquet
from e2am.data.source import DataSettings, Source, SourcePart

log = logging.getLogger(__name__)

# With some that Pillow cannot read, so that those are named rather than passed over.
_SUFFIXES = {"jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif"}
_SUFFIXES |= {"ppm", "pgm", "pbm", "pnm", "heic", "heif", "jxl"}
_SYSTEM = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
_SYSTEM |= {"system volume information"}

Classes = dict[str, list[str]]


@dataclass
class Files:
    paths: list[str]

    def open(self, index: int) -> Image.Image:
        return decode.open_image(self.paths[index])

    def describe(self, index: int) -> str:
        return self.paths[index]


def _plain(name: str) -> str:
    """macOS stores an accent apart from its letter, and other systems do not."""
    return unicodedata.normalize("NFC", name)


def _entries(folder: str | Path) -> tuple[list[os.DirEntry], list[str]]:
    """The visible folders and the images directly in `folder`, in one order on every system."""
    with os.scandir(folder) as scan:
        visible = [e for e in scan if e.name[0] != "." and e.name.lower() not in _SYSTEM]
    visible.sort(key=lambda entry: _plain(entry.name))
    images = (e for e in visible if e.name.rpartition(".")[2].lower() in _SUFFIXES)
    return [e for e in visible if e.is_dir()], [e.path for e in images if not e.is_dir()]


def images_under(folder: str | Path, above: tuple[str, ...] = ()) -> list[str]:
    real = os.path.realpath(folder)
    if real in above:  # A link to one of its parents.
        return []
    folders, images = _entries(folder)
    return images + [path for inner in folders for path in images_under(inner.path, (*above, real))]


def classes_in(folder: str | Path) -> Classes:
    folders, loose = _entries(folder)
    classes = {
        _plain(entry.name): paths for entry in folders if (paths := images_under(entry.path))
    }
    if loose:
        log.warning("%s is in no class folder, so it is left out (%d such).", loose[0], len(loose))
    return classes


def _find_splits(root: Path) -> dict[str, Classes]:
    folders, loose = _entries(root)
    filled = [entry for entry in folders if images_under(entry.path)]
    named = [(split, entry.path) for entry in filled if (split := naming.split_named(entry.name))]
    splits, others = dict(named), [e.path for e in filled if not naming.split_named(e.name)]
    inner = _entries(splits["train"])[0] if "train" in splits else []
    nested = any(images_under(entry.path, (os.path.realpath(splits["train"]),)) for entry in inner)
    # A class may be called "train" too: then it has others beside it, and no "test".
    if nested and (len(splits) > 1 or not others):
        if twice := [path for split, path in named if splits[split] != path]:
            raise UserError(f"{twice[0]} and another folder beside it look like the same split.")
        for path in others:
            log.warning("%s is no train, val or test folder, so it is left out.", path)
        return {split: classes for split, path in splits.items() if (classes := classes_in(path))}
    if "train" in splits and len(splits) > 1 and not others:
        raise UserError(f"{splits['train']} needs a folder of images for each class.")
    if len(filled) == 1 and not loose and _entries(filled[0].path)[0]:
        return _find_splits(Path(filled[0].path))  # The folder that an archive unpacks into.
    if nested or _share_subfolders(filled):
        log.warning("the classes are the folders directly in %s, not those inside them.", root)
    return {"train": classes_in(root)}


def _share_subfolders(folders: list[os.DirEntry]) -> bool:
    """As splits with unusual names would."""
    names = [{inner.name for inner in _entries(folder.path)[0]} for folder in folders]
    return bool(names) and len(set.intersection(*names)) > 1


def _as_stated(classes: Classes, stated: dict[str, str]) -> dict[str, Classes]:
    """An image whose split is not stated is for training."""
    splits: dict[str, Classes] = {}
    for label, paths in classes.items():
        for path in paths:
            splits.setdefault(stated.get(path, "train"), {}).setdefault(label, []).append(path)
    return splits


def from_classes(name: str, splits: dict[str, Classes]) -> Source:
    names = sorted(splits["train"])
    number = {label: index for index, label in enumerate(names)}
    parts, digest = {}, hashlib.sha256()
    for split, classes in sorted(splits.items()):
        if strays := sorted(classes.keys() - number.keys()):
            raise UserError(
                f"{classes[strays[0]][0]} is of class '{strays[0]}', which train lacks."
            )
        paths = [path for label in sorted(classes) for path in classes[label]]
        labels = [number[label] for label in sorted(classes) for _ in classes[label]]
        parts[split] = SourcePart(Files(paths), np.array(labels, np.int64))
        digest.update(f"{split}{labels}".encode())
        for path in paths:
            try:
                digest.update(Path(path).read_bytes())
            except OSError:  # Named, or skipped, with the other unreadable images.
                digest.update(b"unreadable")
    return Source(name, names, digest.hexdigest()[:16], **parts)


def read(settings: DataSettings) -> Source:
    if settings.root is None:
        raise UserError("data=folder needs data.root=, with a folder of images for each class.")
    root, name = settings.existing_root(), settings.title or "folder"
    images = images_under(root) if root.is_dir() else []
    in_folders = _has_class_folders(root, images)
    try:
        splits = label_tables.read(root, images, in_folders, settings) if images else {}
    except label_tables.NoLabels as error:
        if settings.label_column or not in_folders:
            if tables := parquet.find(root):  # The images only illustrate them.
                return parquet.read(name, tables, settings.label_column)
            raise
        log.warning("%s The folders are taken as the classes.", error)
        splits = {}
    if splits and len(splits.get("train", {})) < 2:
        raise UserError(f"the tables in {root} label fewer than two classes of training images.")
    if images and not splits:
        splits = _find_splits(root)
        if list(splits) == ["train"] and (stated := label_tables.read_splits(root, images)):
            splits = _as_stated(splits["train"], stated)
            if len(splits.get("train", {})) < 2:
                raise UserError(f"the tables in {root} leave fewer than two classes for training.")
    classes = len(splits.get("train", {}))
    if classes > 1:
        return from_classes(name, splits)
    if tables := parquet.find(root):
        return parquet.read(name, tables, settings.label_column)
    if root.is_dir() and (other := next(filter(_is_packed, root.rglob("*")), None)) and not images:
        cure = "Save it with to_parquet()." if other.suffix == ".arrow" else "Unpack it."
        raise UserError(f"{root} has no images or parquet files, but it has {other.name}. {cure}")
    raise UserError(
        f"found {classes or 'no'} class of images in {root}. It needs a folder of images for each "
        "of two classes or more, or a metadata.csv with file_name and label, or parquet files."
    )


def _has_class_folders(root: Path, images: list[str]) -> bool:
    folders = set(map(Path, set(map(os.path.dirname, images)))) - {root}
    plain = sum(not naming.split_named(folder.name) for folder in folders)
    # One of two classes may be called `train` or `test_tube`.
    return plain > 1 or (plain == 1 and len(folders) == 2)


def _is_packed(path: Path) -> bool:
    return path.suffix in (".arrow", ".zip", ".tar", ".gz", ".tgz")
