"""Runs a plan to one summary, such as statistics. Each chunk gives a partial result, and those are merged in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.runner import Execution, running
from tfrtool.engine.stage import Stage
from tfrtool.job.threads import Backlog
from tfrtool.run import cluster
from tfrtool.storage.inputs import Input
from tfrtool.types.feature_type import Types

if TYPE_CHECKING:
    from tfrtool.statistics.features import Statistics
    from tfrtool.statistics.summaries import Summariser


class Total(Protocol):
    """A summary that is built up from partial results."""

    def merge(self, partial: Any, /) -> None:
        """Add the partial result of the next chunk."""

    def part(self) -> Self:
        """A new, empty summary, for a Ray task to fill in from its share of the files."""

    def absorb(self, part: Self, /) -> None:
        """Add a summary that a Ray task has filled in."""


T = TypeVar("T", bound=Total)
R = TypeVar("R")


def in_parts(plan: Plan, work: Callable[[Execution], R], take: Callable[[R], object]) -> Sequence[Input]:
    """Run `work` on the plan, pass its result to `take`, and return the inputs that were read.

    Locally, `work` is called once, for all files. On Ray, each task calls it for a few files, and `take` gets the
    results in the order of the files.
    """
    if cluster.is_asked(plan.options):
        from tfrtool.run.cluster.connection import copied
        from tfrtool.run.cluster.driver import Driver

        with Driver(plan, lossy=True) as driver:
            driver.connect()
            for result in driver.dispatcher.results(driver.flow().shares, work):
                take(copied(result))
            return driver.conclude()
    with running(plan) as execution:
        take(work(execution))
    return execution.reader.inputs


def _merged(total: T, execution: Execution) -> T:
    for chunk in execution.chunks():
        total.merge(chunk.result)
    return total


def reduced(plan: Plan, total: T, partials: Stage) -> T:
    """Run the plan with the stage `partials` at its end, and merge each chunk's `result` into `total`."""
    require_finite(plan.properties, partials.label)
    is_here = plan.options.engine == "local"
    work = partial(_merged, total if is_here else total.part())
    in_parts(plan.then(partials), work, (lambda _: None) if is_here else total.absorb)
    return total


def with_type_warnings(plan: Plan, *later: Stage) -> tuple[Plan, Types]:
    """The plan with a stage that warns of values that contradict their types, and the types of its output.

    The `later` stages follow that one. If a sidecar is broken, this warns and gives no types. A plan without types gets
    no stage to warn.
    """
    from tfrtool.stages.type_warnings import WarnOfContradictions

    checked = reduce(Plan.then, [WarnOfContradictions(), *later], plan.searching_once()).with_types()
    at = len(plan.stages)
    warning = checked.stages[at]
    if not (warning.settings.types or warning.wants_types):  # After a `map`, it is still to be given them.
        checked = checked._replace(stages=checked.stages[:at] + checked.stages[at + 1 :])
    return checked, warning.settings.types


def _measured(execution: Execution, slice_by: str | None = None) -> Statistics:
    """Merge the chunks' partial statistics. Features are independent, so the job's threads share the slow part."""
    from tfrtool.statistics.features import Statistics
    from tfrtool.statistics.slices import Slicer

    threads = execution.job.threads
    statistics, backlog = Statistics(slice_by), Backlog(threads)
    slicer = Slicer(statistics)
    for chunk in execution.chunks():
        counts, summaries, divided, statistics.types = chunk.result
        statistics.merge_summaries(summaries, threads)
        if counts:
            statistics.merge(counts, backlog)
        if divided:
            slicer.add(divided, threads, statistics.types)
    backlog.finish()
    slicer.measure(threads, statistics.types)
    return statistics


def statistics_of(
    plan: Plan,
    typed: bool = False,
    summarisers: Sequence[Summariser] = (),
    as_stored: bool = False,
    slice_by: str | None = None,
) -> Statistics:
    """Measure the plan's records. With `typed`, apply their types, and warn of values that contradict those.

    `summarisers`, `as_stored` and `slice_by` are as for `Measuring`.
    """
    from tfrtool.statistics.features import Statistics
    from tfrtool.statistics.measuring import Measuring

    require_finite(plan.properties, Measuring.label)
    measuring = Measuring(typed, summarisers, as_stored, slice_by)
    plan = with_type_warnings(plan, measuring)[0] if typed else plan.then(measuring)
    if cluster.is_asked(plan.options):
        total = Statistics(slice_by)
        in_parts(plan, partial(_measured, slice_by=slice_by), total.absorb)
        return total.finish()
    with running(plan) as execution:
        return _measured(execution, slice_by).finish(execution.job.threads)
