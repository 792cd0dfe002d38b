"""Stages that put the whole stream in a new order."""

from collections.abc import Iterator

from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Behaviour, Mode, Resources, Stage, StageContext, StreamProperties
from tfrtool.stages.external_sort import ordered
from tfrtool.stages.keys import KeyAtRandom, KeyByFeature


class Shuffle(Stage):
    """Sorts by a random key of 64 bits, so every order is as likely as any other."""

    mode = Mode.EXCHANGE
    label = "shuffle"
    random_name = "shuffle"
    behaviour = Behaviour.REORDERS | Behaviour.BUFFERS_RECORDS
    # Large chunks are cheaper to hold, because the system can give them huge pages.
    resources = Resources(memory_shares=1, preferred_chunk_bytes=1 << 23)
    keeps_origins = True  # They cost as much as a small record, and are of no use to a sink that comes next.

    def __init__(self, seed: int | None) -> None:
        self.seed = seed

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(by_file=False)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        keyed = context.through(KeyAtRandom(), context.upstream)
        chunks = keyed if self.keeps_origins else (chunk.replace(origins=None) for chunk in keyed)
        return (chunk.replace(keys=None) for chunk in ordered(chunks, context.job, context.memory))


class Sort(Stage):
    mode = Mode.EXCHANGE
    behaviour = Behaviour.REORDERS | Behaviour.BUFFERS_RECORDS
    resources = Resources(memory_shares=1)

    def __init__(self, name: str, descending: bool) -> None:
        self.key, self.label = KeyByFeature(name, descending), f"sort-by {name}{':desc' * descending}"
        self.reads, self.needs = self.key.reads, self.key.needs

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.key.properties_after(before)._replace(by_file=False)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        return (
            chunk.replace(keys=None)
            for chunk in ordered(context.through(self.key, context.upstream), context.job, context.memory)
        )
