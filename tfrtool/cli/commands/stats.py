import json
import os

import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import REPORT_PATH
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import screen_width
from tfrtool.records.names import extension


@command(Takes.STAGES | Takes.CLUSTER)
@click.option("--json", "as_json", is_flag=True, help="Give all the figures as JSON, with quantiles and histograms.")
@click.option("-o", "--output", type=REPORT_PATH, help="Write it to this file, as JSON if the name ends in .json.")
def stats(request: Request, as_json: bool, output: str | None) -> None:
    """Show how each feature's values are spread.

    It takes one pass and bounded memory. For a feature with very many different values, the quantiles, distinct
    count and commonest values come from sketches, and are marked as approximate.

    \b
    Example:
      tfrtool stats 'train-*' --drop id
    """
    from tfrtool.checks.statistics_view import statistics_text
    from tfrtool.engine.actions.reducing import statistics_of

    plan = request.data().records("stats").plan
    with request.running(plan):
        found = statistics_of(plan)
    is_screen = output in (None, "-") and os.isatty(1)
    if as_json or extension(output or "") == ".json":
        request.save(output, json.dumps(found.as_json(), indent=2 if is_screen else None) + "\n")
    else:
        request.save(output, statistics_text(found, screen_width() if is_screen else None) + "\n")
