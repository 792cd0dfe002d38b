from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tfrtool.checks import verify as checks
from tfrtool.checks.report import Report
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import COUNT, REPORT_PATH
from tfrtool.cli.request import Request
from tfrtool.engine.actions.reducing import statistics_of
from tfrtool.engine.runner import results
from tfrtool.errors import DataError, UsageError
from tfrtool.job import Job
from tfrtool.records import inputs
from tfrtool.wording import listed

if TYPE_CHECKING:
    from tfrtool.checks.page import Side


def _side(request: Request, patterns: list[str], samples: int) -> Side:
    from tfrtool.checks.page import Side
    from tfrtool.checks.statistics import Statistics

    data = request.data(request.read(*patterns)).options(skip_errors=True).records("report")
    request.explain(data.plan)
    inputs.require_all(found := inputs.expand(patterns))
    if inputs.total_size(found) is None:
        raise UsageError("report reads its inputs more than once, so it needs files and not a pipe")
    with Job(data.plan.options) as job:
        checks.verify(patterns, job, checks.VerifyOptions(partial=True), health := Report(), lambda file: None)
    health.warnings += inputs.missing_shard_warnings(found)
    try:
        statistics, caveat = statistics_of(data.plan), ""
    except DataError as error:
        statistics, caveat = Statistics(), f"There are no statistics: {error}"
    first = [chunk.slice(row, row + 1) for chunk in results(data.take(samples).plan) for row in range(len(chunk))]
    return Side(listed(patterns, 2), health, statistics, first, caveat)


@command(Takes.STAGES)
@click.option("-o", "--output", type=REPORT_PATH, required=True, help="The HTML file to write.")
@click.option(
    "--against",
    type=click.Path(),
    multiple=True,
    metavar="INPUT",
    help="Put another data set beside it, and rank the features that drifted.",
)
@click.option("--samples", type=COUNT, default=6, help="How many records to show. The default is 6.")
def report(request: Request, output: str, against: tuple[str, ...], samples: int) -> None:
    """Write one HTML page of files, features and sample records.

    The page has the files' health, the schema, a histogram for each feature, and images with their boxes. It needs
    no network. Damage is listed there, and does not stop it. It takes two passes and bounded memory.

    \b
    Example:
      tfrtool report train-00000-of-00002 --against train-00001-of-00002 \\
          -o report.html
    """
    from tfrtool.checks.page import page

    with request.reporter.watch(prints_data=output == "-"):
        sides = [_side(request, patterns, samples) for patterns in (request.inputs, list(against)) if patterns]
    request.save(output, page(sides), also_read=against)
