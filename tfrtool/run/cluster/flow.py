"""The `Flow` of a job on Ray. Each partition is a share, which becomes a task once its elements are needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import accumulate, chain
from typing import Any, Self, TypeVar

import ray

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.flow import WHOLE_KEY, Finish, FinishBeside, Partition
from tfrtool.engine.limits import Take
from tfrtool.engine.runner import Execution
from tfrtool.engine.stage import Mode, Stage, StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.run.cluster.blocks import Block, Blocks, between, records_in
from tfrtool.run.cluster.connection import copied, cores
from tfrtool.run.cluster.exchange import Cut, even_cuts, in_ranges
from tfrtool.run.cluster.shares import Dispatcher, Owner, Share
from tfrtool.run.cluster.task import TaskStats
from tfrtool.stages.finishing import without_results

T = TypeVar("T")


class Step(Stage):
    """One operation of a flow, as a stage of a task. It gets the settings and salt of the stage that owns it."""

    mode = Mode.SEQUENTIAL
    is_boxed = False  # True if each result is put in a list, because the runner takes nothing that has no length.

    def __init__(self, owner: Stage, run: Callable[[StageContext], Iterable[Any]]) -> None:
        self.label, self.settings, self.run = owner.label, owner.settings, run
        self.random_name, self.seed, self.ordinal = owner.random_name, owner.seed, owner.ordinal

    def stream(self, context: StageContext) -> Iterator[Any]:
        return ([item] for item in self.run(context)) if self.is_boxed else iter(self.run(context))


def _through(stage: Stage, quiet: bool, context: StageContext) -> Iterable[Any]:
    return context.through(stage, context.upstream, quiet)


def _finished(finish: Callable[..., Any], start: int | None, rows: Sequence[Blocks], context: StageContext) -> Any:
    stats = context.stats
    assert isinstance(stats, TaskStats)
    partition = Partition(context.job, stats, context.memory, context.through, stats.reports.append, start)
    beside = [source.open(context.job, repeated=False, lossy=True).chunks() for source in rows]
    return finish(context.upstream, *beside, partition)


def _results(kind: int, chunks: Iterator[Chunk], partition: Partition) -> Iterator[Any]:
    return (chunk.result[kind] for chunk in chunks if kind in chunk.result)


def _all_of(execution: Execution) -> list[Any]:
    return list(execution.chunks())


class _Shared:
    """A value in Ray's object store. Calling this object returns the value."""

    def __init__(self, value: Any) -> None:
        self._ref = ray.put(value)
        self._fetched: list[Any] = []

    def __call__(self) -> Any:
        self._fetched = self._fetched or ray.get([self._ref])
        return self._fetched[0]


class RayFlow:
    """A flow of `shares`. New blocks belong to `execution`, and new steps to `owner`."""

    def __init__(self, dispatcher: Dispatcher, execution: Execution, shares: Sequence[Share]) -> None:
        self.dispatcher, self.execution, self.shares = dispatcher, execution, shares
        self.job, self.memory, self.stats = execution.job, execution.memory, StageStats()
        self.owner = Owner(Stage(), self.stats, set)
        self.cuts: Sequence[Cut] = ()  # Between the partitions of the last sort.

    def changed(self, **attributes: Any) -> Self:
        flow = copy(self)
        vars(flow).update(attributes)
        return flow

    def owned_by(self, owner: Owner) -> Self:
        return self.changed(owner=owner, stats=owner.stats)

    def then(self, stage: Stage) -> Self:
        """Run a stage on each partition."""
        return self.changed(shares=[share.then(stage, self.owner) for share in self.shares])

    def _of(self, sources: Iterable[Blocks]) -> Self:
        return self.changed(shares=[Share(self.execution, source) for source in sources])

    def _sources(self, keeps_sorts: bool) -> list[Blocks]:
        """Run the shares that are not just blocks yet. With `keeps_sorts`, blocks may be left waiting for a sort."""
        ready = [share.stored for share in self.shares]
        ready = [source if source and (keeps_sorts or source.sort_memory is None) else None for source in ready]
        stored = iter(self.dispatcher.stored([s for s, source in zip(self.shares, ready, strict=True) if not source]))
        return [source or Blocks(next(stored)) for source in ready]

    def stored(self) -> Self:
        """The same partitions, once the steps so far have run."""
        return self._of(self._sources(keeps_sorts=True))

    def blocks(self) -> list[Block]:
        """Run the steps so far, and return all the elements in order."""
        return [block for source in self._sources(keeps_sorts=False) for block in source.blocks]

    def other_names(self) -> set[str]:
        return self.owner.other_names()

    def through(self, stage: Stage, quiet: bool = False) -> Self:
        return self.then(Step(self.owner.stage, partial(_through, stage, quiet)))

    def each(self, finish: Finish, positions: bool = False) -> Self:
        if positions and len(self.shares) > 1:
            return self._with_positions(self._sources(keeps_sorts=True), finish)
        return self.then(Step(self.owner.stage, partial(_finished, finish, 0 if positions else None, ())))

    def _with_positions(self, sources: list[Blocks], finish: Callable[..., Any], *rows: Sequence[Blocks]) -> Self:
        starts = accumulate((records_in(source.blocks) for source in sources[:-1]), initial=0)
        given = zip(starts, *rows, strict=True)
        steps = [Step(self.owner.stage, partial(_finished, finish, start, beside)) for start, *beside in given]
        pairs = zip(sources, steps, strict=True)
        return self.changed(shares=[Share(self.execution, source).then(step, self.owner) for source, step in pairs])

    def _in_ranges(self, blocks: Sequence[Block], cuts: Sequence[Cut], memory: int | None) -> list[Blocks]:
        total, ranges = records_in(blocks), in_ranges(blocks, cuts, self.job.options.memory)
        return [Blocks(held, self.memory if memory is None else memory, total) for held in ranges]

    def sorted(self, together: int = 0, memory: int | None = None) -> Self:
        blocks = self.blocks()
        cuts = even_cuts(blocks, together, self.job.options.memory)
        return self._of(self._in_ranges(blocks, cuts, memory)).changed(cuts=cuts)

    def beside(self, rows: Self, finish: FinishBeside, memory: int | None = None) -> Self:
        sources = self._sources(keeps_sorts=True)
        cuts = [Cut(end.to_bytes(8)) for end in accumulate(records_in(source.blocks) for source in sources[:-1])]
        return self._with_positions(sources, finish, self._in_ranges(rows.blocks(), cuts, memory))

    def beside_keys(self, rows: Self, finish: FinishBeside, memory: int | None = None) -> Self:
        sources = self._sources(keeps_sorts=True)
        return self._with_positions(sources, finish, self._in_ranges(rows.blocks(), self.cuts, memory))

    def sorted_beside_results(self, finish: Callable[..., Iterable[Any]], count: int) -> Self:
        stored = self.stored()
        own = stored.each(without_results).sorted(WHOLE_KEY)
        rows = [self._in_ranges(stored.each(partial(_results, kind)).blocks(), own.cuts, None) for kind in range(count)]
        return own._with_positions(own._sources(keeps_sorts=True), finish, *rows)

    def twice(self, hold: bool = False) -> tuple[Self, Self]:
        stored = self.stored()
        return stored, stored

    def followed_by(self, other: Self) -> Self:
        return self.changed(shares=[*self.shares, *other.shares])

    def in_one_partition(self) -> Self:
        return self if len(self.shares) == 1 else self._of([Blocks(self.blocks())])

    def shared(self, value: T) -> Callable[[], T]:
        return _Shared(value)

    def collect(self) -> Iterator[Any]:
        shares = []
        for share in self.shares:
            if not (share.stages and isinstance(share.stages[-1], Step)):
                share = share.then(Step(self.owner.stage, lambda context: context.upstream), self.owner)
            shares.append(share._replace(stages=(*share.stages[:-1], share.stages[-1].replace(is_boxed=True))))
        return (item for boxes in self.dispatcher.results(shares, _all_of) for (item,) in copied(boxes))

    def reports(self) -> list[Any]:
        reports, self.owner.reports = self.owner.reports, []
        return reports

    def _start_of(self, count: int, stops: bool) -> tuple[list[list[Block]], Sequence[Share]]:
        """Run the first shares until they have given `count` elements. Return their blocks, and the other shares.

        If the job `stops` there, nothing beyond that element is given, reported or counted.
        """
        done: list[list[Block]] = []
        width = 1
        while count > 0 and (wave := self.shares[len(done) : len(done) + width]):
            if stops:
                wave = [share.then(Take(count), self.owner) for share in wave]
            limit, width = count, min(2 * width, cores())
            for share, task in [(share, self.dispatcher.start_storing(share)) for share in wave]:
                may_overshoot = stops and count < limit  # Then the share is run again, with the right limit.
                try:
                    blocks, findings = self.dispatcher.blocks(task)
                except ray.exceptions.RayTaskError as error:
                    if may_overshoot and isinstance(error.cause, Error):
                        break
                    raise
                if may_overshoot and records_in(blocks) >= count:
                    break
                self.dispatcher.take_in(share, findings)
                done.append(blocks)
                if (count := count - records_in(blocks)) <= 0:
                    break
        return done, self.shares[len(done) :]

    def take(self, count: int) -> Self:
        return self._of(map(Blocks, self._start_of(count, stops=True)[0] or [[]]))

    def skip(self, count: int) -> Self:
        done, rest = self._start_of(count, stops=False)
        blocks = list(chain.from_iterable(done))
        total = records_in(blocks)
        return self._of(map(Blocks, between(blocks, [min(count, total), total]))).followed_by(self.changed(shares=rest))
