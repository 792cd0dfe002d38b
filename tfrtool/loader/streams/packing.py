"""The part that packs each stream. It never closes a row early, so the rows are as full as those of a plain dataset."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.plan import Plan
from tfrtool.loader.streams.combining import has_waited_enough, no_records_error
from tfrtool.loader.streams.reading import START, Items, Part, Place, Progress, Reader, State
from tfrtool.loader.streams.running import Running
from tfrtool.stages.pack import Packer
from tfrtool.types.feature_type import Types

RECORDS_BETWEEN_MARKS = 256  # At most.


class _Checkpoint(NamedTuple):
    """A moment between two chunks of the input. The rows that are started after it can be made again from there."""

    first_row: int  # The packer's number for the first of those rows.
    input_state_after: Callable[[int], State]
    fill: list[int]


def _state_after(checkpoints: Sequence[_Checkpoint], first_row: int, count: int) -> State:
    row = first_row + count
    latest = next(checkpoint for checkpoint in reversed(checkpoints) if checkpoint.first_row <= row)
    return [[latest.input_state_after(0), latest.fill], row - latest.first_row]


class Packed(Running):
    """Runs a single pack. A mark is a state of the input, and how full the open rows were there."""

    def __init__(self, part: Part, plan: Plan, start: int, wants_types: bool) -> None:
        super().__init__(part, plan, start)
        self._wants_types = wants_types

    def _input_types(self) -> Types:
        return super()._input_types() if self._wants_types else {}

    def items(self, place: Place, mark: Any) -> Items:
        state, fill = mark or (START, [])
        checkpoints: deque[_Checkpoint] = deque()
        packer: Packer

        def start(new: Packer) -> None:
            nonlocal packer
            packer = new
            packer.start_at(fill)

        def records(reader: Reader) -> Generator[Chunk]:
            unplaced = 0  # The records that were read since the last that had any values.
            while reader.fill():
                now = _Checkpoint(packer.opened, reader.states_ahead(), packer.fill())
                if not checkpoints or (now.first_row, now.fill) != (checkpoints[-1].first_row, checkpoints[-1].fill):
                    checkpoints.append(now)
                    unplaced = 0
                elif self.is_endless and has_waited_enough(unplaced, self, place.run):
                    raise no_records_error(place.run)
                chunk = reader.take(RECORDS_BETWEEN_MARKS)
                unplaced += len(chunk)
                yield chunk.replace(stalled=True)  # The packer has then placed it before it asks for the next.

        with closing(Reader(self.inputs[0], place, state)) as reader:
            stages = [self.stages[0].replace(on_start=start)]
            with closing(self._results(stages, records(reader), place.run)) as chunks:
                for chunk in chunks:
                    first_row = packer.encoded - len(chunk)
                    while len(checkpoints) > 1 and checkpoints[1].first_row <= first_row:
                        checkpoints.popleft()
                    yield Progress(partial(_state_after, tuple(checkpoints), first_row))
                    yield chunk.replace(stalled=False)
