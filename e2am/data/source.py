"""What a reader takes and what it gives."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Protocol

import numpy as np
from PIL import Image
from pydantic import Field

from e2am.common.errors import UserError
from e2am.common.paths import expand
from e2am.common.settings import Count, Positive, Settings, Whole

UNLABELLED = -1
Border = Literal["black", "reflect"]


@dataclass
class DataSettings(Settings):
    name: str
    root: str | None
    title: str | None
    skip_unreadable: bool
    image_size: Annotated[Count, Field(le=4096)]
    val_fraction: Annotated[Positive, Field(lt=1)]
    train_limit: Count | None
    val_limit: Count | None
    test_limit: Count | None
    crop_padding: Whole
    flip: bool
    mean: tuple[float, float, float]
    std: tuple[Positive, Positive, Positive]
    workers: Annotated[Whole, Field(le=256)] | None
    label_column: str | None = None
    repo: str | None = None
    subset: str | None = None
    revision: str | None = None
    crop_border: Border = "black"

    def __post_init__(self) -> None:
        if self.crop_padding >= self.image_size:
            raise ValueError("crop_padding should be less than image_size")
        if self.name != "hub" and (self.repo or self.subset or self.revision):
            raise ValueError("repo, subset and revision are for data=hub")

    def existing_root(self) -> Path:
        path = expand(self.root or "")
        if not self.root or not path.exists():
            raise UserError(f"data.root={self.root} does not exist.")
        return path


class Images(Protocol):
    """Images as their source stores them."""

    def open(self, index: int) -> Image.Image: ...

    def describe(self, index: int) -> str:
        """Where a user would find this image."""


@dataclass
class Pixels:
    """Images stored without compression, as (images, height, width[, 3]) uint8."""

    array: np.ndarray

    def open(self, index: int) -> Image.Image:
        return Image.fromarray(self.array[index])

    def describe(self, index: int) -> str:
        return f"image {index}"


@dataclass
class SourcePart:
    images: Images
    # UNLABELLED for an image that is to be left out.
    labels: np.ndarray
    # By row, a hash of the pixels, if the images have already been decoded once.
    digests: dict[int, int] | None = None


@dataclass
class Source:
    """A data set as it was found. Missing splits are later held out of `train`."""

    name: str
    classes: list[str]
    fingerprint: str
    train: SourcePart
    test: SourcePart | None = None
    val: SourcePart | None = None

    def __post_init__(self) -> None:
        # As with ImageNet: a lone held-out split is the one that results are quoted on.
        if self.test is None:
            self.test, self.val = self.val, None


def split_otherwise(fingerprint: str, how: str) -> str:
    """The same files in other splits are other data, and their runs must never be pooled."""
    return hashlib.sha256(f"{fingerprint} {how}".encode()).hexdigest()[:16]


def hash_files(paths: Iterable[Path]) -> str:
    """A fingerprint of the contents alone, so that moving the files changes nothing."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()[:16]
