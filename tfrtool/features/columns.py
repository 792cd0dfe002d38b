"""Decodes a chunk's records into columns, and encodes columns into records. Errors name the record at fault."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tfrtool import kernel
from tfrtool.chunks.chunk import PART_SHIFT, Chunk, gather
from tfrtool.errors import DataError, Location
from tfrtool.features.kernel_errors import kernel_errors, reason_for
from tfrtool.features.narrowing import BY_DTYPE, NumberError, Rounding
from tfrtool.kernel.values import FLOAT, INT64, KIND_NAMES, Column, KernelError, Payload, Rows

# `kernel.from_dicts` takes each item's original record as a hint for its kinds. A new record has none.
_EMPTY_FRAME = kernel.frame(Rows.of([b""]))
_NO_ROUNDING = Rounding()


def columns_of(chunk: Chunk, names: Iterable[str] | None = None) -> list[Column]:
    """Decode the named features of a chunk (all, if `names` is None), giving a column for each feature and kind."""
    with kernel_errors(chunk):
        return kernel.decode(chunk.frames, chunk.payload, names)


def with_columns(chunk: Chunk, columns: Iterable[Column], removed: Iterable[str], lossy: bool) -> Chunk:
    """Return the chunk with the features in `removed` taken out of its records, and then `columns` added."""
    return rewritten(chunk, dict.fromkeys(removed), True, columns, lossy)[0]


def rewritten(
    chunk: Chunk, renames: Mapping[str, str | None], keep_rest: bool, columns: Iterable[Column], lossy: bool
) -> tuple[Chunk, list[str]]:
    """Re-encode a chunk's records with features renamed, removed or added.

    `renames` maps old names to new ones, or to None to remove the feature. Other features are kept only if `keep_rest`
    is true. `columns` are then added. `lossy` allows unknown protobuf fields to be dropped. Returns the new chunk, and
    the feature names found in the original records.
    """
    with kernel_errors(chunk):
        frames, names = kernel.encode(chunk.frames, chunk.payload, dict(renames), keep_rest, list(columns), lossy)
    return chunk.with_frames(frames), names


def with_rows_changed(chunk: Chunk, rows: Any, change: Callable[[Chunk], Chunk]) -> Chunk:
    """Apply `change` to the records at an array of `rows`. The others are copied as they are."""
    import numpy as np

    if not len(rows):
        return chunk
    try:
        changed = change(chunk.take(rows))
    except DataError as error:
        error.element = None if error.element is None else int(rows[error.element])
        raise
    indexes = np.arange(len(chunk))
    indexes[rows] = 1 << PART_SHIFT | np.arange(len(rows))
    return gather([chunk, changed], indexes)


def require_rewritable(chunk: Chunk, lossy: bool) -> None:
    """Raise `DataError` unless every record of the chunk is an Example or SequenceExample that can be re-encoded.

    A record with unknown protobuf fields, which re-encoding would drop, passes only if `lossy` is true.
    """
    with kernel_errors(chunk):
        kernel.encode(chunk.frames, chunk.payload, {}, False, [], lossy)


def frames_of(columns: Iterable[Column], count: int) -> Rows:
    """Encode columns as `count` new records, and return their frames."""
    empty = kernel.frame(Rows(b"", bytes(8 * (count + 1))))
    return kernel.encode(empty, Payload.LIKELY_EXAMPLE, {}, True, list(columns), False)[0]


def frame_of(record: Any, location: Location, rounding: Rounding = _NO_ROUNDING) -> bytes:
    """Encode one record, given as a dict of features, a protobuf message or payload bytes, and return its frame."""
    return _frame(record, location, rounding)


def _encoded(record: Any, *kinds: dict[tuple[str, bool], int]) -> tuple[Rows, dict[str, float]]:
    """Encode a record. Messages and tensors are looked for only if the kernel refuses it, so others cost no more."""
    try:
        return kernel.from_dicts([record], _EMPTY_FRAME, Payload.LIKELY_EXAMPLE, *kinds)
    except KernelError:
        from tfrtool.features.tensors import with_numpy

        is_message = hasattr(record, "SerializeToString")
        record = record.SerializeToString(deterministic=True) if is_message else with_numpy(record)
        return kernel.from_dicts([record], _EMPTY_FRAME, Payload.LIKELY_EXAMPLE, *kinds)


def _frame(record: Any, location: Location, rounding: Rounding, *kinds: dict[tuple[str, bool], int]) -> bytes:
    try:
        frames, losses = _encoded(record, *kinds)
        if losses:
            rounding.check(losses)
    except KernelError as kernel_error:
        error = DataError(location, reason_for(kernel_error, Payload.LIKELY_EXAMPLE))
        error.skippable = True
        raise error from None
    except NumberError as loss:
        raise DataError(location, loss.message) from None
    return frames[0]


class RecordEncoder:
    """Encodes a series of records as `frame_of` does, and keeps each feature to the kind that it first had.

    Integers become floats in a float feature, and an empty list gets its feature's kind. Any other change of kind is a
    DataError, because no parse spec could read the records. `float32` names the features that may be rounded.
    """

    def __init__(self, float32: Iterable[str] = ()) -> None:
        self._rounding = Rounding(float32, BY_DTYPE)
        self._kinds: dict[tuple[str, bool], int] = {}

    def frame(self, record: Any, location: Location) -> bytes:
        new_kinds: dict[tuple[str, bool], int] = {}
        frame = _frame(record, location, self._rounding, self._kinds, new_kinds)
        for key, kind in new_kinds.items():
            if earlier := self._kinds.get(key):
                advice = "give floats from the start" if (earlier, kind) == (INT64, FLOAT) else "convert the values"
                raise DataError(
                    location,
                    f"{key[0]!r} is {KIND_NAMES[kind]} here but {KIND_NAMES[earlier]} in earlier records, and a "
                    f"feature has one kind; {advice}",
                )
        self._kinds |= new_kinds
        return frame
