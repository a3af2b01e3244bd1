"""The images that a run uses: split, subset and numbered in one sequence."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from e2am.common.errors import UserError, unknown
from e2am.data import decode, digits, folder, hub, standard
from e2am.data.copies import CopyFinder
from e2am.data.source import UNLABELLED, DataSettings, Images, Source, SourcePart, split_otherwise

log = logging.getLogger(__name__)

READERS: dict[str, Callable[[DataSettings], Source]] = {
    **dict.fromkeys(standard.STANDARDS, standard.read),
    "digits": digits.read,
    "folder": folder.read,
    "hub": hub.read,
}
# Of a data set that comes without a test split.
TEST_FRACTION = 0.2
# The user's data, as against the standard data sets.
USER_DATA = ("folder", "hub")

# By name, where a split's images are, and their rows in a stratified order.
_Splits = dict[str, tuple[SourcePart, np.ndarray]]


@dataclass
class Dataset:
    """Training images come first, then validation, then test."""

    name: str
    classes: list[str]
    fingerprint: str
    image_size: int
    images: list[Images]
    rows: np.ndarray
    labels: np.ndarray
    train: range
    val: range
    test: range
    known_digests: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> np.ndarray:
        """Decodes one image from its source."""
        images = self.images[bisect_right((self.val.start, self.test.start), index)]
        return _decode(images, int(self.rows[index]), self.image_size)

    def digests(self) -> np.ndarray:
        """A hash of each image's pixels. It decodes them all once, and names the unreadable."""
        if self.known_digests is None:
            spans = zip(self.images, (self.train, self.val, self.test), strict=True)
            scans = [_scan(images, self.rows[span], self.image_size) for images, span in spans]
            if problems := [problem for _, bad in scans for problem in bad.values()]:
                raise UserError(
                    f"cannot read {_listed(problems)}. data.skip_unreadable=true skips such images."
                )
            self.known_digests = np.array([d for good, _ in scans for d in good.values()])
        return self.known_digests

    def describe(self) -> dict[str, Any]:
        return {
            "fingerprint": self.fingerprint,
            "classes": len(self.classes),
            "train_images": len(self.train),
            "val_images": len(self.val),
            "test_images": len(self.test),
        }


def _decode(images: Images, row: int, size: int) -> np.ndarray:
    try:
        with images.open(row) as image:
            return decode.to_array(image, size)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise nearly every type.
        raise decode.Unreadable(images.describe(row), error) from None


def _scan(images: Images, rows: Iterable[int], size: int) -> tuple[dict[int, int], dict[int, str]]:
    """By row, the hashes of the readable images, and the problems of the others."""
    digests, problems = {}, {}
    for row in map(int, rows):
        try:
            digests[row] = hash(_decode(images, row, size).tobytes())
        except decode.Unreadable as error:
            problems[row] = error.problem
    return digests, problems


def _listed(problems: list[str]) -> str:
    listed = "; ".join([*problems[:10], "and more"] if len(problems) > 10 else problems)
    return f"{len(problems)} images: {listed}" if len(problems) > 1 else listed


def _ordered(part: SourcePart, settings: DataSettings) -> np.ndarray:
    """The rows to use, in a stratified order."""
    rows = np.flatnonzero(part.labels != UNLABELLED)
    if settings.skip_unreadable:
        part.digests, bad = _scan(part.images, rows, settings.image_size)
        rows = np.array(list(part.digests), np.int64)
        if bad:
            log.warning("skipping %s.", _listed(list(bad.values())))
    return rows[stratified_order(part.labels[rows])]


def stratified_order(labels: np.ndarray) -> np.ndarray:
    """A shuffle in which every prefix has the classes in proportion. No seed changes it."""
    # RandomState's stream is frozen for good; Generator's may change between NumPy releases.
    shuffled = np.random.RandomState(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    counts = np.bincount(labels)
    rank = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return by_class[np.argsort((rank + 0.5) / np.repeat(counts, counts), kind="stable")]


def _split(source: Source, settings: DataSettings) -> _Splits:
    rest = _ordered(source.train, settings)
    chosen = {}
    for name, fraction in (("test", TEST_FRACTION), ("val", settings.val_fraction)):
        part = getattr(source, name)
        if part is None:
            held = max(1, round(fraction * len(rest)))
            chosen[name], rest = (source.train, rest[:held]), rest[held:]
        else:
            chosen[name] = part, _ordered(part, settings)
    # Ordered afresh, because only the prefixes of an order are in proportion.
    rest = rest[stratified_order(source.train.labels[rest])]
    return {"train": (source.train, rest), "val": chosen["val"], "test": chosen["test"]}


def _limits(settings: DataSettings) -> dict[str, int | None]:
    val_limit = settings.val_limit
    if val_limit is None and settings.train_limit is not None:
        # Validating on thousands of images would swamp a short run's cost.
        val_limit = max(settings.train_limit // 5, 100)
    return {"train": settings.train_limit, "val": val_limit, "test": settings.test_limit}


def _keep_copies_together(
    source: Source, splits: _Splits, limits: dict[str, int | None], as_in: str | None
) -> tuple[_Splits, str]:
    """With the fingerprint. Both stay as they are unless the images in use have copies apart."""
    sides = {name: rows for name, (part, rows) in splits.items() if part is source.train}
    if len(sides) == 1 or as_in == source.fingerprint:
        return splits, source.fingerprint
    finder, regrouped = CopyFinder(source), split_otherwise(source.fingerprint, "copies together")
    in_use = {name: rows[: limits[name]] for name, rows in sides.items()}
    if as_in != regrouped and not finder.straddling(in_use):
        return splits, source.fingerprint
    moved = {
        name: (source.train, rows[stratified_order(source.train.labels[rows])])
        for name, rows in finder.reunited(sides).items()
    }
    return splits | moved, regrouped


def open_dataset(settings: DataSettings, as_in: str | None = None) -> Dataset:
    """`as_in` is a run's fingerprint. If these are its images, they are split as they were then."""
    if settings.name not in READERS:
        raise unknown("data set", settings.name, READERS)
    try:
        source = READERS[settings.name](settings)
    except OSError as error:
        raise UserError(f"cannot read {error.filename} ({error.strerror}).") from None
    splits, limits, fingerprint = _split(source, settings), _limits(settings), source.fingerprint
    if settings.name in USER_DATA:
        splits, fingerprint = _keep_copies_together(source, splits, limits, as_in)
    images, rows, labels, digests, spans, start = [], [], [], [], {}, 0
    for name, (part, order) in splits.items():
        kept = np.sort(order[: limits[name]])
        if not len(kept):
            counted_once = "" if fingerprint == source.fingerprint else " that are not copies"
            raise UserError(
                f"{source.name} has too few images{counted_once}: none is left for {name}."
            )
        images.append(part.images)
        rows.append(kept)
        labels.append(part.labels[kept])
        digests += [part.digests[row] for row in kept] if part.digests else []
        spans[name] = range(start, start := start + len(kept))
    return Dataset(
        source.name,
        source.classes,
        fingerprint,
        settings.image_size,
        images,
        np.concatenate(rows),
        np.concatenate(labels),
        known_digests=np.array(digests) if digests else None,
        **spans,
    )
