"""Shuffles a stream's records in memory, for those that can't be read in a random order."""

from __future__ import annotations

from collections.abc import Generator
from itertools import count
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk, concat_and_clear
from tfrtool.chunks.cursor import Cursor
from tfrtool.loader.order import permuted

WINDOW_BYTES, WINDOW_RECORDS = 16 * 10**6, 32_000  # The order depends on these numbers.


def sizes_of(chunk: Chunk) -> Any:
    """The bytes of each element."""
    offsets = np.asarray(chunk.frames.offsets, np.int64)
    return np.diff(offsets[chunk.record_bounds()] if chunk.groups else offsets)


def record_ids_of(chunk: Chunk) -> Any:
    """The stored record that each element was made from."""
    return chunk.element_origins().array(np.int64)[1::3]


def fitting(weights: Any, room: int) -> tuple[int, int]:
    """How many of some elements start within `room`, and how much of it they leave."""
    ends = np.cumsum(weights)
    taken = min(len(ends), int(ends.searchsorted(room)) + 1)
    return taken, room - int(ends[taken - 1])


def shuffled_in_windows(chunks: Generator[Chunk], salt: int, records: int | None = None) -> Generator[Chunk]:
    """Shuffle each window of this many records, or else of WINDOW_BYTES or WINDOW_RECORDS, whichever comes first."""
    cursor = Cursor(chunks)
    for number in count():
        held, room = [], records or WINDOW_BYTES
        while room > 0 and cursor.fill():
            sizes = np.maximum(sizes_of(cursor.peek()), WINDOW_BYTES // WINDOW_RECORDS)
            taken, room = fitting(np.ones_like(sizes) if records else sizes, room)
            held.append(cursor.take(taken))
        if not held:
            return
        window = concat_and_clear(held)
        window = window.take(permuted(np.arange(len(window)), len(window), salt, number))
        yield window
        del window  # It must not stay alive while the next one is filled.
