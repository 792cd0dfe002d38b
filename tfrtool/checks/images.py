"""Checks that the images in records decode, and match the width, height and format features stored with them.

Bounding boxes are checked too: their corners must be in order and lie between 0 and 1.
"""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfrtool import kernel
from tfrtool.errors import UsageError
from tfrtool.features.types import NO_TYPES, Types
from tfrtool.records.chunk import Chunk
from tfrtool.records.foreign import image_format

_FORMAT_ALIASES = {"jpg": "jpeg", "tif": "tiff", "mpo": "jpeg"}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class ImageFindings(NamedTuple):
    """What `image_problems` found in a chunk. Each problem is a row, a feature and a message."""

    problems: list[tuple[int, str, str]]
    box_problems: list[tuple[int, str, str]]
    images: int  # How many were checked.
    boxes: int
    warnings: dict[str, str]  # What could not be checked, with one message for each topic.


def pillow() -> Any:
    """Import and return Pillow's `Image` module, or raise `UsageError` with the command that installs it."""
    try:
        from PIL import Image
    except ModuleNotFoundError:
        raise UsageError("images need Pillow; install it with `pip install 'tfrtool[images]'`") from None
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Pillow still rejects twice the warning size.
    return Image


def features_of(record: dict[str, Any]) -> dict[str, list[Any]]:
    """Return a record's features as one dict of flat lists. A feature list has its steps concatenated."""
    if not isinstance(record.get("feature_lists"), dict):
        return record
    lists = {name: [value for step in steps for value in step] for name, steps in record["feature_lists"].items()}
    return {**lists, **record["context"]}


def _image_property(features: dict[str, list[Any]], image: str, property_name: str) -> tuple[str, Any] | None:
    """Find the feature that states an image's width, height or format, and return its name and value, or None.

    For example, `image/width` gives the width of both `image` and `image/encoded`. A sibling feature is used only if
    the image has a conventional name, such as `encoded` or `image_raw`.
    """
    folder = image.rpartition("/")[0]
    names = [f"{image}/{property_name}"]
    if re.search(r"(^|/)(encoded|data|bytes)$|^(image|img)(_raw|_bytes|_data)?$", image):
        names.append(f"{folder}/{property_name}" if folder else property_name)
    return next(((name, features[name][0]) for name in names if len(features.get(name, ())) == 1), None)


def boxes_of(features: dict[str, list[Any]]) -> Iterator[tuple[str, list[list[Any]]]]:
    """Yield each group of bounding box features, as its name prefix and its xmin, ymin, xmax and ymax lists.

    This is the layout of TensorFlow's Object Detection API, as in `image/object/bbox/xmin`.
    """
    for prefix in (name.removesuffix("xmin") for name in features if name.endswith("xmin")):
        corners = [features.get(prefix + corner, []) for corner in _CORNERS]
        if all(isinstance(value, float) for values in corners for value in values):  # Integer corners are in pixels.
            yield prefix, corners


def _could_be_pixels(data: bytes) -> bool:
    """Whether bytes in no known image format might be a raw pixel array, which is not an error.

    An empty value, or one that starts like HTML or XML, is taken to be a failed download instead.
    """
    return bool(data) and not re.match(rb"\s*<[!?A-Za-z]", data)


def _image_problems(features: dict[str, list[Any]], name: str, data: bytes) -> Iterator[str]:
    """Yield a message for each problem with one bytes value. A value that isn't meant to be an image has none."""
    stated = _image_property(features, name, "format")
    wanted = stated[1].decode(errors="replace").lower().lstrip(".") if stated and isinstance(stated[1], bytes) else ""
    wanted = _FORMAT_ALIASES.get(wanted, wanted)
    if not image_format(data):
        if (
            (name == "image/encoded" and not wanted)
            or wanted in ("jpeg", "png", "gif", "bmp", "webp", "tiff")
            or (re.fullmatch(r"(image|img)(_raw|_bytes)?", name) and not wanted and not _could_be_pixels(data))
        ):
            yield "it is not an image of a known format" if data else "it is empty, where an image is expected"
        return
    try:
        with pillow().open(io.BytesIO(data)) as image:
            size, found = image.size, _FORMAT_ALIASES.get(image.format.lower(), image.format.lower())
            image.load()
    except UsageError:
        raise
    except Exception as error:  # Pillow's decoders raise many different exception types.
        yield f"the image can't be decoded: {re.sub(' ?<_io.*>', '', str(error))}"
        return
    if stated and wanted and wanted != found:
        yield f"it is a {found.upper()} image, but {stated[0]} says {wanted!r}"
    for property_name, actual in zip(("width", "height"), size, strict=True):
        if (
            (said := _image_property(features, name, property_name))
            and not isinstance(said[1], bytes)
            and said[1] != actual
        ):
            yield f"its {property_name} is {actual}, but {said[0]} says {said[1]}"


def _box_problems(corners: list[list[float]]) -> Iterator[str]:
    if len(set(map(len, corners))) > 1:
        yield f"xmin, ymin, xmax and ymax have {', '.join(str(len(values)) for values in corners)} values"
        return
    for number, box in enumerate(zip(*corners, strict=True)):
        shown = ", ".join(f"{corner} {value:.6g}" for corner, value in zip(_CORNERS, box, strict=True))
        if not all(0 <= value <= 1 for value in box):
            yield f"box {number} lies outside 0 to 1: {shown}"
        elif box[0] > box[2] or box[1] > box[3]:
            yield f"box {number} is inverted: {shown}"


def image_problems(chunk: Chunk, pixel_boxes: bool = False, types: Types = NO_TYPES) -> ImageFindings:
    """Check a chunk's images and boxes.

    Pillow releases the GIL while it decodes, so threads that call this run in parallel.
    """
    kernel.decode(chunk.frames, chunk.payload, ())  # Raises an error for a record that doesn't parse.
    found, box_problems, images, boxes = [], [], 0, 0
    for row, record in enumerate(kernel.to_dicts(chunk.frames, chunk.payload)):
        features = features_of(record)
        for name, values in features.items():
            if not values or not isinstance(values[0], bytes):
                continue
            for value in values:
                if image_format(value):
                    images += 1
                found += [(row, name, message) for message in _image_problems(features, name, value)]
        for prefix, corners in boxes_of(features):
            boxes += len(corners[0])
            box_problems += [(row, prefix + "*", message) for message in _box_problems(corners)]
    return ImageFindings(found, box_problems, images, boxes, {})
