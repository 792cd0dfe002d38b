"""Cuts large records down to the parts that `tfrtool diff` shows of them.

The report has one short line for each value, but turning a record into that line takes many times the record's size in
memory. An abridged record gives the same lines. It keeps the start of each long value, and the place where it first
differs from the other record's.
"""

from __future__ import annotations

from itertools import zip_longest

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.compare.difference import PAYLOAD, first_different_byte, first_different_item, item_bounds
from tfrtool.features.columns import rewritten
from tfrtool.kernel.values import BYTES, HEADER, OVERHEAD, Column, Payload, Rows, is_utf8

LARGE_BYTES = 1 << 20  # Smaller records are kept whole.
_MARGIN_ITEMS = 40  # The values, or steps, to keep on each side of a difference. They are more than a line can show.
_MARGIN_BYTES = 300  # The same, within a bytes value. It is a multiple of 3, so that a cut doesn't change the base64.


def _cut_value(value: memoryview, difference: int) -> bytes:
    """Keep the start of a value, and the bytes around the index `difference`. Text stays text, and binary binary."""
    start, stop = difference // 3 * 3 - _MARGIN_BYTES, difference + _MARGIN_BYTES
    mark = b"" if is_utf8(value) else b"\xff\xff\xff"  # The bytes that are not UTF-8 may be the ones that are cut.
    if start > _MARGIN_BYTES:
        kept = b"".join([value[:_MARGIN_BYTES], mark, value[start:stop]])
    elif stop < len(value):
        kept = b"".join([value[:stop], mark])
    else:
        return bytes(value)
    return kept if mark else kept.decode(errors="ignore").encode()


def _cut_values(sides: list[list[memoryview]]) -> list[Rows]:
    """Cut the bytes values of one or two records, each around where it differs from the other record's value."""
    differences = [
        first_different_byte(pair[0], pair[1]) if len(pair) == 2 else 0 for pair in zip_longest(*sides, fillvalue=b"")
    ]
    return [Rows.of(map(_cut_value, values, differences)) for values in sides]


def _cut_columns(columns: list[Column]) -> tuple[list[Column], int]:
    """Cut one feature of one or two records. Also return how many values, or steps, were removed from its start."""
    difference = 0
    if len(columns) == 2 and len({(column.kind, column.steps is None) for column in columns}) == 1:
        difference = first_different_item(*columns) or 0
    start, cut, strings = max(0, difference - _MARGIN_ITEMS), [], []
    for column in columns:
        stop = min(difference + _MARGIN_ITEMS, item_bounds(column)[1])
        bounds = np.array([start, stop])
        if column.steps is None:
            column = column._replace(offsets=bounds)
        else:
            offsets = column.offset_array[start : stop + 1]
            column = column._replace(steps=bounds - start, offsets=offsets, step_has_kind=column.step_has_kind[start:])
        cut.append(column)
        ends = column.end_array if column.kind == BYTES else None
        kept = range(column.offsets[0], column.offsets[-1])
        strings.append([] if ends is None else [column.values[ends[at] : ends[at + 1]] for at in kept])
    for side, (column, values) in enumerate(zip(cut, _cut_values(strings), strict=True)):
        if column.kind == BYTES:
            offsets = column.offsets - column.offsets[0]
            cut[side] = column._replace(offsets=offsets, values=values.data, ends=values.offsets)
    return cut, start


def abridged(records: list[Chunk], names: list[str], whole_values: bool) -> tuple[list[Chunk], dict[str, int]]:
    """Abridge a record that only one input has, or a pair of records that differ in the features `names`.

    Each chunk holds one record. A pair keeps only the features that differ and, with `whole_values`, all their values.
    Also returns, for each feature, how many values or steps were removed from its start.
    """
    is_pair = len(records) == 2
    if max(record.frames.size for record in records) < LARGE_BYTES:
        return [record.take(np.array([0])) for record in records], {}
    if is_pair and PAYLOAD not in names:
        if whole_values:
            return [rewritten(record, {name: name for name in names}, False, [], True)[0] for record in records], {}
        return _cut_features(records, names)
    are_raw = [kernel.classify(record.frames, record.payload)[0][0] == Payload.RAW for record in records]
    if all(are_raw) and not (is_pair and whole_values):
        payloads = _cut_values([[record.frames.joined[HEADER : HEADER - OVERHEAD]] for record in records])
        pairs = zip(records, payloads, strict=True)
        return [record.with_frames(kernel.frame(payload), payload=Payload.RAW) for record, payload in pairs], {}
    return (records, {}) if is_pair else _cut_features(records, None)


def _cut_features(records: list[Chunk], names: list[str] | None) -> tuple[list[Chunk], dict[str, int]]:
    """Rewrite the records with only these features (all, if `names` is None), each of them cut."""
    sides = []
    for record in records:
        columns = kernel.decode(record.frames, record.payload, names)
        sides.append({column.name: column for column in columns})
        if len(sides[-1]) < len(columns):  # A name has several columns, such as for steps of different kinds.
            return records, {}
    removed = {}
    for name in {name for side in sides for name in side}:
        having = [side for side in sides if name in side]
        columns, removed[name] = _cut_columns([side[name] for side in having])
        for side, column in zip(having, columns, strict=True):
            side[name] = column
    pairs = zip(records, sides, strict=True)
    return [rewritten(record, {}, False, side.values(), True)[0] for record, side in pairs], removed
