"""Reads one uncompressed file on several cores, cut at what look like the starts of frames.

A payload can hold frames too, so a cut is only a guess. It is proved when the block before it, which starts at a
true frame, turns out to be whole frames to its very end.
"""

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

from tfrtool import kernel
from tfrtool.job import Job
from tfrtool.kernel.values import HEADER, LOST
from tfrtool.records.reader import Reader

_FIRST_LOOK = 1 << 12


def can_divide(reader: Reader, job: Job) -> bool:
    return reader.seekable and not reader.input.is_remote and job.has_spare_cores and hasattr(os, "preadv")


def _next_header(reader: Reader, start: int, stop: int) -> int | None:
    size = _FIRST_LOOK
    while start < stop and len(data := reader.read_at(start, size)) == size:
        ranges = kernel.salvage(data, False, False)
        skipped = ranges[0][2] if ranges and ranges[0][0] == LOST else 0
        if skipped + HEADER <= size:
            return start + skipped
        start, size = start + skipped, min(2 * size, 1 << 16)
    return None


def _spans(reader: Reader, start: int, job: Job) -> Iterator[tuple[int, int]]:
    """They stop short of the end, and at a record that is larger than a chunk."""
    end = reader.end or reader.input.size or 0
    while cut := _next_header(reader, start + job.chunk_bytes, min(start + 2 * job.chunk_bytes, end)):
        if cut > end:
            return
        yield start, cut - start
        start = cut


def _scanned(reader: Reader, verify: bool, span: tuple[int, int]) -> tuple[memoryview, memoryview, bool]:
    window = reader.read_at(*span)
    offsets = kernel.scan(window, verify)
    return window, offsets, offsets[-1] == span[1]


def sound_blocks(reader: Reader, start: int, job: Job) -> Generator[tuple[memoryview, memoryview]]:
    """Frames and their offsets, from the frame at `start` up to the first doubt. The reader is left there."""
    with closing(job.threads.map(partial(_scanned, reader, job.options.verify), _spans(reader, start, job))) as blocks:
        reader.seek(start)
        for window, offsets, is_whole in blocks:
            reader.seek(reader.position + offsets[-1])
            yield window, offsets
            if not is_whole:
                return
