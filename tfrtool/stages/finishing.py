"""Small steps that several exchange stages give to `Flow.each`, or use in their own."""

from collections.abc import Iterable, Iterator

from tfrtool.chunks.chunk import Chunk, Part
from tfrtool.engine.flow import Partition


def with_starts(chunks: Iterable[Part], partition: Partition) -> Iterator[tuple[int, Part]]:
    """Yield each chunk, after the position that its first element has in the whole flow."""
    start = partition.start
    assert start is not None, "the step did not ask for positions"
    for chunk in chunks:
        yield start, chunk
        start += len(chunk)


def without_keys(chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
    return (chunk.replace(keys=None) for chunk in chunks)


def without_results(chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
    return (chunk.replace(result=None) for chunk in chunks)


def nothing(chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
    """Give no elements, and read none."""
    return iter(())
