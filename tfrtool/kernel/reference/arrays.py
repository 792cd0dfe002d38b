"""Decodes features of fixed shapes straight into arrays that have a row for each record."""

from collections.abc import Iterable
from typing import Any

from tfrtool.kernel.reference.decode import decode
from tfrtool.kernel.reference.wire import Feature, read_all
from tfrtool.kernel.values import BYTES, NONE, ArrayLayout, Buffer, Column, KernelError, Rows


def _value_bytes(value: Any, layout: ArrayLayout) -> bytes | None:
    """One value as it lies in the array, or None if it doesn't fit. A float is given as its bit pattern."""
    if layout.kind != BYTES:
        fits = layout.least <= value <= layout.most
        return int(value % 256**layout.width).to_bytes(layout.width, "little") if fits else None
    if not layout.least <= len(value) <= layout.most or (layout.least == 0 and value.endswith(b"\0")):
        return None
    return bytes(value).ljust(layout.width, b"\0")


def _row_bytes(feature: Feature, layout: ArrayLayout) -> bytes | None:
    if feature.kind == NONE:
        return layout.default or None
    if feature.kind != layout.kind or len(feature.values) != layout.values:
        return None
    values = [_value_bytes(value, layout) for value in feature.values]
    return None if None in values else b"".join(filter(None, values))


def decode_arrays(
    frames: Rows, expected: int, layouts: Iterable[ArrayLayout], others: Iterable[str]
) -> tuple[list[Buffer], list[Column]] | None:
    """Return the bytes of an array for each layout, and what `decode` gives for the names in `others`.

    No name may occur twice. The arrays are in writable memory that nothing else refers to. The C++ version parses each
    record only once.

    Return None if a record doesn't fit a layout, has a feature list of a layout's name, or is raw. `decode` can then
    tell why.
    """
    try:
        records = list(read_all(frames, expected))
    except KernelError:
        return None
    arrays: list[Buffer] = []
    for layout in layouts:
        rows = [_row_bytes(record.features.get(layout.name, Feature()), layout) for record in records]
        if None in rows or any(layout.name in record.lists for record in records):
            return None
        arrays.append(bytearray().join(filter(None, rows)))
    return arrays, decode(frames, expected, others)


def array_memory(size: int) -> memoryview:
    """Return `size` writable bytes for an array. The C++ version reuses those of arrays that no longer exist."""
    return memoryview(bytearray(size))
