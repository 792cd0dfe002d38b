"""The part of `extract` that finds each image's boxes, to draw them or to write them as annotations."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.checks.images import features_of
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import UsageError
from tfrtool.extraction.extracting_shapes import MAX_DECIMALS, in_pixels, keypoints, segmentations
from tfrtool.images.boxes import Size, box_sets
from tfrtool.images.coco_writer import UNNAMED_CLASS, CocoBox, CocoImage
from tfrtool.images.labelled_boxes import Box, find_boxes
from tfrtool.images.pixels import pillow
from tfrtool.types.decoding import decode_features
from tfrtool.types.feature_type import Types
from tfrtool.wording import counted, nearest

_CLASS_FEATURES = ("class/label", "class/text")


def class_names(types: Types) -> tuple[str | None, ...]:
    """The names of the boxes' classes by label, if the types state them for one of the usual features."""
    return next((types[name].classes for name in ("image/object/class/label", "objects/label") if name in types), ())


def _coco_boxes(boxes: Sequence[Box], features: dict[str, list[Any]], size: Size) -> Iterator[CocoBox]:
    def beside(name: str) -> list[Any]:
        """The numbers in a feature such as `image/object/area`, if it has one for each box."""
        values = features.get(f"{boxes[0].parent}/{name}".lstrip("/"), [])
        is_usable = len(values) == len(boxes) and not isinstance(values[0], bytes) and np.isfinite(values).all()
        return values if is_usable else []

    if not boxes:
        return
    areas, crowds = beside("area"), beside("is_crowd")
    masks = segmentations(features, boxes[0].parent, len(boxes), size)
    points = keypoints(features, boxes[0].parent, len(boxes), size)
    corners = in_pixels(np.array([box.corners for box in boxes], np.float64), np.array([*size, *size]))
    for at, (left, top, right, bottom) in enumerate(corners.tolist()):
        width, height = round(right - left, MAX_DECIMALS), round(bottom - top, MAX_DECIMALS)
        area = float(str(np.float32(areas[at]))) if areas else round(width * height, MAX_DECIMALS)
        is_crowd = int(crowds[at]) if crowds else 0
        yield CocoBox(
            [left, top, width, height], boxes[at].label, boxes[at].name, area, is_crowd, masks[at], points[at]
        )


class BoxedImages:
    """The images in one chunk, with their boxes. A fault in a record raises a DataError, which may be skipped."""

    def __init__(self, chunk: Chunk, feature: str, types: Types, stats: StageStats) -> None:
        self.chunk, self.feature, self.types, self.stats = chunk, feature, types, stats
        wanted = {
            name: type_ for name, type_ in types.items() if type_.box_format or type_.classes or type_.class_count
        }
        self.typed = decode_features(chunk, wanted) if any(type_.box_format for type_ in wanted.values()) else {}
        self.records = kernel.to_dicts(chunk.frames, chunk.payload)

    def _boxes(self, row: int, features: dict[str, list[Any]], size: Size) -> list[Box]:
        """A record's boxes. They must be one set, and not, say, both true and predicted ones."""
        sets = list(box_sets(features, self.types))
        for stored in sets:
            if stored.fault:
                start = f"{stored.source}: " if stored.is_packed else stored.source
                raise self.chunk.error(row, start + stored.fault, skippable=True)
            if stored.unreadable and stored.source not in self.typed:
                raise self.chunk.error(row, f"the boxes in {stored.feature} can't be used: {stored.unreadable}")
        values = {name: found.value(row) for name, found in self.typed.items() if found.present[row]}
        boxes = list(find_boxes(features, values, self.types, size))
        if not boxes:
            return []
        source, labels = boxes[0].source, [f"{boxes[0].parent}/{name}" for name in _CLASS_FEATURES]
        # A set that is empty in this record counts too, or each image's boxes could come from another set.
        if others := [stored.feature for stored in sets if stored.source != source and not stored.is_ragged]:
            raise self.chunk.error(row, f"there are boxes in both {source} and {others[0]}; --drop one of the sets")
        if boxes[0].caption is None and (misfits := [name for name in labels if features.get(name)]):
            problem = f"{misfits[0]!r} does not have one class for each box in {source}"
            raise self.chunk.error(row, problem, skippable=True)
        corners_array = np.array([box.corners for box in boxes], np.float64)
        if not np.isfinite(corners_array).all():
            raise self.chunk.error(row, f"a corner of a box in {source} is not a finite number", skippable=True)
        if corners_array.max() >= 2:  # A box may reach past the edge, but not by the image's whole size.
            problem = f"a box in {source} is far outside its image; float corners must be fractions of its size"
            raise self.chunk.error(row, problem, skippable=True)
        self.stats.tallies["boxes"] += len(boxes)
        return boxes

    def image(self, row: int, files: Sequence[bytes], draws: bool, annotates: bool) -> tuple[bytes, CocoImage | None]:
        """The content of the row's image file, with its boxes in it if `draws`, and its annotations if `annotates`.

        `files` has the values that the record gives to extract, which must be a single image.
        """
        features = features_of(self.records[row])
        if len(files) != 1:
            advice = "" if self.feature in features else nearest(self.feature, features)
            message = f"boxes need one image in each record, but {self.feature!r} has {counted(len(files), 'value')}"
            raise self.chunk.error(row, message + advice, skippable=True)
        data = files[0]
        fault = "is no image that can be read" if data else "is empty, where an image is expected"
        unreadable = f"{self.feature!r} {fault}; --skip-errors leaves the record out"
        try:
            with pillow().open(io.BytesIO(data)) as image:
                size = image.size
        except Exception:  # Pillow's decoders raise many different exception types.
            raise self.chunk.error(row, unreadable, skippable=True) from None
        boxes = self._boxes(row, features, size)
        if draws and boxes:
            from tfrtool.images.drawing import with_boxes_drawn

            try:
                data = with_boxes_drawn(data, boxes)
            except Exception:
                raise self.chunk.error(row, unreadable, skippable=True) from None
        if not annotates:
            return data, None
        if boxes and boxes[0].caption is None:
            self.stats.warn(
                f"{self.chunk.location(row)}: no feature has a class for each box; "
                f"such boxes get the category {UNNAMED_CLASS!r}",
                "no class",
            )
        ids = features.get("image/source_id") or features.get("image/id") or [None]
        source_id = ids[0].decode(errors="replace") if isinstance(ids[0], bytes) else str(ids[0])
        try:
            coco_boxes = list(_coco_boxes(boxes, features, size))
        except UsageError:  # A missing package is no fault of this record, so it must not be skipped.
            raise
        except ValueError as error:
            raise self.chunk.error(row, f"{error}; --drop leaves a feature out", skippable=True) from None
        return data, CocoImage(size, source_id, coco_boxes, self.chunk.location(row))
