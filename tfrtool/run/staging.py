"""Runs plans, here or on Ray, for a caller that commits their files together with others, as the files of a folder."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from tfrtool.catalog.manifest import Written
from tfrtool.engine.plan import Plan
from tfrtool.engine.runner import Execution, running
from tfrtool.run import cluster
from tfrtool.run.output.sink import Sink
from tfrtool.run.output.write_plan import WritePlan
from tfrtool.storage.staging import Staging


@contextmanager
def staged(write_plan: WritePlan, staging: Staging) -> Iterator[tuple[list[Written], Execution]]:
    """Write a plan's records in `staging`, and give the files and the finished run. Commit them within the block."""
    plan, output, content, parts = write_plan
    if cluster.is_asked(plan.options):
        from tfrtool.run.cluster.driver import Driver
        from tfrtool.run.cluster.writing import stage

        with Driver(plan, lossy=False) as driver:
            yield stage(write_plan, driver, Sink(output, content, parts, driver.job, staging), {}), driver.execution
        return
    with running(plan, lossy=False) as execution:
        sink = Sink(output, content, parts, execution.job, staging)
        sink.route({}, {})
        for chunk in execution.chunks():
            sink.write(chunk)
            del chunk  # It may be huge, so it must not stay alive while the next one is made.
        execution.finish()
        written = sink.close()
    yield written, execution


def _drain(execution: Execution) -> None:
    deque(execution.chunks(), maxlen=0)


@contextmanager
def prepared(plan: Plan) -> Iterator[tuple[Execution, Callable[[], None]]]:
    """For a plan whose last stage writes the files: give its Execution, and a function that runs it to its end."""
    if not cluster.is_asked(plan.options):
        with running(plan) as execution:
            _ = execution.reader  # Opened first, its files get the numbers that seeded choices depend on.
            yield execution, partial(_drain, execution)
        return
    from tfrtool.run.cluster.driver import Driver

    def run() -> None:
        driver.connect()
        list(driver.dispatcher.results(driver.flow().shares, _drain))

    with Driver(plan, lossy=True) as driver:
        yield driver.execution, run
