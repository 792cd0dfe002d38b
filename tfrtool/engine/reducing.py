"""Runs a plan into one result: each chunk gives a partial, and the partials are merged in order."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from tfrtool.engine.plan import Plan, require_end
from tfrtool.engine.runner import results
from tfrtool.records.chunk import Chunk
from tfrtool.stages.convert import Convert
from tfrtool.stages.recut import Recut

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


def statistics_of(plan: Plan) -> Statistics:
    from tfrtool.checks import statistics

    return reduced(
        plan.then(Recut(statistics.CHUNK_BYTES)), statistics.Statistics(), statistics.partial, "stats"
    ).finish()
