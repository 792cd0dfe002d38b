"""Sequences that run a record-by-record stage on just the records that are fetched."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Generator, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from tfrtool.chunks.chunk import PART_SHIFT, Chunk, concat, gather
from tfrtool.containers.base import ForkSafeLock
from tfrtool.engine.applying import apply_stages
from tfrtool.engine.stage import Stage, StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.features.ragged import offsets_of
from tfrtool.job import Job
from tfrtool.loader.selection.examples import Examples, derived_ids, digest
from tfrtool.loader.selection.shuffling import WINDOW_BYTES, Shuffler


class Step(NamedTuple):
    """A stage that has its types and settings, and needs to look ahead no more. `key` identifies what it does."""

    stage: Stage
    key: str
    job: Job  # It has no threads. It gives the stage's notes and warnings, each once.

    def outputs(self, chunks: Iterable[Chunk], stats: StageStats) -> Iterator[Chunk]:
        """Run the stage on this thread."""
        context = InThisThread(self.stage, chunks, self.job, stats)
        if self.stage.is_parallel:
            return context.through(self.stage, chunks)
        return self.stage.stream(cast(StageContext, context))


class InThisThread:
    """As much of a `StageContext` as a record-by-record stage uses."""

    def __init__(self, stage: Stage, chunks: Iterable[Chunk], job: Job, stats: StageStats) -> None:
        self._settings, self.upstream, self.job, self.stats = stage.settings, iter(chunks), job, stats

    def through(self, stage: Stage, chunks: Iterable[Chunk], quiet: bool = False) -> Generator[Chunk]:
        stage = stage.replace(settings=self._settings)
        for chunk in chunks:
            outcome = apply_stages([stage], chunk)
            self.stats.merge(found := outcome.stage_stats[0])
            for topic, message in found.notes.items():
                self.job.note(message, topic)
            for topic, message in (found.warnings | found.deferred_warnings).items():
                self.job.warn(message, topic)
            if outcome.error:
                raise outcome.error
            yield from outcome.chunks


def _counted_outputs(step: Step, chunk: Chunk, expected: int) -> Chunk:
    outputs = list(step.outputs([chunk], StageStats()))
    if sum(map(len, outputs)) != expected:
        raise Error(f"`{step.stage.label}` no longer gives as many records as it did when the loader counted them")
    return concat(outputs)


class Edited(Examples):
    """The results of a stage that gives one example for each."""

    _calling = ForkSafeLock()  # A user's function need not expect to be called by several threads at once.

    def __init__(self, inner: Examples, step: Step) -> None:
        self._inner, self._step, self.count, self.is_ascending = inner, step, inner.count, inner.is_ascending
        is_private = inner.backing.is_private or step.stage.runs_python
        self.backing = inner.backing._replace(is_private=is_private, is_as_stored=False)

    @property
    def key(self) -> str:
        return digest(self._inner.key, self._step.key)

    def fetch(self, indices: Any) -> Chunk:
        chunk = self._inner.fetch(indices)
        with self._calling if self._step.stage.runs_python else nullcontext():
            return _counted_outputs(self._step, chunk, len(chunk))

    def ids(self, indices: Any) -> tuple[Any, Any]:
        return self._inner.ids(indices)


@dataclass
class _Part:
    """The items of some records, which were exploded together."""

    chunk: Chunk
    records: Any
    owner: Any  # The array that says for each record of their sequence which part holds it.
    items_left: int


class HeldItems:
    """Keeps exploded records in memory, until their items have been used or newer ones need the room.

    All epochs and rounds of an input share one, so that they take no more memory than one does.
    """

    def __init__(self) -> None:
        self.lock = ForkSafeLock()
        self._parts: OrderedDict[int, _Part] = OrderedDict()  # The one that was used last is at the end.
        self._size = self._next_number = 0

    def add(self, part: _Part) -> None:
        part.owner[part.records], self._parts[self._next_number] = self._next_number, part
        self._size += part.chunk.size
        self._next_number += 1

    def use(self, number: int, items: int) -> Chunk:
        self._parts.move_to_end(number)
        part = self._parts[number]
        part.items_left -= items
        if part.items_left <= 0:
            self._release(number)
        return part.chunk

    def keep_within(self, size: int) -> None:
        while self._size > size:
            self._release(next(iter(self._parts)))

    def _release(self, number: int) -> None:
        part = self._parts.pop(number)
        part.owner[part.records] = -1
        self._size -= part.chunk.size


class Exploded(Examples):
    """The results of a stage that gives an example for each item of a record.

    `totals` has two rows: how many rows the stage gives for each record, and their bytes. The items are `held`, so that
    a record is read once for its window of the order, and not once for each item.
    """

    def __init__(self, inner: Examples, step: Step, totals: Any, shuffler: Shuffler, held: HeldItems) -> None:
        self._inner, self._step, self._totals, self.is_ascending = inner, step, totals, inner.is_ascending
        self.item_counts = np.maximum(0, totals[0] - 1) if step.stage.leaves_apart else totals[0]
        self.bounds = offsets_of(self.item_counts)
        self.count, self.backing = int(self.bounds[-1]), inner.backing._replace(is_as_stored=False)
        self._held, self._limit = held, 0
        if (self.item_counts > 1).any():
            all_bytes = int(totals[1].sum())
            held_bytes = inner.backing.held_bytes + all_bytes // np.count_nonzero(totals[0])
            self.backing = self.backing._replace(held_bytes=int(held_bytes))
            window = max(WINDOW_BYTES, shuffler.window * all_bytes // self.count)
            self._limit = 3 * window // 2 + shuffler.streams * int(totals[1].max())

    @property
    def key(self) -> str:
        return digest(self._inner.key, self._step.key)

    @cached_property
    def _places(self) -> Any:
        """For each record, the number of the part that holds it or else -1, and the row of its first item there."""
        return np.full((2, len(self._inner)), -1)

    def _locate(self, indices: Any) -> tuple[Any, Any]:
        records = self.bounds.searchsorted(indices, "right") - 1
        return records, indices - self.bounds[records]

    def ids(self, indices: Any) -> tuple[Any, Any]:
        records, items = self._locate(indices)
        ids, record_ids = self._inner.ids(records)
        return derived_ids(ids, items), record_ids

    def fetch(self, indices: Any) -> Chunk:
        records, items = self._locate(indices)
        with self._held.lock:
            parts, first_rows = self._places
            if len(missing := np.unique(records[parts[records] < 0])):
                self._hold(missing)
            used, numbers, uses = np.unique(parts[records], return_inverse=True, return_counts=True)
            chunks = list(map(self._held.use, used.tolist(), uses.tolist()))
            firsts = numbers << PART_SHIFT | first_rows[records]
            self._held.keep_within(self._limit)
        if self._step.stage.leaves_apart:
            return self._step.stage.put_together(chunks, firsts, items, self.item_counts[records])
        return gather(chunks, firsts + items)

    def _hold(self, records: Any) -> None:
        """Read and explode records, about a megabyte at a time, since each such part is released as a whole."""
        sizes = self._totals[1, records]
        for some in np.split(records, np.flatnonzero(np.diff(offsets_of(sizes)[:-1] >> 20)) + 1):
            starts = offsets_of(self._totals[0, some])
            chunk = _counted_outputs(self._step, self._inner.fetch(some), starts[-1])
            self._places[1, some] = starts[:-1]
            self._held.add(_Part(chunk, some, self._places[0], int(self.item_counts[some].sum())))
