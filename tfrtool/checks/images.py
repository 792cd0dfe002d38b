"""Whether records' images decode, and agree with the features that describe them."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

from tfrtool import kernel
from tfrtool.errors import UsageError
from tfrtool.records.chunk import Chunk
from tfrtool.records.foreign import image_format

_SPELLINGS = {"jpg": "jpeg", "tif": "tiff", "mpo": "jpeg"}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def pillow() -> Any:
    try:
        from PIL import Image
    except ModuleNotFoundError:
        raise UsageError("images need Pillow; install it with `pip install 'tfrtool[images]'`") from None
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Twice that size is still refused.
    return Image


def features_of(record: dict[str, Any]) -> dict[str, list[Any]]:
    """With each feature list's steps joined."""
    if not isinstance(record.get("feature_lists"), dict):
        return record
    lists = {name: [value for step in steps for value in step] for name, steps in record["feature_lists"].items()}
    return {**lists, **record["context"]}


def described(features: dict[str, list[Any]], image: str, fact: str) -> tuple[str, Any] | None:
    """The feature beside an image that states a fact of it: `image/width` for `image/encoded` or `image`."""
    folder = image.rpartition("/")[0]
    names = [f"{image}/{fact}", f"{folder}/{fact}" if folder else fact]
    is_own = re.search(r"(^|/)(encoded|data|bytes)$|^(image|img)(_raw|_bytes|_data)?$", image)
    return next(
        ((name, features[name][0]) for name in names[: 1 + bool(is_own)] if len(features.get(name, ())) == 1), None
    )


def boxes_of(features: dict[str, list[Any]]) -> Iterator[tuple[str, list[list[Any]]]]:
    """Each prefix that has the four features of TensorFlow's Object Detection layout, with their lists."""
    for prefix in (name.removesuffix("xmin") for name in features if name.endswith("xmin")):
        corners = [features.get(prefix + corner, []) for corner in _CORNERS]
        if all(isinstance(value, float) for values in corners for value in values):  # Integers would be pixels.
            yield prefix, corners


def _could_be_pixels(data: bytes) -> bool:
    """Such features also hold raw arrays. No bytes, or a page of markup, is a download that failed."""
    return bool(data) and not re.match(rb"\s*<[!?A-Za-z]", data)


def _image_faults(features: dict[str, list[Any]], name: str, data: bytes) -> Iterator[str]:
    stated = described(features, name, "format")
    wanted = stated[1].decode(errors="replace").lower().lstrip(".") if stated and isinstance(stated[1], bytes) else ""
    wanted = _SPELLINGS.get(wanted, wanted)
    if not image_format(data):
        if (
            (name == "image/encoded" and not wanted)
            or wanted in ("jpeg", "png", "gif", "bmp", "webp", "tiff")
            or (re.fullmatch(r"(image|img)(_raw|_bytes)?", name) and not wanted and not _could_be_pixels(data))
        ):
            yield "it is no image of a known format" if data else "it is empty, and so no image"
        return
    try:
        with pillow().open(io.BytesIO(data)) as image:
            size, found = image.size, _SPELLINGS.get(image.format.lower(), image.format.lower())
            image.load()
    except UsageError:
        raise
    except Exception as error:  # Pillow's decoders raise all sorts.
        yield f"the image can't be decoded: {re.sub(' ?<_io.*>', '', str(error))}"
        return
    if stated and wanted and wanted != found:
        yield f"it is a {found.upper()} image, but {stated[0]} says {wanted!r}"
    for fact, actual in zip(("width", "height"), size, strict=True):
        if (said := described(features, name, fact)) and not isinstance(said[1], bytes) and said[1] != actual:
            yield f"its {fact} is {actual}, but {said[0]} says {said[1]}"


def _box_faults(corners: list[list[float]]) -> Iterator[str]:
    if len(set(map(len, corners))) > 1:
        yield f"xmin, ymin, xmax and ymax have {', '.join(str(len(values)) for values in corners)} values"
        return
    for number, box in enumerate(zip(*corners, strict=True)):
        shown = ", ".join(f"{corner} {value:.6g}" for corner, value in zip(_CORNERS, box, strict=True))
        if not all(0 <= value <= 1 for value in box):
            yield f"box {number} lies outside 0 to 1: {shown}"
        elif box[0] > box[2] or box[1] > box[3]:
            yield f"box {number} is inverted: {shown}"


def faults(chunk: Chunk) -> tuple[list[tuple[int, str, str]], int]:
    """Rows, features and messages, and the number of images. Pillow decodes without the GIL, so on all cores."""
    kernel.decode(chunk.frames, chunk.payload, ())  # Refuses a record without features.
    found, images = [], 0
    for row, record in enumerate(kernel.to_dicts(chunk.frames, chunk.payload)):
        features = features_of(record)
        for name, values in features.items():
            for value in values if values and isinstance(values[0], bytes) else ():
                images += bool(image_format(value))
                found += [(row, name, message) for message in _image_faults(features, name, value)]
        for prefix, corners in boxes_of(features):
            found += [(row, prefix + "*", message) for message in _box_faults(corners)]
    return found, images
