"""Cuts a stream into chunks whose boundaries depend only on the records, not on how the input was read.

This is for results, such as statistics and Parquet files, that would otherwise change with the read size.
"""

from collections.abc import Iterable, Iterator

from tfrtool.records.chunk import Chunk, concat


def rechunk(chunks: Iterable[Chunk], size: int, max_records: int = 1 << 32) -> Iterator[Chunk]:
    """Yield chunks that each hold as many records as fit in `size` bytes: at least one, and at most `max_records`."""
    held: list[Chunk] = []
    room, count = size, 0
    for chunk in chunks:
        while len(chunk):
            minimum = 1 if count == 0 else 0
            if fitting := min(max(chunk.frames.fitting(max(room, 0)), minimum), max_records - count):
                held.append(chunk.slice(0, fitting))
                room, count = room - held[-1].frames.size, count + fitting
                chunk = chunk.slice(fitting, len(chunk))
            else:
                yield concat(held).replace(stalled=False)
                held, room, count = [], size, 0
    if held:
        yield concat(held)
