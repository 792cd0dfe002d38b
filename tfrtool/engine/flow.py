"""`Flow`, the one form in which a stage brings elements together by key, on this machine and on Ray alike.

An exchange has three steps: `through` gives each element a key, `sorted` cuts the elements into partitions by key, and
`each` finishes one partition at a time. Here a flow has one partition, and is a generator. On Ray each partition is a
task. A stage's output must not depend on where the partitions are cut.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import ExternalSort, weight_of

if TYPE_CHECKING:
    from tfrtool.engine.stage import Stage, StageContext
    from tfrtool.engine.stage_stats import StageStats
    from tfrtool.job import Job

T = TypeVar("T")

WHOLE_KEY = 1 << 62  # As `together`, this keeps elements in one partition if their whole keys are equal.


class Partition(NamedTuple):
    """What a function that finishes a partition is given, besides the elements."""

    job: Job
    stats: StageStats  # It has the kinds and names that earlier steps saw. What is added reaches the stage's own.
    memory: int  # The bytes that the stage may hold for each of its `memory_shares`.
    through: Callable[..., Iterator[Chunk]]  # As `StageContext.through`.
    report: Callable[[Any], None]  # Sends a small value to `Flow.reports`.
    start: int | None  # The position of the partition's first element in the flow, if that was asked for.


Finish: TypeAlias = Callable[[Iterator[Any], Partition], Iterable[Any]]
FinishBeside: TypeAlias = Callable[[Iterator[Any], Iterator[Any], Partition], Iterable[Any]]


class Flow(Protocol):
    """An ordered sequence of chunks or of `KeyedRows`, cut into one or more partitions, some of which may be empty.

    A flow can be used once. `sorted`, `beside` and `collect` run the steps before them, and the others only add a
    step. Stages and functions that are passed to a flow must be picklable, must hold a bounded number of chunks, and
    may be run twice. What they change in other objects than their `Partition` is lost.
    """

    job: Job
    stats: StageStats  # What the steps that have run so far saw, in all partitions.
    memory: int

    def other_names(self) -> set[str]:
        """As `StageContext.other_names`."""

    def through(self, stage: Stage, quiet: bool = False) -> Self:
        """Apply a record-by-record helper stage, which gets the settings of the stage that owns the flow."""

    def each(self, finish: Finish, positions: bool = False) -> Self:
        """Replace each partition by `finish(its chunks, partition)`. `positions` asks for `partition.start`."""

    def sorted(self, together: int = 0, memory: int | None = None) -> Self:
        """Sort by key. Elements with equal keys keep their order. The default `memory` is one share.

        Elements whose first `together` key bytes are equal end up in one partition. With 0, a cut may fall anywhere,
        so that a common key is spread over several partitions.
        """

    def beside(self, rows: Self, finish: FinishBeside, memory: int | None = None) -> Self:
        """Replace each partition by `finish(its chunks, its rows sorted by key, partition)`, with `partition.start`.

        A row belongs to the element of this flow whose position its key starts with, as 8 big-endian bytes.
        """

    def beside_keys(self, rows: Self, finish: FinishBeside, memory: int | None = None) -> Self:
        """As `beside`, for a flow that `sorted(WHOLE_KEY)` gave. A row goes to the partition where its key would be."""

    def sorted_beside_results(self, finish: Callable[..., Iterable[Any]], count: int) -> Self:
        """As `sorted(WHOLE_KEY).beside_keys(rows, finish)`, but `finish` is given `count` kinds of rows, each sorted.

        Each chunk's `result` has its rows by the number of their kind, so one pass feeds all the sorts. A row's key
        must lie between its element's key and the next higher one.
        """

    def twice(self, hold: bool = False) -> tuple[Self, Self]:
        """The same elements for two passes. With `hold`, they stay in memory if they fit in one share."""

    def followed_by(self, other: Self) -> Self:
        """This flow's elements, and then the other's."""

    def in_one_partition(self) -> Self:
        """The same elements, for a step that needs them all in order."""

    def shared(self, value: T) -> Callable[[], T]:
        """A function that gives a large value to the steps. Each node gets one copy of it, instead of each task."""

    def collect(self) -> Iterator[Any]:
        """Bring what the last step gives, in order, to the stage itself. It can be of any type, but must be small."""

    def reports(self) -> list[Any]:
        """Take the values that the stage's steps have reported since the last call, in the order of the partitions."""


class Flows(Protocol):
    """What a cluster gives to `SourceReader.flow`."""

    def __call__(self, execution: Any, owner: Stage, stats: StageStats) -> Flow:
        """The output of an inner plan's `Execution`. Further steps get the settings of `owner`, and add to `stats`."""


class LocalFlow:
    """The `Flow` of a job that runs on this machine."""

    def __init__(self, context: StageContext, chunks: Iterable[Any], reports: list[Any], is_input: bool) -> None:
        self.job, self.stats, self.memory = context.job, context.stats, context.memory
        self._context, self._chunks, self._reports = context, chunks, reports
        self._is_input = is_input  # True if the chunks are the stage's input, which can be read again.

    def _with(self, chunks: Iterable[Any], is_input: bool = False) -> Self:
        return type(self)(self._context, chunks, self._reports, is_input)

    def _partition(self, start: int | None) -> Partition:
        return Partition(self.job, self.stats, self.memory, self._context.through, self._reports.append, start)

    def other_names(self) -> set[str]:
        return self._context.other_names()

    def through(self, stage: Stage, quiet: bool = False) -> Self:
        return self._with(self._context.through(stage, self.collect(), quiet))

    def each(self, finish: Finish, positions: bool = False) -> Self:
        return self._with(finish(filter(len, self._chunks), self._partition(0 if positions else None)))

    def sorted(self, together: int = 0, memory: int | None = None) -> Self:
        sort = ExternalSort[Any](self.job, self.memory if memory is None else memory)
        for chunk in filter(len, self._chunks):
            sort.add(chunk)
            del chunk  # It may be huge, so it must not stay alive while the next one is read.
        return self._with(sort.drain())

    def beside(self, rows: Self, finish: FinishBeside, memory: int | None = None) -> Self:
        return self._with(finish(filter(len, self._chunks), rows.sorted(0, memory).collect(), self._partition(0)))

    beside_keys = beside

    def sorted_beside_results(self, finish: Callable[..., Iterable[Any]], count: int) -> Self:
        sorts = [ExternalSort[Any](self.job, self.memory) for _ in range(count)]

        def handing_over(chunk: Chunk) -> Chunk:
            for kind, rows in chunk.result.items():
                sorts[kind].add(rows)
            return chunk.replace(result=None)

        chunks = self._with(map(handing_over, self._chunks)).sorted().collect()
        return self._with(finish(chunks, *(sort.drain() for sort in sorts), self._partition(0)))

    def twice(self, hold: bool = False) -> tuple[Self, Self]:
        from tfrtool.chunks.spool import Replay

        if isinstance(self._chunks, Replay):
            return self, self
        held: deque[Any] = deque()

        def released() -> Iterator[Any]:
            while held:
                yield held.popleft()

        unread, room = filter(len, self._chunks), self.memory if hold else -1
        while room >= 0 and (chunk := next(unread, None)):
            held.append(chunk.replace(stalled=False) if isinstance(chunk, Chunk) else chunk)
            room -= weight_of(chunk)
        first: Iterable[Any]
        second: Iterable[Any]
        if room >= 0:
            first, second = held, released()
        elif self._is_input:
            first, second = self._context.twice(chain(released(), unread))
        else:
            first = second = Replay(chain(released(), unread), self.job)
        return self._with(first, self._is_input), self._with(second, self._is_input)

    def followed_by(self, other: Self) -> Self:
        return self._with(chain(self._chunks, other._chunks))

    def in_one_partition(self) -> Self:
        return self

    def shared(self, value: T) -> Callable[[], T]:
        return lambda: value

    def collect(self) -> Iterator[Any]:
        return iter(self._chunks)

    def reports(self) -> list[Any]:
        reports = self._reports.copy()
        self._reports.clear()
        return reports


def exchanged(stage: Stage, context: StageContext) -> Iterator[Chunk]:
    """Run a stage's `exchange` on this machine."""
    yield from stage.exchange(LocalFlow(context, context.upstream, [], is_input=True)).collect()


def local_flow(
    chunks: Iterable[Any], job: Job, memory: int, stats: StageStats, through: Callable[..., Any] | None = None
) -> Flow:
    """A flow on this machine for an exchange that is no stage of a plan. `through` is as `StageContext.through`."""
    context: Any = SimpleNamespace(job=job, stats=stats, memory=memory, through=through)
    return LocalFlow(context, chunks, [], is_input=False)
