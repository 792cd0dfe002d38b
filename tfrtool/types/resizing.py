"""Decodes a region of an image file, and resizes it. The filter is bilinear, and averages pixels when it shrinks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.types.codecs import decode_item, image_libraries, is_whole_jpeg
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.image_layout import Size

Region = tuple[float, float, float, float]  # The left, top, right and bottom edges, in pixels.


def decode_resized(
    data: bytes, type_: FeatureType, region_of: Callable[[Size], Region], is_mirrored: bool = False
) -> Any:
    """A region of an image file, in the type's dtype and shape. Raises a ValueError as `decode_item` does.

    `region_of` chooses the region, given the image's width and height. Decoding and resizing release the GIL.
    """
    shape, found = type_.item_shape, None
    height, width, channels = shape[0] or 1, shape[1] or 1, (*shape, 1)[2] or 1
    if type_.dtype == "uint8" and channels in (1, 3) and is_whole_jpeg(data):
        found = _around_region(data, channels, (width, height), region_of)
    if found is None:
        whole = decode_item(data, FeatureType(type_.dtype, (None, None, channels), "image"))
        found = whole, region_of((whole.shape[1], whole.shape[0]))
    pixels, region = found
    return resized_region(pixels, (width, height), region, is_mirrored).reshape(shape)


def _around_region(
    data: bytes, channels: int, size: Size, region_of: Callable[[Size], Region]
) -> tuple[Any, Region] | None:
    """Decode the part of a JPEG file that resizing a region reads. Return those pixels, and the region's place in them.

    The file is decoded at the smallest of its scales (1, 1/2, 1/4 or 1/8) that leaves the region at least `size`.
    Returns None for a file that is unusual or damaged, for `decode_item` to decode or refuse.
    """
    imagecodecs, pillow = image_libraries()
    whole = kernel.jpeg_size(data)
    if whole is None or math.prod(whole) > 2 * (pillow.MAX_IMAGE_PIXELS or math.inf):  # Pillow refuses to open more.
        return None
    left, top, right, bottom = region_of(whole)
    across, down = (right - left) / size[0], (bottom - top) / size[1]
    divisor = 1 << min(3, int(math.log2(max(1, min(across, down)))))
    # The filter reads half a new pixel past the region, and the two decoded pixels at a cut edge are not exact.
    margin = max(across, down, 1) / 2 + 3 * divisor
    edges = int(max(0, top - margin)), math.ceil(right + margin), math.ceil(bottom + margin)
    part, (width, height), skipped = kernel.cut_jpeg(data, *edges)
    try:
        if divisor == 1:
            pixels = imagecodecs.jpeg8_decode(part, outcolorspace="RGB" if channels == 3 else "GRAYSCALE")
        else:  # Only Pillow can ask libjpeg for a scale. Its decoder trusts this size, which `cut_jpeg` guarantees.
            mode, scaled = "RGB" if channels == 3 else "L", (math.ceil(width / divisor), math.ceil(height / divisor))
            pixels = np.asarray(pillow.frombytes(mode, scaled, part, "jpeg", mode, "", divisor))
    except Exception:  # Decoders raise all sorts.
        return None
    region = left / divisor, (top - skipped) / divisor, right / divisor, (bottom - skipped) / divisor
    return pixels if channels == 3 else pixels[:, :, None], region


def resized_region(pixels: Any, size: Size, region: Region, is_mirrored: bool = False) -> Any:
    """Resize a region of an array that has an axis for the channels. `is_mirrored` swaps left and right."""
    channels = pixels.shape[2]
    if pixels.dtype == np.uint8 and channels <= 4:
        resized = kernel.resize(np.ascontiguousarray(pixels), pixels.shape, region, size, is_mirrored)
        return np.ndarray((size[1], size[0], channels), np.uint8, resized)
    _, pillow = image_libraries()  # It has wider values only for one channel at a time.
    planes = (pillow.fromarray(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1))
    wide = np.dstack([np.asarray(plane.resize(size, pillow.Resampling.BILINEAR, region)) for plane in planes])
    wide = wide[:, ::-1] if is_mirrored else wide
    return (np.rint(wide) if pixels.dtype.kind in "iu" else wide).astype(pixels.dtype)
