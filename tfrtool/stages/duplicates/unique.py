"""The stage that removes duplicates. It sorts only hashes and positions, and picks the records in a second pass."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk, Part
from tfrtool.chunks.external_sort import HELD_CHUNK_BYTES, ExternalSort, ordered, weight_of
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.stages.duplicates.matching import Equal, first_of_each, keys_from, numbers_in, rows_from
from tfrtool.stages.keys import KeyByContent, has_value


class Hashed(NamedTuple):
    """The entries of the elements from position `start` up to `stop`, and the positions of those that have none."""

    start: int
    stop: int
    without_key: Any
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
        start, has_key = int(positions[0]), has_value(keys)
        if len(without_key := positions[~has_key]):
            keys, positions = kernel.gather([keys], np.flatnonzero(has_key)), positions[has_key]
        entries, _ = self.rule.entries(keys, positions)
        return chunk.replace(result=Hashed(start, start + len(chunk), without_key, entries))


class Pass:
    """One reading of a stage's input, which gives each element its position as its key, and counts them in `total`."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._chunks, self.total = chunks, 0

    def __iter__(self) -> Iterator[Chunk]:
        for chunk in self._chunks:
            start, self.total = self.total, self.total + len(chunk)
            yield chunk.replace(keys=keys_from(np.arange(start, self.total)))


class Unique(Stage):
    """Removes each element that equals an earlier one. The others keep their order.

    Elements are compared by their whole content or, given `key`, by its features. One that lacks a part of the key
    is always kept. The input is held for the second pass if it fits in one memory share.
    """

    mode, picks_elements = Mode.EXCHANGE, True
    # The shares are for the input, the sort by hash and the sort by position. Large chunks are cheaper to hold.
    resources = Resources(memory_shares=3, preferred_chunk_bytes=HELD_CHUNK_BYTES)
    rule = Equal()

    def __init__(self, key: FeatureKey | None) -> None:
        self.key = KeyByContent() if key is None else self.rule.key_stage(key)
        self.label = "unique" if key is None else f"unique-by {key}"
        self.reads, self.needs = self.key.reads, self.key.needs

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.key.properties_after(before)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        first, second = two_passes(context)
        kept = ExternalSort[KeyedRows](context.job, context.memory)

        def entries() -> Iterator[KeyedRows]:
            for hashed in self.hashed(context, Pass(first)):
                if len(hashed.without_key):
                    kept.add(rows_from(hashed.without_key))
                yield hashed.entries

        # Nobody asks what matched, so it is enough to know the first of each bucket.
        for batch in first_of_each(ordered(entries(), context.job, context.memory)):
            kept.add(rows_from(numbers_in(batch)[:, -1]))
        yield from context.job.threads.map(picked, found_in(second, kept.drain()), lambda pick: pick[0].must_drain())

    def hashed(self, context: StageContext, first: Pass) -> Iterator[Hashed]:
        return (chunk.result for chunk in context.through(_Hash(self.key, self.rule), first))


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


def input_changed(how: str) -> Error:
    return Error(f"an input changed while it was being read: it had {how} records the second time")


def found_in(chunks: Iterable[Chunk], batches: Iterable[Part]) -> Iterator[tuple[Chunk, Any, Part]]:
    """Find the positions that the batches' keys start with, which must ascend, in a stream. Read no further than that.

    Yield a chunk, some rows of it, and the slice of a batch that names them. The rows are few enough to copy at once,
    even if one record is asked for very often.
    """
    unread, stop = iter(chunks), 0
    for batch in batches:
        positions, at = numbers_in(batch)[:, 0].astype(np.int64), 0
        while at < len(batch):
            while positions[at] >= stop:
                if (chunk := next(unread, None)) is None:
                    raise input_changed("fewer")
                start, stop = stop, stop + len(chunk)
            assert chunk is not None
            rows = positions[at : positions.searchsorted(stop)] - start
            if (rows[1:] == rows[:-1]).any():
                sizes = np.diff(chunk.frames.offsets)[rows]
                rows = rows[: sizes.cumsum().searchsorted(HELD_CHUNK_BYTES) + 1]
            yield chunk, rows, batch.slice(at, at + len(rows))
            at += len(rows)


def picked(pick: tuple[Any, ...]) -> Chunk:
    """Given a chunk and some of its rows, each once and in order, return those elements."""
    chunk: Chunk = pick[0].replace(keys=None, total=None)
    return chunk if len(pick[1]) == len(chunk) else chunk.take(pick[1])
