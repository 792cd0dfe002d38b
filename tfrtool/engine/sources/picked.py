"""The source that fetches records by their numbers. It seeks in uncompressed files, and reads through the others."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Generator, Sequence
from functools import lru_cache
from typing import Any

from tfrtool.arguments import integer, items_of, wrong_type
from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.shards import FilePool
from tfrtool.engine.plan import Source, SourceReader
from tfrtool.engine.sources.files import FileReader, Files
from tfrtool.engine.stage import StreamProperties
from tfrtool.errors import Error, UsageError
from tfrtool.job import Job, Options
from tfrtool.storage.inputs import Input
from tfrtool.types.feature_type import Types
from tfrtool.wording import counted

Span = tuple[int, int]  # The first and last record numbers. Negative numbers count from the end.


def spans_of(given: Any) -> list[Span]:
    """Convert an argument of `Dataset.pick`: a number, a tuple `(first, last)`, or a collection of those."""
    if isinstance(given, range) and given.step == 1 and 0 <= given.start < given.stop:
        return [(given.start, given.stop - 1)]
    return [_span(item) for item in ([given] if isinstance(given, tuple) else items_of(given))]


def _span(item: Any) -> Span:
    if isinstance(item, bool):  # A mask of truth values would fetch records 0 and 1.
        raise wrong_type("a record's number", "a whole number", item)
    ends = item if isinstance(item, tuple) else (item, item)
    if len(ends) != 2:
        raise UsageError(f"pick takes a tuple as a range (first, last); give these {len(ends)} numbers in a list")
    return integer("a record's number", ends[0]), integer("a record's number", ends[1])


def _label(source: Source, spans: Sequence[Span]) -> str:
    return f"{source.label}, records " + ",".join(str(a) if a == b else f"{a}-{b}" for a, b in spans)


def _out_of_range(span: Span, total: int) -> Error:
    asked = f"record {span[0]}" if span[0] == span[1] else f"records {span[0]} to {span[1]}"
    return Error(f"can't fetch {asked}: there are {counted(total, 'record')}, numbered from 0")


class Picked(Source):
    properties = StreamProperties(by_file=False)

    def __init__(self, files: Files, spans: Sequence[Span]) -> None:
        if files.shuffled or files.interleave:
            raise UsageError("record numbers need the files in their order")
        self.files, self.spans = files, spans
        self.label = _label(files, spans)

    def describe(self) -> list[object]:
        return ["pick", list(self.spans)]

    def named_inputs(self, job: Job) -> list[Input]:
        return self.files.named_inputs(job)

    def types(self, options: Options) -> Types:
        return self.files.types(options)

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        if job.options.skip_errors:
            raise UsageError("records can't be numbered past damage; `tfrtool repair` the file first")
        return _PickedReader(self, FileReader(self.files, job, repeated=True))


class _PickedReader(SourceReader):
    def __init__(self, source: Picked, reader: FileReader) -> None:
        self.spans, self.reader, self.inputs = source.spans, reader, reader.inputs
        pool = FilePool()
        self._shards = [reader.shard(index, pool) for index in reader.numbers]
        reader.job.cleanup.callback(self._shards.clear)  # That frees the pool, which closes its files.

    def names(self) -> set[str]:
        return self.reader.names()

    def _total(self) -> int:
        return sum(len(shard.input.part or range(shard.count())) for shard in self._shards)

    def chunks(self, epoch: int) -> Generator[Chunk]:
        for span in self.spans:
            first, last = (number + self._total() if number < 0 else number for number in span)
            if not 0 <= first <= last:
                raise _out_of_range(span, self._total())
            start, stop = first, last + 1
            for shard in self._shards:
                if part := shard.input.part:
                    yield from shard.read(wanted) if (wanted := part[start:stop]) else ()
                    count = min(len(part), stop)
                else:
                    yield from shard.read(range(start, stop))
                    count = shard.count(stop)
                start, stop = max(0, start - count), stop - count
                if not stop:
                    break
            else:
                raise _out_of_range(span, self._total())


class PickedFromImport(Source):
    """The same for another format. Its records are copied to a temporary file, up to the last that is wanted."""

    properties, is_foreign = StreamProperties(by_file=False), True

    def __init__(self, source: Source, spans: Sequence[Span]) -> None:
        self.source, self.spans, self.label = source, spans, _label(source, spans)

    def named_inputs(self, job: Job) -> list[Input]:
        return self.source.named_inputs(job)

    def types(self, options: Options) -> Types:
        return self.source.types(options)

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        return _SpoolingReader(self.source.open(job, repeated, lossy), self.spans, job)


class _SpoolingReader(SourceReader):
    def __init__(self, reader: SourceReader, spans: Sequence[Span], job: Job) -> None:
        from tfrtool.chunks.spool import Spool

        self.inputs, self._spans, self._unread = reader.inputs, spans, reader.chunks(0)
        self._spool = Spool[Chunk](job)
        self._positions: list[int] = []
        self._firsts = [0]  # The number of each spooled chunk's first record, followed by the total so far.
        job.cleanup.callback(self._spool.close)
        job.cleanup.callback(self._unread.close)

    def _count(self, enough: float = math.inf) -> int:
        """Read on until there are `enough` records or no more, and return how many there are."""
        while self._firsts[-1] < enough and (chunk := next(self._unread, None)) is not None:
            self._positions.append(self._spool.add(chunk))
            self._firsts.append(self._firsts[-1] + len(chunk))
        return self._firsts[-1]

    def chunks(self, epoch: int) -> Generator[Chunk]:
        load = lru_cache(1)(self._spool.load)
        for span in self._spans:
            first, last = (number + self._count() if number < 0 else number for number in span)
            if not 0 <= first <= last < self._count(last + 1):
                raise _out_of_range(span, self._count())
            for at in range(bisect_right(self._firsts, first) - 1, bisect_right(self._firsts, last)):
                chunk, start = load(self._positions[at]), self._firsts[at]
                yield chunk.slice(max(first - start, 0), min(last + 1 - start, len(chunk)))
