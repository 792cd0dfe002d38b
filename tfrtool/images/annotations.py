"""Annotation files, which say where the objects in a set of images are.

`coco` and `voc` each read one format, and give an `AnnotatedImage` for each image. They open no image. `coco_writer`
goes the other way. A reader raises an Error that names the file and the entry at fault.
"""

from __future__ import annotations

import marshal
import math
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

MAX_NUMBER = 1e15  # No pixel count or id is larger, and a float holds every integer up to this exactly.


class Packed:
    """A JSON value that is held as bytes. Polygons then take less than a third of the memory of Python's lists."""

    __slots__ = ("_data",)

    def __init__(self, value: Any) -> None:
        self._data = marshal.dumps(value)

    def unpacked(self) -> Any:
        return marshal.loads(self._data)


class AnnotatedObject(NamedTuple):
    """One object in an image. Its corners are the left, top, right and bottom, in pixels."""

    corners: tuple[float, float, float, float]
    name: str
    label: int | None  # None if the format does not number its classes.
    details: tuple[Any, ...]  # A value for each of `Annotations.details`.
    position: int = 0  # In a COCO file's list of annotations.
    segmentation: Packed | None = None  # As the COCO file has it. It is checked when the image's size is known.
    keypoints: Any = None  # An array with a row of x, y and visibility for each keypoint.


class AnnotatedImage(NamedTuple):
    """What an annotation file says about one image. A width or height that it does not state is None."""

    file_name: str
    source_id: str
    width: int | None
    height: int | None
    objects: list[AnnotatedObject]
    stated_in: str  # The path of the annotation file.


class Annotations(NamedTuple):
    images: list[AnnotatedImage]
    details: Mapping[str, str]  # The format's own features under `image/object/`, each with its NumPy dtype.
    classes: Mapping[int, str] = {}  # The name for each number, if the format numbers its classes.
    keypoint_names: Mapping[int | None, list[str]] = {}  # By class number. Empty if no object has keypoints.


def number(what: str, value: Any) -> float:
    """A finite number, which the file may hold as text. Raises a ValueError that names `what` for anything else."""
    try:
        found = float(value)
    except (TypeError, ValueError, OverflowError):
        found = math.nan
    if not abs(found) < MAX_NUMBER:
        raise ValueError(f"{what} is missing" if value is None else f"{what} can't be {reprlib.repr(value)}")
    return found


def number_array(what: str, values: Any) -> Any:
    """A list of numbers as an array. Each is one that `number` takes."""
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(values, list) and (abs(found := np.fromiter(values, np.float64)) < MAX_NUMBER).all():
            return found
    raise ValueError(f"{what} must be a list of finite numbers, not {reprlib.repr(values)}")


def whole_number(what: str, value: Any) -> int:
    if not (found := number(what, value)).is_integer():
        raise ValueError(f"{what} must be a whole number, not {reprlib.repr(value)}")
    return int(found)


def stated_size(what: str, value: Any) -> int | None:
    """A width or height. Labelling tools write 0 where they don't know it."""
    return None if value is None else whole_number(what, value) or None
