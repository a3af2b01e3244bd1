"""Tiny ImageNet as its zip file unpacks: validation labels are in a list, and test has none."""

from collections import defaultdict
from pathlib import Path

from e2am.common import text_files
from e2am.data import folder
from e2am.data.source import Source

_LABELS = "val/val_annotations.txt"


def read(root: Path) -> Source | None:
    listing = next(
        (path for path in (root / _LABELS, *root.glob(f"*/{_LABELS}")) if path.is_file()), None
    )
    if listing is None:
        return None
    val = defaultdict(list)
    for line in text_files.decode(listing.read_bytes()).splitlines():
        if len(fields := line.split()) > 1:
            val[fields[1]].append(str(listing.parent / "images" / Path(fields[0]).name))
    splits = {"train": folder.classes_in(listing.parent.parent / "train"), "test": dict(val)}
    return folder.from_classes("tiny_imagenet", splits)
