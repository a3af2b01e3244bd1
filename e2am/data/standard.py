"""The standard data sets: where each comes from, and the check that a copy really is it."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from e2am.common import text_files
from e2am.common.errors import UserError
from e2am.data import cifar_batches, folder, hub, naming, parquet
from e2am.data.source import UNLABELLED, DataSettings, Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Standard:
    repo_id: str
    files: dict[str, str]
    classes: int
    first_class: str
    side: int
    train_images: int
    test_images: int


_TINY_LABELS = "val/val_annotations.txt"
CIFAR10_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
STANDARDS = {
    "cifar10": Standard(
        "uoft-cs/cifar10",
        {split: f"plain_text/{split}-00000-of-00001.parquet" for split in ("train", "test")},
        classes=10,
        first_class="airplane",
        side=32,
        train_images=50_000,
        test_images=10_000,
    ),
    "cifar100": Standard(
        "uoft-cs/cifar100",
        {split: f"cifar100/{split}-00000-of-00001.parquet" for split in ("train", "test")},
        classes=100,
        first_class="apple",
        side=32,
        train_images=50_000,
        test_images=10_000,
    ),
    "tiny_imagenet": Standard(
        "zh-plus/tiny-imagenet",
        {
            "train": "data/train-00000-of-00001-1359597a978bc4fa.parquet",
            "test": "data/valid-00000-of-00001-70d52db3c749a935.parquet",
        },
        classes=200,
        first_class="n01443537",
        side=64,
        train_images=100_000,
        test_images=10_000,
    ),
}


def read(settings: DataSettings) -> Source:
    name, standard = settings.name, STANDARDS[settings.name]
    if settings.label_column:
        raise UserError(f"for other labels of {name}, use data=hub data.repo={standard.repo_id}")
    if settings.root is None:
        source = parquet.read(name, hub.download(standard.repo_id, standard.files), fixed=True)
    else:
        source = _read_copy(name, settings.existing_root())
    _check_identity(source, standard, settings.root or standard.repo_id)
    if name == "cifar10" and naming.are_numbers(source.classes):
        source.classes = list(CIFAR10_CLASSES)
    return source


def _read_copy(name: str, root: Path) -> Source:
    if splits := parquet.find(root):
        return parquet.read(name, splits, fixed=True)
    if name == "tiny_imagenet":
        forms = "the unpacked official zip file"
        for listing in (root / _TINY_LABELS, *root.glob(f"*/{_TINY_LABELS}")):
            if listing.is_file():
                return _read_tiny_imagenet(listing)
    else:
        forms = "the official python or binary batches, unpacked or as .tar.gz"
        if blobs := cifar_batches.find(root, cifar_batches.LAYOUTS[name]):
            return cifar_batches.read(name, blobs, root)
    raise UserError(
        f"found no {name} in {root}. data.root= takes the Hub's parquet files, or {forms}. "
        "For your own images, add data=folder."
    )


def _read_tiny_imagenet(listing: Path) -> Source:
    """As its zip file unpacks: validation labels are in a list, and test has none."""
    val = defaultdict(list)
    for line in text_files.decode(listing.read_bytes()).splitlines():
        if len(fields := line.split()) > 1:
            val[fields[1]].append(str(listing.parent / "images" / Path(fields[0]).name))
    splits = {"train": folder.classes_in(listing.parent.parent / "train"), "test": dict(val)}
    return folder.from_classes("tiny_imagenet", splits)


def _check_identity(source: Source, standard: Standard, where: str) -> None:
    """Refuse another data set or a cut copy. Rename one that only has the same shape."""

    def refuse(reason: str) -> UserError:
        return UserError(f"{where} is not all of {source.name}: {reason}.")

    if source.test is None:
        raise refuse("it has no test split")
    if UNLABELLED in source.train.labels or UNLABELLED in source.test.labels:
        raise refuse("some images have the label -1, or none")
    if len(source.classes) != standard.classes:
        raise refuse(f"it has {len(source.classes)} classes, not {standard.classes}")
    if source.classes[0].lower() not in ("0", standard.first_class):
        raise refuse(f"its first class is '{source.classes[0]}', not '{standard.first_class}'")
    try:
        with source.train.images.open(0) as image:
            width, height = image.size
    except (OSError, IndexError, ValueError):
        raise refuse("its first image cannot be read") from None
    if (width, height) != (standard.side, standard.side):
        raise refuse(f"its images are {width}×{height}, not {standard.side}×{standard.side}")
    train, test = len(source.train.labels), len(source.test.labels)
    counts = f"{train:,} training and {test:,} test images"
    if (train == standard.train_images) != (test == standard.test_images):
        raise refuse(f"one split is truncated, leaving {counts}")
    per_class = np.bincount(source.train.labels, minlength=standard.classes)
    if (per_class != standard.train_images // standard.classes).any():
        log.warning(
            "%s (%s) is not the official %s, so its rows say %s_unofficial.",
            *(where, counts, source.name, source.name),
        )
        source.name += "_unofficial"
