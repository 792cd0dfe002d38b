"""Chooses the crop and the flip of each image that a `Feature` asks for. `resizing` carries a crop out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.job import salt_of
from tfrtool.kernel.values import Rows
from tfrtool.types.codecs import decode_item
from tfrtool.types.feature import Feature
from tfrtool.types.image_layout import Size
from tfrtool.types.resizing import Region, decode_resized

LEAST_AREA = 0.08  # A random crop has from this share of the image's area to all of it.
MOST_STRETCH = 4 / 3  # The factor by which its proportions may differ from the result's, either way.
TRIES = 10
_DRAWS = 3 + 2 * TRIES  # The flip, the crop's two offsets, and an area and a stretch for each try.


def draws_for(chunk: Chunk, salt: int, window_levels: int) -> Any:
    """A row of random numbers in [0, 1) for each record, which depend only on the salt and the record's example.

    An example is a record or, with `window_levels`, a group of that many of the chunk's innermost levels.
    """
    examples = chunk.replace(groups=chunk.groups[len(chunk.groups) - window_levels :])
    keys = kernel.scramble(examples.element_origins(), salt_of(salt, "crop")).array("uint64")
    counters = keys[:, None] + np.arange(_DRAWS, dtype=np.uint64)
    bits = kernel.scramble(Rows(counters.reshape(-1), 8), salt).array("uint64").reshape(-1, _DRAWS)
    draws = (bits >> np.uint64(11)) / float(1 << 53)
    return draws.repeat(np.diff(examples.record_bounds()), axis=0) if examples.groups else draws


def centre_region(size: Size, least_ratio: float, most_ratio: float) -> Region:
    """The largest region in the middle of an image whose ratio of width to height is within these limits."""
    width, height = size
    across, down = min(width, height * most_ratio), min(height, width / least_ratio)
    return (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2


def random_region(size: Size, ratio: float, draws: Sequence[float]) -> Region:
    """The random resized crop of Inception, for a result whose ratio of width to height is `ratio`."""
    width, height = size
    x, y, *tries = draws
    for area_draw, stretch_draw in zip(tries[::2], tries[1::2], strict=True):
        area = width * height * (LEAST_AREA + (1 - LEAST_AREA) * area_draw)
        stretched = ratio * MOST_STRETCH ** (2 * stretch_draw - 1)
        across, down = round(math.sqrt(area * stretched)), round(math.sqrt(area / stretched))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(x * (width - across + 1)), int(y * (height - down + 1))
            return left, top, left + across, top + down
    return centre_region(size, ratio / MOST_STRETCH, ratio * MOST_STRETCH)


def decode_image(data: bytes, feature: Feature, draws: Sequence[float], stored_shape: Any = None) -> Any:
    """One image, cropped and flipped as the feature says. Raises a ValueError as `decode_item` does."""
    type_ = feature.item_type.item_type() if feature.has_frames else feature.item_type
    is_mirrored = bool(feature.flip) and draws[0] < 0.5
    if feature.crop is None:
        pixels = decode_item(data, type_, stored_shape)
        return _mirrored(pixels) if is_mirrored else pixels
    height, width = (int(size or 1) for size in type_.shape[:2])
    ratio = width / height

    def region_of(size: Size) -> Region:
        is_random = feature.crop == "random"
        return random_region(size, ratio, draws[1:]) if is_random else centre_region(size, ratio, ratio)

    return decode_resized(data, type_, region_of, is_mirrored)


def _mirrored(pixels: Any) -> Any:
    """A copy with left and right swapped. Copying a view of `[:, ::-1]` is several times slower for colour images."""
    return pixels.take(np.arange(pixels.shape[1])[::-1], axis=1)
