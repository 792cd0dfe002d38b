"""Groups of elements that share a key or a range of lengths, wherever in the stream they are."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.errors import Error, UsageError
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.kernel.values import Rows
from tfrtool.records.chunk import Chunk, coalesce, concat
from tfrtool.stages.base import Behaviour, Mode, Resources, Stage, StageContext, StreamProperties, at_least
from tfrtool.stages.external_sort import ordered
from tfrtool.stages.keys import KeyByFeature
from tfrtool.stages.stats import StageStats
from tfrtool.stages.window import key_codes
from tfrtool.wording import size_text


def whole_keys(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """From chunks sorted by key: a group for each key."""
    held: list[Chunk] = []  # The last key's elements, of which more may come.
    for chunk in chunks:
        assert chunk.keys is not None
        cut = int(kernel.distinct(chunk.keys)[1][-1])
        if held and (cut or (held[0].keys and held[0].keys[0] != chunk.keys[0])):
            yield _by_key(concat([*held, chunk.slice(0, cut)]))
            held = []
        elif cut:
            yield _by_key(chunk.slice(0, cut))
        held.append(chunk.slice(cut, len(chunk)))
    if held:
        yield _by_key(concat(held))


def _by_key(chunk: Chunk) -> Chunk:
    assert chunk.keys is not None
    return chunk.grouped(np.append(kernel.distinct(chunk.keys)[1], len(chunk)))


class _Grouping(Stage):
    behaviour = Behaviour.BUFFERS_RECORDS
    resources = Resources(memory_shares=1)

    def __init__(self, key: Stage, label: str) -> None:
        self.key, self.label, self.reads, self.needs = key, label, key.reads, key.needs

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.key.properties_after(before)._replace(depth=before.depth + 1, by_file=False)


class GroupAll(_Grouping):
    mode = Mode.EXCHANGE

    def __init__(self, name: str) -> None:
        super().__init__(KeyByFeature(name), f"group by {name}")

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        return whole_keys(ordered(context.through(self.key, context.upstream), context.job, context.memory))


class GroupByWindow(_Grouping):
    """A key's group comes out when it is full. What is left at the end comes in the order of the keys."""

    mode = Mode.SEQUENTIAL

    def __init__(self, name: str, size: int, drop_remainder: bool) -> None:
        super().__init__(KeyByFeature(name), f"group by {name}, {size} each" + ", drop remainder" * drop_remainder)
        self.size, self.drop_remainder = at_least(1, "the size of a group", size), drop_remainder

    def sizes(self, chunk: Chunk) -> Any:
        """For each element, the size of a full group of its key."""
        return np.full(len(chunk), self.size)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        held: list[Chunk] = []
        for fresh in coalesce(
            context.through(self.key, context.upstream), lambda count, _: count >= sum(map(len, held))
        ):
            chunk = concat(held + fresh)
            codes = key_codes(chunk.keys)
            order, counts = np.argsort(codes, kind="stable"), np.bincount(codes)
            ranks, sizes = ranks_in(offsets_of(counts)), self.sizes(chunk)[order]
            lasts = np.flatnonzero((ranks + 1) % sizes == 0)
            lasts = lasts[np.argsort(order[lasts])]
            offsets = offsets_of(sizes[lasts])
            members = np.repeat(lasts + 1 - sizes[lasts], sizes[lasts]) + ranks_in(offsets)
            yield chunk.take(order[members]).grouped(offsets)
            held[:] = [chunk.take(np.sort(np.delete(order, members)))]
            if held[0].frames.size > context.memory:
                raise Error(
                    f"{self.label}: unfinished groups hold more than {size_text(context.memory)}; "
                    "raise --memory, or use --sort-by and `window --by`"
                )
        for chunk in filter(len, held) if not self.drop_remainder else ():
            assert chunk.keys is not None
            yield _by_key(chunk.take(kernel.sort([chunk.keys])))


class _KeyByLength(Stage):
    """The number of the bucket that a list's or a feature list's length falls in."""

    def __init__(self, name: str, boundaries: Sequence[int]) -> None:
        self.name, self.boundaries = name, boundaries
        self.reads, self.needs = frozenset([name]), (name,)

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        if before.depth:
            raise UsageError("buckets are made of records, not of windows or batches; join them first")
        return before

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        lengths = np.zeros(len(chunk), np.int64)
        for column in stats.columns(chunk, self.name):
            bounds = column.offsets if column.steps is None else column.steps
            lengths[np.frombuffer(column.rows, np.int64)] = np.diff(np.frombuffer(bounds, np.int64))
        buckets = np.searchsorted(self.boundaries, lengths, "right")
        return chunk.replace(keys=Rows(buckets.astype(">u8").view(np.uint8), 8))


class Bucket(GroupByWindow):
    """The batches of `bucket_by_sequence_length`, not yet padded."""

    def __init__(
        self, name: str, boundaries: Sequence[int], sizes: Sequence[int], is_capped: bool, drop_remainder: bool
    ) -> None:
        if len(sizes) != len(boundaries) + 1:
            raise UsageError(
                f"{len(boundaries)} boundaries make {len(boundaries) + 1} buckets, but {len(sizes)} sizes are given"
            )
        if any(a >= b for a, b in pairwise([0, *boundaries])) or (is_capped and not boundaries):
            raise UsageError("the boundaries must be positive, and rise")
        label = f"bucket by {name} at {','.join(map(str, boundaries))}" + ", drop remainder" * drop_remainder
        _Grouping.__init__(self, _KeyByLength(name, boundaries), label)
        self.bucket_sizes = np.array([at_least(1, "the size of a batch", size) for size in sizes])
        self.drop_remainder = drop_remainder

    def sizes(self, chunk: Chunk) -> Any:
        assert chunk.keys is not None
        return self.bucket_sizes[np.frombuffer(chunk.keys.joined, ">u8")]
