"""Divides a large uncompressed file into spans of whole records, so that several tasks can read it.

A record's ID holds its number in the file, so tasks first count the records in each range of bytes. A record can itself
contain frames, so where a range's first record starts is a guess. It is confirmed if the range before ends there, and
otherwise the range is counted again from the right place. A damaged file is left whole, to be reported as usual.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import ray

from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord import scanner
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.engine.plan import Source, SourceReader
from tfrtool.job import Job
from tfrtool.kernel.values import Payload
from tfrtool.run.cluster.connection import Tasks
from tfrtool.run.cluster.task import Setting, job_for
from tfrtool.storage.inputs import Input
from tfrtool.storage.reader import Reader


class Span(Source, SourceReader):
    """The source that reads a file from the offset `start`, where the record with the number `first` is, to `stop`."""

    is_cheap_to_replay = True

    def __init__(self, item: Input, number: int, payload: Payload | None, first: int, start: int, stop: int) -> None:
        self.item, self.number, self.payload = item, number, payload
        self.first, self.start, self.stop = first, start, stop

    def open(self, job: Job, repeated: bool, lossy: bool) -> Span:
        self.job = job
        return self

    def events(self) -> Generator[Chunk | Damage]:
        with closing(Reader(self.item, self.job.options.reporter.advance)) as reader:
            yield from scanner.scan(reader, self.number, self.job, self.payload, (self.first, self.start, self.stop))
            self.item.require_unchanged()

    def chunks(self, epoch: int) -> Generator[Chunk]:
        with closing(self.events()) as events:
            for event in events:
                if isinstance(event, Damage):
                    raise event.error()
                yield event


class _Counted(NamedTuple):
    """The sound records that start in a range of bytes."""

    start: int
    stop: int
    records: int
    payload: Payload


def _count(setting: Setting, item: Input, number: int, low: int, high: int, guesses: bool) -> _Counted | None:
    """The Ray task that counts the records that start from `low`, and before `high`. It gives None if it meets damage.

    If it `guesses`, it starts with the first valid frame that it finds.
    """
    start, records = None, 0
    rest = Span(item, number, None, 0, low, item.size or 0)
    with job_for(setting) as job, closing(rest.open(job, repeated=False, lossy=True).events()) as events:
        for event in events:
            if isinstance(event, Damage):
                if guesses and start is None:
                    continue
                return None
            offsets, first = event.frames.offsets, event.source(0)[1]
            start, shift = first if start is None else start, first - offsets[0]
            inside = bisect_left(offsets, high - shift, hi=len(event))
            records += inside
            if offsets[inside] + shift >= high:
                return _Counted(start, offsets[inside] + shift, records, event.payload)
    return None


class Division:
    """Starts the tasks that count one file, in order to divide it into about `count` spans."""

    def __init__(self, item: Input, number: int, count: int, setting: Any, tasks: Tasks) -> None:
        self._item, self._number = item, number
        self._start_task = partial(tasks.start, _count, setting, item, number)
        ranges = pairwise((item.size or 0) * at // count for at in range(count + 1))
        self._guesses = [(high, self._start_task(low, high, low > 0)) for low, high in ranges]

    def spans(self, payload: Payload | None) -> list[Span]:
        """Wait for the spans. There are none if the file has a fault, and so must be read whole."""
        spans: list[Span] = []
        offset = records = 0
        for high, ref in self._guesses:
            if offset >= high:  # One record covers the whole range.
                continue
            if not (found := ray.get(ref)) or found.start != offset:
                found = ray.get(self._start_task(offset, high, False))
            if not found:
                return []
            payload = found.payload if payload is None else payload
            spans.append(Span(self._item, self._number, payload, records, offset, found.stop))
            offset, records = found.stop, records + found.records
        self._item.compression, self._item.records = "none", records
        return [] if self._item.count_fault(records) else spans
