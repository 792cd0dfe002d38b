"""Records for people to read: values with their kinds, cut to fit."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.text import Text

from tfrtool import kernel
from tfrtool.kernel.values import PROTO
from tfrtool.records.chunk import Chunk
from tfrtool.records.foreign import image_format
from tfrtool.wording import counted, one_line, size_text

if TYPE_CHECKING:
    from tfrtool.formats.messages import Named

STYLES = {"int64": "cyan", "float": "magenta", "bytes": "green", "none": "dim"}


class Feature(NamedTuple):
    kind: str
    values: list[Any]  # Numbers as they print, and bytes.


class Record(NamedTuple):
    features: dict[str, Feature]
    lists: dict[str, list[Feature]] | None  # None for an Example.
    raw: bytes | None = None
    lines: list[str] | None = None  # A raw record's fields, where it is some message.


def _feature(message: dict[str, Any]) -> Feature:
    for field, body in message.items():
        kind, values = field.removesuffix("List"), body.get("value", [])
        return Feature(kind, [b64decode(value) for value in values] if kind == "bytes" else values)
    return Feature("none", [])


def records_of(chunk: Chunk) -> Iterator[Record]:
    """By way of protobuf's JSON, which has every kind, and floats as they print elsewhere."""
    for line in kernel.to_json(chunk.frames, chunk.payload, PROTO)[0]:
        message = json.loads(line, parse_float=str)
        if isinstance(message, str) or "base64" in message:
            yield Record({}, None, message.encode() if isinstance(message, str) else b64decode(message["base64"]))
            continue
        features = (message.get("features") or message.get("context") or {}).get("feature", {})
        lists = message.get("featureLists", {}).get("featureList", {})
        steps = {name: list(map(_feature, body.get("feature", []))) for name, body in lists.items()}
        is_sequence = bool(message.keys() - {"features"})
        yield Record({name: _feature(body) for name, body in features.items()}, steps if is_sequence else None)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Feature]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flattened(f"{name}/{key}" if name else key, inner)
    elif value and all(isinstance(item, dict) and "base64" not in item for item in value):
        for number, inner in enumerate(value):
            yield from _flattened(f"{name}[{number}]", inner)
    elif any(isinstance(item, int | float | None) for item in value):
        is_whole = all(isinstance(item, int) for item in value)
        yield name, Feature("int64" if is_whole else "float", ["-" if item is None else str(item) for item in value])
    else:
        texts = [item.encode() if isinstance(item, str) else b64decode(item["base64"]) for item in value]
        yield name, Feature("bytes" if texts else "none", texts)


def explained(record: Record, named: Named | None) -> Record:
    """A raw record with its fields: as the named message, as one that we know, or by number."""
    if record.raw is None:
        return record
    from tfrtool.formats import messages

    if not named and (known := messages.recognised(record.raw)):
        return Record(dict(_flattened("", known)), None)
    return record._replace(lines=named.as_lines(record.raw) if named else messages.field_tree(record.raw))


def show_bytes(value: bytes, room: int | None) -> Text:
    """`room` is about how many columns it may take; None cuts nothing."""
    image = image_format(value)
    size = size_text(len(value))
    try:
        text = None if image or 0 in value[:64] else value.decode()
    except UnicodeDecodeError:
        text = None
    if text is None:
        label = Text(f"<{f'{image} image' if image else 'binary'}, {size}>", "yellow")
        if room is None:
            return label + Text(f" base64:{b64encode(value).decode()}", "dim")
        count = 0 if image else min(16, (room - len(label) - 2) // 3)
        return label + Text(f" {value[:count].hex(' ')}{'…' * (count < len(value))}" if count > 0 else "", "dim")
    shown = Text(one_line(json.dumps(text[: room and room + 1], ensure_ascii=False)), STYLES["bytes"])
    if room is not None and shown.cell_len > room:
        shown.truncate(max(8, room - len(size) - 4))
        shown = Text(shown.plain.rstrip() + "…", shown.style) + Text(f" ({size})", "dim")
    return shown


def _joined(items: Iterable[Text], count: int, noun: str, room: int | None) -> Text:
    ending = Text(f", … ({counted(count, noun)})", "dim")
    shown: list[Text] = []
    used = -2
    for item in items:
        used += item.cell_len + 2
        if room is not None and shown and used > room:
            used -= item.cell_len + 2
            while len(shown) > 1 and used + len(ending) > room:
                used -= shown.pop().cell_len + 2
            return Text(", ").join(shown) + ending
        shown.append(item)
    return Text(", ").join(shown)


def show_values(feature: Feature, room: int | None) -> Text:
    if not feature.values:
        return Text("[]", "dim")
    share = room if room is None or len(feature.values) == 1 else max(room // 2, room - 20)
    if feature.kind == "bytes":
        items = (show_bytes(value, share) for value in feature.values)
    else:
        items = (Text(value, STYLES[feature.kind]) for value in feature.values)
    return _joined(items, len(feature.values), "value", room)


def show_steps(steps: list[Feature], room: int | None) -> Text:
    if not steps:
        return Text("no steps", "dim")
    share = room and max(room - 20, room // 2)
    items = (Text.assemble("[", show_values(step, share) if step.values else "", "]") for step in steps)
    return _joined(items, len(steps), "step", room)


def kinds_of(features: Iterable[Feature]) -> str:
    return "/".join(dict.fromkeys(feature.kind for feature in features if feature.kind != "none")) or "none"
