"""The part of `extract` that finds the mask and the keypoints of each box, under the Object Detection API's names.

`parent` is the prefix of the features that describe the boxes, such as `image/object`, and `count` is the number of
boxes. A ValueError raised here names the feature that does not fit them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrtool.errors import UsageError
from tfrtool.images import masks
from tfrtool.images.boxes import Features, Size
from tfrtool.images.coco_writer import CocoKeypoints
from tfrtool.wording import counted

MAX_DECIMALS = 8
_VISIBLE = 2  # COCO's visibility is 0 for a keypoint that is not labelled, 1 if it is hidden, and 2 if it is visible.


def in_pixels(fractions: Any, scale: Any) -> Any:
    """Coordinates in pixels, each with the fewest decimals that give the stored float32 fraction again.

    So a corner that was 473.07 before it was stored comes back as that, and not as 473.070007.
    """
    exact = pixels = fractions * scale
    for decimals in reversed(range(MAX_DECIMALS + 1)):
        rounded = exact.round(decimals)
        pixels = np.where((rounded / scale).astype(np.float32) == fractions.astype(np.float32), rounded, pixels)
    return pixels


def segmentations(features: Features, parent: str, count: int, size: Size) -> list[dict[str, Any] | None]:
    """The mask of each box as an RLE. The API stores a PNG file for each, or else all their pixels as numbers."""
    name, (width, height) = f"{parent}/mask", size
    if not (values := features.get(name)):
        return [None] * count
    are_files = isinstance(values[0], bytes)
    if len(values) != (count if are_files else count * height * width):
        raise ValueError(f"{name!r} has {counted(len(values), 'value')}, which is not one mask for each box")
    if not are_files:
        return list(map(masks.to_coco, np.reshape(values, (count, height, width))))
    try:
        return [masks.to_coco(masks.from_file(data, size)) for data in values]
    except UsageError:  # A package is missing.
        raise
    except ValueError as error:
        raise ValueError(f"a mask in {name!r} {error}") from None


def _keypoint_table(features: Features, name: str, count: int, total: int, kind: type) -> Any:
    """A feature's values with a row for each box. There must be `total` of them, of the Python type `kind`."""
    values = features.get(name, [])
    if len(values) != total or total % count or not isinstance(values[0], kind):
        raise ValueError(f"{name!r} does not have one {kind.__name__} value for each keypoint of each box")
    return np.array(values, object if kind is bytes else kind).reshape(count, -1)


def keypoints(features: Features, parent: str, count: int, size: Size) -> list[CocoKeypoints | None]:
    """The keypoints of each box. As in the API, a point that is NaN is not labelled."""
    prefix = f"{parent}/keypoint/"
    if not (total := len(features.get(prefix + "x", ()))):
        return [None] * count
    fractions = np.stack([_keypoint_table(features, prefix + axis, count, total, float) for axis in "xy"], axis=2)
    is_finite = np.isfinite(fractions).all(axis=2)
    fractions[~is_finite] = 0
    visibility = np.where(is_finite, _VISIBLE, 0)
    if features.get(prefix + "visibility"):
        visibility = np.where(is_finite, _keypoint_table(features, prefix + "visibility", count, total, int), 0)
    names = [[str(number).encode() for number in range(1, total // count + 1)]] * count
    if features.get(prefix + "text"):
        names = _keypoint_table(features, prefix + "text", count, total, bytes).tolist()
    found: list[CocoKeypoints | None] = []
    pixels = in_pixels(fractions, np.array(size))
    for points, flags, texts in zip(pixels.tolist(), visibility.tolist(), names, strict=True):
        # Places with no name and no point only fill up the row of a class that has fewer keypoints than others.
        used = [at for at, text in enumerate(texts) if text or flags[at]]
        values = [value for at in used for value in (*points[at], flags[at])]
        found.append(CocoKeypoints(values, [texts[at].decode(errors="replace") for at in used]) if used else None)
    return found
