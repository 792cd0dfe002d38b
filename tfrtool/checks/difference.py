"""Compares two chunks record by record, and finds which features differ. This is the core of `tfrtool diff`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.kernel.values import BYTES, FLOAT, Column, Payload, Rows, Trait
from tfrtool.records.chunk import Chunk

# Reported in place of a feature's name when records can only be compared whole: they are raw, or have unknown fields.
PAYLOAD = "(payload)"


def _ints(buffer: Any) -> Any:
    return np.frombuffer(buffer, np.int64)


def _lists_differ(offsets: list[Any], picks: list[Any], items_differ: Callable[[Any, Any], Any]) -> Any:
    """Compare pairs of lists, and return a mask of the pairs that differ in length or in any item.

    `offsets` and `picks` have one entry for each side: the offsets of its lists, and which lists to compare.
    `items_differ` takes two arrays of item indices, and returns a mask of the items that differ.
    """
    starts = [bounds[at] for bounds, at in zip(offsets, picks, strict=True)]
    a, b = (bounds[at + 1] - start for bounds, at, start in zip(offsets, picks, starts, strict=True))
    shared = np.where(a == b, a, 0)
    ranks, owners = ranks_in(offsets_of(shared)), np.repeat(np.arange(len(a)), shared)
    unequal = items_differ(starts[0][owners] + ranks, starts[1][owners] + ranks)
    return (a != b) | (np.bincount(owners[unequal], minlength=len(a)) > 0)


def _values_differ(a: Column, b: Column, tolerance: float) -> Callable[[Any, Any], Any]:
    """Return a function that compares the values of `a` and `b` at two arrays of indices, true where they differ.

    Bytes are compared by their hashes. Floats are compared bit for bit, unless there is a tolerance.
    """
    if a.kind == BYTES:
        x, y = (np.frombuffer(kernel.fingerprint(Rows(c.values, c.ends)).data, "V16") for c in (a, b))
    else:
        x, y = (np.frombuffer(c.values, np.uint32 if c.kind == FLOAT else np.int64) for c in (a, b))

    def differ(i: Any, j: Any) -> Any:
        if a.kind != FLOAT or not tolerance:
            return x[i] != y[j]
        with np.errstate(invalid="ignore"):
            return ~np.isclose(x[i].view("f4").astype(float), y[j].view("f4").astype(float), 0, tolerance, True)

    return differ


def _rows_differing(a: Column | None, b: Column | None, tolerance: float) -> Any:
    """Return the rows in which two columns of one feature differ, including the rows that only one of them has."""
    if a is None or b is None:
        return _ints(next(column for column in (a, b) if column).rows)
    rows, *picks = np.intersect1d(_ints(a.rows), _ints(b.rows), True, True)

    def steps_differ(i: Any, j: Any) -> Any:
        differ = _lists_differ([_ints(a.offsets), _ints(b.offsets)], [i, j], _values_differ(a, b, tolerance))
        return (
            differ
            if a.steps is None
            else differ | (np.frombuffer(a.step_has_kind, bool)[i] != np.frombuffer(b.step_has_kind, bool)[j])
        )

    differ = (
        steps_differ(*picks)
        if a.steps is None
        else _lists_differ([_ints(a.steps), _ints(b.steps)], picks, steps_differ)
    )
    return np.concatenate([rows[differ], np.setxor1d(_ints(a.rows), _ints(b.rows), True)])


def differences(a: Chunk, b: Chunk, tolerance: float) -> dict[str, Any]:
    """Compare two chunks of equal length, and map each feature that differs to the rows in which it does.

    Floats that differ by no more than `tolerance` count as equal.
    """
    if bytes(a.frames.joined) == bytes(b.frames.joined):
        return {}
    payload = Payload.RAW if a.payload == Payload.RAW else Payload.LIKELY_EXAMPLE
    x, y = (np.frombuffer(kernel.fingerprint(kernel.canonical(c.frames, payload)).data, "V16") for c in (a, b))
    rows = np.flatnonzero(x != y)
    is_opaque = np.zeros(len(rows), bool)
    for chunk in (a, b):
        types, traits = (
            np.frombuffer(v, np.uint8) for v in kernel.classify(kernel.gather([chunk.frames], rows), payload)
        )
        is_opaque |= (types == Payload.RAW) | (traits & Trait.UNKNOWN != 0)
    found, rows = {PAYLOAD: rows[is_opaque]}, rows[~is_opaque]
    left, right = (
        {
            (c.name, c.steps is None, c.kind): c
            for c in kernel.decode(kernel.gather([chunk.frames], rows), payload, None)
        }
        for chunk in (a, b)
    )
    for key in sorted(left.keys() | right.keys()):
        differing = rows[_rows_differing(left.get(key), right.get(key), tolerance)]
        found[key[0]] = np.union1d(found.get(key[0], differing), differing)
    return {name: rows for name, rows in found.items() if len(rows)}
