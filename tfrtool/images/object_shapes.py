"""Turns the masks and keypoints of annotated objects into the Object Detection API's features under `image/object/`.

Every box has a mask and the same number of keypoints, if any box has, so that the lists stay parallel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrtool.images import masks
from tfrtool.images.annotations import AnnotatedObject, Annotations
from tfrtool.images.boxes import Size
from tfrtool.images.placing import Turn
from tfrtool.types.codecs import image_libraries
from tfrtool.types.feature_type import FeatureType


def _mask_file(found: AnnotatedObject, size: Size, turn: Turn) -> bytes:
    try:
        mask = masks.from_coco(found.segmentation and found.segmentation.unpacked(), size)
    except ValueError as error:
        raise ValueError(f"annotations[{found.position}]: the segmentation {error}") from None
    return masks.to_file(turn.pixels(mask))


class ObjectShapes:
    """The features of masks and of keypoints. Each is left out if no object in the annotations has one."""

    def __init__(self, annotations: Annotations) -> None:
        self._has_masks = any(found.segmentation for image in annotations.images for found in image.objects)
        self._names = annotations.keypoint_names
        self._keypoint_count = max(map(len, self._names.values()), default=0)
        if self._has_masks:  # A missing package must stop the job, and not be skipped as each image's fault.
            image_libraries()
            masks.coco_masks(", or leave them out with --boxes-only")

    def types(self) -> dict[str, FeatureType]:
        """The type of each feature for one object."""
        types = {"mask": masks.MASK} if self._has_masks else {}
        if self._keypoint_count:
            for name, dtype in {"x": "float32", "y": "float32", "visibility": "int64", "text": "text"}.items():
                types[f"keypoint/{name}"] = FeatureType(dtype, (self._keypoint_count,))
            types["keypoint/num"] = FeatureType("int64")
        return types

    def features(self, objects: Sequence[AnnotatedObject], stored: Size, turn: Turn) -> dict[str, Any]:
        """The features for the objects of an image whose file has the size `stored`.

        Raises a ValueError, which names the annotation, for a mask that is damaged or of another size.
        """
        size, features = turn.labelled_size(stored), dict[str, Any]()
        if self._has_masks:
            features["mask"] = [_mask_file(found, size, turn) for found in objects] or np.array([], bytes)
        if self._keypoint_count:
            features |= self._keypoints(objects, size, turn)
        return features

    def _keypoints(self, objects: Sequence[AnnotatedObject], size: Size, turn: Turn) -> dict[str, Any]:
        table, names = np.zeros((len(objects), self._keypoint_count, 3)), []
        for rows, found in zip(table, objects, strict=True):
            if found.keypoints is not None:
                rows[: len(found.keypoints)] = found.keypoints
            own = self._names.get(found.label, [])
            names += own + [""] * (self._keypoint_count - len(own))
        points = turn.points(table[:, :, :2] / size)
        points[~table.any(axis=2)] = 0  # A keypoint that is not labelled stays at 0, however the image is turned.
        return {
            "keypoint/x": points[:, :, 0].flatten(),
            "keypoint/y": points[:, :, 1].flatten(),
            "keypoint/visibility": table[:, :, 2].astype(np.int64).flatten(),
            "keypoint/text": np.array(names, str),
            "keypoint/num": (table[:, :, 2] > 0).sum(axis=1, dtype=np.int64),
        }
