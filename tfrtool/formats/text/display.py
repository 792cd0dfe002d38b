"""Decodes records for display, and formats their values as coloured text that is shortened to fit a given width."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from rich.text import Text

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.features.columns import columns_of, frames_of
from tfrtool.kernel.values import BYTES, FLOAT, HEADER, INT64, KIND_NAMES, PLAIN, Column, Payload, Rows, ints
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.tensor_headers import merged_types, tensor_type
from tfrtool.wording import counted, one_line, size_text

if TYPE_CHECKING:
    from tfrtool.protos.messages import Named

STYLES = {"int64": "cyan", "float": "magenta", "bytes": "green", "none": "dim"}
_FIRST_BLOCK, _LARGEST_BLOCK = 32, 4096  # Values are formatted in blocks that grow from one size to the other.


class Lazy:
    """A list whose items are made only as they are read, since a record may hold millions and a line shows a few.

    `make(start, stop)` returns the items at those positions.
    """

    def __init__(self, positions: range, make: Callable[[int, int], Iterable[Any]]) -> None:
        self._positions, self._make = positions, make

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[Any]:
        start, size = self._positions.start, _FIRST_BLOCK
        while start < self._positions.stop:
            yield from self._make(start, min(start + size, self._positions.stop))
            start, size = start + size, min(2 * size, _LARGEST_BLOCK)


class Values(Protocol):
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...


class Feature(NamedTuple):
    kind: str
    values: Values  # Text that is already formatted for printing, or bytes.
    type: FeatureType | None = None  # Set if the values are shown as this type describes them, and not as stored.


class Steps(NamedTuple):
    """A feature list: the kinds that its steps have, and a `Feature` for each step."""

    kinds: list[str]
    features: Lazy


class Record(NamedTuple):
    """A record decoded for display: either its features and feature lists, or its raw payload."""

    features: dict[str, Feature]
    # The feature lists of a SequenceExample, or None for other records. One that is shown by its type is a `Feature`.
    lists: Mapping[str, Steps | Feature] | None
    raw: bytes | None = None  # The payload, if it is neither an Example nor a SequenceExample.
    lines: list[str] | None = None  # The fields of `raw` as lines of text, if it is a protobuf message.


def _array(buffer: Any, code: Any) -> Any:
    return memoryview(buffer).cast("B").cast(code)


def _values(column: Column, start: int, stop: int) -> list[Any]:
    """Return some of a column's values: bytes as they are, and numbers as text."""
    if column.kind == BYTES:
        ends = _array(column.ends, "q")
        return [bytes(column.values[ends[at] : ends[at + 1]]) for at in range(start, stop)]
    if column.kind == INT64:
        return list(map(str, _array(column.values, "q")[start:stop]))
    # Floats go through the JSON encoder, so that they have the same digits as in the other output formats.
    floats = Column("", FLOAT, ints([0]), ints([0, stop - start]), _array(column.values, "f")[start:stop])
    line = kernel.to_json(frames_of([floats], 1), Payload.EXAMPLE, PLAIN)[0][0]
    return list(json.loads(line, parse_float=str)[""])


def _feature(column: Column, at: int) -> Feature:
    """Return the feature, or the step of a feature list, at this position in a column."""
    offsets = _array(column.offsets, "q")
    return Feature(KIND_NAMES[column.kind], Lazy(range(offsets[at], offsets[at + 1]), partial(_values, column)))


def _steps(columns: list[Column]) -> Steps:
    """Return one record's feature list, given its column for each kind."""

    def make(start: int, stop: int) -> Iterator[Feature]:
        for at in range(start, stop):
            yield next((_feature(column, at) for column in columns if column.step_has_kind[at]), Feature("none", []))

    in_order = sorted(columns, key=lambda column: bytes(column.step_has_kind).find(1))
    return Steps([KIND_NAMES[column.kind] for column in in_order], Lazy(range(len(columns[0].step_has_kind)), make))


def records_of(chunk: Chunk) -> Iterator[Record]:
    """Decode each record of the chunk for display. Features are sorted by name."""
    for row, type_ in enumerate(kernel.classify(chunk.frames, chunk.payload)[0]):
        record = chunk.slice(row, row + 1)
        if type_ == Payload.RAW:
            yield Record({}, None, bytes(record.frames.joined[HEADER:-4]))
            continue
        features: dict[str, Feature] = {}
        lists: dict[str, list[Column]] = {}
        for column in sorted(columns_of(record), key=lambda column: column.name):
            if column.steps is None:
                features[column.name] = _feature(column, 0)
            else:
                lists.setdefault(column.name, []).append(column)
        steps = {name: _steps(columns) for name, columns in lists.items()}
        yield Record(features, steps if type_ == Payload.SEQUENCE else None)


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
    from tfrtool.protos import messages

    if not named and (known := messages.recognised(Rows.of([record.raw]))[0]):
        return Record(dict(_flatten("", known)), None)
    return record._replace(lines=named.as_lines(record.raw) if named else messages.field_tree(record.raw))


def show_bytes(value: bytes, room: int | None) -> Text:
    """Format one bytes value: text in quotes, and an image, tensor or other binary data as a label with its size.

    The result is shortened to about `room` terminal columns. If `room` is None, the whole value is shown, with binary
    data in base64.
    """
    image = image_format(value)
    known = f"{image} image" if image else tensor_type(value)
    size = size_text(len(value))
    try:
        text = None if known or 0 in value[:64] else value.decode()
    except UnicodeDecodeError:
        text = None
    if text is None:
        label = Text(f"<{known or 'binary'}, {size}>", "yellow")
        if room is None:
            return label + Text(f" base64:{b64encode(value).decode()}", "dim")
        count = 0 if known else min(16, (room - len(label) - 2) // 3)
        if count <= 0:
            return label
        ellipsis = "…" if count < len(value) else ""
        return label + Text(f" {value[:count].hex(' ')}{ellipsis}", "dim")
    shown = Text(one_line(json.dumps(text[: room and room + 1], ensure_ascii=False)), STYLES["bytes"])
    if room is not None and shown.cell_len > room:
        shown.truncate(max(8, room - len(size) - 4))
        shown = Text(shown.plain.rstrip() + "…", shown.style) + Text(f" ({size})", "dim")
    return shown


def _join_to_fit(items: Iterable[Text], count: int, noun: str, room: int) -> Text:
    """Join items with commas. If they don't fit in `room` columns, show the first few and then the total `count`."""
    ending = Text(f", … ({counted(count, noun)})", "dim")
    shown: list[Text] = []
    used = -2
    for item in items:
        used += item.cell_len + 2
        if shown and used > room:
            used -= item.cell_len + 2
            while len(shown) > 1 and used + len(ending) > room:
                used -= shown.pop().cell_len + 2
            return Text(", ").join(shown) + ending
        shown.append(item)
    return Text(", ").join(shown)


def _show_value(value: bytes | str, kind: str, room: int | None) -> Text:
    return show_bytes(value, room) if isinstance(value, bytes) else Text(value, STYLES[kind])


def show_values(feature: Feature, room: int) -> Text:
    """Format a feature's values as a comma-separated list of about `room` columns."""
    if not feature.values:
        return Text("[]", "dim")
    value_room = room if len(feature.values) == 1 else max(room // 2, room - 20)
    items = (_show_value(value, feature.kind, value_room) for value in feature.values)
    return _join_to_fit(items, len(feature.values), "value", room)


def show_steps(steps: Steps, room: int) -> Text:
    """Format a feature list, with each step's values in brackets, in about `room` columns."""
    if not steps.features:
        return Text("no steps", "dim")
    value_room = max(room - 20, room // 2)
    items = (Text.assemble("[", show_values(step, value_room) if step.values else "", "]") for step in steps.features)
    return _join_to_fit(items, len(steps.features), "step", room)


def pieces_of(item: Feature | Steps, room: int | None) -> Iterator[Text]:
    """Yield the text of a feature or feature list: about `room` columns of it, or all of it if `room` is None."""
    if isinstance(item, Steps):
        if room is not None or not item.features:
            yield show_steps(item, room or 0)
            return
        for number, step in enumerate(item.features):
            yield Text(", [" if number else "[")
            yield from pieces_of(step, None) if step.values else ()
            yield Text("]")
    elif room is not None or not item.values:
        yield show_values(item, room or 0)
    elif item.kind == "bytes":
        for number, value in enumerate(item.values):
            yield Text(", " if number else "") + _show_value(value, item.kind, None)
    else:
        values, separator = iter(item.values), ""
        while block := list(islice(values, _LARGEST_BLOCK)):
            yield Text(separator + ", ".join(block), STYLES[item.kind])
            separator = ", "


def _kinds_text(kinds: Iterable[str]) -> str:
    """Join the names of kinds, as in `int64/float`. The result is `none` only if there is no other kind."""
    return "/".join(dict.fromkeys(kind for kind in kinds if kind != "none")) or "none"


def type_text(items: Iterable[Feature | Steps]) -> str:
    """Say what one feature is in some records: its type where it is shown by one, and otherwise its kinds.

    A size that differs between the records is shown as `?`.
    """
    types, kinds = [], []
    for item in items:
        if isinstance(item, Steps):
            kinds += item.kinds
        elif item.type:
            types.append(item.type)
        else:
            kinds.append(item.kind)
    return one_line(_kinds_text([*map(str, merged_types(types)), *kinds]))
