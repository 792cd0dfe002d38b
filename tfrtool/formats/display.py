"""Decodes records for display, and formats their values as coloured text that is shortened to fit a given width."""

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
    values: list[Any]  # Numbers already formatted for printing, or bytes.


class Record(NamedTuple):
    """A record decoded for display: either its features and feature lists, or its raw payload."""

    features: dict[str, Feature]
    lists: dict[str, list[Feature]] | None  # The feature lists of a SequenceExample. None for other records.
    raw: bytes | None = None  # The payload, if it is neither an Example nor a SequenceExample.
    lines: list[str] | None = None  # The fields of `raw` as lines of text, if it is a protobuf message.


def _feature(message: dict[str, Any]) -> Feature:
    """Convert a Feature from protobuf's JSON form, such as `{"int64List": {"value": ["1"]}}`."""
    if not message:
        return Feature("none", [])
    field, body = next(iter(message.items()))
    kind, values = field.removesuffix("List"), body.get("value", [])
    return Feature(kind, [b64decode(value) for value in values] if kind == "bytes" else values)


def records_of(chunk: Chunk) -> Iterator[Record]:
    """Decode each record of the chunk for display.

    Decoding goes through protobuf's JSON form, because that form names the kind of every feature, and its floats have
    the same digits as in the other output formats.
    """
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


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Feature]]:
    """Turn nested dicts and lists into a flat series of features, with names such as `examples[1]/label`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flatten(f"{name}/{key}" if name else key, inner)
    elif value and all(isinstance(item, dict) and "base64" not in item for item in value):
        for number, inner in enumerate(value):
            yield from _flatten(f"{name}[{number}]", inner)
    elif any(isinstance(item, int | float | None) for item in value):
        is_integer = all(isinstance(item, int) for item in value)
        yield name, Feature("int64" if is_integer else "float", ["-" if item is None else str(item) for item in value])
    else:
        texts = [item.encode() if isinstance(item, str) else b64decode(item["base64"]) for item in value]
        yield name, Feature("bytes" if texts else "none", texts)


def with_message_fields(record: Record, named: Named | None) -> Record:
    """Decode a raw record's payload as a protobuf message, for display. Other records are returned unchanged.

    The message type is `named`, if the user gave one. Otherwise a TensorBoard event or a TF-Ranking example list is
    shown as features, and any other message is shown by its field numbers.
    """
    if record.raw is None:
        return record
    from tfrtool.formats import messages

    if not named and (known := messages.recognised(record.raw)):
        return Record(dict(_flatten("", known)), None)
    return record._replace(lines=named.as_lines(record.raw) if named else messages.field_tree(record.raw))


def show_bytes(value: bytes, room: int | None) -> Text:
    """Format one bytes value: text in quotes, and an image or other binary data as a label with its size.

    The result is shortened to about `room` terminal columns. If `room` is None, the whole value is shown, with binary
    data in base64.
    """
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
        if count <= 0:
            return label
        ellipsis = "…" if count < len(value) else ""
        return label + Text(f" {value[:count].hex(' ')}{ellipsis}", "dim")
    shown = Text(one_line(json.dumps(text[: room and room + 1], ensure_ascii=False)), STYLES["bytes"])
    if room is not None and shown.cell_len > room:
        shown.truncate(max(8, room - len(size) - 4))
        shown = Text(shown.plain.rstrip() + "…", shown.style) + Text(f" ({size})", "dim")
    return shown


def _join_to_fit(items: Iterable[Text], count: int, noun: str, room: int | None) -> Text:
    """Join items with commas. If they don't fit in `room` columns, show the first few and then the total `count`."""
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
    """Format a feature's values as a comma-separated list of about `room` columns, or in full if `room` is None."""
    if not feature.values:
        return Text("[]", "dim")
    value_room = room if room is None or len(feature.values) == 1 else max(room // 2, room - 20)
    if feature.kind == "bytes":
        items = (show_bytes(value, value_room) for value in feature.values)
    else:
        items = (Text(value, STYLES[feature.kind]) for value in feature.values)
    return _join_to_fit(items, len(feature.values), "value", room)


def show_steps(steps: list[Feature], room: int | None) -> Text:
    """Format a feature list, with each step's values in brackets, in about `room` columns (None for no limit)."""
    if not steps:
        return Text("no steps", "dim")
    value_room = room and max(room - 20, room // 2)
    items = (Text.assemble("[", show_values(step, value_room) if step.values else "", "]") for step in steps)
    return _join_to_fit(items, len(steps), "step", room)


def kinds_of(features: Iterable[Feature]) -> str:
    """Name the kinds that the features have, such as `int64` or `int64/float`, or `none` if they have no kind."""
    return "/".join(dict.fromkeys(feature.kind for feature in features if feature.kind != "none")) or "none"
