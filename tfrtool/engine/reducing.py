"""Runs a plan into one result: each chunk gives a partial, and the partials are merged in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from tfrtool.engine.plan import Plan, require_end
from tfrtool.engine.runner import results
from tfrtool.records.chunk import Chunk, coalesced, concat
from tfrtool.stages.base import Feed, Mode, Stage
from tfrtool.stages.convert import Convert

if TYPE_CHECKING:
    from tfrtool.checks.statistics import Statistics


class Total(Protocol):
    def merge(self, partial: Any, /) -> None: ...


T = TypeVar("T", bound=Total)


def reduced(plan: Plan, total: T, partial: Callable[[Chunk], Any], what: str) -> T:
    require_end(plan.shape, what)
    with closing(results(plan.then(Convert(partial, what)))) as chunks:
        for chunk in chunks:
            total.merge(chunk.made)
    return total


class Recut(Stage):
    """Chunks that end where the records alone say, for a result that would otherwise show how they were read."""

    mode = Mode.SEQUENTIAL

    def __init__(self, size: int) -> None:
        self.size, self.label = size, "recut"

    def stream(self, feed: Feed) -> Iterator[Chunk]:
        held: list[Chunk] = []
        for fresh in coalesced(
            (chunk.but(stalled=False) for chunk in feed),
            lambda _, size: size + sum(chunk.frames.size for chunk in held) > self.size,
        ):
            *whole, last = concat(held + fresh).pieces(self.size)
            held[:] = [last]
            yield from whole
        yield from held


def statistics_of(plan: Plan) -> Statistics:
    from tfrtool.checks import statistics

    return reduced(
        plan.then(Recut(statistics.CHUNK_BYTES)), statistics.Statistics(), statistics.partial, "stats"
    ).finish()
