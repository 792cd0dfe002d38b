"""Reads a label map of TensorFlow's Object Detection API, which names the classes of a record's boxes."""

from __future__ import annotations

import re

from tfrtool.features.types import FeatureType, Types

LABEL = "image/object/class/label"
MAX_ID = 1_000_000  # The names are held in a tuple, by id.


def recognises(text: str) -> bool:
    """Whether the first field of a protobuf text file, after any comments, is an `item`."""
    first_line = re.search(r"^[ \t]*([^#\s].*)", text, re.MULTILINE)
    return bool(first_line and re.match(r"item\b", first_line[1]))


def parse(text: str) -> Types:
    """The type of the boxes' labels. Raises a ValueError if the label map is not valid."""
    from tfrtool.features.schema.metadata import Node, parse_text

    names: dict[int, str] = {}
    for item in parse_text(text).pop_all("item", Node):
        # Where an item has both, `name` is a code such as "/m/01g317", and `display_name` is "person".
        id_, name = item.pop("id"), item.pop("display_name", bytes) or item.pop("name", bytes)
        if id_ is None or not name:
            raise ValueError("each item of a label map needs an id and a name")
        if not id_.isdecimal() or int(id_) > MAX_ID:
            raise ValueError(f"an id in a label map must be from 0 to {MAX_ID:,}, not {id_}")
        names.setdefault(int(id_), name.decode())
    if not names:
        raise ValueError("the label map has no item")
    classes = tuple(map(names.get, range(max(names) + 1)))
    return {LABEL: FeatureType("int64", (None,), classes=classes, sequence_axes=1, class_count=len(classes))}
