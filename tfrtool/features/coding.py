"""A chunk's features as the kernel's columns, and back. Errors name the record."""

from collections.abc import Iterable, Mapping
from typing import Any

from tfrtool import kernel
from tfrtool.errors import DataError, Location
from tfrtool.features.kernel_errors import kernel_errors, reason_for
from tfrtool.kernel.values import Column, KernelError, Payload, Rows
from tfrtool.records.chunk import Chunk

_NO_HINT = kernel.frame(Rows.of([b""]))


def columns_of(chunk: Chunk, names: Iterable[str] | None = None) -> list[Column]:
    with kernel_errors(chunk):
        return kernel.decode(chunk.frames, chunk.payload, names)


def with_columns(chunk: Chunk, columns: Iterable[Column], removed: Iterable[str], lossy: bool) -> Chunk:
    """The records with some features removed, and then the columns added."""
    return rewritten(chunk, dict.fromkeys(removed), True, columns, lossy)[0]


def rewritten(
    chunk: Chunk, renames: Mapping[str, str | None], keep_rest: bool, columns: Iterable[Column], lossy: bool
) -> tuple[Chunk, list[str]]:
    """Also returns the names that were met. A feature that is renamed to None is removed."""
    with kernel_errors(chunk):
        frames, names = kernel.encode(chunk.frames, chunk.payload, dict(renames), keep_rest, list(columns), lossy)
    return chunk.with_frames(frames), names


def require_rewritable(chunk: Chunk, lossy: bool) -> None:
    """Fail on a record without features or, unless `lossy`, with fields that writing it anew would lose."""
    with kernel_errors(chunk):
        kernel.encode(chunk.frames, chunk.payload, {}, False, [], lossy)


def frames_of(columns: Iterable[Column], count: int) -> Rows:
    """New records."""
    empty = kernel.frame(Rows(b"", bytes(8 * (count + 1))))
    return kernel.encode(empty, Payload.LIKELY_EXAMPLE, {}, True, list(columns), False)[0]


def frame_of(record: Any, location: Location) -> bytes:
    """A new record, from a dict of features or a payload."""
    try:
        return kernel.from_dicts([record], _NO_HINT, Payload.LIKELY_EXAMPLE)[0]
    except KernelError as kernel_error:
        raise DataError(location, reason_for(kernel_error, Payload.LIKELY_EXAMPLE)) from None
