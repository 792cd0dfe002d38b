from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tfrtool.catalog.finding import Found
from tfrtool.checks import verify as checks
from tfrtool.checks.report import Report
from tfrtool.cli.against import drift_feature_names, drift_features_option, saved_baseline
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import COUNT, REPORT_PATH
from tfrtool.cli.request import Request
from tfrtool.engine.actions.reducing import statistics_of, with_type_warnings
from tfrtool.engine.outputs.format import check_name
from tfrtool.engine.runner import results
from tfrtool.errors import DataError, UsageError
from tfrtool.job import Job
from tfrtool.records import inputs
from tfrtool.wording import listed

if TYPE_CHECKING:
    from tfrtool.checks.page import Side


def _side(request: Request, patterns: list[str], samples: int) -> Side:
    """Gather what the page shows about one data set: the damage in its files, its statistics and its first records."""
    from tfrtool.checks.page import Side
    from tfrtool.checks.statistics import Statistics
    from tfrtool.formats.schema_view import RAW_NOTE

    data = request.data(request.read(*patterns)).options(skip_errors=True).records("report")
    request.explain(data.plan)
    (catalog := Found(patterns)).require_all()
    found = catalog.inputs
    if inputs.total_size(found) is None:
        raise UsageError("report reads its inputs more than once, so it needs files and not a pipe")
    with Job(data.plan.options) as job:
        checks.verify(patterns, job, checks.VerifyOptions(partial=True), health := Report(), lambda file: None)
    health.warnings += inputs.missing_shard_warnings(found)
    plan, types = with_type_warnings(data.plan)
    try:
        statistics, caveat = statistics_of(plan, types), ""
    except DataError as error:
        statistics, caveat = Statistics(), f"There are no statistics: {error}"
    if statistics.schema_stats.raw.records:
        caveat = f"There are no statistics of values, because {RAW_NOTE}."
    first = [chunk.slice(row, row + 1) for chunk in results(data.take(samples).plan) for row in range(len(chunk))]
    return Side(listed(patterns, 2), health, statistics, first, caveat, types)


@command(Takes.STAGES, shared_in_help="--select --drop --where", topics="inputs expressions")
@click.option("-o", "--output", type=REPORT_PATH, required=True, help="The HTML file to write.")
@click.option(
    "--against",
    type=click.Path(),
    multiple=True,
    metavar="INPUT",
    help="Compare with a second data set: show both side by side, and rank the features by how much they differ. "
    "A baseline saved by `stats -o NAME.json` gives the ranking alone.",
)
@drift_features_option
@click.option("--samples", type=COUNT, default=6, help="Show the first N records on the page. Default: 6.")
def report(
    request: Request, output: str, against: tuple[str, ...], drift_features: tuple[list[str], ...], samples: int
) -> None:
    """Write an HTML page that describes a data set.

    The page shows any damage in the files, the schema, a histogram of each feature, and the first records, with their
    images, bounding boxes, frames and audio. It is a single file that works offline. Damaged records are listed and
    skipped.

    The inputs are read more than once, so they can't be pipes. Memory use does not grow with the number of records.

    \b
    Example:
      tfrtool report train-00000-of-00002 --against train-00001-of-00002 \\
          -o report.html
    """
    from tfrtool.checks.baseline import profile_of
    from tfrtool.checks.drift import Comparison, compare
    from tfrtool.checks.page import Against, page

    check_name(output, "HTML", can_compress=False)
    features, old = drift_feature_names(drift_features, against), saved_baseline(request, against)
    with request.reporter.watch(prints_data=output == "-"):
        sides = [_side(request, request.inputs, samples)]
        if against and not old:
            sides.append(_side(request, list(against), samples))
            old = profile_of(sides[1].statistics)
    compared = None
    if old:
        has_statistics = all(side.statistics.schema_stats.records or not side.caveat for side in sides)
        comparison = compare(old, profile_of(sides[0].statistics), features) if has_statistics else Comparison([], {})
        compared = Against(listed(against, 2), comparison)
    request.save(output, page(sides, compared), also_read=against)
