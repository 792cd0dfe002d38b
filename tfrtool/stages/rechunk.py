"""Chunks that end where the records alone say, for a result that would otherwise show how they were read."""

from collections.abc import Iterable, Iterator

from tfrtool.records.chunk import Chunk, concat


def rechunk(chunks: Iterable[Chunk], size: int, most: int = 1 << 32) -> Iterator[Chunk]:
    """Each takes as many records as fit in `size` bytes, at least one and at `most` so many."""
    held: list[Chunk] = []
    room, count = size, 0
    for chunk in chunks:
        while len(chunk):
            if fitting := min(max(chunk.frames.fitting(max(room, 0)), not count), most - count):
                held.append(chunk.slice(0, fitting))
                room, count = room - held[-1].frames.size, count + fitting
                chunk = chunk.slice(fitting, len(chunk))
            else:
                yield concat(held).replace(stalled=False)
                held, room, count = [], size, 0
    if held:
        yield concat(held)
