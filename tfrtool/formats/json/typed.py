"""Writes typed features as JSON, a whole column at a time, with Arrow's string functions.

A *text* here is an Arrow array with a piece of JSON in each entry, as bytes.

- Integers have all their digits, even above 2**53, where JavaScript rounds. A float64 has the shortest digits that give
  it back, and smaller floats print as float32 does. A complex number is `[real, imaginary]`.
- Text, bytes, and image and audio files print as in untyped JSON. Such files are not decoded, so not checked.
- A record that lacks an optional feature lacks its key. A value that contradicts its type is a skippable error.
- A window or batch has one more axis for its members. A feature whose length varies loses its type there.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.features.arrow import from_scalars, lists, validity
from tfrtool.features.columns import frames_of
from tfrtool.formats.typed_columns import columns_together
from tfrtool.kernel.values import UNWRAPPED, Payload, Rows, int64s, uint8s
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.numerals import float_digits

_TEXT = pa.large_binary()


def _constant(text: str) -> Any:
    return pa.scalar(text.encode(), _TEXT)


def _concat(*parts: Any) -> Any:
    """Join texts and constant strings, entry by entry. An entry is null if one of its parts is."""
    return pc.binary_join_element_wise(*(_constant(part) if isinstance(part, str) else part for part in (*parts, "")))


def _either(condition: Any, if_true: str, if_false: str) -> Any:
    return pc.if_else(condition, _constant(if_true), _constant(if_false))


def _text_of(rows: Rows) -> Any:
    offsets = np.arange(len(rows) + 1) * rows.width if rows.width else rows.offsets
    return pa.Array.from_buffers(_TEXT, len(rows), [None, pa.py_buffer(offsets), pa.py_buffer(rows.data)])


def _digits(values: Any) -> Any:
    return values.cast(pa.large_string()).cast(_TEXT)


def _floats(values: Any) -> Any:
    """As in untyped JSON, NaN and the infinities become strings."""
    text = float_digits(values.cast(pa.float32()) if pa.types.is_float16(values.type) else values).cast(_TEXT)
    if pc.all(pc.is_finite(values.cast(pa.float64())), min_count=0).as_py():
        return text
    return pc.if_else(pc.is_finite(values.cast(pa.float64())), text, _concat('"', text, '"'))


def _strings(values: Any) -> Any:
    """Bytes values as untyped JSON has them. The kernel prints each as `{"":VALUE}`, which is then trimmed."""
    frames = frames_of([from_scalars("", values)], len(values))
    lines = _text_of(kernel.to_json(frames, Payload.LIKELY_EXAMPLE, UNWRAPPED)[0])
    return pc.if_else(values.is_valid(), pc.binary_slice(lines, len('{"":'), -len("}\n")), None)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _class_names(values: Any, classes: tuple[str | None, ...]) -> Any:
    """The name of each class, or its number if it has no name."""
    numbers = pc.unique(values).drop_null()
    names = [classes[number] if 0 <= number < len(classes) else None for number in numbers.to_pylist()]
    quoted = pa.array([None if name is None else _quoted(name).encode() for name in names], _TEXT)
    return pc.coalesce(quoted.take(pc.index_in(values, numbers)), _digits(values))


def json_of(array: Any, type_: FeatureType) -> Any:
    """The JSON of each entry of a typed column. A null stays null."""
    if not len(array):
        return pa.array([], _TEXT)
    if pa.types.is_large_list(array.type):
        items = lists(array.offsets.to_numpy(), json_of(array.values, type_), validity(array))
        return _concat("[", pc.binary_join(items, _constant(",")), "]")
    if pa.types.is_large_binary(array.type):
        return _strings(array)
    if pa.types.is_floating(array.type):
        return _floats(array)
    return _class_names(array, type_.classes) if type_.classes else _digits(array)


def _members(chunk: Chunk, types: Types) -> Any:
    """For each record, `"name":value` for each of these features that it has, with commas between them."""
    if not types:
        return pa.repeat(_constant(""), len(chunk))
    texts, places, rows = [], dict[str, int](), np.arange(len(chunk))
    for names, array in columns_together(chunk, types):
        labels = pa.array([f",{_quoted(name)}:".encode() for name in names], _TEXT)
        label = labels[0] if len(names) == 1 else labels.take(np.arange(len(names)).repeat(len(chunk)))
        texts.append(_concat(label, json_of(array, types[names[0]])).fill_null(b""))
        places.update({name: place for place, name in enumerate(names, len(places))})
    starts = np.array([places[name] for name in sorted(types)]) * len(chunk)
    by_record = pa.concat_arrays(texts).take((rows[:, None] + starts).ravel())
    members = pc.binary_join(lists(np.arange(len(chunk) + 1) * len(types), by_record), _constant(""))
    return pc.binary_replace_slice(members, 0, 1, "")


def _comma_between(members: Any, other_is_empty: Any) -> Any:
    return _either(pc.or_(pc.equal(pc.binary_length(members), 0), other_is_empty), "", ",")


def with_typed_features(lines: Rows, chunk: Chunk, types: Types) -> Rows:
    """Add the typed features of a chunk's records to `lines`, which has the JSON of their other features.

    Typed features go first in an Example or a context, and typed feature lists go last. That way only the two ends of
    a line are touched, and nothing needs to be parsed.
    """
    features = _members(chunk, {name: type_ for name, type_ in types.items() if not type_.is_feature_list})
    feature_lists = _members(chunk, {name: type_ for name, type_ in types.items() if type_.is_feature_list})
    is_sequence = pa.array(uint8s(kernel.classify(chunk.frames, chunk.payload)[0]) == Payload.SEQUENCE)
    text = _text_of(lines)
    middle = pc.if_else(
        is_sequence,
        pc.binary_slice(text, len('{"context":{'), -len("}}\n")),
        pc.binary_slice(text, len("{"), -len("\n")),
    )
    text = _concat(
        _either(is_sequence, '{"context":{', "{"),
        features,
        _comma_between(features, pc.starts_with(middle, "}")),
        middle,
        _comma_between(feature_lists, pc.ends_with(middle, "{")),
        feature_lists,
        _either(is_sequence, "}}\n", "\n"),
    )
    _, offsets, data = text.buffers()
    return Rows(memoryview(data), int64s(offsets)[: len(text) + 1])
