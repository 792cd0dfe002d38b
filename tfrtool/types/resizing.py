"""Decodes a region of an image file, and resizes it. The filter is bilinear, and averages pixels when it shrinks."""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.types.codecs import decode_item, image_libraries
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.image_layout import Size, jpeg_has_end

Region = tuple[float, float, float, float]  # The left, top, right and bottom edges, in pixels.


def decode_resized(data: bytes, type_: FeatureType, region_of: Callable[[Size], Region]) -> Any:
    """A region of an image file, in the type's dtype and shape. Raises a ValueError as `decode_item` does.

    `region_of` chooses the region, given the image's width and height. The libraries release the GIL.
    """
    shape = type_.item_shape
    height, width, channels = (int(size or 1) for size in (*shape, 1)[:3])
    if type_.dtype == "uint8" and channels in (1, 3) and image_format(data) == "JPEG" and jpeg_has_end(data):
        pixels = _from_jpeg(data, "RGB" if channels == 3 else "L", (width, height), region_of)
        if pixels is not None:
            return pixels.reshape(shape)
    whole = decode_item(data, FeatureType(type_.dtype, (None, None, channels), "image"))
    return resized_region(whole, (width, height), region_of((whole.shape[1], whole.shape[0]))).reshape(shape)


def _from_jpeg(data: bytes, mode: str, size: Size, region_of: Callable[[Size], Region]) -> Any:
    """Decode a JPEG file at the smallest of its scales (1, 1/2, 1/4 or 1/8) that leaves the region at least `size`.

    Returns None for a file that is unusual or damaged, for `decode_item` to decode or refuse.
    """
    _, pillow = image_libraries()
    try:
        with pillow.open(io.BytesIO(data), formats=["JPEG"]) as image:
            if image.mode not in ("RGB", "L"):
                return None
            width, height = image.size
            left, top, right, bottom = region = region_of(image.size)
            needed = math.ceil(width * size[0] / (right - left)), math.ceil(height * size[1] / (bottom - top))
            _, (_, _, scaled_width, _) = image.draft(mode, needed)
            scale = 1 / round(width / scaled_width)
            resized = image.resize(size, pillow.Resampling.BILINEAR, tuple(edge * scale for edge in region))
            return np.asarray(resized if resized.mode == mode else resized.convert(mode))
    except Exception:  # Decoders raise all sorts.
        return None


def resized_region(pixels: Any, size: Size, region: Region) -> Any:
    """Resize a region of an array that has an axis for the channels."""
    _, pillow = image_libraries()

    def resize(array: Any) -> Any:
        return np.asarray(pillow.fromarray(array).resize(size, pillow.Resampling.BILINEAR, region))

    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return resize(pixels)
    # Pillow has wider values only for one channel, and it would weigh the colours by an alpha channel.
    resized = np.dstack([resize(channel.astype(np.float32)) for channel in pixels.transpose(2, 0, 1)])
    return (np.rint(resized) if pixels.dtype.kind in "iu" else resized).astype(pixels.dtype, copy=False)
