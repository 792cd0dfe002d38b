"""Finds the byte offsets of the records in an uncompressed file, from an index file or from the records' headers.

An index file lies beside the data file. It is text, with one `offset size` line per record, which is the format that
NVIDIA DALI and the tfrecord package read.
"""

from __future__ import annotations

import io
import os
import re
from array import array
from collections.abc import Callable, Iterator
from typing import Any

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk, ContiguousOrigin
from tfrtool.containers.tfrecord.inflate import claimed_length
from tfrtool.errors import file_errors
from tfrtool.job import Job
from tfrtool.kernel.values import HEADER, OVERHEAD, Buffer, ints
from tfrtool.storage.inputs import Input
from tfrtool.storage.reader import Reader
from tfrtool.storage.urls import has_query

SUFFIXES = (".idx", ".tfindex", ".index")

_SPOT_CHECKS = 64
_MAX_UNCHECKED_BYTES = 1 << 20
_MAPPED_BYTES = 1 << 23  # How much of a mapping is gone through for each check that the file is unchanged.


def lines_of(chunk: Chunk) -> bytes:
    """Return the index file's lines for a chunk whose records are still adjacent as in their file."""
    assert isinstance(chunk.origins, ContiguousOrigin)
    import numpy as np

    offsets = np.asarray(chunk.frames.offsets)
    pairs = np.column_stack([offsets[:-1] + chunk.origins.shift, np.diff(offsets)])
    return b"%d %d\n" * len(pairs) % tuple(pairs.ravel().tolist())


def index_files(item: Input) -> Iterator[Input]:
    """The files beside `item` that are named as its index would be."""
    if has_query(item.name):  # A suffix would become part of the query, and the server might send the data again.
        return iter(())
    stems = dict.fromkeys([item.name, os.path.splitext(item.name)[0]])
    candidates = (Input(stem + suffix) for stem in stems for suffix in SUFFIXES)
    return (index for index in candidates if index.size is not None)


def _could_be_index(index: Input, item: Input) -> bool:
    """Whether a file is small enough to be the index of `item`, and starts as text. It may be too large to read."""
    if (index.size or 0) > 2 * (item.size or 0) + _MAX_UNCHECKED_BYTES:  # A line is never twice as long as its record.
        return False
    if (index.size or 0) <= _MAX_UNCHECKED_BYTES:
        return True
    with Reader.for_looking(index) as reader:
        return b"\0" not in reader.peek(HEADER)


def read_table(index: Input, item: Input) -> Any:
    """Read an index of `item` as an array with an offset and a size in each row. None if it is not such a list."""
    import numpy as np

    if not _could_be_index(index, item):
        return None
    with file_errors("read", index.path), index.open() as file:
        text = file.read()
    try:
        table = np.loadtxt(io.BytesIO(text), np.int64, ndmin=2) if text.strip() else np.zeros((0, 2), np.int64)
    except (ValueError, OverflowError):
        return None
    return table if table.shape[1] == 2 else None


def indexed_count(item: Input) -> int | None:
    """The number of records that an up-to-date index lists, or None if there is none. The data file is not opened."""
    for index in index_files(item):
        if not _could_be_index(index, item):
            continue
        lines, tail = 0, b""
        with file_errors("read", index.path), index.open() as file:
            while block := file.read(1 << 20):
                lines, tail = lines + block.count(b"\n"), (tail + block)[-100:]
        last = re.search(rb"(\d+) (\d+)\r?\n\Z", tail)
        if last and int(last[1]) + int(last[2]) == item.size and index.modified >= item.modified:
            return lines
    return None


class Offsets:
    """The byte offsets of the records in one uncompressed file, for random access.

    `known` holds the start of each record found so far, followed by the end of the last one. Unless it is given, it is
    loaded from an index file if there is a usable one. Otherwise `reach` extends it on demand.
    """

    def __init__(self, item: Input, job: Job, known: array[int] | None = None) -> None:
        self.input, self.job = item, job
        self.known = known or array("q", [0])
        self.is_indexed = False
        for index in () if known else index_files(item):
            if not self.is_indexed:
                self._load(index)

    def _load(self, index: Input) -> None:
        """Use the offsets in an index file, unless it is malformed, older than the data file or does not match it."""
        import numpy as np

        if (table := read_table(index, self.input)) is None:
            return self._reject_index(index, "it is not a list of offsets and sizes")
        starts, sizes = table.T
        bounds = np.append(starts, starts[-1] + sizes[-1] if len(starts) else 0)
        if bounds[0] or bounds[-1] != self.input.size or (np.diff(bounds) != sizes).any() or (sizes < OVERHEAD).any():
            return self._reject_index(index, "its sizes don't add up to the size of the data file")
        if index.modified < self.input.modified:
            return self._reject_index(index, "it is older than the data file")
        self.known, self.is_indexed = array("q", bounds.tobytes()), True
        return self.confirm(range(0, len(starts), len(starts) // _SPOT_CHECKS + 1), index)

    def _reject_index(self, index: Input | None, why: str) -> None:
        name = index.path if index else f"the index of {self.input.path}"
        self.job.warn(f"{name} is stale, and not used: {why}; `tfrtool index` rebuilds it")
        self.known, self.is_indexed = array("q", [0]), False

    def confirm(self, records: range, index: Input | None = None) -> None:
        """Check the index against the file's headers at these record numbers. If they differ, warn and drop it."""
        if not self.is_indexed:
            return None
        with Reader.for_looking(self.input) as reader:
            for record in records:
                reader.seek(self.known[record])
                if claimed_length(reader.peek(HEADER)) != self.known[record + 1] - self.known[record] - OVERHEAD:
                    return self._reject_index(index, f"record {record} is not at the listed offset")
        return None

    def reach(self, count: int, mapped: Callable[[], Buffer | None] = lambda: None) -> bool:
        """Follow the file's record headers until `count` records are known or the file ends. Return False on damage.

        `mapped` may give a mapping of the file that is safe to read now, which saves copying small records.
        """
        if len(self.known) > count or self.known[-1] == self.input.size:
            return True
        with Reader.for_looking(self.input) as reader:
            size = HEADER
            while len(self.known) <= count and (at := self.known[-1]) < (self.input.size or 0):
                if size > HEADER and (mapping := mapped()):
                    window = memoryview(mapping)[at : at + _MAPPED_BYTES]
                else:
                    reader.seek(at)
                    window = reader.read(size)
                found = kernel.scan(window, False)
                length = claimed_length(window)
                if length is None or at + length + OVERHEAD > (self.input.size or 0):
                    return False
                # `rebase` subtracts the first number from all, so this adds `at` to each end without a loop in Python.
                ends = kernel.rebase(b"".join([ints([-at]), found[1:] or ints([length + OVERHEAD])]))
                self.known.frombytes(bytes(ends)[8:])
                # With small records, one large read is faster than a seek to each header.
                size = HEADER if length > 1 << 14 else 1 << 18
        return True
