"""Checks that bounding boxes have an area, lie inside their image, and have one label each.

Boxes that can't be checked fail: pixels in a record of unknown size, corners stored as bytes, and a `bbox` whose order
is not known, because it is int64 or has a type without a box format.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tfrtool.checks.report import skipping_advice
from tfrtool.images.boxes import CORNERS, BoxSet, Features, Size, box_sets
from tfrtool.images.decodable import NOT_CHECKED
from tfrtool.types.feature_type import Types
from tfrtool.wording import counted

_LABELS = ("class/label", "class/text", "label", "labels", "classes")
# Keypoints and masks are not among these, because they can have many values for each box.
_ONE_FOR_EACH_BOX = (
    *_LABELS, "area", "difficult", "group_of", "is_crowd", "is_difficult", "is_truncated", "occluded", "pose",
    "truncated", "view", "weight",
)  # fmt: skip
_ROUNDING = 1 + 1e-6  # A float32 x plus a float32 width can pass the image's edge by this factor.


def _boxes_text(count: int) -> str:
    return "1 box" if count == 1 else f"{count:,} boxes"


def _lists_beside(found: BoxSet, features: Features) -> list[str]:
    """The features that must have one value for each box of a set. An empty list is an option that was not used."""

    def under(prefix: str, names: Sequence[str]) -> list[str]:
        return [prefix + name for name in names if features.get(prefix + name)]

    own = under(found.source, _ONE_FOR_EACH_BOX) if found.source and not found.is_packed else []
    prefix = found.parent + "/" if found.parent else ""
    if found.parent not in ("", "image"):
        return own + under(prefix, _ONE_FOR_EACH_BOX)
    # The features at this level may describe the whole image, so a single label is taken to be the image's.
    return own or [name for name in under(prefix, _LABELS) if len(features[name]) > 1]


def _length_problems(sets: Sequence[BoxSet], features: Features, types: Types) -> Iterator[tuple[str, str]]:
    """Yield a feature and a message for each list of labels, or the like, that is not as long as its boxes.

    A list that lies beside several sets, such as true and predicted boxes, needs to match only one of them.
    """
    owners: dict[str, list[BoxSet]] = {}
    for found in sets:
        if not found.is_ragged:
            for name in _lists_beside(found, features):
                owners.setdefault(name, []).append(found)
    for name, candidates in owners.items():
        count = len(features[name])
        if name in types and types[name].sequence_axes and types[name].values_per_item != 1:
            continue  # Its type gives each box an array, such as a one-hot label.
        if not any(found.fault or found.unreadable or len(found.boxes) == count for found in candidates):
            boxes = _boxes_text(len(candidates[0].boxes))
            yield name, f"it has {counted(count, 'value')}, but {candidates[0].feature} has {boxes}"


def _shape_fault(box: tuple[Any, ...]) -> str | None:
    """What is wrong with a box in any unit and for any image, or None."""
    xmin, ymin, xmax, ymax = box
    if not all(map(math.isfinite, box)):
        return "has a corner that is not a finite number"
    if xmin > xmax or ymin > ymax:
        return "is inverted"
    if xmin == xmax or ymin == ymax:
        return "has no area"
    return None


def _describe(found: BoxSet, number: int, fault: str) -> str:
    corners = ", ".join(f"{corner} {value:.7g}" for corner, value in zip(CORNERS, found.boxes[number], strict=True))
    order = "; it is read as ymin, xmin, ymax, xmax, the order of TFDS" if found.is_order_assumed else ""
    return f"box {number} {fault}: {corners}{order}"


class BoxChecker:
    """Checks the boxes of a chunk's records, one record at a time, and keeps their `count`.

    Float corners are fractions of the image's size, unless `pixel_boxes` is true or their type says otherwise. Int64
    corners are always pixels. A box that can't be checked is a problem.
    """

    def __init__(self, pixel_boxes: bool, types: Types) -> None:
        self.pixel_boxes, self.types = pixel_boxes, types
        self.count = 0

    def problems(self, features: Features, size: Size | None) -> Iterator[tuple[str, str]]:
        """Yield a feature and a message for each problem in a record. `size` is that of its image, if that is known."""
        sets = list(box_sets(features, self.types))
        for found in sets:
            if found.unreadable:
                yield found.feature, f"the boxes were {NOT_CHECKED} {found.unreadable}{skipping_advice('boxes')}"
            elif found.fault:
                yield found.feature, found.fault
            else:
                self.count += len(found.boxes)
                for number, box in enumerate(found.boxes):
                    if fault := _shape_fault(box) or self._position_fault(found, number, size):
                        yield found.feature, _describe(found, number, fault)
        yield from _length_problems(sets, features, self.types)

    def _position_fault(self, found: BoxSet, number: int, size: Size | None) -> str | None:
        """How a box, whose corners are in order, lies outside its image, or None if it is known to lie inside."""
        xmin, ymin, xmax, ymax = box = found.boxes[number]
        if min(box) >= 0 and max(box) <= 1:
            return None
        if not (self.pixel_boxes or found.in_pixels):
            return "lies outside 0 to 1" + (" (for pixels, use --pixel-boxes)" if max(box) >= 2 else "")
        if xmin < 0 or ymin < 0:
            return "lies outside the image"
        if size is None:
            return f"was {NOT_CHECKED} the image's size is not known (--skip-check boxes allows that)"
        if xmax <= size[0] * _ROUNDING and ymax <= size[1] * _ROUNDING:
            return None
        return f"lies outside the image of {size[0]} x {size[1]} pixels"
