"""Makes a rank's batches of a plan with `map` or `pack`, whose records can't be counted without running it.

The data is dealt to a fixed number of *streams*, whatever the number of ranks. Each stream runs the steps on its own
records, a global batch takes from the streams in turn, and a rank runs only its own streams. `cutting` turns the plan
into a tree of parts, which `inputs`, `running`, `packing` and `combining` define. `reading` follows a position in one.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfrtool.api.dataset import Dataset
from tfrtool.chunks.chunk import PART_SHIFT, Chunk, concat, gather
from tfrtool.engine.plan import Plan
from tfrtool.errors import UsageError
from tfrtool.job import Job
from tfrtool.loader.order import STREAMS
from tfrtool.loader.streams.combining import Repeated
from tfrtool.loader.streams.cutting import Cutter, check_can_shuffle, why_streamed, why_whole
from tfrtool.loader.streams.inputs import Whole
from tfrtool.loader.streams.mixing import record_ids_of
from tfrtool.loader.streams.reading import Part, Place, Reader, Run, Settings, State
from tfrtool.types.feature_type import Types

if TYPE_CHECKING:
    from tfrtool.storage.cache import Cache

__all__ = ["Batch", "Streams", "check_can_shuffle", "check_state", "stream_count", "why_streamed"]

PASSES_ORDINAL = 1 << 12  # Keeps the copies in a loader's later passes apart from those of the plan's own repeats.


class Batch(NamedTuple):
    chunk: Chunk
    state: dict[str, Any]  # The position after the batch, as JSON values.
    types: Types | None  # If they are wanted and depend on a map's results. Nearly all batches share one object.
    is_last: bool  # Whether every rank can tell that no batch follows.


def stream_count(given: int | None, world_size: int, shuffles: bool, batches: int | None) -> int:
    """The number of streams, which is `given` if that is not None. A single stream keeps the dataset's own order."""
    if given is None:
        return 1 if world_size == 1 and not shuffles and batches is None else math.lcm(STREAMS, world_size)
    if given % world_size:
        raise UsageError(
            f"with map or pack, the number of ranks must divide the number of streams, and {world_size} does not "
            f"divide {given}; when training starts, give streams= a multiple of every number of ranks that you may use"
        )
    return given


def check_state(state: Any) -> bool:
    """Whether a stored value has the form of a `Batch.state`."""
    if not (isinstance(state, Mapping) and isinstance(state.get("position"), int)):
        return False
    streams = state.get("streams")
    return isinstance(streams, Mapping) and all(
        isinstance(one, list | tuple) and len(one) == 2 and isinstance(one[1], int) for one in streams.values()
    )


class Streams:
    """The streams of a plan for which `why_streamed` gives a reason, or which reads a pipe (`is_once`).

    Making it reads nothing. It keeps no position, and can be pickled. `wants_types` asks for `Batch.types`.
    """

    def __init__(
        self,
        plan: Plan,
        cache: Cache,
        *,
        seed: int,
        shuffle: int,
        streams: int,
        wants_types: bool,
        is_once: bool = False,
    ) -> None:
        self._dataset, self._cache = Dataset(plan), cache  # A Dataset can pickle lambdas.
        self._wants_types = wants_types and plan.learns_types
        self._why_whole = "a pipe" if is_once else why_whole(plan, bool(shuffle))
        self._is_once = is_once or any(source.is_once for source in plan.sources())
        self._settings = Settings(seed, shuffle, 1 if self._why_whole else streams)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_part", "_types")}

    @cached_property
    def _part(self) -> Part:
        if self._why_whole:
            return Whole(self._dataset.plan, self._wants_types)
        return Cutter(self._cache, self._settings, self._wants_types).part_of(self._dataset.plan)

    @cached_property
    def _types(self) -> Types:
        return self._part.types({})

    def batches(
        self,
        epoch: int,
        *,
        rank: int,
        world_size: int,
        batch_size: int,
        batches: int | None,
        first: int = 0,
        states: Sequence[Mapping[str, Any]] = (),
        threads: int | None = None,
    ) -> Generator[Batch]:
        """The rank's batches from number `first` on, given the `states` that any ranks had after the batch before it.

        With `batches`, all are full, and a stream that ends goes on into its next pass. Without, a stream that has
        ended loses its turns, and the last batch may be short. To agree on that end, every rank then runs all streams.
        The work is done on the calling thread and the job's.
        """
        options, part, size = self._dataset.plan.options, self._part, batch_size * world_size
        runs_all = bool(self._why_whole) or (batches is None and not part.is_endless)
        own = range(self._settings.streams) if runs_all else range(rank, self._settings.streams, world_size)
        if batches is not None and not self._is_once:
            part = Repeated(part, None, PASSES_ORDINAL, reshuffles=True)
        position = states[0]["position"] if states else first * size
        with Job(options._replace(jobs=options.jobs or threads)) as job, ExitStack() as stack:
            run = Run(job, self._settings, epoch)
            readers = {
                stream: stack.enter_context(closing(Reader(part, Place(run, stream), state)))
                for stream, state in self._states(run, own, position, states).items()
            }
            for number in count(first) if batches is None else range(first, batches):
                wanted = size if runs_all else batch_size
                chunk, position = self._next(readers, position, wanted, size // wanted)
                if batches is not None and (chunk is None or len(chunk) < wanted):
                    raise UsageError(f"batches={batches:,} is too many: {self._why_whole} has ended after {number:,}")
                if chunk is None:
                    break
                is_last = len(chunk) < wanted or number + 1 == batches
                if runs_all and world_size > 1:
                    chunk = chunk.take(np.arange(rank, len(chunk), world_size))
                state = {"position": position, "streams": {str(s): reader.state for s, reader in readers.items()}}
                yield Batch(chunk, state, self._types_of(chunk, run), is_last)
            if not first:  # The rest of an epoch may be too few records to tell that a name is misspelt.
                run.conclude()
            job.tell_skipped()

    def _states(self, run: Run, own: range, position: int, states: Sequence[Mapping[str, Any]]) -> dict[int, State]:
        """Where each of the rank's streams starts. One that no state has starts anew, and skips what it has given."""
        streams = self._settings.streams
        saved = {stream: one for state in states for stream, one in state["streams"].items()}
        rows, more = divmod(position, streams)
        started = self._settings.streams_of(np.arange(position - more, position))
        if position and (self._why_whole or not saved.keys() >= set(map(str, own))):
            why = self._why_whole or "a state that lacks this rank's streams; a list of all ranks' states has them"
            run.job.note(f"resuming runs epoch {run.epoch} again up to where it stopped, because of {why}")
        return {stream: saved.get(str(stream)) or (None, rows + int(stream in started)) for stream in own}

    def _next(self, readers: Mapping[int, Reader], position: int, wanted: int, shares: int) -> tuple[Chunk | None, int]:
        """The readers' records of the global batch that starts at `position`, and the position after that batch.

        The readers have one of `shares` equal shares of the streams.
        """
        parts: list[Chunk] = []
        while missing := wanted - sum(map(len, parts)):
            turns = self._settings.streams_of(np.arange(position, position + missing * shares))
            chunk = _in_turn(readers, turns)
            if chunk is None and not any(reader.fill() for reader in readers.values()):
                break
            position += len(turns)
            if chunk:
                parts.append(chunk)
        return concat(parts) if parts else None, position

    def _types_of(self, chunk: Chunk, run: Run) -> Types | None:
        if isinstance(self._part, Whole):
            return self._part.learnt
        if not self._wants_types:
            return None
        if not run.misfits:
            return self._types
        ids, found = set(record_ids_of(chunk).tolist()), {}
        for part, by_record in run.misfits.items():
            if own := [evidence for record_id in by_record.keys() & ids for evidence in by_record[record_id]]:
                found[part] = own
        return self._part.types(found) if found else self._types


def _in_turn(readers: Mapping[int, Reader], turns: Any) -> Chunk | None:
    """A record from the stream that each turn names, except where that has ended or is not among the `readers`."""
    parts: list[Chunk] = []
    indexes = np.full(len(turns), -1)
    for stream, reader in readers.items():
        places = np.flatnonzero(turns == stream)
        while len(places) and reader.fill():
            part = reader.take(len(places))
            indexes[places[: len(part)]] = len(parts) << PART_SHIFT | np.arange(len(part))
            parts.append(part)
            places = places[len(part) :]
    return gather(parts, indexes[indexes >= 0]) if parts else None
