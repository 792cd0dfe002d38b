"""Gives any rank's batches of a plan, from any position in any epoch.

There are two cases. Most plans' examples can be counted, and `counted` fetches them by position. After `map` or `pack`,
or from a pipe, they can't, and `streams` makes them one after another.
"""

from __future__ import annotations

import copy
import pickle
import sys
from collections.abc import Generator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from tfrtool.engine.plan import Plan
from tfrtool.errors import UsageError
from tfrtool.job import salt_of, usable_cores
from tfrtool.job.forking import only_in_this_process
from tfrtool.job.threads import PrefetchIterator, Threads
from tfrtool.loader import migration, state, vocabularies
from tfrtool.loader.arrays import Batcher
from tfrtool.loader.counted import ENDLESS, CountedEpoch
from tfrtool.loader.order import STREAMS
from tfrtool.loader.plans import InputFiles
from tfrtool.loader.ranks import Ranks, compare_seeds, find, of_group, on_this_machine
from tfrtool.loader.selection import Selector
from tfrtool.loader.settings import Settings
from tfrtool.loader.state import Position
from tfrtool.loader.streams import Batch, Streams, check_can_shuffle, stream_count, why_streamed
from tfrtool.storage.cache import Cache

if TYPE_CHECKING:
    from tfrtool.types.spec import Spec

MAX_THREADS = 16  # Each holds a decoded batch, or a few megabytes of them.

Batches = Generator[tuple[dict[str, Any], Position]]


class UnknownLength(UsageError, TypeError):
    """`list` and progress bars take a TypeError from `len` to mean that there is no length."""


def _default_threads() -> int:
    """This rank's part of the machine's cores. With fewer than two threads, nothing would be read ahead."""
    return min(MAX_THREADS, max(2, usable_cores() // on_this_machine()))


class Epochs:
    """Making it finds the files and counts the examples. It keeps no position, serves any rank, and can be pickled."""

    def __init__(self, plan: Plan, spec: Spec | None, settings: Settings, transform: Any, cache: Cache) -> None:
        plan = plan._replace(options=plan.options._replace(reports_fill=False))
        self.plan = plan = plan.searching_once()  # All epochs read the files that there are now.
        self.settings, self._cache, self._transforms = settings, cache, transform is not None
        self._batcher = Batcher(plan, spec, transform, settings.seed)
        self._files, self._vocabularies = InputFiles(plan), vocabularies.digest_of(plan)
        self.has_pipe, self._has_run = self._files.has_pipe, False
        self._why_streamed = "a pipe" if self.has_pipe else why_streamed(plan, bool(settings.shuffle))
        if settings.shuffle and not self.has_pipe:
            check_can_shuffle(plan)
        self._checked_plan = self._batcher.checked(plan)
        self._streams: dict[int, Streams] = {}  # By their number, which a loaded state may change.
        if not self._why_streamed:
            streams = settings.streams or (STREAMS if settings.shuffle else 1)
            self._selector = Selector(
                self._checked_plan, cache, seed=settings.seed, shuffle=settings.shuffle, streams=streams
            )
        try:
            ranks = self.ranks()
        except UsageError:  # The process group may be yet to come.
            return
        self._check(ranks)
        if not self._why_streamed:
            self._counted(0, ranks)

    def __getstate__(self) -> bytes:
        import cloudpickle  # It can also store lambdas and local functions.

        try:
            return bytes(cloudpickle.dumps(vars(self)))
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"this loader can't be pickled, because of an object that it uses: {error}") from None

    def __setstate__(self, pickled: bytes) -> None:
        vars(self).update(pickle.loads(pickled))

    def ranks(self, group: Ranks | None = None) -> Ranks:
        return find(self.settings.rank, self.settings.world_size, group)

    def epoch_after(self, position: Position) -> int:
        """The epoch of the pass that follows, which is the next one once a shuffled pass has finished."""
        return position.epoch + 1 if position.is_finished and self.settings.shuffle else position.epoch

    @property
    def _has_unknown_end(self) -> bool:
        """Whether an epoch ends where the streams do. Only a rank that runs them all can tell where that is."""
        return bool(self._why_streamed) and self.settings.batches is None and not self.plan.properties.endless

    def _check(self, ranks: Ranks) -> None:
        if ranks.world_size == 1:
            return
        if self.plan.properties.is_shard:
            raise UsageError(
                "the loader divides the records among the ranks itself, so take_shard would leave records out; "
                "remove take_shard, or give the loader world_size=1"
            )
        if self._has_unknown_end and self.settings.drop_remainder is not False:
            raise UsageError(
                f"{self._why_streamed} makes the number of records unknown, and ranks that get different numbers of "
                "batches stall; give batches=N, the number for each rank in an epoch, or for evaluation "
                "drop_remainder=False, with which every rank runs the steps on all records"
            )
        if self._why_streamed:
            self._stream_count(Position(0), ranks)

    def _agree(self, ranks: Ranks) -> None:
        """Fail if these ranks can't share the data, or have different seeds."""
        self._check(ranks)
        name = salt_of(self._files.fingerprint, self.settings.batch_size)
        compare_seeds(f"{name:016x}", self.settings.seed, ranks)

    def _stream_count(self, position: Position, ranks: Ranks) -> int:
        settings = self.settings
        given = position.stream_count or settings.streams
        world_size = 1 if self._has_unknown_end else ranks.world_size
        return stream_count(given, world_size, bool(settings.shuffle), settings.batches)

    def _counted(self, epoch: int, ranks: Ranks) -> CountedEpoch:
        return CountedEpoch(self._selector, self._batcher, self.settings, epoch, ranks, self._transforms)

    def length(self, epoch: int, ranks: Ranks) -> int:
        """The number of batches that each rank gets in the whole epoch."""
        self._agree(ranks)
        if self.settings.batches is not None:
            return self.settings.batches
        if self._why_streamed or (length := self._counted(epoch, ranks).length) == ENDLESS:
            why = self._why_streamed or "`repeat forever`"
            raise UnknownLength(f"the loader has no length, because of {why}; give batches=N")
        return length

    def _identity(self, ranks: Ranks) -> dict[str, Any]:
        """What must be equal in a loader that resumes."""
        settings = self.settings
        return {
            "global_batch_size": settings.batch_size * ranks.world_size,
            "shuffle": settings.shuffle,
            "seed": settings.seed,
            "batches": settings.batches,
            "streams": None if self._why_streamed else settings.streams or STREAMS,
            "dataset": self._files.fingerprint,
            "vocabularies": self._vocabularies,
        }

    def to_json(self, position: Position, ranks: Ranks) -> dict[str, Any]:
        position = self._checked(position, ranks)
        if position.old is not None and not position.is_finished:
            return dict(position.old)
        return state.to_json(position, self._identity(ranks))

    def loaded(self, saved: Any) -> Position:
        """The position in a state that may be loaded before the process group exists. It is checked again when used."""
        states = copy.deepcopy(list(saved) if isinstance(saved, list | tuple) else [saved])
        try:
            position = self.from_json(states, self.ranks())
        except UsageError:
            world_size = state.global_batch_size(states[0]) // self.settings.batch_size if states else 0
            may_form_group = of_group() is None and not {"torch.distributed", "jax"}.isdisjoint(sys.modules)
            if world_size < 2 or not may_form_group or self.settings.world_size not in (None, world_size):
                raise
            position = self.from_json(states, Ranks(0, world_size))
        return position._replace(saved=states)

    def _checked(self, position: Position, ranks: Ranks) -> Position:
        return position if position.saved is None else self.from_json(position.saved, ranks)

    def from_json(self, saved: Any, ranks: Ranks) -> Position:
        """The position in a state, or in a list of all ranks' states. Raises a UsageError if it is another loader's."""
        states = list(saved) if isinstance(saved, list | tuple) else [saved]
        settings, identity = self.settings, self._identity(ranks)
        if len(states) == ranks.world_size and migration.is_old(states[ranks.rank]):
            states = [states[ranks.rank]]
        if states and migration.is_old(states[0]):
            names = "batch_size", "shuffle", "seed", "drop_remainder", "batches"
            arguments = {name: getattr(settings, name) for name in names}
            old = migration.checked(states[0], self._files.fingerprint, world_size=ranks.world_size, **arguments)
            return Position(old["epoch"], old=old)
        position = state.from_json(states, identity)
        if position.stream_count and settings.streams not in (None, position.stream_count):
            raise UsageError(
                f"can't resume: the state was saved with streams={position.stream_count}, "
                f"and now it is {settings.streams}"
            )
        if position.stream_count:
            self._stream_count(position, ranks)
        return position

    def batches(
        self, position: Position, ranks: Ranks, worker: int = 0, workers: int = 1, threads: int | None = None
    ) -> Batches:
        """Give each batch from `position` on, together with the position after it.

        One of several `workers` gets the batches whose number modulo `workers` is `worker`. With map or pack, worker 0
        gets all, so that no function is run twice.
        """
        self._agree(ranks)
        position = self._checked(position, ranks)
        if self.has_pipe and self._has_run:
            raise UsageError("a pipe can be read only once; for several epochs, copy it to a file")
        if position.is_finished:
            return
        self._has_run = True
        self._files.check_unchanged(self.plan)
        threads = self.plan.options.jobs or threads or _default_threads()
        if (old := position.old) is not None:
            if workers > 1:
                old = migration.for_worker(old, worker, workers)
            yield from only_in_this_process(self._old_batches(old, ranks, threads))
        elif not self._why_streamed:
            yield from only_in_this_process(self._counted_batches(position, ranks, worker, workers, threads))
        elif worker == 0:
            yield from only_in_this_process(self._streamed_batches(position, ranks, threads))

    def _old_batches(self, old: dict[str, Any], ranks: Ranks, threads: int) -> Batches:
        plan = self.plan._replace(options=self.plan.options._replace(jobs=threads))
        with closing(migration.remaining(plan, old, *ranks, self._cache)) as remaining:
            for chunk, after in remaining:
                yield self._batcher(chunk, old["epoch"]), Position(old["epoch"], old=after)

    def _counted_batches(self, position: Position, ranks: Ranks, worker: int, workers: int, threads: int) -> Batches:
        epoch = self._counted(position.epoch, ranks)
        wanted = range(position.batch + (worker - position.batch) % workers, epoch.length, workers)
        with closing(epoch.batches(wanted, threads)) as batches:
            for number, batch in zip(wanted, batches, strict=True):
                yield batch, Position(position.epoch, number + 1, number + 1 == epoch.length)

    def _streamed_batches(self, position: Position, ranks: Ranks, threads: int) -> Batches:
        settings, streams, number = self.settings, self._stream_count(position, ranks), position.batch
        if streams not in self._streams:
            self._streams[streams] = Streams(
                self._checked_plan,
                self._cache,
                seed=settings.seed,
                shuffle=settings.shuffle,
                streams=streams,
                wants_types=self._batcher.reads is None,
                is_once=self.has_pipe,
            )
        chunks = self._streams[streams].batches(
            position.epoch,
            rank=ranks.rank,
            world_size=ranks.world_size,
            batch_size=settings.batch_size,
            batches=settings.batches,
            first=position.batch,
            states=position.streams,
            threads=threads,
        )

        def convert(batch: Batch) -> tuple[dict[str, Any], Any, bool]:
            batcher = self._batcher if batch.types is None else self._batcher.with_types(batch.types)
            return batcher(batch.chunk, position.epoch), batch.state, batch.is_last

        def converted() -> Generator[tuple[dict[str, Any], Any, bool]]:
            with closing(Threads(1 if self.has_pipe else threads)) as pool, closing(chunks):
                kept = (b for b in chunks if len(b.chunk) == settings.batch_size or not settings.drops_remainder)
                yield from pool.map(convert, kept)

        is_ahead = threads > 1 and not self.has_pipe  # A thread that waits for a pipe could not be stopped.
        with closing(PrefetchIterator(converted(), 2) if is_ahead else converted()) as batches:
            for batch, after, is_last in batches:
                number += 1
                yield batch, Position(position.epoch, number, is_last, (after,), streams)
        if number == 0 and settings.drops_remainder and settings.batches is None:
            raise settings.no_batch_error("the dataset's records give")
