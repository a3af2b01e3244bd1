"""CIFAR's official python and binary batches, unpacked or as .tar.gz."""

import hashlib
import io
import pickle
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from e2am.common.errors import UserError, first_line
from e2am.data.source import Pixels, Source, SourcePart

IMAGE_BYTES = 3 * 32 * 32
# The largest official file, CIFAR-100's training batch, has 155 MB.
MAX_BATCH_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Layout:
    train: tuple[str, ...]
    test: str
    label_key: str
    label_bytes: int
    classes: int

    def has(self, file_name: str) -> bool:
        return file_name.removesuffix(".bin") in (*self.train, self.test)


LAYOUTS = {
    "cifar10": Layout(tuple(f"data_batch_{n}" for n in range(1, 6)), "test_batch", "labels", 1, 10),
    "cifar100": Layout(("train",), "test", "fine_labels", 2, 100),
}


class _ArraysOnly(pickle.Unpickler):
    """A pickle can name any function to call. These batches need only what rebuilds an array."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),
            ("_codecs", "encode"),
        }
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in allowed:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which e2am refuses")
        return super().find_class(module, name)


def _too_large(name: str) -> UserError:
    return UserError(f"{name} is over {MAX_BATCH_BYTES >> 20} MiB, so it is no CIFAR batch.")


def _from_archive(path: Path, layout: Layout) -> dict[str, bytes]:
    blobs = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if member.isfile() and layout.has(name):
                    if member.size > MAX_BATCH_BYTES:
                        raise _too_large(name)
                    blobs[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
            # Reading to the end makes gzip check its checksum.
            while archive.fileobj.read(2**20):
                pass
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise UserError(
            f"{path} is truncated or is not a .tar.gz ({first_line(error)}). Download it again."
        ) from None
    return blobs


def find(root: Path, layout: Layout) -> dict[str, bytes]:
    """The batches' contents by file name, from `root`, a folder just below it, or an archive."""
    if root.is_file():
        return _from_archive(root, layout)
    for folder in [root, *sorted(path for path in root.glob("*") if path.is_dir())]:
        if paths := [p for p in folder.glob("*") if layout.has(p.name) and p.is_file()]:
            for path in paths:
                if path.stat().st_size > MAX_BATCH_BYTES:
                    raise _too_large(str(path))
            return {path.name: path.read_bytes() for path in paths}
    for path in sorted(root.glob(f"cifar-{layout.classes}-*")):
        if path.is_file() and path.name.endswith((".tar.gz", ".tgz", ".tar")):
            return _from_archive(path, layout)
    return {}


def _parse(blob: bytes, binary: bool, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    if binary:
        if len(blob) % (layout.label_bytes + IMAGE_BYTES):
            raise ValueError("it ends in the middle of an image")
        rows = np.frombuffer(blob, np.uint8).reshape(-1, layout.label_bytes + IMAGE_BYTES)
        pixels, labels = rows[:, layout.label_bytes :], rows[:, layout.label_bytes - 1]
    else:
        batch = _ArraysOnly(io.BytesIO(blob), encoding="latin1").load()
        batch = {k.decode() if isinstance(k, bytes) else k: v for k, v in batch.items()}
        pixels, labels = batch["data"], np.array(batch[layout.label_key])
    if pixels.dtype != np.uint8 or pixels.shape != (len(labels), IMAGE_BYTES) or not len(labels):
        raise ValueError("it holds no 32×32 images")
    if labels.min() < 0 or labels.max() >= layout.classes:
        raise ValueError(f"its labels are not 0 to {layout.classes - 1}")
    return pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels.astype(np.int64)


def read(name: str, blobs: dict[str, bytes], root: Path) -> Source:
    layout = LAYOUTS[name]
    suffix = ".bin" if all(file.endswith(".bin") for file in blobs) else ""
    batches = {}
    for file in (stem + suffix for stem in (*layout.train, layout.test)):
        if file not in blobs:
            raise UserError(f"{file} is missing from {root}.")
        try:
            batches[file] = _parse(blobs.pop(file), bool(suffix), layout)
        except Exception as error:
            raise UserError(
                f"{file} in {root} is truncated or is no {name} batch ({first_line(error)})."
            ) from None
    *train, test = batches.values()
    counts = {file: len(labels) for file, (_, labels) in list(batches.items())[:-1]}
    if len(set(counts.values())) > 1:
        short = min(counts, key=counts.__getitem__)
        raise UserError(f"{short} in {root} is truncated: it has only {counts[short]} images.")
    parts, digest = [], hashlib.sha256()
    for group in (train, [test]):
        pixels, labels = (np.concatenate(arrays) for arrays in zip(*group, strict=True))
        pixels = np.ascontiguousarray(pixels)
        digest.update(pixels.data)
        digest.update(labels.data)
        parts.append(SourcePart(Pixels(pixels), labels))
    classes = [str(number) for number in range(layout.classes)]
    return Source(name, classes, digest.hexdigest()[:16], *parts)
