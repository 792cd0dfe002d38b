"""Filters records by comparing their features with constants."""

import struct
from collections.abc import Sequence
from typing import Any

from tfrtool.kernel.reference.wire import Feature, read
from tfrtool.kernel.values import BYTES, FLOAT, HEADER, INT64, Comparison, Order, Payload, Rows, ints


def _comparable_kinds(constant: object) -> tuple[int, ...]:
    if isinstance(constant, bytes):
        return (BYTES,)
    return (FLOAT,) if isinstance(constant, float) else (FLOAT, INT64)


def _order(feature: Feature, constant: Any) -> int:
    (value,) = feature.plain()
    if feature.kind == FLOAT:
        (constant,) = struct.unpack("f", struct.pack("f", constant))
    if value == constant:
        return Order.EQUAL
    if value < constant:
        return Order.LESS
    return Order.GREATER if value > constant else Order.UNORDERED


def compare(
    frames: Rows, expected: int, comparisons: Sequence[Comparison]
) -> tuple[memoryview, list[tuple[int, int]]] | None:
    """Return the rows that pass all the comparisons, and for each comparison its feature's kind and first row.

    A constant is rounded to float32 to be compared with a float. This handles only the usual case, and returns None if
    a record is raw, or if a compared feature:

    - is a feature list, or has several values;
    - has a kind in no record, or has two kinds;
    - has a kind that doesn't go with the constant, such as int64 with a float;
    - has no value in some record, and the comparison needs one.
    """
    rows, first_kinds = [], dict[int, tuple[int, int]]()
    for row, frame in enumerate(frames):
        record, passes = read(frame[HEADER:-4], expected), True
        if record.type == Payload.RAW:
            return None
        for number, (name, accepted, constant, needs_value) in enumerate(comparisons):
            feature = record.features.get(name, Feature())
            if name in record.lists or len(feature.values) > 1 or (needs_value and not feature.values):
                return None
            if feature.kind:
                kind, _ = first_kinds.setdefault(number, (feature.kind, row))
                if feature.kind != kind or kind not in _comparable_kinds(constant):
                    return None
            passes &= bool(feature.values and _order(feature, constant) & accepted)
        if passes:
            rows.append(row)
    if len(first_kinds) < len(comparisons):
        return None
    return memoryview(ints(rows)), [first_kinds[number] for number in range(len(comparisons))]
