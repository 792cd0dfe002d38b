"""Stages that put the whole stream in a new order."""

from collections.abc import Iterator, Sequence
from typing import Self

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import HELD_CHUNK_BYTES
from tfrtool.engine.flow import Flow, Partition
from tfrtool.engine.stage import Mode, Resources, Stage, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.stages.finishing import without_keys
from tfrtool.stages.keys import KeyAtRandom, KeyByFeature, joined_keys
from tfrtool.stages.stacking import require_flat


class Shuffle(Stage):
    """Shuffles the whole stream, by giving each element a random 64-bit key and sorting by it.

    Every order is equally likely. The stage holds elements up to its memory share, and the rest in temporary files.
    """

    mode = Mode.REORDER
    label = "shuffle"
    random_name = "shuffle"
    buffers_records = True
    resources = Resources(memory_shares=1, preferred_chunk_bytes=HELD_CHUNK_BYTES)

    def __init__(self, seed: int | None) -> None:
        self.seed = seed

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(by_file=False)

    def exchange(self, flow: Flow) -> Flow:
        keyed = flow.through(KeyAtRandom())
        if not self.keeps_origins:  # A record's origin takes as much memory as a small record.
            keyed = keyed.each(_without_origins)
        return keyed.sorted().each(without_keys)


def _without_origins(chunks: Iterator[Chunk], partition: Partition) -> Iterator[Chunk]:
    return (chunk.replace(origins=None) for chunk in chunks)


class _KeyToSortBy(Stage):
    """Gives each element a key that sorts by the first of `parts`, then by the second, and so on."""

    def __init__(self, parts: Sequence[KeyByFeature]) -> None:
        self.parts, self.needs = parts, tuple(name for part in parts for name in part.needs)
        self.label, self.reads = f"by {','.join(self.needs)}", frozenset(self.needs)

    def for_fields(self) -> Self:
        return self

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        keyed = [part.replace(settings=self.settings).apply(chunk, stats) for part in self.parts]
        return chunk.replace(keys=joined_keys([one.keys for one in keyed if one.keys is not None]))


def _sort_label(keys: Sequence[tuple[str, bool]]) -> str:
    return "sort-by " + ",".join(f"{name}:desc" if descending else name for name, descending in keys)


class Sort(Stage):
    """Sorts the whole stream by the values of some features. Elements with equal values keep their order.

    `keys` has each feature's name and whether it descends, the most important first. The stage holds elements up to its
    memory share, and the rest in temporary files.
    """

    mode = Mode.REORDER
    buffers_records = True
    resources = Resources(memory_shares=1)
    wants_types = True  # A uint64 or a raw float64 sorts by its value.

    def __init__(self, keys: Sequence[tuple[str, bool]]) -> None:
        self.keys, self.label = keys, _sort_label(keys)
        self.key = _KeyToSortBy([KeyByFeature(name, descending) for name, descending in keys])
        self.reads, self.needs = self.key.reads, self.key.needs

    def describe(self) -> list[object]:
        """The same as for one stable sort by each key, from the last to the first, which gives the same order."""
        return [part for key in reversed(self.keys) for part in (_sort_label([key]), self.seed)]

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        require_flat(before, self.key.label)
        return before._replace(by_file=False)

    def exchange(self, flow: Flow) -> Flow:
        return flow.through(self.key).sorted().each(without_keys)
