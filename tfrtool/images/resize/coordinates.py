"""Moves boxes and keypoints that are in pixels. A ValueError raised here has a text that can follow a name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrtool.images.boxes import Size
from tfrtool.images.resize import names
from tfrtool.types.feature_type import FeatureType

_MISSING = -1  # Data sets use this for padding, and for a point that is not labelled.


def in_pixels(values: Any, type_: FeatureType | None) -> bool | None:
    """Whether one record's coordinates are pixels and not fractions of the image's size, or None if nothing tells.

    Floats are pixels if one reaches 2, since fractions can pass 1 a little, and no object lies within the first pixels.
    """
    if type_ and type_.box_format:
        return not type_.box_format.upper().startswith("REL_")
    largest = values[np.isfinite(values)].max(initial=0)
    return None if largest == 0 else bool(values.dtype.kind == "i" or largest >= 2)


def scaled(values: Any, factor: float) -> Any:
    exact = np.where(values == _MISSING, values, values.astype(np.float64) * factor)
    return (np.rint(exact) if values.dtype.kind == "i" else exact).astype(values.dtype)


def _scaled_edges(low: Any, high: Any, factor: float) -> tuple[Any, Any]:
    """Scale the two edges of boxes along one axis. A box that rounding would flatten keeps the pixel at its centre."""
    new_low, new_high = scaled(low, factor), scaled(high, factor)
    if low.dtype.kind == high.dtype.kind == "i":
        is_flat = (low < high) & (new_low == new_high)
        new_low[is_flat] = np.floor((low + high)[is_flat] / 2 * factor)
        new_high[is_flat] = new_low[is_flat] + 1
    return new_low, new_high


def moved_lists(lists: Mapping[str, Any], old: Size, new: Size) -> dict[str, Any]:
    """Scale a group of features that each hold one coordinate, such as the four corners of boxes."""
    roles = {name: role[1:] for name in lists if (role := names.coordinate(name))}
    moved = {name: scaled(lists[name], new[axis] / old[axis]) for name, (axis, _) in roles.items()}
    by_role = {role: name for name, role in roles.items()}
    for axis in (0, 1):
        low, high = by_role.get((axis, "min")), by_role.get((axis, "max"))
        if low and high and len(lists[low]) == len(lists[high]):
            moved[low], moved[high] = _scaled_edges(lists[low], lists[high], new[axis] / old[axis])
    return moved


def _moved_boxes(values: Any, order: str, factors: Any) -> Any:
    boxes = values.reshape(-1, 4).copy()
    for at, factor in enumerate(factors[::-1] if order == "YXYX" else factors):
        low, rest = boxes[:, at], boxes[:, at + 2]
        new_low, new_high = _scaled_edges(low, low + rest if order == "XYWH" else rest, factor)
        new_rest = np.where(rest == _MISSING, rest, new_high - new_low) if order == "XYWH" else new_high
        boxes[:, at], boxes[:, at + 2] = new_low, new_rest
    return boxes.reshape(-1)


def moved_packed(name: str, values: Any, type_: FeatureType | None, old: Size, new: Size) -> Any:
    """Scale a feature that holds both x and y coordinates."""
    factors, order = np.divide(new, old), (type_.box_format or "").upper() if type_ else ""
    if order in ("XYXY", "YXYX", "XYWH") and len(values) % 4 == 0:
        return _moved_boxes(values, order, factors)
    last_word = names.words(name)[-1]
    if last_word == "keypoint" and len(values) % 3 == 0 and np.isin(values[2::3], (0, 1, 2)).all():
        points = values.reshape(-1, 3).copy()  # COCO's x, y and visibility.
        points[:, 0], points[:, 1] = scaled(points[:, 0], factors[0]), scaled(points[:, 1], factors[1])
        return points.reshape(-1)
    is_box = bool(order) or "box" in last_word
    has_only_coordinates = len(values) % 4 == 0 if is_box else bool(type_ and type_.shape[-1:] == (2,))
    factor = max(new) / max(old)
    keeps_proportions = (abs(np.multiply(old, factor) - new) < 1).all()
    if has_only_coordinates and keeps_proportions:  # Then it doesn't matter which numbers are x and which are y.
        return scaled(values, factor)
    advice = "give its box_format with --schema" if is_box else "store them as two features named .../x and .../y"
    raise ValueError(f"is in pixels, but nothing says which numbers are x and which are y; {advice}, or --drop it")
