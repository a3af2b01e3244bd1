"""Whether a loader holds the training data, the validation data or other data."""

import hashlib
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch.utils import data

# A split's first PROBED items are looked for among the first REMEMBERED of the training data.
PROBED, REMEMBERED = 8, 128
# After the fit, a random sample of each is compared too: so many items, or as many as take so long.
SAMPLED, SAMPLING_SEC = 4096, 2.0
# Of the matches that a part of the training data would have, it must show this share, and two.
_MIN_SHARE_OF_MATCHES = 0.6
# These draw from all of a data set, however many items they draw.
_WHOLE_SAMPLERS = (data.RandomSampler, data.WeightedRandomSampler, data.DistributedSampler)


class Fingerprint(BaseModel):
    """A split's length and the digests of its first items. It has none if they tell nothing."""

    size: int | None = None
    items: list[str] = []
    sample: list[str] = []

    def is_part_of(self, other: "Fingerprint") -> bool:
        fits = (self.size or 0) <= (other.size or 0)
        begins_alike = bool(self.items) and set(self.items[:PROBED]) <= set(other.items)
        known = set(other.sample)
        matches = sum(digest in known for digest in self.sample)
        expected = len(self.sample) * len(other.sample) / (other.size or 1)
        return fits and (begins_alike or matches >= max(2, _MIN_SHARE_OF_MATCHES * expected))

    def is_same_as(self, other: "Fingerprint") -> bool:
        ours, theirs = self.items[:PROBED], other.items[:PROBED]
        return bool(ours) and (self.size, ours) == (other.size, theirs)


class Split:
    """The examples that a loader draws: those of `source` at `indices`, or all if that is None."""

    def __init__(self, loader: Any, digests: int = PROBED) -> None:
        self._digests = digests
        self.source: Any = getattr(loader, "dataset", loader)
        self.indices: list[int] | None = None
        sampler = _sampler(loader)
        if isinstance(sampler, data.SubsetRandomSampler | list | range):
            self.indices = np.asarray(getattr(sampler, "indices", sampler)).tolist()
        elif not _draws_all(sampler, self.source):
            self.source = sampler
        # Accelerate wraps a stream to share it among ranks.
        if type(self.source).__name__ == "IterableDatasetShard":
            self.source = self.source.dataset
        while isinstance(self.source, data.Subset):
            inner = np.asarray(self.source.indices)
            self.indices = (inner if self.indices is None else inner[self.indices]).tolist()
            self.source = self.source.dataset
        # A stream would be used up by reading it, and a sampler has no examples.
        self._indexable = isinstance(loader, data.DataLoader) and self.source is not sampler
        self._indexable &= not isinstance(self.source, data.IterableDataset)
        self.size = _length(self.source if self.indices is None else self.indices)

    def is_part_of(self, other: "Split") -> bool:
        """By identity. One item, such as a graph with a mask for each split, may hold them all."""
        if self.source is not other.source or self.size == 1:
            return False
        if other.indices is None:
            return True
        return self.indices is not None and set(self.indices) <= set(other.indices)

    def is_same_as(self, other: "Split") -> bool:
        return self.size == other.size and self.is_part_of(other)

    @property
    def is_plain(self) -> bool:
        """Reading it runs none of the user's code, which may draw on a generator of its own."""
        is_table = hasattr(self.source, "column_names")
        return is_table or isinstance(self.source, list | tuple | data.TensorDataset)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        if not (self._indexable and self.size):
            return Fingerprint()
        indices = range(self.size) if self.indices is None else self.indices
        try:
            with _random_streams_kept():
                items = [_digest(self.source, index) for index in indices[: self._digests]]
        except Exception:  # A data set is the user's code, and may hold anything.
            return Fingerprint()
        # Items that are made up as they are read all come out alike, in every split.
        return Fingerprint(size=self.size, items=items if len(set(items)) > 1 else [])

    @cached_property
    def sampled_fingerprint(self) -> Fingerprint:
        """It finds a shuffled copy too, and takes too long for use within a fit."""
        if not (self.fingerprint.items and self.size):
            return self.fingerprint
        indices = range(self.size) if self.indices is None else self.indices
        chosen = random.Random(self._digests).sample(indices, min(self.size, SAMPLED))
        sample, deadline = [], time.monotonic() + SAMPLING_SEC
        with suppress(Exception), _random_streams_kept():
            for index in takewhile(lambda _: time.monotonic() < deadline, chosen):
                sample.append(_digest(self.source, index))
        return self.fingerprint.model_copy(update={"sample": sample})


def _sampler(loader: Any) -> Any:
    if not isinstance(loader, data.DataLoader):
        return None
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    # Under several ranks, Lightning puts the user's sampler inside one that does not say what it
    # draws. Its `dataset` is then no longer the loader's.
    wraps = isinstance(sampler, data.DistributedSampler) and sampler.dataset is not loader.dataset
    return sampler.dataset if wraps else sampler  # type: ignore[union-attr]


def _draws_all(sampler: Any, dataset: Any) -> bool:
    if sampler is None or isinstance(dataset, data.IterableDataset):
        return True
    return isinstance(sampler, _WHOLE_SAMPLERS) or _length(sampler) == _length(dataset)


def _length(collection: Any) -> int | None:
    try:
        return len(collection)
    except (TypeError, NotImplementedError):
        return None


@contextmanager
def _random_streams_kept() -> Iterator[None]:
    pythons, numpys = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        try:
            yield
        finally:
            random.setstate(pythons)
            np.random.set_state(numpys)


def _digest(dataset: Any, index: int) -> str:
    """With the same random numbers each time, so that an augmented item is recognised."""
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    return hashlib.sha256(b"\0".join(_as_bytes(dataset[index]))).hexdigest()[:12]


def _as_bytes(item: Any) -> Iterator[bytes]:
    if isinstance(item, torch.Tensor):
        yield item.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
    elif isinstance(item, str | bytes | int | float | None):
        yield repr(item).encode()
    elif isinstance(item, Mapping | Sequence):
        parts = [item[key] for key in sorted(item)] if isinstance(item, Mapping) else item
        for part in parts:
            yield from _as_bytes(part)
    elif (array := np.asarray(item)).dtype != object:
        yield array.tobytes()
    else:
        raise TypeError(f"no digest of {type(item).__name__}")


def weights_digest(model: torch.nn.Module) -> str:
    """Of the start of each trained tensor. It tells a model from others in another process."""
    starts = [w.flatten()[:16].float() for w in model.parameters() if w.requires_grad]
    return hashlib.sha256(b"".join(_as_bytes(starts))).hexdigest()[:12]
