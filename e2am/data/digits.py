"""scikit-learn's bundled 8×8 digits: real data that needs no download."""

import hashlib

import numpy as np

from e2am.data.source import DataSettings, Part, Pixels, Source
from e2am.errors import UserError


def read(settings: DataSettings) -> Source:
    if settings.root is not None:
        raise UserError("data=digits comes with scikit-learn and takes no data.root=.")
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images * 255 / 16).astype(np.uint8)
    labels = digits.target.astype(np.int64)
    fingerprint = hashlib.sha256(pixels.tobytes() + labels.tobytes()).hexdigest()[:16]
    return Source("digits", list("0123456789"), fingerprint, Part(Pixels(pixels), labels))
