"""What `from-images` finds out about each image file. It reads headers, and decodes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfrtool.errors import Error, file_errors
from tfrtool.images.decodable import format_of, size_of, tensorflow_warning
from tfrtool.images.media_folder import Medium
from tfrtool.images.pixels import pillow
from tfrtool.images.record_types import RGB_IMAGE, deep_image_type
from tfrtool.job import Job
from tfrtool.storage.inputs import Input
from tfrtool.types import image_layout
from tfrtool.types.feature_type import FeatureType

_HEAD_BYTES = 64  # Enough for a PNG file's header.


def _head_of(item: Input) -> bytes:
    """As much of an image file as has its header, which in a TIFF file can be anywhere."""
    with file_errors("read", item.path), item.open() as file:
        head: bytes = file.read(_HEAD_BYTES)
        return head + file.read() if format_of(head) == "TIFF" else head


class Images(Medium):
    prefix, plural = "image", "images"
    readable = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff")
    suffixes = (*readable, ".avif", ".heic", ".heif", ".jp2", ".jxl", ".pbm", ".pgm", ".ppm")

    def require_packages(self) -> None:
        pillow()

    def feature_types(self, files: Sequence[Input], job: Job) -> dict[str, FeatureType]:
        return {
            "encoded": deep_image_type(map(_head_of, files)) or RGB_IMAGE,
            "format": FeatureType("text"),
            "height": FeatureType("int64"),
            "width": FeatureType("int64"),
        }

    def features(self, path: str, data: bytes) -> dict[str, Any]:
        format_ = format_of(data) or "unknown"
        try:
            width, height = size_of(format_, data)
        except Exception:  # Pillow's decoders raise all sorts.
            raise Error(f"{path} is no image that can be read; --skip-errors leaves it out") from None
        if image_layout.is_cut_short(format_, data):
            raise Error(f"{path} is an image that is cut short or damaged; --skip-errors leaves it out")
        return {"encoded": data, "format": format_.lower(), "height": height, "width": width}

    def warning(self, data: bytes) -> str | None:
        return tensorflow_warning(format_of(data) or "unknown", data)
