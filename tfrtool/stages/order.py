"""Stages that put the whole stream in a new order."""

from collections.abc import Iterator

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import HELD_CHUNK_BYTES, ordered
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext, StreamProperties
from tfrtool.stages.keys import KeyAtRandom, KeyByFeature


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

    def shuffle_key(self) -> Stage:
        return KeyAtRandom().replace(random_name=self.random_name, seed=self.seed, ordinal=self.ordinal)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        keyed = context.through(self.shuffle_key(), context.upstream)
        # A record's origin takes as much memory as a small record.
        chunks = keyed if self.keeps_origins else (chunk.replace(origins=None) for chunk in keyed)
        return (chunk.replace(keys=None) for chunk in ordered(chunks, context.job, context.memory))


class Sort(Stage):
    """Sorts the whole stream by the values of the feature `name`. Elements with equal values keep their order.

    The stage holds elements up to its memory share, and the rest in temporary files.
    """

    mode = Mode.REORDER
    buffers_records = True
    resources = Resources(memory_shares=1)
    wants_types = True  # A uint64 or a raw float64 sorts by its value.

    def __init__(self, name: str, descending: bool) -> None:
        self.key = KeyByFeature(name, descending)
        self.label = f"sort-by {name}:desc" if descending else f"sort-by {name}"
        self.reads, self.needs = self.key.reads, self.key.needs

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.key.properties_after(before)._replace(by_file=False)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        return (
            chunk.replace(keys=None)
            for chunk in ordered(context.through(self.key, context.upstream), context.job, context.memory)
        )
