"""Converts an object's mask between a COCO `segmentation` and a PNG file, as the Object Detection API stores it.

A segmentation is a list of polygons, or a run-length encoding (RLE): the lengths of the runs of 0 and of 1, down each
column in turn. The lengths are a list, or are compressed into text.

pycocotools draws polygons and compresses runs. Its C code trusts its input: it allocates memory by a polygon's length,
and leaves pixels unset after runs that end early. So everything is checked here first. A ValueError raised here has a
text that can follow the name of the mask.
"""

from __future__ import annotations

import re
import reprlib
from typing import Any

import numpy as np

from tfrtool.errors import UsageError
from tfrtool.extras import install_command
from tfrtool.images.annotations import number_array
from tfrtool.images.boxes import Size
from tfrtool.images.decodable import MAX_PIXELS
from tfrtool.types.codecs import decode_item, image_libraries
from tfrtool.types.feature_type import FeatureType

MASK = FeatureType("uint8", (None, None, 1), "image", file_format="png")
_MAX_OUTLINE = 1_000_000  # In pixels. pycocotools takes up to 80 bytes for each pixel along a polygon.
_COMPRESSED_RUNS = re.compile(r"(?:[P-o]{0,6}[0-O])++")


def coco_masks(otherwise: str = "") -> Any:
    """Import and return pycocotools' `mask` module. `otherwise` tells the user how to do without it."""
    try:
        from pycocotools import mask
    except ModuleNotFoundError:
        raise UsageError(f"masks need pycocotools; run `{install_command('coco')}`{otherwise}") from None
    return mask


def _decompressed(text: str) -> Any:
    """The run lengths in compressed text.

    Each character holds five bits of a signed number, the lowest first, and a sixth that says whether more follow. From
    the fourth number on, each is the difference from the run two before it.
    """
    if not _COMPRESSED_RUNS.fullmatch(text):
        raise ValueError("is an RLE whose counts are damaged")
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes < 32) + 1
    lengths = np.diff(ends, prepend=0)
    places = np.arange(len(codes)) - np.repeat(ends - lengths, lengths)
    runs = np.add.reduceat((codes & 31) << 5 * places, ends - lengths)
    is_negative = codes[ends - 1] >= 16
    runs[is_negative] -= 1 << 5 * lengths[is_negative]
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _from_rle(rle: dict[str, Any], size: Size) -> Any:
    (width, height), counts = size, rle.get("counts")
    if (stated := rle.get("size")) != [height, width]:
        raise ValueError(f"has the size {reprlib.repr(stated)}, but the image's height and width are {[height, width]}")
    runs = _decompressed(counts) if isinstance(counts, str) else number_array("has counts that", counts)
    if not ((runs >= 0) & (runs <= MAX_PIXELS) & (runs == np.floor(runs))).all():
        raise ValueError("is an RLE whose counts are damaged")
    if (total := int(runs.sum())) != width * height:
        raise ValueError(f"is an RLE whose counts add up to {total:,} pixels, but the image has {width * height:,}")
    values = (np.arange(len(runs)) % 2).astype(np.uint8)
    return values.repeat(runs.astype(np.int64)).reshape(width, height).T


def _checked_polygon(values: Any) -> Any:
    numbers = number_array("has a polygon that", values)
    if len(numbers) % 2:
        raise ValueError(
            f"has a polygon with an odd count of numbers ({len(numbers):,}), not an x and y for each point"
        )
    if not (abs(numbers) <= _MAX_OUTLINE).all():
        raise ValueError("has a polygon with a point far outside the image")
    points = numbers.reshape(-1, 2)
    if abs(points - np.roll(points, 1, axis=0)).max(axis=1).sum() > _MAX_OUTLINE:
        raise ValueError(f"has a polygon whose outline is over {_MAX_OUTLINE:,} pixels long")
    return numbers


def from_coco(segmentation: Any, size: Size) -> Any:
    """A mask of 0 and 1, with a row for each of the image's. It is all 0 if there is no segmentation."""
    width, height = size
    if width * height > MAX_PIXELS:
        raise ValueError(f"can't be drawn, because the image has over {MAX_PIXELS:,} pixels")
    if isinstance(segmentation, dict):
        return _from_rle(segmentation, size)
    if not isinstance(polygons := segmentation or [], list):
        raise ValueError(f"must be a list of polygons or an RLE, not {reprlib.repr(segmentation)}")
    if polygons and not isinstance(polygons[0], list):  # Some tools write a single polygon without a list around it.
        polygons = [polygons]
    # Fewer than three points enclose nothing, and pycocotools would take two for a box.
    polygons = [numbers for numbers in map(_checked_polygon, polygons) if len(numbers) >= 6]
    if not polygons:
        return np.zeros((height, width), np.uint8)
    library = coco_masks()
    rle = library.merge(library.frPyObjects(polygons, height, width))
    return _from_rle({"size": rle["size"], "counts": rle["counts"].decode()}, size)


def to_file(mask: Any) -> bytes:
    """A mask as a PNG file. Encoding plain runs is several times as fast as the default, and gives smaller files."""
    codecs, _ = image_libraries()
    return bytes(codecs.png_encode(mask.copy(), filter=codecs.PNG.FILTER.NONE, strategy=codecs.PNG.STRATEGY.RLE))


def from_file(data: bytes, size: Size) -> Any:
    """The pixels of a mask that is stored as an image file, which must have the size of its image."""
    return decode_item(data, MASK._replace(shape=size[::-1]))


def to_coco(mask: Any) -> dict[str, Any]:
    """A compressed RLE of the pixels that are above 0."""
    rle = coco_masks(", or leave them out with --drop").encode(np.asfortranarray(mask > 0, np.uint8))
    return {"size": list(mask.shape), "counts": rle["counts"].decode()}
