"""The types of the features that `from-images` makes."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from contextlib import suppress

from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.images.pixels import pillow
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.image_layout import png_layout

RGB_IMAGE = FeatureType("uint8", (None, None, 3), "image")  # Grey, colour and 16-bit files can all be read as this.
_MOST_CLASSES = 1_000_000  # A type lists every number up to the highest, so a label with more stays a plain number.


def _deep_channels(data: bytes) -> int:
    """The channels of a PNG or grey TIFF file of 16 bits. Any other file gives 0."""
    with suppress(Exception):  # Pillow raises all sorts. Whatever decodes a broken file reports it.
        if (format_ := image_format(data)) == "PNG":
            (_, _, channels), bits = png_layout(data)
            return channels if bits == 16 else 0
        if format_ == "TIFF" and pillow().open(io.BytesIO(data)).mode.startswith("I;16"):
            return 1
    return 0


def deep_image_type(files: Iterable[bytes]) -> FeatureType | None:
    """The type of a set of images if all are of 16 bits. It stops at any other. Of a PNG file, the start will do."""
    found = set()
    for channels in map(_deep_channels, files):
        if not channels:
            return None
        found.add(channels)
    colours, has_alpha = 3 if found & {3, 4} else 1, bool(found & {2, 4})
    return FeatureType("uint16", (None, None, colours + has_alpha), "image") if found else None


def _is_unicode(name: str) -> bool:
    """False for a file name that is not UTF-8, which Python gives with lone surrogates."""
    return name.encode(errors="ignore").decode() == name


def name_type(names: Iterable[str]) -> FeatureType:
    return FeatureType("text" if all(map(_is_unicode, names)) else "bytes")


def class_names(labels: Mapping[str, int], used: Iterable[str]) -> dict[int, str]:
    """The name for each number. Where a label map has two names for one, the name that the data uses is taken."""
    return {labels[name]: name for name in [*reversed(list(labels)), *sorted(used)]}


def label_type(names: Mapping[int, str]) -> FeatureType:
    """The type of a class label, given the name for each number."""
    if not names or min(names) < 0 or max(names) >= _MOST_CLASSES or not all(map(_is_unicode, names.values())):
        return FeatureType("int64")
    classes = tuple(map(names.get, range(max(names) + 1)))
    return FeatureType("int64", classes=classes, class_count=len(classes))
