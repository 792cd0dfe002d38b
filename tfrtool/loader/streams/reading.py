"""What every part of a streamed plan has in common: it gives each stream's records, and can start again at a mark."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.cursor import Cursor
from tfrtool.engine.plan import Plan
from tfrtool.job import Job, salt_of
from tfrtool.loader.order import permuted
from tfrtool.loader.selection import varied
from tfrtool.types.feature_type import Types

if TYPE_CHECKING:
    from tfrtool.engine.stage_stats import StageStats
    from tfrtool.job.workers import Workers

# A *mark* is a JSON value that says where a part can start a stream again, and None is the stream's start. A state is a
# mark, and the number of records to skip from there.
State = Sequence[Any]
START: State = (None, 0)


class Progress(NamedTuple):
    """Stands between a stream's chunks, and tells the state after any number of the records up to the next one."""

    state_after: Callable[[int], State]

    @staticmethod
    def since(mark: Any, skipped: int = 0) -> Progress:
        return Progress(lambda count: [mark, skipped + count])


Items = Generator[Chunk | Progress]


class Settings(NamedTuple):
    """The loader's arguments that decide what each stream holds."""

    seed: int
    shuffle: int
    streams: int

    def turns(self, rows: Any) -> Any:
        """By how many streams each row of positions is turned. Row `i` has the `i`th position of every stream.

        In stored order, a function that keeps only even IDs would otherwise leave every other stream with nothing.
        """
        if self.shuffle:
            return np.zeros_like(rows)
        return permuted(rows, 1 << 48, salt_of("streams")) % self.streams

    def streams_of(self, positions: Any) -> Any:
        """The stream to which each position belongs."""
        return (positions + self.turns(positions // self.streams)) % self.streams

    def positions_in(self, stream: int, rows: Any) -> Any:
        """The stream's position in each of the rows."""
        return rows * self.streams + (stream - self.turns(rows)) % self.streams


class Run:
    """What the streams of one rank share while it goes through an epoch."""

    def __init__(self, job: Job, settings: Settings, epoch: int) -> None:
        self.job, self.settings, self.epoch = job, settings, epoch
        self.workers: Workers | None = None
        self.stats: dict[Part, list[StageStats]] = {}
        self.checks: dict[Part, Callable[[], None]] = {}  # The final checks and warnings of each part's stages.
        self.first_files: dict[tuple[str, ...], int] = {}  # Where each input's paths start in `job.paths`.
        self.misfits: dict[Part, dict[int, Any]] = {}  # For each map, the Evidence of results that fit no sampled type.

    def conclude(self) -> None:
        """Fail if a step names a feature that no record has had, and give the steps' last warnings."""
        for check in self.checks.values():
            check()


class Place(NamedTuple):
    """One stream of one pass over the data."""

    run: Run
    stream: int
    pass_number: int = 0  # It varies the order, and the random steps that have no seed of their own.

    def varied(self, plan: Plan) -> Plan:
        return varied(plan, self.run.settings.seed, self.run.epoch, self.pass_number)

    def salt(self, purpose: str) -> int:
        return salt_of(purpose, self.run.settings.seed, self.run.epoch, self.pass_number, self.stream)


class Part:
    """A part of a plan that runs stream by stream. It holds no position, so many streams can use it at once."""

    is_endless = False
    inputs: Sequence[Part] = ()

    def items(self, place: Place, mark: Any) -> Items:
        """The stream's records from the mark on.

        The records don't depend on where the stream was started, though the ends of the chunks may. No chunk is empty.
        """
        raise NotImplementedError

    def size(self) -> int:
        """About how many records the part reads in one pass over its data, in all streams together."""
        return sum(part.size() for part in self.inputs)

    def expected_records(self, settings: Settings) -> float:
        """About how many records the part gives, if it has an end. This may run its stages on a fixed sample."""
        return sum(part.expected_records(settings) for part in self.inputs)

    def types(self, misfits: dict[Part, Any]) -> Types:
        """The types of the records. `misfits` has, for some of the maps, more results that the types must fit."""
        return self.inputs[0].types(misfits)


class Reader(Cursor):
    """A position in one stream of a part. A reader that is made with its `state` gives the same remaining records."""

    def __init__(self, part: Part, place: Place, state: State = START) -> None:
        mark, skip = state
        self._progress, self._given = Progress.since(mark), skip
        super().__init__(self._chunks(part.items(place, mark), skip))

    def _chunks(self, items: Items, skip: int) -> Generator[Chunk]:
        self._given = 0
        with closing(items):
            for item in items:
                if isinstance(item, Progress):
                    self._progress, self._given = item, 0
                    continue
                skipped = min(skip, len(item))
                skip, self._given = skip - skipped, self._given + skipped
                if skipped < len(item):
                    yield item.slice(skipped, len(item))

    def take(self, count: int) -> Chunk:
        chunk = super().take(count)
        self._given += len(chunk)
        return chunk

    @property
    def state(self) -> State:
        return self._progress.state_after(self._given)

    def states_ahead(self) -> Callable[[int], State]:
        """A function that gives the state after any number of the buffered records, even once they have been taken."""
        progress, given = self._progress, self._given
        return lambda count: progress.state_after(given + count)

    def close(self) -> None:
        self.chunks.close()
