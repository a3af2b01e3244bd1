"""Images with identical pixels, which a split that e2am makes must keep on one side."""

import hashlib
import logging
from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np

from e2am.common import files
from e2am.common.grouping import grouped
from e2am.data import decode
from e2am.data.scratch import cache_folder
from e2am.data.source import Source

log = logging.getLogger(__name__)

# The digest of an image that has not been decoded, or cannot be.
_UNKNOWN = 0
# Decoding fewer images than this needs no explanation.
_MANY_IMAGES = 1000

# By split, its rows among the source's training images.
Sides = dict[str, np.ndarray]


class CopyFinder:
    """Each image is decoded once ever: its digest is cached under the data's fingerprint."""

    def __init__(self, source: Source) -> None:
        self._images, self._labels = source.train.images, source.train.labels
        key = hashlib.sha256(source.fingerprint.encode() + self._labels.tobytes()).hexdigest()[:16]
        self._cache = cache_folder() / "pixels" / f"{key}.bin"
        self._digests = np.full(len(self._labels), _UNKNOWN, np.uint64)
        with suppress(OSError, ValueError):
            self._digests = np.fromfile(self._cache, np.uint64).reshape(len(self._labels))

    def straddling(self, sides: Sides) -> list[list[int]]:
        """The sets of copies that lie on more than one side, the largest first."""
        side_by_row = {int(row): side for side, rows in sides.items() for row in rows}
        rows = sorted(side_by_row)
        self._decode([row for row in rows if self._digests[row] == _UNKNOWN])
        digests = self._digests.tolist()
        by_digest = grouped((row for row in rows if digests[row] != _UNKNOWN), digests.__getitem__)
        groups = (same for same in by_digest.values() if len(set(map(side_by_row.get, same))) > 1)
        return sorted(groups, key=len, reverse=True)

    def reunited(self, sides: Sides) -> Sides:
        """Only copies move, each set to the side that has lost the most images of its class."""
        groups = self.straddling(sides)
        moving = {row for group in groups for row in group}
        kept: dict[str, list[int]] = {side: [] for side in sides}
        lost: dict[int, Counter[str]] = defaultdict(Counter)
        for side, rows in sides.items():
            for row in rows.tolist():
                if row in moving:
                    lost[self._labels[row]][side] += 1
                else:
                    kept[side].append(row)
        for done, group in enumerate(groups):
            # The last sets are needed by any side that would otherwise be left without images.
            empty = [side for side, rows in kept.items() if not rows]
            choices = empty if len(empty) >= len(groups) - done else list(kept)
            side = max(choices, key=lost[self._labels[group[0]]].__getitem__)
            kept[side] += group
            for row in group:
                lost[self._labels[row]][side] -= 1
        return {side: np.array(sorted(rows), np.int64) for side, rows in kept.items()}

    def _decode(self, rows: list[int]) -> None:
        if len(rows) >= _MANY_IMAGES:
            log.info("Looking for copies among %s images, once.", f"{len(rows):,}")
        self._digests[rows] = np.array([self._digest(row) for row in rows], np.uint64)
        if self._digests[rows].any():
            with suppress(OSError):  # Without the cache, the split is the same, only slower.
                files.write_bytes(self._cache, self._digests.tobytes())

    def _digest(self, row: int) -> int:
        """At full size: scaled down as it is decoded, a JPEG differs from the PNG made of it."""
        try:
            with self._images.open(row) as image:
                shown = decode.as_shown(image)
                digest = hashlib.sha256(str(shown.size).encode())
                digest.update(shown.tobytes())
        except MemoryError:
            raise
        except Exception:  # It is named, or skipped, with the other unreadable images.
            return _UNKNOWN
        return int.from_bytes(digest.digest()[:8], "big")
