"""Compares two chunks record by record, and finds which features differ. This is the core of `tfrtool diff`."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.features.ragged import offsets_of
from tfrtool.kernel.values import BYTES, FLOAT, KIND_NAMES, PLAIN, Buffer, Column, Payload, Rows, Trait, uint8s
from tfrtool.wording import listed

# Reported in place of a feature's name when records can only be compared whole: they are raw, or have unknown fields.
PAYLOAD = "(payload)"
_BLOCK = 1 << 20  # Bytes and values are compared this many at a time, so that a huge record needs no huge copies.


def first_different_byte(a: Buffer, b: Buffer) -> int:
    """Return the index of the first byte in which two buffers differ, or else the length of the shorter one."""
    shared = min(len(a), len(b))
    for start in range(0, shared, _BLOCK):
        x, y = (uint8s(data)[start : min(start + _BLOCK, shared)] for data in (a, b))
        if (unequal := x != y).any():
            return start + int(unequal.argmax())
    return shared


def _lists_differ(offsets: list[Any], picks: list[Any], items_differ: Callable[[Any, Any], Any]) -> Any:
    """Compare pairs of lists, and return a mask of the pairs that differ in length or in any item.

    `offsets` and `picks` have one entry for each side: the offsets of its lists, and which lists to compare.
    `items_differ` takes two arrays of item indices, and returns a mask of the items that differ.
    """
    starts = [bounds[at] for bounds, at in zip(offsets, picks, strict=True)]
    a, b = (bounds[at + 1] - start for bounds, at, start in zip(offsets, picks, starts, strict=True))
    differ = a != b
    shared = offsets_of(np.where(differ, 0, a))  # Only lists of equal length have their items compared.
    for first in range(0, shared[-1], _BLOCK):
        owners = np.repeat(np.arange(len(a)), np.diff(shared.clip(first, first + _BLOCK)))
        ranks = np.arange(first, first + len(owners)) - shared[owners]
        differ[owners[items_differ(starts[0][owners] + ranks, starts[1][owners] + ranks)]] = True
    return differ


def _are_far(x: Any, y: Any, tolerance: float) -> Any:
    with np.errstate(invalid="ignore", over="ignore"):
        return ~np.isclose(x.astype(float), y.astype(float), 0, tolerance, True)


def _values_differ(a: Column, b: Column, tolerance: float, raw_dtype: Any) -> Callable[[Any, Any], Any]:
    """Return a function that compares the values of `a` and `b` at two arrays of indices, true where they differ.

    Bytes are compared by their hashes, unless they hold floats of the NumPy dtype `raw_dtype`. Floats are compared bit
    for bit, unless there is a tolerance.
    """
    if raw_dtype and a.kind == BYTES and not any((c.end_array % raw_dtype.itemsize).any() for c in (a, b)):
        offsets = [c.end_array // raw_dtype.itemsize for c in (a, b)]
        left, right = (c.value_array.view(raw_dtype) for c in (a, b))
        return lambda i, j: _lists_differ(offsets, [i, j], lambda m, n: _are_far(left[m], right[n], tolerance))
    if a.kind == BYTES:
        x, y = (kernel.fingerprint(Rows(c.values, c.ends)).array("V16") for c in (a, b))
    else:
        x, y = (c.value_array.view(np.uint32 if c.kind == FLOAT else np.int64) for c in (a, b))

    def differ(i: Any, j: Any) -> Any:
        if a.kind != FLOAT or not tolerance:
            return x[i] != y[j]
        return _are_far(x[i].view("f4"), y[j].view("f4"), tolerance)

    return differ


def item_bounds(column: Column) -> Any:
    """Return the offsets of each record's items, which are its values or, in a feature list, its steps."""
    return column.offset_array if column.steps is None else column.step_array


def _items_differ(a: Column, b: Column, tolerance: float, raw_dtype: Any = None) -> Callable[[Any, Any], Any]:
    """Return a function that compares the items of `a` and `b` at two arrays of indices, true where they differ."""
    values_differ = _values_differ(a, b, tolerance, raw_dtype)

    def steps_differ(i: Any, j: Any) -> Any:
        differ = _lists_differ([a.offset_array, b.offset_array], [i, j], values_differ)
        return differ | (a.step_has_kind_array[i] != b.step_has_kind_array[j])

    return values_differ if a.steps is None else steps_differ


def first_different_item(a: Column, b: Column) -> int | None:
    """For two columns of one kind and one record each, return the index of the first item that differs, if any."""
    lengths, differ = [int(item_bounds(column)[1]) for column in (a, b)], _items_differ(a, b, 0)
    for start in range(0, min(lengths), _BLOCK):
        items = np.arange(start, min(start + _BLOCK, *lengths))
        if (unequal := differ(items, items)).any():
            return start + int(unequal.argmax())
    return None if lengths[0] == lengths[1] else min(lengths)


def _rows_differing(a: Column | None, b: Column | None, tolerance: float, raw_dtype: Any) -> Any:
    """Return the rows in which two columns of one feature differ, including the rows that only one of them has."""
    if a is None or b is None:
        return next(column for column in (a, b) if column).row_array
    rows, *picks = np.intersect1d(a.row_array, b.row_array, True, True)
    differ = _lists_differ([item_bounds(a), item_bounds(b)], picks, _items_differ(a, b, tolerance, raw_dtype))
    return np.concatenate([rows[differ], np.setxor1d(a.row_array, b.row_array, True)])


def _picked(chunk: Chunk, rows: Any) -> Rows:
    """Return the frames in these ascending rows, with no copy if that is all of them."""
    return chunk.frames if len(rows) == len(chunk) else kernel.gather([chunk.frames], rows)


def differences(a: Chunk, b: Chunk, tolerance: float, raw_floats: Mapping[str, Any]) -> dict[str, Any]:
    """Compare two chunks of equal length, and map each feature that differs to the rows in which it does.

    Floats that differ by no more than `tolerance` count as equal. `raw_floats` has the NumPy dtype of each feature
    whose bytes hold floats.
    """
    if a.frames.size == b.frames.size == first_different_byte(a.frames.joined, b.frames.joined):
        return {}
    payload = Payload.RAW if a.payload == Payload.RAW else Payload.LIKELY_EXAMPLE
    x, y = (kernel.fingerprint(kernel.canonical(c.frames, payload)).array("V16") for c in (a, b))
    rows = np.flatnonzero(x != y)
    is_opaque = np.zeros(len(rows), bool)
    for chunk in (a, b):
        types, traits = map(uint8s, kernel.classify(_picked(chunk, rows), payload))
        is_opaque |= (types == Payload.RAW) | (traits & Trait.UNKNOWN != 0)
    found, rows = {PAYLOAD: rows[is_opaque]}, rows[~is_opaque]
    left, right = (
        {(c.name, c.steps is None, c.kind): c for c in kernel.decode(_picked(chunk, rows), payload, None)}
        for chunk in (a, b)
    )
    for key in sorted(left.keys() | right.keys()):
        differing = rows[_rows_differing(left.get(key), right.get(key), tolerance, raw_floats.get(key[0]))]
        found[key[0]] = np.union1d(found.get(key[0], differing), differing)
    return {name: rows for name, rows in found.items() if len(rows)}


def json_features(record: Chunk) -> dict[str, Any]:
    """Return a record's features by name, as JSON values. The first entry, under PAYLOAD, is the whole record."""
    whole = json.loads(kernel.to_json(record.frames, record.payload, PLAIN)[0][0])
    if not isinstance(whole, dict):
        return {PAYLOAD: whole}
    if isinstance(whole.get("feature_lists"), dict):
        return {PAYLOAD: whole, **whole["context"], **whole["feature_lists"]}
    return {PAYLOAD: whole, **whole}


def kind_text(record: Chunk, name: str) -> str:
    """Describe the kind of a feature in a chunk of one record: `int64`, `no kind`, or `steps of float, no kind`."""
    texts = []
    for column in kernel.decode(record.frames, Payload.LIKELY_EXAMPLE, [name]):
        kind = KIND_NAMES[column.kind] if column.kind else "no kind"
        if column.steps is None:
            texts.append(kind)
        elif steps := [kind if has_kind else "no kind" for has_kind in bytes(column.step_has_kind)]:
            texts.append(f"steps of {listed(steps, 8)}")
        else:
            texts.append("a feature list with no steps")
    return " and ".join(texts)
