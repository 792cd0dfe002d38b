"""Runs a plan into one result: each chunk gives a partial, and the partials are merged in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from tfrtool.engine import cluster
from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.runner import Execution, running
from tfrtool.records.inputs import Input
from tfrtool.stages.base import Stage

if TYPE_CHECKING:
    from tfrtool.checks.statistics import Statistics


class Total(Protocol):
    def merge(self, partial: Any, /) -> None:
        """Take in a chunk's partial."""

    def part(self) -> Self:
        """An empty total for some of the files, on another machine."""

    def absorb(self, part: Self, /) -> None: ...


T = TypeVar("T", bound=Total)
R = TypeVar("R")


def in_parts(plan: Plan, work: Callable[[Execution], R], take: Callable[[R], object]) -> Sequence[Input]:
    """`work` gets a run of all the files here, or on Ray of a few. Its results are taken in order."""
    if cluster.is_asked(plan.options):
        from tfrtool.engine.cluster.driver import Driver

        with Driver(plan, lossy=True) as driver:
            for result in driver.over_files(work):
                take(result)
            return driver.conclude()
    with running(plan) as execution:
        take(work(execution))
    return execution.reader.inputs


def _merged(total: T, execution: Execution) -> T:
    for chunk in execution.chunks():
        total.merge(chunk.result)
    return total


def reduced(plan: Plan, total: T, partials: Stage) -> T:
    """The stage puts them in its chunks' `made`."""
    require_finite(plan.properties, partials.label)
    is_here = plan.options.engine == "local"
    work = partial(_merged, total if is_here else total.part())
    in_parts(plan.then(partials), work, (lambda _: None) if is_here else total.absorb)
    return total


def statistics_of(plan: Plan) -> Statistics:
    from tfrtool.checks.statistics import Statistics
    from tfrtool.stages.measuring import Measuring

    return reduced(plan, Statistics(), Measuring()).finish()
