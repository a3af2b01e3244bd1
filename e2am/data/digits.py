"""scikit-learn's bundled 8×8 digits: real data that needs no download."""

import hashlib
from importlib.metadata import distribution

import numpy as np

from e2am.common.errors import UserError
from e2am.data.source import DataSettings, Pixels, Source, SourcePart


def read(settings: DataSettings) -> Source:
    if settings.root is not None:
        raise UserError("data=digits comes with scikit-learn and takes no data.root=.")
    # Read from its file, since importing scikit-learn would add over a second to every job.
    path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(path), delimiter=",")
    pixels = np.round(table[:, :-1].reshape(-1, 8, 8) * 255 / 16).astype(np.uint8)
    labels = table[:, -1].astype(np.int64)
    fingerprint = hashlib.sha256(pixels.tobytes() + labels.tobytes()).hexdigest()[:16]
    return Source("digits", list("0123456789"), fingerprint, SourcePart(Pixels(pixels), labels))
