"""Resizes pixels."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from tfrtool.kernel.values import Buffer

_WEIGHT_BITS = 14  # The weights of one new pixel add up to 2^14.
_FRACTION_BITS = 7  # Between the two passes, a sample has this many bits after the point.


def _filter(old_size: int, start: float, stop: float, new_size: int) -> Iterator[tuple[slice, list[int]]]:
    """For each new pixel along an axis, yield the old pixels that it is a sum of, and their weights."""
    reach = max(1.0, (stop - start) / new_size)
    for i in range(new_size):
        centre = start + (i + 0.5) * (stop - start) / new_size
        first, end = int(max(0.0, centre - reach + 0.5)), min(old_size, int(centre + reach + 0.5))
        sums = list(accumulate(max(0.0, reach - abs(at + 0.5 - centre)) for at in range(first, end)))
        rounded = [0, *(int(so_far / sums[-1] * (1 << _WEIGHT_BITS) + 0.5) for so_far in sums)]
        yield slice(first, end), [after - before for before, after in pairwise(rounded)]


def resize(
    pixels: Buffer,
    shape: tuple[int, int, int],
    region: tuple[float, float, float, float],
    size: tuple[int, int],
    is_mirrored: bool,
) -> memoryview:
    """Resize a region of an 8-bit image with a bilinear filter, which is widened to average pixels when it shrinks.

    `shape` is the height, the width and from 1 to 4 channels. `region` is the left, top, right and bottom edges, and
    `size` the new width and height. The filter also reads the pixels around the region, as Pillow's does.
    """
    import numpy as np

    (height, width, _), (left, top, right, bottom) = shape, region
    if not (0 <= left < right <= width and 0 <= top < bottom <= height):
        raise ValueError("the region is not inside the image")
    image = np.frombuffer(pixels, np.uint8).reshape(shape)
    for taps, shift in (
        (_filter(height, top, bottom, size[1]), _WEIGHT_BITS - _FRACTION_BITS),
        (_filter(width, left, right, size[0]), _WEIGHT_BITS + _FRACTION_BITS),
    ):
        sums = np.stack([np.tensordot(weights, image[old], 1) for old, weights in taps], axis=1)  # This swaps the axes.
        image = (sums + (1 << shift - 1)) >> shift
    return memoryview(bytearray((image[:, ::-1] if is_mirrored else image).astype(np.uint8).tobytes()))
