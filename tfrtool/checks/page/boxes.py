"""Finds a sample record's bounding boxes and their labels, and draws them over its image."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from tfrtool.checks.images import boxes_of
from tfrtool.checks.page.markup import Markup, tag
from tfrtool.checks.page.media import Size
from tfrtool.features.types import FeatureType, Types
from tfrtool.formats.type_text import class_name

MAX_BOXES = 100

Box = tuple[Any, str | None]  # The left, top, right and bottom as fractions of the image's size, and a label.


def _label(value: Any, type_: FeatureType | None) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return (class_name(value, type_) if isinstance(value, int) else None) or str(value)


def _corner_boxes(features: dict[str, list[Any]], types: Types) -> Iterator[Box]:
    """The boxes of the Object Detection API, which has a feature for each of the four coordinates."""
    for prefix, corners in boxes_of(features):
        parent = prefix.rstrip("/_").rpartition("/")[0]
        names = (
            f"{start}{name}" for start in (parent + "/", prefix, "") for name in ("class/text", "class/label", "label")
        )
        name = next((name for name in names if len(features.get(name, ())) == len(corners[0])), None)
        for at, box in enumerate(zip(*corners, strict=False)):
            yield box, None if name is None else _label(features[name][at], types.get(name))


def _label_feature(box_name: str, values: dict[str, Any], types: Types) -> str | None:
    """The class label that lies beside a box feature and has one value for each box. One named `label` comes first."""
    siblings = [
        name
        for name in values
        if name.rpartition("/")[0] == box_name.rpartition("/")[0]
        and (types[name].classes or types[name].class_count)
        and not types[name].is_ragged
        and np.shape(values[name]) == values[box_name].shape[:-1]
    ]
    return min(siblings, key=lambda name: name.rpartition("/")[2] != "label", default=None)


def _typed_boxes(values: dict[str, Any], types: Types, size: Size) -> Iterator[Box]:
    """The boxes of features whose type has a `box_format`. A format without `REL_` is in pixels."""
    for name, value in values.items():
        box_format = (types[name].box_format or "").upper()
        order = box_format.removeprefix("REL_")
        if order not in ("YXYX", "XYXY", "XYWH") or not isinstance(value, np.ndarray) or value.shape[-1:] != (4,):
            continue
        boxes = value.reshape(-1, 4)[:MAX_BOXES].astype(np.float64)
        if order == "YXYX":
            boxes = boxes[:, [1, 0, 3, 2]]
        elif order == "XYWH":
            boxes[:, 2:] += boxes[:, :2]
        if order == box_format:
            boxes /= [*size, *size]
        labels = _label_feature(name, values, types)
        for at, box in enumerate(boxes):
            yield box, None if labels is None else _label(np.ravel(values[labels])[at].item(), types[labels])


def drawn_boxes(features: dict[str, list[Any]], values: dict[str, Any], types: Types, size: Size) -> Iterator[Markup]:
    """A record's boxes as elements to lay over an image of this size.

    `features` has the record's stored values, and `values` its typed ones.
    """
    for boxes in (_corner_boxes(features, types), _typed_boxes(values, types, size)):
        for box, label in islice(boxes, MAX_BOXES):
            left, top, right, bottom = (100 * min(max(value, 0), 1) for value in box)
            style = f"left:{left:.1f}%;top:{top:.1f}%;width:{right - left:.1f}%;height:{bottom - top:.1f}%"
            yield tag("div.box", None if label is None else tag("span", label[:40]), style=style)
