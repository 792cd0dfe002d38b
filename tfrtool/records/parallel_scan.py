"""Reads one uncompressed file on several threads, by splitting it into blocks at what look like frame headers.

A payload can itself contain frames, so each split point is only a guess. A guess is confirmed when the block before it,
which is known to start at a real frame, consists of whole frames up to its last byte.
"""

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

from tfrtool import kernel
from tfrtool.job import Job
from tfrtool.kernel.values import HEADER, LOST
from tfrtool.records.reader import Reader

_FIRST_SEARCH_BYTES = 1 << 12


def can_scan_in_parallel(reader: Reader, job: Job) -> bool:
    return reader.seekable and not reader.input.is_remote and job.has_spare_cores and hasattr(os, "preadv")


def _next_header(reader: Reader, start: int, stop: int) -> int | None:
    """Return the offset of the first likely frame header from `start` on, or None if there is none by about `stop`."""
    size = _FIRST_SEARCH_BYTES
    while start < stop and len(data := reader.read_at(start, size)) == size:
        ranges = kernel.salvage(data, False, False)
        skipped = ranges[0][2] if ranges and ranges[0][0] == LOST else 0
        if skipped + HEADER <= size:
            return start + skipped
        start, size = start + skipped, min(2 * size, 1 << 16)
    return None


def _spans(reader: Reader, start: int, job: Job) -> Iterator[tuple[int, int]]:
    """Yield the offset and size of consecutive blocks of about one chunk each, split at likely frame headers.

    Stops shortly before the end of the file, or at a record so large that no header is found within another chunk's
    length.
    """
    end = reader.end or reader.input.size or 0
    while cut := _next_header(reader, start + job.chunk_bytes, min(start + 2 * job.chunk_bytes, end)):
        if cut > end:
            return
        yield start, cut - start
        start = cut


def _scanned(reader: Reader, verify: bool, span: tuple[int, int]) -> tuple[memoryview, memoryview, bool]:
    """Read one block. Return its bytes, the offsets of its valid frames, and whether those frames fill the block."""
    window = reader.read_at(*span)
    offsets = kernel.scan(window, verify)
    return window, offsets, offsets[-1] == span[1]


def valid_blocks(reader: Reader, start: int, job: Job) -> Generator[tuple[memoryview, memoryview]]:
    """Yield blocks of valid frames, each with its frames' offsets, starting with the frame at offset `start`.

    Stops at damage, at a wrongly guessed split point, at a very large record, or near the end of the file. The reader
    is left just after the last frame yielded, so that the caller can continue on one thread.
    """
    with closing(job.threads.map(partial(_scanned, reader, job.options.verify), _spans(reader, start, job))) as blocks:
        reader.seek(start)
        for window, offsets, is_whole in blocks:
            reader.seek(reader.position + offsets[-1])
            yield window, offsets
            if not is_whole:
                return
