"""The types of the features that `from-images` makes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tfrtool.errors import file_errors
from tfrtool.storage.inputs import Input
from tfrtool.types.feature_type import FeatureType

_MOST_CLASSES = 1_000_000  # A type lists every number up to the highest, so a label with more stays a plain number.
_PNG_START, _PNG_BIT_DEPTH, _PNG_COLOUR_TYPE, _PNG_HAS_COLOUR = b"\x89PNG", 24, 25, 2


def image_type(first: Input | None) -> FeatureType:
    """Images are decoded as 8-bit RGB, unless the first is a PNG file of 16 bits, as a depth map is."""
    head = b""
    if first is not None:
        with file_errors("read", first.path), first.open() as file:
            head = file.read(_PNG_COLOUR_TYPE + 1)
    if head.startswith(_PNG_START) and len(head) > _PNG_COLOUR_TYPE and head[_PNG_BIT_DEPTH] == 16:
        return FeatureType("uint16", (None, None, 3 if head[_PNG_COLOUR_TYPE] & _PNG_HAS_COLOUR else 1), "image")
    return FeatureType("uint8", (None, None, 3), "image")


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
