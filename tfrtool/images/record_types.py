"""The types of the features that `from-images` makes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tfrtool.kernel.values import Rows
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.recognising import Recognised

_MOST_CLASSES = 1_000_000  # A type lists every number up to the highest, so a label with more stays a plain number.


def image_type(head: bytes) -> FeatureType:
    """The type of a set of images, given the start of the first: 8-bit RGB, unless that is a PNG file of 16 bits."""
    first = Recognised(Rows.of([head])).type
    if first and first.encoding == "image" and first.dtype == "uint16":
        return FeatureType("uint16", (None, None, first.shape[2]), "image")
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
