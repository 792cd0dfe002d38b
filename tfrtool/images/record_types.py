"""The types of the features that `from-images` makes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tfrtool.kernel.values import Rows
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.recognising import Recognised

RGB_IMAGE = FeatureType("uint8", (None, None, 3), "image")  # Grey, colour and 16-bit files can all be read as this.
_MOST_CLASSES = 1_000_000  # A type lists every number up to the highest, so a label with more stays a plain number.


def deep_image_type(heads: Iterable[bytes]) -> FeatureType | None:
    """The type of a set of images if all are PNG files of 16 bits, given the start of each. It stops at any other."""
    common = None
    for head in heads:
        found = Recognised(Rows.of([head]))
        if not found.type or (found.type.encoding, found.type.dtype) != ("image", "uint16"):
            return None
        common = common or found
        common.merge(found)
    return FeatureType("uint16", (None, None, common.type.shape[2]), "image") if common and common.type else None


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
