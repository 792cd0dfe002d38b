"""Sources that make records from Python objects: an iterable of dicts, NumPy arrays, or a range of numbers."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

from tfrtool import kernel
from tfrtool.engine.plan import Source, SourceReader
from tfrtool.errors import Location, UsageError
from tfrtool.features.coding import frame_of, frames_of
from tfrtool.job import Job
from tfrtool.kernel.values import INT64, Column, Payload, Rows, ints
from tfrtool.records.chunk import NO_OFFSET, RECORD_BITS, Chunk, ContiguousOrigin

PATIENCE_SECONDS = 0.05  # Records from a slow iterable are passed on after this long, without a full chunk.


class Generated(Source):
    """A source whose frames come from a function. `make(size)` yields them, about `size` bytes at a time.

    `is_once` says that `make` reads an iterator, and so can be called only once.
    """

    def __init__(self, label: str, make: Callable[[int], Iterator[Rows]], is_once: bool = False) -> None:
        self.label, self.make, self.is_once, self.is_used = label, make, is_once, False

    def __getstate__(self) -> dict[str, Any]:
        if self.is_once:
            raise UsageError(
                "a dataset over an iterator can't be pickled, because an iterator can be read only once; "
                "give from_iterable a list or a generator function"
            )
        return vars(self)

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        if self.is_once and self.is_used:
            raise UsageError("the iterator has been read; for several passes, give a list or a generator function")
        self.is_used = True
        return _GeneratedReader(self, job, repeated)


class _GeneratedReader(SourceReader):
    def __init__(self, source: Generated, job: Job, repeated: bool) -> None:
        self.source, self.job, self.number = source, job, len(job.paths)
        job.paths.append(source.label)
        self._replay = None
        if repeated and source.is_once:
            from tfrtool.records.spool import Replay

            self._replay = Replay(self._made(), job)

    def chunks(self, epoch: int) -> Generator[Chunk]:
        return self._replay.read() if self._replay else self._made()

    def _made(self) -> Generator[Chunk]:
        record_id = self.number << RECORD_BITS
        for frames in filter(len, self.source.make(self.job.chunk_bytes)):
            yield Chunk(frames, ContiguousOrigin(record_id, NO_OFFSET), self.job.paths, Payload.LIKELY_EXAMPLE)
            record_id += len(frames)


def from_iterable(records: Iterable[Any] | Callable[[], Iterable[Any]]) -> Source:
    def make(size: int) -> Iterator[Rows]:
        frames: list[bytes] = []
        held, since = 0, time.monotonic()
        try:
            for number, record in enumerate(records() if callable(records) else records):
                frames.append(frame_of(record, Location("iterable", number)))
                held += len(frames[-1])
                if held >= size or time.monotonic() - since > PATIENCE_SECONDS:
                    ready, frames, held = Rows.of(frames), [], 0
                    yield ready
                    since = time.monotonic()
        except Exception:
            yield Rows.of(frames)  # What came before the failure still counts.
            raise
        yield Rows.of(frames)

    return Generated("iterable", make, is_once=isinstance(records, Iterator))


def from_arrays(arrays: Mapping[str, Any]) -> Source:
    """A record for each row of the arrays. Numbers are encoded a column at a time, and other values one by one."""
    import numpy as np

    from tfrtool.features.arrays import number_column

    if len(lengths := {len(array) for array in arrays.values()}) != 1:
        raise UsageError(f"the arrays must have one length along their first axis, not {sorted(lengths)}")
    (count,) = lengths
    dense = {
        name: np.asarray(array)
        for name, array in arrays.items()
        if hasattr(array, "__array__") or all(isinstance(item, float | int) for item in array)
    }
    numeric = {
        n: a for n, a in dense.items() if a.dtype.kind in "fib" or (a.dtype.kind == "u" and a.max(initial=0) < 2**63)
    }
    rest = {name: dense.get(name, array) for name, array in arrays.items() if name not in numeric}

    def make(size: int) -> Iterator[Rows]:
        start, step = 0, 1
        while start < count:
            stop = min(start + step, count)
            records = ((row, {name: array[row] for name, array in rest.items()}) for row in range(start, stop))
            if rest:
                frames = Rows.of(frame_of(record, Location("arrays", row)) for row, record in records)
            else:
                frames = frames_of([], stop - start)
            rows = np.arange(stop - start + 1)
            columns = [
                number_column(n, a[start:stop].reshape(-1), rows[:-1], rows * a[0].size) for n, a in numeric.items()
            ]
            yield (frames := kernel.encode(frames, Payload.LIKELY_EXAMPLE, {}, True, columns, False)[0])
            start, step = stop, max(1, min(8 * step, size * len(frames) // frames.size))

    return Generated("arrays", make)


def from_range(numbers: range, name: str) -> Source:
    def make(size: int) -> Iterator[Rows]:
        step = size // 48 + 1
        for start in range(0, len(numbers), step):
            count = len(piece := numbers[start : start + step])
            column = Column(name, INT64, ints(range(count)), ints(range(count + 1)), ints(piece))
            yield frames_of([column], count)

    return Generated(f"range {numbers.start}:{numbers.stop}:{numbers.step}", make)
