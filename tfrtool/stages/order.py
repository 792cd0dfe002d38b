"""Stages that put the whole stream in a new order."""

from collections.abc import Iterator

from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Mode, Stage, StageContext, StreamProperties
from tfrtool.stages.external_sort import ordered
from tfrtool.stages.keys import KeyAtRandom, KeyByFeature


class Shuffle(Stage):
    """Sorts by a random key of 64 bits, so every order is as likely as any other."""

    mode, label, holds = Mode.EXCHANGE, "shuffle", 1
    orders = carries = is_random = True
    preferred_chunk_bytes = 1 << 23  # What is held costs less in blocks that are large enough for large pages.
    keeps_origins = True  # They cost as much as a small record, and are of no use to a sink that comes next.

    def __init__(self, seed: int | None) -> None:
        self.seed = seed

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(by_file=False)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        keyed = context.through(KeyAtRandom(None), context)
        chunks = keyed if self.keeps_origins else (chunk.replace(origins=None) for chunk in keyed)
        return (chunk.replace(keys=None) for chunk in ordered(chunks, context.job, context.memory))


class Sort(Stage):
    mode, holds = Mode.EXCHANGE, 1
    orders = carries = True

    def __init__(self, name: str, descending: bool) -> None:
        self.key, self.label = KeyByFeature(name, descending), f"sort-by {name}{':desc' * descending}"
        self.reads, self.needs = self.key.reads, self.key.needs

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.key.properties_after(before)._replace(by_file=False)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        return (
            chunk.replace(keys=None)
            for chunk in ordered(context.through(self.key, context), context.job, context.memory)
        )
