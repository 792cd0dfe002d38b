"""Writes images' boxes, masks and keypoints as a COCO JSON file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfrtool.errors import DataError, Location

UNNAMED_CLASS = "object"


class CocoKeypoints(NamedTuple):
    values: list[float]  # The x and y in pixels, and the visibility, of each keypoint in turn.
    names: list[str]


class CocoBox(NamedTuple):
    bbox: list[float]  # The left, top, width and height, in pixels.
    label: int | None
    name: str | None
    area: float
    is_crowd: int
    segmentation: dict[str, Any] | None
    keypoints: CocoKeypoints | None


class CocoImage(NamedTuple):
    size: tuple[int, int]
    source_id: str | None
    boxes: list[CocoBox]
    location: Location  # Of the record that holds it.


class CocoWriter:
    """Writes a COCO file through `write`. Call `add` for each image, and then `finish`.

    Boxes are written as they come, so memory holds only a line for each image and category. `classes` has the names
    that the labels' type gives, by label. They are listed as categories even if no box has them.
    """

    def __init__(
        self, write: Callable[[bytes], object], warn: Callable[[str], None], classes: Sequence[str | None]
    ) -> None:
        self._write, self._warn = write, warn
        self._stated = {label: name for label, name in enumerate(classes) if name}
        self._names: dict[int, str | None] = {}  # Of the labels that boxes have had.
        self._labels = {name: label for label, name in self._stated.items()}
        self._keypoint_names: dict[int, list[str]] = {}  # By label.
        self._images: dict[int, str] = {}
        self._last_image_id = self._last_label = self.box_count = 0
        write(b'{"info": {}, "licenses": [],\n"annotations": [')

    def _image_id(self, source_id: str | None) -> int:
        """The record's own id if that is a number which no earlier image has, or else the lowest unused number."""
        if source_id is not None and re.fullmatch("[0-9]{1,18}", source_id):
            if int(source_id) not in self._images:
                return int(source_id)
            self._warn("some images get a new id, because an earlier image has their image/source_id")
        self._last_image_id += 1
        while self._last_image_id in self._images:
            self._last_image_id += 1
        return self._last_image_id

    def _category_id(self, box: CocoBox, location: Location) -> int:
        label, name = box.label, box.name
        if label is None:
            name = name or UNNAMED_CLASS
            while name not in self._labels:
                self._last_label += 1
                if self._last_label not in self._names and self._last_label not in self._stated:
                    self._labels[name] = self._last_label
            label = self._labels[name]
        earlier = self._names.get(label)
        if name and earlier and name != earlier:
            raise DataError(
                location,
                f"label {label} is {name!r} here but {earlier!r} in an earlier box, and a COCO category has one name; "
                "to number the classes by name, --drop the feature of labels",
            )
        self._names[label] = name or earlier
        if name:
            self._labels.setdefault(name, label)
        if box.keypoints and self._keypoint_names.setdefault(label, box.keypoints.names) != box.keypoints.names:
            raise DataError(
                location,
                f"label {label} has other keypoints here than in an earlier box, and a COCO category has one list of "
                "them; to write only the boxes, --drop the features of keypoints",
            )
        return label

    def _category(self, label: int) -> str:
        entry: dict[str, Any] = {"id": label, "name": self._names.get(label) or self._stated.get(label) or str(label)}
        if label in self._keypoint_names:  # Records hold no skeleton, but pycocotools needs the key to draw keypoints.
            entry |= {"keypoints": self._keypoint_names[label], "skeleton": []}
        return json.dumps(entry)

    def add(self, file_name: str, image: CocoImage) -> None:
        image_id, (width, height) = self._image_id(image.source_id), image.size
        self._images[image_id] = json.dumps({"id": image_id, "file_name": file_name, "width": width, "height": height})
        lines = []
        for box in image.boxes:
            self.box_count += 1
            entry: dict[str, Any] = {
                "id": self.box_count,
                "image_id": image_id,
                "category_id": self._category_id(box, image.location),
                "bbox": box.bbox,
                "area": box.area,
                "iscrowd": box.is_crowd,
            }
            if box.segmentation:
                entry["segmentation"] = box.segmentation
            if box.keypoints:
                entry["keypoints"] = box.keypoints.values
                entry["num_keypoints"] = sum(visibility > 0 for visibility in box.keypoints.values[2::3])
            lines.append(("\n" if self.box_count == 1 else ",\n") + json.dumps(entry))
        self._write("".join(lines).encode())

    def finish(self) -> None:
        categories = map(self._category, sorted({*self._names, *self._stated}))
        for section, lines in (("images", self._images.values()), ("categories", categories)):
            self._write((f'\n],\n"{section}": [\n' + ",\n".join(lines)).encode())
        self._write(b"\n]}\n")
