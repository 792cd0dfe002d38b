"""A rank's batches of examples that can be counted, and so fetched by their positions in the epoch."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import closing, nullcontext
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tfrtool.chunks.chunk import Chunk, concat
from tfrtool.errors import UsageError
from tfrtool.job.threads import Threads
from tfrtool.loader.array_cache import ArrayCache
from tfrtool.loader.arrays import Batcher
from tfrtool.loader.ranks import Ranks
from tfrtool.loader.selection import Selection, Selector
from tfrtool.loader.settings import Settings
from tfrtool.wording import counted

ENDLESS = sys.maxsize

# A run is the batches that one thread fetches and decodes together. It is one batch, or as many as keep within these.
RUN_BYTES, RUN_SECONDS, RUN_EXAMPLES = 4 << 20, 0.05, 1 << 15


class _Piece(NamedTuple):
    """The positions that a run takes from one pass over the data."""

    selection: Selection
    pass_number: int
    positions: Any
    hold: object  # Keeps their shards in the cache.

    def fetch(self) -> Chunk:
        chunk = self.selection.fetch(self.positions, is_held=True)
        # The number is negative, so that the IDs differ from those of the copies that `repeat` makes.
        return chunk.with_derived_ids(np.int64(-self.pass_number)) if self.pass_number else chunk


class _Result(NamedTuple):
    batches: list[dict[str, Any]]
    room: float  # How many times as long its run could have been.
    error: Exception | None = None  # Of the batch after these.


def _bytes_in(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_bytes_in, value.values()))
    if isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.dtype == object):
        return _bytes_in(value[0]) * len(value) if len(value) else 0
    return int(getattr(value, "nbytes", 0))


class CountedEpoch:
    """One rank's part of one epoch. `length` is its number of batches, or ENDLESS. It serves one call of `batches`."""

    def __init__(
        self, selector: Selector, batcher: Batcher, settings: Settings, epoch: int, ranks: Ranks, transforms: bool
    ) -> None:
        self._transforms = transforms
        self._selector, self._batcher, self._settings, self._epoch = selector, batcher, settings, epoch
        self._ranks, self._global_size = ranks, settings.batch_size * ranks.world_size
        self._pass_number, self._pass_start, self._selection = 0, 0, selector.epoch(epoch)
        self._arrays: ArrayCache | None = None
        self._total = self._examples_given(self._selection.count)
        self.length = ENDLESS if self._total is None else -(-self._total // self._global_size)

    def _examples_given(self, available: int | None) -> int | None:
        """How many examples all ranks get together, or None if there is no end."""
        settings, size = self._settings, self._global_size
        if settings.batches is not None:
            if settings.batches and available == 0:
                raise UsageError(f"the dataset has no records, so it can't give batches={settings.batches}")
            wanted = settings.batches * size
            is_one_pass = available is not None and wanted - size < available < wanted
            return available if is_one_pass and settings.drop_remainder is False else wanted
        if available is None:
            return None
        records = f"{counted(available, 'record')} give {counted(self._ranks.world_size, 'rank')}"
        if settings.drops_remainder:
            if available < size:
                raise settings.no_batch_error(records)
            return available - available % size
        if available % size and settings.drop_remainder is None and self._ranks.world_size > 1:
            raise UsageError(
                f"{records} batches of {settings.batch_size:,} with {available % size:,} left over; give "
                "drop_remainder=False for a shorter last batch, or drop_remainder=True to leave those out"
            )
        return available

    def _positions(self, run: range) -> tuple[Any, Any]:
        """The rank's positions in these global batches, and where each batch starts and ends among them."""
        (rank, world_size), size = self._ranks, self._settings.batch_size
        if self._settings.shuffle:
            places = np.arange(rank, self._global_size, world_size)
        else:
            places = np.arange(rank * size, (rank + 1) * size)
        starts = np.arange(run.start, run[-1] + 1, run.step) * self._global_size
        positions = (starts[:, None] + places).ravel()
        if self._total is not None and (left := self._total - starts[-1]) < self._global_size:
            # The ranks divide a short last batch evenly.
            is_strided = self._settings.shuffle
            short = places[places < left] if is_strided else np.array_split(np.arange(left), world_size)[rank]
            positions = np.concatenate([positions[:-size], starts[-1] + short])
        return positions, np.append(np.arange(len(run)) * size, len(positions))

    def _pieces(self, positions: Any) -> list[_Piece]:
        """Divide positions, which ascend from one call to the next, among the passes that `batches=N` goes through."""
        pieces = []
        while True:
            size = self._selection.count
            inside = len(positions) if size is None else positions.searchsorted(self._pass_start + size)
            if inside or not len(positions):
                own = positions[:inside] - self._pass_start
                pieces.append(_Piece(self._selection, self._pass_number, own, self._selection.hold(own)))
            positions = positions[inside:]
            if size is None or not len(positions):
                return pieces
            self._pass_number, self._pass_start = self._pass_number + 1, self._pass_start + size
            self._selection = self._selector.epoch(self._epoch, self._pass_number)

    def _load(self, pieces: list[_Piece], bounds: Any) -> _Result:
        """Fetch and decode a run. After an error, find the batches that come before it."""
        # A transform may wait for something. Other waits, as for Python's lock, don't grow with the run.
        clock = time.perf_counter if self._transforms else time.thread_time
        started, size, count = clock(), 0.0, int(bounds[-1])
        try:
            if not (batches := self._from_arrays(pieces, bounds)):
                chunk = concat([piece.fetch() for piece in pieces])
                batches, size = self._batcher.batches(chunk, bounds, self._epoch), chunk.size
        except Exception as error:
            if len(bounds) == 2:
                return _Result([], 0, error)
            return self._load_halves(pieces, bounds)
        # The next run may come to a file with far larger records.
        size = max(size, _bytes_in(batches[0]) * len(batches), count * pieces[0].selection.record_bytes)
        used = max(size / RUN_BYTES, (clock() - started) / RUN_SECONDS, count / RUN_EXAMPLES)
        return _Result(batches, 1 / max(used, 1 / 8))

    def _from_arrays(self, pieces: list[_Piece], bounds: Any) -> list[dict[str, Any]]:
        """The run's batches from the cache of arrays, or none if the records must be decoded."""
        if not self._arrays or not bounds[-1] or not self._batcher.has_checked_names:
            return []
        record_ids = [piece.selection.record_ids(piece.positions) for piece in pieces if len(piece.positions)]
        if (arrays := self._arrays.fetch(np.concatenate(record_ids))) is None:
            return []
        return [{name: rows[start:stop] for name, rows in arrays.items()} for start, stop in pairwise(bounds.tolist())]

    def _load_halves(self, pieces: list[_Piece], bounds: Any) -> _Result:
        middle = len(bounds) // 2
        cut, before, after = bounds[middle], [], []
        for piece in pieces:
            before.append(piece._replace(positions=piece.positions[:cut]))
            after.append(piece._replace(positions=piece.positions[cut:]))
            cut = max(0, cut - len(piece.positions))
        first = self._load(before, bounds[: middle + 1])
        if first.error:
            return first
        second = self._load(after, bounds[middle:] - bounds[middle])
        return _Result(first.batches + second.batches, 0, second.error)

    def batches(self, wanted: range, thread_count: int) -> Generator[dict[str, Any]]:
        """The batches with these numbers. With several threads, one run more than there are threads is read ahead."""
        pending: deque[Future[_Result]] = deque()
        run_length = 1
        in_reach = max(1, self._selection.reach // (self._global_size * wanted.step))  # The batches in hand at once.
        most_pending = min(thread_count + 1, in_reach) if thread_count > 1 else 0

        def next_run() -> tuple[list[_Piece], Any]:
            nonlocal wanted
            run, wanted = wanted[:run_length], wanted[run_length:]
            positions, bounds = self._positions(run)
            return self._pieces(positions), bounds

        def read_ahead() -> None:
            while wanted and len(pending) < most_pending:
                pending.append(threads.submit(self._load, *next_run()))

        cache, backing = self._selection.cache, self._selection.backing
        if cache.is_kept and backing.is_as_stored and self._batcher.key:
            self._arrays = ArrayCache(cache, backing, self._batcher, bool(self._settings.shuffle), thread_count)
        with closing(self._arrays) if self._arrays else nullcontext(), closing(Threads(thread_count)) as threads:
            # The first run is loaded alone if it may set something up, or has to check the spec's names.
            if len(wanted) > 1 and self._batcher.has_checked_names and not (self._transforms or self._arrays):
                read_ahead()
            while wanted or pending:
                result = pending.popleft().result() if pending else self._load(*next_run())
                run_length = max(1, min(int(len(result.batches) * result.room), in_reach // max(1, most_pending)))
                if not result.error:
                    read_ahead()
                yield from result.batches
                if result.error:
                    raise result.error
            if self._arrays:
                self._arrays.finish()
