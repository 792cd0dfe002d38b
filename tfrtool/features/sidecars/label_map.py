"""Reads a label map of TensorFlow's Object Detection API, which names the classes of a record's boxes."""

from __future__ import annotations

import json
import re

from tfrtool.errors import UsageError
from tfrtool.features.types import FeatureType, Types
from tfrtool.records.inputs import read_small_file
from tfrtool.wording import redacted

LABEL = "image/object/class/label"
MAX_ID = 1_000_000  # The names are held in a tuple, by id.


def recognises(text: str) -> bool:
    """Whether the first field of a protobuf text file, after any comments, is an `item`."""
    first_line = re.search(r"^[ \t]*([^#\s].*)", text, re.MULTILINE)
    return bool(first_line and re.match(r"item\b", first_line[1]))


def _items(text: str) -> list[tuple[int, list[str]]]:
    """Each item's id and names, with the one to show first. Raises a ValueError if the label map is not valid."""
    from tfrtool.features.schema.metadata import Node, parse_text

    items = []
    for item in parse_text(text).pop_all("item", Node):
        # Where an item has both, `name` is a code such as "/m/01g317", and `display_name` is "person".
        id_, names = item.pop("id"), [item.pop("display_name", bytes), item.pop("name", bytes)]
        if id_ is None or not any(names):
            raise ValueError("each item of a label map needs an id and a name")
        if not id_.isdecimal() or int(id_) > MAX_ID:
            raise ValueError(f"an id in a label map must be from 0 to {MAX_ID:,}, not {id_}")
        items.append((int(id_), [name.decode() for name in names if name]))
    if not items:
        raise ValueError("the label map has no item")
    return items


def parse(text: str) -> Types:
    """The type of the boxes' labels. Raises a ValueError if the label map is not valid."""
    shown = {id_: names[0] for id_, names in reversed(_items(text))}  # Of items that share an id, the first counts.
    classes = tuple(map(shown.get, range(max(shown) + 1)))
    return {LABEL: FeatureType("int64", (None,), classes=classes, sequence_axes=1, class_count=len(classes))}


def labels_in(path: str) -> dict[str, int]:
    """The id for each `name` in a label map file, and for each `display_name` that is no item's `name`."""
    data = read_small_file(path)
    labels: dict[str, int] = {}
    try:
        if not recognises(text := data.decode(json.detect_encoding(data))):
            raise ValueError("a label map has an entry such as item { id: 1 name: 'cat' } for each class")
        items = _items(text)
        for id_, (*_, name) in items:
            if labels.setdefault(name, id_) != id_:
                raise ValueError(f"{name!r} has both the id {labels[name]} and the id {id_}")
    except ValueError as error:
        raise UsageError(f"can't use {redacted(path)}: {error}") from None
    return {names[0]: id_ for id_, names in reversed(items)} | labels
