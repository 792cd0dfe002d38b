"""Where an uncompressed file's records start: from an index beside it, or from their headers.

An index is text, with a line of `offset size` for each record, as NVIDIA DALI and the tfrecord package read it.
"""

from __future__ import annotations

import io
import os
from array import array

from tfrtool import kernel
from tfrtool.errors import file_errors
from tfrtool.job import Job
from tfrtool.kernel.values import HEADER, OVERHEAD
from tfrtool.records.chunk import Chunk, ContiguousOrigin
from tfrtool.records.inflate import claimed_length
from tfrtool.records.inputs import Input
from tfrtool.records.reader import Reader

SUFFIXES = (".idx", ".tfindex", ".index")

_SPOT_CHECKS = 64


def lines_of(chunk: Chunk) -> bytes:
    assert isinstance(chunk.origins, ContiguousOrigin)
    import numpy as np

    offsets = np.asarray(chunk.frames.offsets)
    pairs = np.column_stack([offsets[:-1] + chunk.origins.shift, np.diff(offsets)])
    return b"%d %d\n" * len(pairs) % tuple(pairs.ravel().tolist())


class Offsets:
    """`known` holds where records start, and where the last of those ends. It grows as more are asked for."""

    def __init__(self, item: Input, job: Job) -> None:
        self.input, self.job = item, job
        self.known = array("q", [0])
        self.is_indexed = False
        stems = dict.fromkeys([item.name, os.path.splitext(item.name)[0]])
        for index in (Input(stem + suffix) for stem in stems for suffix in SUFFIXES):
            if index.size is not None and not self.is_indexed:
                self._load(index)

    def _load(self, index: Input) -> None:
        import numpy as np

        with file_errors("read", index.path), index.open() as file:
            words = file.read()
        try:
            starts, sizes = (
                np.loadtxt(io.BytesIO(words), np.int64, ndmin=2).T if words.strip() else np.zeros((2, 0), np.int64)
            )
        except (ValueError, OverflowError):
            return self._distrust(index, "it is not a list of offsets and sizes")
        bounds = np.append(starts, starts[-1] + sizes[-1] if len(starts) else 0)
        if bounds[0] or bounds[-1] != self.input.size or (np.diff(bounds) != sizes).any() or (sizes < OVERHEAD).any():
            return self._distrust(index, "its sizes don't add up to the file's")
        if index.modified < self.input.modified:
            return self._distrust(index, "it is older than the file")
        self.known, self.is_indexed = array("q", bounds.tobytes()), True
        return self.confirm(range(0, len(starts), len(starts) // _SPOT_CHECKS + 1), index)

    def _distrust(self, index: Input | None, why: str) -> None:
        name = index.path if index else f"the index of {self.input.path}"
        self.job.warn(f"{name} is stale, and not used: {why}; `tfrtool index --force` writes it anew")
        self.known, self.is_indexed = array("q", [0]), False

    def confirm(self, records: range, index: Input | None = None) -> None:
        """Check that the file has headers of the index's sizes at these records."""
        with Reader.for_looking(self.input) as reader:
            for record in records if self.is_indexed else ():
                reader.seek(self.known[record])
                if claimed_length(reader.peek(HEADER)) != self.known[record + 1] - self.known[record] - OVERHEAD:
                    return self._distrust(index, f"record {record} is not where it says")
        return None

    def reach(self, count: int) -> bool:
        """Hop from header to header until `count` records are known, or the end. Returns False at damage."""
        with Reader.for_looking(self.input) as reader:
            size = HEADER
            while len(self.known) <= count and (at := self.known[-1]) < (self.input.size or 0):
                reader.seek(at)
                found = kernel.scan(window := reader.peek(size), False)
                length = claimed_length(window)
                if length is None or at + length + OVERHEAD > (self.input.size or 0):
                    return False
                self.known.extend(map(at.__add__, found[1:] or [length + OVERHEAD]))
                size = HEADER if length > 1 << 14 else 1 << 18  # Small records are faster read than hopped over.
        return True
