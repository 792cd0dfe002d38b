"""Reads the images, categories, boxes, masks and keypoints of a COCO JSON file."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Callable
from typing import Any

from tfrtool.containers.streams import Stream
from tfrtool.errors import Error
from tfrtool.images.annotations import (
    AnnotatedImage,
    AnnotatedObject,
    Annotations,
    Packed,
    number,
    number_array,
    stated_size,
    whole_number,
)
from tfrtool.storage.text import open_text
from tfrtool.wording import counted

DETAILS = {"is_crowd": "int64", "area": "float64"}


def _text(what: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{what} is missing" if value is None else f"{what} must be text, not {reprlib.repr(value)}")
    value.encode()  # JSON's escapes allow half of a surrogate pair, for which this raises a ValueError.
    return value


def _image_id(what: str, value: Any) -> str:
    """An image's id as text. COCO's own are integers, but some tools write names."""
    if isinstance(value, float):
        return str(whole_number(what, value))
    return str(value) if isinstance(value, int) else _text(what, value)


class _CocoReader:
    def __init__(self, path: str, boxes_only: bool) -> None:
        self.path, self.boxes_only = path, boxes_only
        self.classes: dict[int, str] = {}
        self.images: dict[str, AnnotatedImage] = {}
        self.keypoint_names: dict[int | None, list[str]] = {}
        self.annotation_count, self.has_keypoints = 0, False

    def packed(self, entry: dict[str, Any]) -> dict[str, Any]:
        """Pack or drop an entry's polygons as soon as it is parsed. They would take most of the memory."""
        segmentation = entry.pop("segmentation", None)
        if self.boxes_only:
            entry.pop("keypoints", None)
        elif segmentation and segmentation != [[]]:
            entry["segmentation"] = Packed(segmentation)
        return entry

    def add_each(self, document: dict[str, Any], section: str, add: Callable[[dict[str, Any]], None]) -> None:
        entries = document.get(section) or []
        if not isinstance(entries, list):
            raise Error(f"{self.path}: {section!r} must be a list")
        for index, entry in enumerate(entries):
            try:
                if not isinstance(entry, dict):
                    raise ValueError(f"it must be a JSON object, not {reprlib.repr(entry)}")
                add(entry)
            except ValueError as error:
                raise Error(f"{self.path}: {section}[{index}]: {error}") from None

    def add_category(self, entry: dict[str, Any]) -> None:
        label, name = whole_number("id", entry.get("id")), _text("name", entry.get("name")).strip()
        if self.classes.setdefault(label, name) != name:
            raise ValueError(f"both {self.classes[label]!r} and {name!r} have the id {label}")
        if names := entry.get("keypoints"):
            if not isinstance(names, list):
                raise ValueError(f"keypoints must be a list of names, not {reprlib.repr(names)}")
            self.keypoint_names[label] = [_text("a keypoint's name", str(name)).strip() for name in names]

    def keypoints(self, values: Any, label: int) -> Any:
        """An annotation's keypoints as rows. A category that does not name its keypoints gets numbers for names."""
        numbers = number_array("keypoints", values)
        if len(numbers) % 3 or (numbers[2::3] % 1).any():
            raise ValueError(f"keypoints must have an x, a y and a whole visibility each, not {reprlib.repr(values)}")
        rows = numbers.reshape(-1, 3)
        if label not in self.keypoint_names:
            self.keypoint_names[label] = [str(number) for number in range(1, len(rows) + 1)]
        if len(rows) != (count := len(self.keypoint_names[label])):
            raise ValueError(f"it has {counted(len(rows), 'keypoint')}, but {self.classes[label]!r} has {count:,}")
        self.has_keypoints = True
        return rows

    def add_image(self, entry: dict[str, Any]) -> None:
        id_, name = _image_id("id", entry.get("id")), _text("file_name", entry.get("file_name"))
        if id_ in self.images:
            raise ValueError(f"both {self.images[id_].file_name!r} and {name!r} have the id {id_}")
        width, height = stated_size("width", entry.get("width")), stated_size("height", entry.get("height"))
        self.images[id_] = AnnotatedImage(name, id_, width, height, [], self.path)

    def add_annotation(self, entry: dict[str, Any]) -> None:
        if (image_id := _image_id("image_id", entry.get("image_id"))) not in self.images:
            raise ValueError(f"no image has the id {image_id}")
        box = entry.get("bbox")
        if not isinstance(box, list) or len(box) != 4:
            found = "it has none" if box is None else f"it is {reprlib.repr(box)}"
            raise ValueError(f"bbox must be [x, y, width, height], but {found}")
        if (label := whole_number("category_id", entry.get("category_id"))) not in self.classes:
            raise ValueError(f"no category has the id {label}")
        x, y, width, height = (number("a value of bbox", value) for value in box)
        area = width * height if entry.get("area") is None else number("area", entry["area"])
        details = (whole_number("iscrowd", entry.get("iscrowd") or 0), area)
        keypoints = self.keypoints(entry["keypoints"], label) if entry.get("keypoints") else None
        corners, name = (x, y, x + width, y + height), self.classes[label]
        self.images[image_id].objects.append(
            AnnotatedObject(corners, name, label, details, self.annotation_count, entry.get("segmentation"), keypoints)
        )
        self.annotation_count += 1


def read(stream: Stream, boxes_only: bool) -> Annotations:
    """Read a whole file. Images and boxes keep their order. With `boxes_only`, masks and keypoints are ignored."""
    reader = _CocoReader(stream.path, boxes_only)
    try:
        with stream.binary() as file:
            document = json.load(open_text(file), object_hook=reader.packed)
    except (ValueError, RecursionError) as error:
        raise Error(
            f"{stream.path} is not valid JSON: {error}; annotations are a COCO JSON file or Pascal VOC .xml files"
        ) from None
    if not isinstance(document, dict) or not document.get("images"):
        raise Error(f"{stream.path} lists no images; a COCO file has 'images', 'annotations' and 'categories'")
    reader.add_each(document, "categories", reader.add_category)
    reader.add_each(document, "images", reader.add_image)
    reader.add_each(document, "annotations", reader.add_annotation)
    keypoint_names = reader.keypoint_names if reader.has_keypoints else {}
    return Annotations(list(reader.images.values()), DETAILS, reader.classes, keypoint_names)
