"""Takes elements from streams of chunks in amounts of the reader's choosing."""

from collections.abc import Generator, Iterator, Sequence

from tfrtool.records.chunk import Chunk


class Cursor:
    def __init__(self, chunks: Generator[Chunk]) -> None:
        self.chunks, self._ready = chunks, list[Chunk]()

    def ready(self) -> int:
        """How many elements it has without reading."""
        return sum(map(len, self._ready))

    def fill(self) -> int:
        """How many it has after reading, should it have none: 0 only at the end."""
        self._ready = self._ready or [chunk for chunk in [next(self.chunks, None)] if chunk]
        return self.ready()

    def take(self, count: int) -> Chunk:
        (chunk,) = self._ready
        self._ready = [chunk.slice(count, len(chunk))] if count < len(chunk) else []
        return chunk.slice(0, count)


def any_must_drain(chunks: list[Chunk]) -> bool:
    return any(map(Chunk.must_drain, chunks))


def zip_chunks(cursors: Sequence[Cursor]) -> Iterator[list[Chunk]]:
    """As many elements from each, until one ends."""
    while count := min(cursor.fill() for cursor in cursors):
        yield [cursor.take(count) for cursor in cursors]
