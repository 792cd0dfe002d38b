"""The stage that removes duplicates. It sorts only hashes and positions, and picks the records in a second pass."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import HELD_CHUNK_BYTES, ExternalSort, ordered, weight_of
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.stages.duplicates.matching import Equal, first_of_each, keys_from, matches_in, numbers_in, rows_from
from tfrtool.stages.keys import KeyByContent, has_value


class Hashed(NamedTuple):
    """The entries of the elements from position `start` up to `stop`, of which `with_key` have the key."""

    start: int
    stop: int
    with_key: int
    entries: KeyedRows


class _Hash(Stage):
    """Stores `Hashed` in a chunk's `result`. Positions arrive as keys, so they stay right if a record is skipped."""

    def __init__(self, key: Stage, rule: Equal) -> None:
        self.key, self.rule, self.reads = key, rule, key.reads

    def for_fields(self) -> Self | None:
        return self if self.key.for_fields() else None

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        positions, keys = numbers_in(chunk)[:, 0], self.key.apply(chunk, stats).keys
        assert keys is not None
        start = int(positions[0])
        if len(rows := np.flatnonzero(has_value(keys))) < len(chunk):
            keys, positions = kernel.gather([keys], rows), positions[rows]
        return chunk.replace(result=Hashed(start, start + len(chunk), len(rows), self.rule.entries(keys, positions)[0]))


class Pass:
    """One reading of a stage's input, which gives each element its position as its key, and counts them in `total`."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._chunks, self.total = chunks, 0

    def __iter__(self) -> Iterator[Chunk]:
        for chunk in self._chunks:
            start, self.total = self.total, self.total + len(chunk)
            yield chunk.replace(keys=keys_from(np.arange(start, self.total)))


class Unique(Stage):
    """Removes each element that matches an earlier one. The others keep their order.

    Elements are compared by their whole content or, given `key`, by its features under the `rule`. One that lacks a
    part of the key is always kept. The input is held for the second pass if it fits in one memory share.
    """

    mode, picks_elements = Mode.EXCHANGE, True
    # The shares are for the input, the sort by hash and the sort by position. Large chunks are cheaper to hold.
    resources = Resources(memory_shares=3, preferred_chunk_bytes=HELD_CHUNK_BYTES)

    def __init__(self, key: FeatureKey | None, rule: Equal | None = None) -> None:
        self.rule = rule or Equal()
        self.key = KeyByContent() if key is None else self.rule.key_stage(key)
        self.label = "unique" if key is None else f"unique-by {key}"
        self.reads, self.needs = self.key.reads, self.key.needs

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.key.properties_after(before)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        first, second = map(Pass, two_passes(context))
        removed = ExternalSort[KeyedRows](context.job, context.memory)
        entries = (hashed.entries for hashed in self.hashed(context, first, removed))
        for matches in matches_in(ordered(entries, context.job, context.memory), self.rule):
            removed.add(matches)
        yield from without(second, first_of_each(removed.drain()), first.total, context)

    def hashed(self, context: StageContext, first: Pass, removed: ExternalSort[KeyedRows]) -> Iterator[Hashed]:
        """Make the first pass. A bad record that is skipped is added to `removed`, as a match with itself."""

        def skip(start: int, stop: int) -> None:
            if start < stop:
                removed.add(rows_from(np.arange(start, stop), np.arange(start, stop)))

        expected = 0
        for chunk in context.through(_Hash(self.key, self.rule), first):
            skip(expected, chunk.result.start)
            expected = chunk.result.stop
            yield chunk.result
        skip(expected, first.total)


def two_passes(context: StageContext) -> tuple[Iterable[Chunk], Iterable[Chunk]]:
    """Return the stage's input for two passes: from memory if it fits in one share, or else by `context.twice`."""
    held: deque[Chunk] = deque()

    def released() -> Iterator[Chunk]:
        while held:
            yield held.popleft()

    room = context.memory
    for chunk in context.upstream:
        held.append(chunk.replace(stalled=False))
        if (room := room - weight_of(chunk)) < 0:
            return context.twice(chain(released(), context.upstream))
    return held, released()


def without(chunks: Pass, matches: Iterator[KeyedRows], total: int, context: StageContext) -> Iterator[Chunk]:
    """Leave out the elements that have these matches, which are in order. The first pass had `total` elements."""

    def with_removed_rows() -> Iterator[tuple[Chunk, Any]]:
        positions = np.zeros(0, np.int64)
        for chunk in chunks:
            while (not len(positions) or positions[-1] < chunks.total) and (batch := next(matches, None)):
                positions = np.concatenate([positions, numbers_in(batch)[:, 0].astype(np.int64)])
            cut = positions.searchsorted(chunks.total)
            yield chunk, positions[:cut] - (chunks.total - len(chunk))
            positions = positions[cut:]
        if chunks.total != total:
            more = "fewer" if chunks.total < total else "more"
            raise Error(f"an input changed while it was being read: it had {more} records the second time")

    return context.job.threads.map(_kept, with_removed_rows(), lambda pair: pair[0].must_drain())


def _kept(pair: tuple[Chunk, Any]) -> Chunk:
    chunk, removed = pair[0].replace(keys=None, total=None), pair[1]
    return chunk.take(np.delete(np.arange(len(chunk)), removed)) if len(removed) else chunk
