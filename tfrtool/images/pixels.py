"""Turns image files and arrays of pixels into Pillow's images."""

from __future__ import annotations

import io
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.errors import UsageError
from tfrtool.extras import install_command
from tfrtool.types.codecs import decode_item
from tfrtool.types.feature_type import FeatureType

EXIF_ORIENTATION = 0x0112  # The number of the tag.


def pillow() -> Any:
    """Import and return Pillow's `Image` module, or raise `UsageError` with the command that installs it."""
    try:
        from PIL import Image
    except ModuleNotFoundError:
        raise UsageError(f"images need Pillow; run `{install_command('images')}`") from None
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Pillow still rejects twice the warning size.
    warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Damaged EXIF tags don't harm the pixels.
    return Image


def orientation(data: bytes) -> int:
    """An image file's EXIF orientation, where 1 is upright. Like viewers, this ignores a tag that is damaged."""
    # Pillow would decode a whole PNG file to look for the tag.
    if (format_ := image_format(data)) in ("JPEG", "WebP") or (format_ == "PNG" and b"eXIf" in data):
        with suppress(Exception), pillow().open(io.BytesIO(data)) as image:  # Pillow raises all sorts.
            return int(image.getexif().get(EXIF_ORIENTATION, 1))
    return 1


def _stretched(pixels: Any) -> Any:
    """Scale pixels, such as depths, so that the least is black and the greatest is white."""
    pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
    return ((pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))).astype(np.uint8)


def pillow_image(item: Any, type_: FeatureType | None) -> Any:
    """A Pillow image of an image file's bytes, or of an array of pixels."""
    if isinstance(item, bytes) and type_ and type_.dtype == "float32":  # The file's pixels are the floats' bytes.
        item = decode_item(item, type_)
    if isinstance(item, bytes):
        image = pillow().open(io.BytesIO(item))
        if not image.mode.startswith(("I", "F")):  # Pillow would clip these modes' values at 255.
            return image
        item = np.asarray(image)
    pixels = item if item.dtype == np.uint8 else _stretched(item)
    return pillow().fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)
