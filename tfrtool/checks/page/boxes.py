"""Finds a record's bounding boxes and their classes, and lays them over its image in the report."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from tfrtool.checks.images import boxes_of
from tfrtool.checks.page.markup import Markup, tag
from tfrtool.checks.page.media import Size
from tfrtool.features.types import FeatureType, Types
from tfrtool.formats.type_text import class_name

MAX_BOXES = 100


class Box(NamedTuple):
    """One bounding box. Its class may be known by number, by name, by both or not at all."""

    corners: Any  # The left, top, right and bottom, as fractions of the image's size.
    label: int | None
    name: str | None
    source: str  # The feature that holds the box, or the prefix of its four features, such as `image/object/bbox/`.
    parent: str  # The prefix of the other features that describe it, such as `image/object`.

    @property
    def caption(self) -> str | None:
        return self.name or (None if self.label is None else str(self.label))


def _class_of(values: Sequence[tuple[Any, FeatureType | None]]) -> tuple[int | None, str | None]:
    """A box's class number and name, from its values in the features that may hold them. The first of each counts."""
    label, type_ = next(((value, type_) for value, type_ in values if isinstance(value, int)), (None, None))
    texts = [value.decode(errors="replace") for value, _ in values if isinstance(value, bytes)]
    if label is None:
        return None, next(chain(texts, (str(value) for value, _ in values)), None)
    return label, texts[0] if texts else class_name(label, type_)


def _corner_boxes(features: dict[str, list[Any]], types: Types) -> Iterator[Box]:
    """The boxes of the Object Detection API, which has a feature for each of the four coordinates."""
    for prefix, corners in boxes_of(features):
        parent = prefix.rstrip("/_").rpartition("/")[0]
        names: list[str] = []
        for start in (parent + "/", prefix, ""):
            candidates = (start + name for name in ("class/text", "class/label", "label"))
            if names := [name for name in candidates if len(features.get(name, ())) == len(corners[0])]:
                break
        for at, box in enumerate(zip(*corners, strict=False)):
            yield Box(box, *_class_of([(features[name][at], types.get(name)) for name in names]), prefix, parent)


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
        boxes = value.reshape(-1, 4).astype(np.float64)
        if order == "YXYX":
            boxes = boxes[:, [1, 0, 3, 2]]
        elif order == "XYWH":
            boxes[:, 2:] += boxes[:, :2]
        if order == box_format:
            boxes /= [*size, *size]
        labels = _label_feature(name, values, types)
        for at, box in enumerate(boxes):
            classes = [] if labels is None else [(np.ravel(values[labels])[at].item(), types[labels])]
            yield Box(box, *_class_of(classes), name, name.rpartition("/")[0])


def find_boxes(features: dict[str, list[Any]], values: dict[str, Any], types: Types, size: Size) -> Iterator[Box]:
    """The boxes of a record whose image has this size. `features` has its stored values, `values` its typed ones."""
    return chain(_corner_boxes(features, types), _typed_boxes(values, types, size))


def drawn_boxes(features: dict[str, list[Any]], values: dict[str, Any], types: Types, size: Size) -> Iterator[Markup]:
    """A record's boxes as elements to lay over an image of this size.

    `features` has the record's stored values, and `values` its typed ones.
    """
    for box in islice(find_boxes(features, values, types, size), MAX_BOXES):
        left, top, right, bottom = (100 * min(max(value, 0), 1) for value in box.corners)
        style = f"left:{left:.1f}%;top:{top:.1f}%;width:{right - left:.1f}%;height:{bottom - top:.1f}%"
        yield tag("div.box", None if box.caption is None else tag("span", box.caption[:40]), style=style)
