"""Stages that put the whole stream in a new order."""

from collections.abc import Iterator

from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Feed, Mode, Shape, Stage
from tfrtool.stages.external_sort import ordered
from tfrtool.stages.keys import KeyAtRandom, KeyByFeature


class Shuffle(Stage):
    """Sorts by a random key of 64 bits, so every order is as likely as any other."""

    mode, label, holds = Mode.EXCHANGE, "shuffle", 1
    orders = carries = is_random = True
    liked_chunk_bytes = 1 << 23  # What is held costs less in blocks that are large enough for large pages.
    keeps_origins = True  # They cost as much as a small record, and are of no use to a sink that comes next.

    def __init__(self, seed: int | None) -> None:
        self.seed = seed

    def shape(self, before: Shape) -> Shape:
        return before._replace(by_file=False)

    def stream(self, feed: Feed) -> Iterator[Chunk]:
        keyed = feed.through(KeyAtRandom(None), feed)
        chunks = keyed if self.keeps_origins else (chunk.but(origins=None) for chunk in keyed)
        return (chunk.but(keys=None) for chunk in ordered(chunks, feed.job, feed.memory))


class Sort(Stage):
    mode, holds = Mode.EXCHANGE, 1
    orders = carries = True

    def __init__(self, name: str, descending: bool) -> None:
        self.key, self.label = KeyByFeature(name, descending), f"sort-by {name}{':desc' * descending}"
        self.reads, self.needs = self.key.reads, self.key.needs

    def shape(self, before: Shape) -> Shape:
        return self.key.shape(before)._replace(by_file=False)

    def stream(self, feed: Feed) -> Iterator[Chunk]:
        return (chunk.but(keys=None) for chunk in ordered(feed.through(self.key, feed), feed.job, feed.memory))
