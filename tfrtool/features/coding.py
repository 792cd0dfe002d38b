"""Decodes a chunk's records into columns, and encodes columns into records. Errors name the record at fault."""

from collections.abc import Iterable, Mapping
from typing import Any

from tfrtool import kernel
from tfrtool.errors import DataError, Location
from tfrtool.features.kernel_errors import kernel_errors, reason_for
from tfrtool.features.narrowing import Warn, warn_of_losses
from tfrtool.kernel.values import Column, KernelError, Payload, Rows
from tfrtool.records.chunk import Chunk

# `kernel.from_dicts` takes each item's original record as a hint for its kinds. A new record has none.
_EMPTY_FRAME = kernel.frame(Rows.of([b""]))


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


def frame_of(record: Any, location: Location, warn: Warn) -> bytes:
    """Encode one record, given as a dict of features or as payload bytes, and return its frame.

    `warn` is called for each feature with a number that float32 changes too much.
    """
    try:
        frames, losses = kernel.from_dicts([record], _EMPTY_FRAME, Payload.LIKELY_EXAMPLE)
    except KernelError as kernel_error:
        raise DataError(location, reason_for(kernel_error, Payload.LIKELY_EXAMPLE)) from None
    if losses:
        warn_of_losses(losses, warn)
    return frames[0]
