"""Any stored image to a square of RGB bytes."""

from typing import IO

import numpy as np
from PIL import Image, ImageOps

from e2am.common.errors import UserError, first_line

Image.init()
# Not all that Pillow knows: for EPS, whatever the file is called, it would run Ghostscript.
_FORMATS: list[str] = [
    f for f in ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF") if f in Image.OPEN
]


class Unreadable(UserError):
    def __init__(self, name: object, error: Exception) -> None:
        self.problem = f"{name} ({getattr(error, 'strerror', None) or first_line(error)})"
        super().__init__(f"cannot read {self.problem}.")


def open_image(file: str | IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise ValueError(f"it is damaged, or not one of {', '.join(_FORMATS)}") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip 16-bit and floating-point greys instead of scaling them.
        values = np.nan_to_num(np.asarray(image, np.float32))
        top = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values * 255 / top).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        # As a viewer shows it: the colours under transparent pixels are arbitrary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def as_shown(image: Image.Image) -> Image.Image:
    """Upright, and in RGB."""
    image.load()
    if image.format == "TIFF" or image.info:  # Where an orientation could be.
        ImageOps.exif_transpose(image, in_place=True)
    return _to_rgb(image)


def to_array(image: Image.Image, size: int) -> np.ndarray:
    """(size, size, 3) uint8: upright, scaled so that the shorter side fits, cut to the centre."""
    image.draft(None, (2 * size, 2 * size))  # A large JPEG decodes much faster at a smaller scale.
    image = as_shown(image)
    if image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR)
    return np.asarray(image)
