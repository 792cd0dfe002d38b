"""Stages that group the elements that share a key or a range of lengths, even if they are far apart in the stream."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk, coalesce, concat, concat_and_clear
from tfrtool.engine.flow import WHOLE_KEY, Flow, Partition
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext, StreamProperties, at_least
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, UsageError
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.kernel.values import Rows, int64s
from tfrtool.stages.keys import KeyByFeature
from tfrtool.stages.window import key_codes
from tfrtool.wording import size_text


def _group_equal_keys(chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
    """Given chunks sorted by key, yield chunks of groups, where each group holds all the elements of one key."""
    held: list[Chunk] = []  # The elements of the latest key, which may continue in the next chunk.
    for chunk in chunks:
        assert chunk.keys is not None
        cut = int(kernel.distinct(chunk.keys)[1][-1])
        if held and (cut or (held[0].keys and held[0].keys[0] != chunk.keys[0])):
            held.append(chunk.slice(0, cut))
            yield _grouped_by_key(concat_and_clear(held))
        elif cut:
            yield _grouped_by_key(chunk.slice(0, cut))
        held.append(chunk.slice(cut, len(chunk)))
    if held:
        yield _grouped_by_key(concat_and_clear(held))


def _grouped_by_key(chunk: Chunk) -> Chunk:
    """Make one group of each key's elements, in a chunk that is sorted by key."""
    assert chunk.keys is not None
    return chunk.grouped(np.append(kernel.distinct(chunk.keys)[1], len(chunk)))


def group_label(key: FeatureKey) -> str:
    return f"group by {key}" if key.names else "group all"


class _Grouping(Stage):
    """The base of the stages that group elements by key. `key` is the helper stage that computes the keys."""

    buffers_records = True
    resources = Resources(memory_shares=1)

    def __init__(self, key: Stage, label: str) -> None:
        self.key, self.label, self.reads, self.needs = key, label, key.reads, key.needs

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.key.properties_after(before)._replace(depth=before.depth + 1, by_file=False)


class GroupAll(_Grouping):
    """Makes one group of all the elements that share a value of `key`. Groups come sorted by that value.

    The stage sorts the whole stream, using temporary files beyond its memory share. Each single group must fit in
    memory.
    """

    mode = Mode.EXCHANGE
    wants_types = True  # A uint64 sorts by its value.

    def __init__(self, key: FeatureKey) -> None:
        super().__init__(KeyByFeature(key), group_label(key))

    def exchange(self, flow: Flow) -> Flow:
        return flow.through(self.key).sorted(WHOLE_KEY).each(_group_equal_keys)


class GroupByWindow(_Grouping):
    """Makes groups of `size` elements that share a value of `key`, like tf.data's `group_by_window`.

    A group is passed on when it is full. The groups that are unfinished at the end follow in key order, unless
    `drop_remainder` is true. The stage holds the unfinished groups in memory, and fails if they exceed its memory
    share.
    """

    mode = Mode.SEQUENTIAL

    def __init__(self, key: FeatureKey, size: int, drop_remainder: bool) -> None:
        label = f"{group_label(key)}, {size} each"
        if drop_remainder:
            label += ", drop remainder"
        super().__init__(KeyByFeature(key), label)
        self.size, self.drop_remainder = at_least(1, "the size of a group", size), drop_remainder

    def sizes(self, chunk: Chunk) -> Any:
        """Return, for each element of the chunk, how many elements with its key make a full group."""
        return np.full(len(chunk), self.size)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        held: list[Chunk] = []  # The elements of the unfinished groups.
        keyed = context.through(self.key, context.upstream)
        # Each step copies the held elements, so it waits for at least as many new ones.
        for arrived in coalesce(keyed, lambda count, _: count >= sum(map(len, held))):
            chunk = concat(held + arrived)
            codes = key_codes(chunk.keys)
            order, counts = np.argsort(codes, kind="stable"), np.bincount(codes)
            ranks, sizes = ranks_in(offsets_of(counts)), self.sizes(chunk)[order]
            # Find the elements that complete a group, and put them in the order in which they arrived.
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
        if self.drop_remainder:
            return
        for chunk in filter(len, held):
            assert chunk.keys is not None
            yield _grouped_by_key(chunk.take(kernel.sort([chunk.keys])))


class _KeyByLength(Stage):
    """Gives each record a key: the number of the bucket that the length of the feature `name` falls in.

    The length is the number of values or, for a feature list, of steps. A record without the feature has length 0.
    """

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
            lengths[column.row_array] = np.diff(int64s(bounds))
        buckets = np.searchsorted(self.boundaries, lengths, "right")
        return chunk.replace(keys=Rows(buckets.astype(">u8").view(np.uint8), 8))


class Bucket(GroupByWindow):
    """Batches records of similar length, like tf.data's `bucket_by_sequence_length`, but without padding them.

    `boundaries` divide the lengths of the feature `name` into buckets, and `sizes` gives each bucket's batch size.
    `pad_to_boundary` says that a later stage will pad to the boundaries, so there must be at least one. The stage holds
    one unfinished batch for each bucket.
    """

    def __init__(
        self, name: str, boundaries: Sequence[int], sizes: Sequence[int], pad_to_boundary: bool, drop_remainder: bool
    ) -> None:
        if len(sizes) != len(boundaries) + 1:
            raise UsageError(
                f"{len(boundaries)} boundaries make {len(boundaries) + 1} buckets, but {len(sizes)} sizes are given"
            )
        if any(a >= b for a, b in pairwise([0, *boundaries])) or (pad_to_boundary and not boundaries):
            raise UsageError("the bucket boundaries must be one or more positive numbers, in increasing order")
        label = f"bucket by {name} at {','.join(map(str, boundaries))}"
        if drop_remainder:
            label += ", drop remainder"
        _Grouping.__init__(self, _KeyByLength(name, boundaries), label)
        self.bucket_sizes = np.array([at_least(1, "the size of a batch", size) for size in sizes])
        self.drop_remainder = drop_remainder

    def describe(self) -> list[object]:
        return [*super().describe(), self.bucket_sizes.tolist()]

    def sizes(self, chunk: Chunk) -> Any:
        assert chunk.keys is not None
        return self.bucket_sizes[chunk.keys.array(">u8")]
