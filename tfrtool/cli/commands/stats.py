import os

import click

from tfrtool.cli.command import Request, Takes, command
from tfrtool.cli.terminal import report, report_json, screen_width


@command(Takes.STAGES | Takes.CLUSTER)
@click.option("--json", "as_json", is_flag=True, help="Give all the figures as JSON, with quantiles and histograms.")
def stats(request: Request, as_json: bool) -> None:
    """Show how each feature's values are spread.

    It takes one pass and bounded memory. For a feature with very many different values, the quantiles, distinct
    count and commonest values come from sketches, and are marked as approximate.

    \b
    Example:
      tfrtool stats 'train-*' --drop id
    """
    from tfrtool.checks.statistics_view import statistics_text
    from tfrtool.engine.reducing import statistics_of

    plan = request.data().records("stats").plan
    with request.running(plan):
        found = statistics_of(plan)
    if as_json:
        report_json(found.as_json())
    else:
        report(statistics_text(found, screen_width() if os.isatty(1) else None))
