"""The parts from which streams get their records: a selection, or a plan that has to run as a whole."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import RECORD_BITS, Chunk
from tfrtool.engine.plan import Plan
from tfrtool.engine.runner import running
from tfrtool.job import CHUNK_BYTES
from tfrtool.kernel.values import Rows
from tfrtool.loader.selection import Selector
from tfrtool.loader.streams.mixing import shuffled_in_windows
from tfrtool.loader.streams.reading import Items, Part, Place, Progress, Run, Settings
from tfrtool.types.feature_type import Types

MOST_FETCHED = 512  # Records at a time, and fewer if they are large.


class Selected(Part):
    """A stream's positions in a plan whose records can be counted. A mark is the number of positions before it."""

    def __init__(self, plan: Plan, selector_of: Callable[[Plan], Selector]) -> None:
        self.plan, self._selector_of, self.is_endless = plan, selector_of, plan.properties.endless

    @cached_property
    def _selector(self) -> Selector:
        return self._selector_of(self.plan)

    def items(self, place: Place, mark: Any) -> Items:
        selection = self._selector.epoch(place.run.epoch, place.pass_number)
        row, count = mark or 0, 1
        while True:
            positions = place.run.settings.positions_in(place.stream, np.arange(row, row + count))
            if selection.count is not None:
                positions = positions[positions < selection.count]
            if not len(positions):
                return
            chunk = selection.fetch(positions)
            yield Progress(lambda taken, row=row: [row + taken, 0])  # type: ignore[misc]
            yield _with_files_of(place.run, chunk)
            row += count
            in_reach = selection.reach // place.run.settings.streams
            count = max(1, min(4 * count, MOST_FETCHED, in_reach, count * CHUNK_BYTES // chunk.size))

    def size(self) -> int:
        return self._size_of(self.plan)

    def expected_records(self, settings: Settings) -> float:
        return self.size()

    def _size_of(self, plan: Plan) -> int:
        """The number of records before the plan becomes endless."""
        if plan.source.properties.endless:
            return sum(map(self._size_of, plan.source.plans))
        endless = [at for at, properties in enumerate(plan.all_properties()) if properties.endless]
        if endless:
            plan = plan._replace(stages=plan.stages[: endless[0] - 1])
        selector = self._selector if plan is self.plan else self._selector_of(plan)
        return selector.epoch(0).count or 0

    @cached_property
    def _types(self) -> Types:
        return self._selector.types

    def types(self, misfits: dict[Part, Any]) -> Types:
        return self._types


def _with_files_of(run: Run, chunk: Chunk) -> Chunk:
    """Number the records' files in the run's list of paths, so that records of different inputs can share a chunk."""
    paths, origins = tuple(chunk.paths), chunk.explicit_origins()
    assert origins is not None
    if paths not in run.first_files:
        run.first_files[paths] = len(run.job.paths)
        run.job.paths.extend(paths)
    numbers = origins.array(np.int64).reshape(-1, 3) + np.array([0, run.first_files[paths] << RECORD_BITS, 0])
    return chunk.replace(origins=Rows(numbers, 24), paths=run.job.paths, keys=None, total=None)


class Whole(Part):
    """A plan that can only be run from its start, as one stream: it reads a pipe, or has a window and no end."""

    def __init__(self, plan: Plan, wants_types: bool) -> None:
        self.plan, self._wants_types, self.is_endless = plan, wants_types, plan.properties.endless
        self.learnt: Types | None = None  # The types after a map, once the plan has started.

    def items(self, place: Place, mark: Any) -> Items:
        plan, shuffle = place.varied(self.plan), place.run.settings.shuffle
        with running(plan._replace(options=plan.options._replace(jobs=place.run.job.threads.count))) as execution:
            if self._wants_types:
                self.learnt = execution.types_in_advance(plan.options.epoch, stops_early=True)
            chunks = (chunk.with_frames(chunk.frames, keys=None) for chunk in execution.chunks() if len(chunk))
            if shuffle:
                chunks = shuffled_in_windows(chunks, place.salt("whole"), None if shuffle is True else shuffle)
            yield from chunks
