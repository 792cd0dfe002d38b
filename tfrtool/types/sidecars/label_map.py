"""Reads a label map of TensorFlow's Object Detection API, which names the classes of a record's boxes.

To number the classes of an import, a plain list of names also serves.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfrtool.errors import UsageError
from tfrtool.redaction import redacted
from tfrtool.storage.inputs import read_small_file
from tfrtool.storage.text import text_of
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.wording import nearest

LABEL = "image/object/class/label"
MAX_ID = 1_000_000  # The names are held in a tuple, by id.

# The fields of the API's `string_int_label_map.proto` that name classes. The others, such as keypoints, are skipped.
_MESSAGES = {"LabelMap": "*Item item", "Item": "string name, int64 id, string display_name"}


def recognises(text: str) -> bool:
    """Whether the first field of a protobuf text file, after any comments, is an `item`."""
    first_line = re.search(r"^[ \t]*([^#\s].*)", text, re.MULTILINE)
    return bool(first_line and re.match(r"item\b", first_line[1]))


def _items(text: str) -> list[tuple[int, list[str]]]:
    """Each item's id and names, with the one to show first. Raises a ValueError if the label map is not valid."""
    from tfrtool.kernel.messages import parse_text, proto2_class

    items = []
    for item in parse_text(text, proto2_class("LabelMap", _MESSAGES), skips_unknown_fields=True).item:
        # Where an item has both, `name` is a code such as "/m/01g317", and `display_name` is "person".
        names = [name for name in (item.display_name, item.name) if name]
        if not item.HasField("id") or not names:
            raise ValueError("each item of a label map needs an id and a name")
        if not 0 <= item.id <= MAX_ID:
            raise ValueError(f"an id in a label map must be from 0 to {MAX_ID:,}, not {item.id}")
        items.append((item.id, names))
    if not items:
        raise ValueError("the label map has no item")
    return items


def _check_background(items: list[tuple[int, list[str]]]) -> None:
    """Refuse what the Object Detection API refuses: a class other than `background` with the id 0."""
    for id_, names in items:
        if id_ == 0 and "background" not in names:
            raise ValueError(
                f"{names[0]!r} has the id 0, which the Object Detection API keeps for the background; "
                "number the classes from 1"
            )


def parse(text: str) -> Types:
    """The type of the boxes' labels. Raises a ValueError if the label map is not valid."""
    _check_background(items := _items(text))
    shown = {id_: names[0] for id_, names in reversed(items)}  # Of items that share an id, the first counts.
    classes = tuple(map(shown.get, range(max(shown) + 1)))
    return {LABEL: FeatureType("int64", (None,), classes=classes, sequence_axes=1, class_count=len(classes))}


def labels_in(path: str, has_background: bool) -> dict[str, int]:
    """The id for each `name` in a label map file, and for each `display_name` that is no item's `name`.

    Any other text has a name on each line, and those are numbered in order. `has_background` keeps the id 0 for the
    background, as boxes need.
    """
    data = read_small_file(path)
    labels: dict[str, int] = {}
    try:
        if recognises(text := text_of(data)):
            items = _items(text)
        else:
            lines = filter(None, map(str.strip, text.splitlines()))
            items = [(id_, [name]) for id_, name in enumerate(lines, 1 if has_background else 0)]
        if not items:
            raise ValueError("it names no classes")
        if has_background:
            _check_background(items)
        for id_, (*_, name) in items:
            if labels.setdefault(name, id_) != id_:
                raise ValueError(f"{name!r} has both the id {labels[name]} and the id {id_}")
    except ValueError as error:
        raise UsageError(f"can't use {redacted(path)}: {error}") from None
    return {names[0]: id_ for id_, names in reversed(items)} | labels


def unlisted_class(name: str, labels: Mapping[str, int], path: str) -> str:
    """The message for a class that the label map at `path` lacks."""
    return f"the class {name!r} is not in {redacted(path)}{nearest(name, labels)}"
