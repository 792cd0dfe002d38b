import json
import os

import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import REPORT_PATH
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import screen_width
from tfrtool.engine.outputs.format import check_name
from tfrtool.features.types import NO_TYPES
from tfrtool.records.names import extension


@command(Takes.STAGES | Takes.CLUSTER, shared_in_help="--select --drop --where --sample", topics="inputs expressions")
@click.option(
    "--json", "as_json", is_flag=True, help="Print all the statistics as JSON, including quantiles and histograms."
)
@click.option(
    "-o", "--output", type=REPORT_PATH, help="Write the statistics to this file, as JSON if its name ends in .json."
)
def stats(request: Request, as_json: bool, output: str | None) -> None:
    """Show statistics of each feature's values.

    They include the number of distinct values, the commonest values and, for numbers, the range, median, mean and a
    histogram. For raw records, which have no features, it shows the count and sizes. It reads the input once.

    Memory use does not grow with the number of records. To keep it so, the quantiles, histogram, distinct count and
    commonest values are estimated if a feature has very many different values. Estimates are marked with ~.

    \b
    Example:
      tfrtool stats 'train-*' --drop id
    """
    from tfrtool.checks.statistics_view import statistics_text
    from tfrtool.engine.actions.reducing import statistics_of, with_type_warnings
    from tfrtool.formats.schema_view import RAW_NOTE

    as_json = as_json or extension(output or "") == ".json"
    check_name(output, "JSON" if as_json else "text", can_compress=False)
    plan = request.data().records("stats").plan
    with request.running(plan):
        plan, types = (plan, NO_TYPES) if as_json else with_type_warnings(plan)
        found = statistics_of(plan, types)
    if found.schema_stats.raw.records:
        request.reporter.note(RAW_NOTE)
    is_screen = output in (None, "-") and os.isatty(1)
    if as_json:
        request.save(output, json.dumps(found.as_json(), indent=2 if is_screen else None) + "\n")
    else:
        request.save(output, statistics_text(found, screen_width() if is_screen else None, types) + "\n")
