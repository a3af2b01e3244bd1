"""Any stored image to a square of RGB bytes."""

import numpy as np
from PIL import Image, ImageOps


def to_array(image: Image.Image, size: int) -> np.ndarray:
    """(size, size, 3) uint8: scaled so that the shorter side fits, then cut to the centre."""
    image = image.convert("RGB")
    if image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR)
    return np.asarray(image)
