"""One segment of a stream: which records it has, and from where its remaining results can be made again."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.features.ragged import offsets_of
from tfrtool.loader.streams.mixing import fitting, record_ids_of, sizes_of
from tfrtool.loader.streams.reading import Progress, Reader, State


class _Taken(NamedTuple):
    """A chunk of a segment's input."""

    record_ids: Any
    rooms: Any  # What was left of the segment's room before each record.
    state_after: Callable[[int], State]


class Segment:
    """The next records of a reader, up to the one that fills `room` bytes. Each counts as at least `least_size`."""

    def __init__(self, reader: Reader, room: int, least_size: int) -> None:
        self._reader, self._room, self._least_size = reader, room, least_size
        self._start = [reader.state, room]
        self._taken: list[_Taken] = []
        self._result_ids = np.empty(0, np.int64)  # The stored records of the last results that were given in order.
        self.records = self.results = 0

    def chunks(self) -> Generator[Chunk]:
        reader, room = self._reader, self._room
        while room > 0 and reader.fill():
            weights = np.maximum(sizes_of(reader.peek().slice(0, room // self._least_size + 1)), self._least_size)
            rooms, state_after = room - np.cumsum(weights) + weights, reader.states_ahead()
            count, room = fitting(weights, room)
            chunk = reader.take(count)
            self._taken.append(_Taken(record_ids_of(chunk), rooms, state_after))
            self.records += count
            yield chunk

    def before_sibling(self, results: Chunk) -> int:
        """How many of the next results come before one that is from the same stored record as the result before it."""
        ids = np.concatenate([self._result_ids[-1:] if self.results else [-1], record_ids_of(results)])
        siblings = np.flatnonzero(np.diff(ids) == 0)
        return int(siblings[0]) if len(siblings) else len(results)

    def progress_from_start(self) -> Progress:
        """For results that can be made again only by running the whole segment."""
        return Progress.since(self._start, self.results)

    def progress_through(self, results: Chunk) -> Progress:
        """For the next results, which are given in order.

        A state starts at the record that gave the next result or, if that is not known yet, the last one. So resuming
        repeats no result, even if a function drops other records than it did before.
        """
        from_start = self.progress_from_start()
        of_last_record = (
            self._result_ids[self._result_ids == self._result_ids[-1]] if self.results else self._result_ids
        )
        ids = self._result_ids = np.concatenate([of_last_record, record_ids_of(results)])
        self.results += len(results)

        def state_after(count: int) -> State:
            given = len(of_last_record) + count
            record_id = ids[min(given, len(ids) - 1)]
            if mark := self._mark_before(record_id):
                return [mark, int((ids[:given] == record_id).sum())]
            return from_start.state_after(count)

        return Progress(state_after)

    def _mark_before(self, record_id: int) -> Any:
        """The mark before the input that is from this stored record, or None if several of the segment's are."""
        rows = np.flatnonzero(np.concatenate([taken.record_ids for taken in self._taken]) == record_id)
        if len(rows) != 1:
            return None
        starts = offsets_of([len(taken.record_ids) for taken in self._taken])
        number = int(starts.searchsorted(rows[0], "right")) - 1
        taken, row = self._taken[number], int(rows[0] - starts[number])
        return [taken.state_after(row), int(taken.rooms[row])]
