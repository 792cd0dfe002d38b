"""Reads a chosen number of elements at a time from streams of chunks, wherever the chunks happen to end."""

from collections.abc import Generator, Iterator, Sequence

from tfrtool.chunks.chunk import Chunk


class Cursor:
    """A position in a stream of chunks. Call `fill` to buffer a chunk, then `take` to consume elements from it."""

    def __init__(self, chunks: Generator[Chunk]) -> None:
        self.chunks = chunks
        self._buffered: Chunk | None = None

    def ready(self) -> int:
        """Return the number of buffered elements, which can be taken without reading."""
        return 0 if self._buffered is None else len(self._buffered)

    def fill(self) -> int:
        """Read the next chunk if nothing is buffered. Return the number of buffered elements, which is 0 at the end."""
        if self._buffered is None:
            self._buffered = next(self.chunks, None) or None
        return self.ready()

    def peek(self) -> Chunk:
        """Return the buffered elements, and leave them in the buffer."""
        assert self._buffered is not None, "peek() needs a buffered chunk"
        return self._buffered

    def take(self, count: int) -> Chunk:
        """Remove and return the next `count` buffered elements, or all of them if there are fewer."""
        chunk = self.peek()
        self._buffered = chunk.slice(count, len(chunk)) if count < len(chunk) else None
        return chunk.slice(0, count)

    def starting_within(self, size: int) -> int:
        """Return how many of the buffered records start in their first `size` bytes."""
        return self.peek().frames.fitting(size - 1) + 1

    def rest(self) -> Generator[Chunk]:
        """Yield all the remaining elements."""
        while self.fill():
            yield self.take(self.ready())


def any_must_drain(chunks: list[Chunk]) -> bool:
    return any(map(Chunk.must_drain, chunks))


def zip_chunks(cursors: Sequence[Cursor]) -> Iterator[list[Chunk]]:
    """Yield lists of one chunk per cursor, all with the same number of elements, until any cursor runs out."""
    while count := min(cursor.fill() for cursor in cursors):
        yield [cursor.take(count) for cursor in cursors]
