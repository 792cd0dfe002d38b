import json

import click

from tfrtool.cli.against import drift_feature_names, drift_features_option, saved_baseline
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import REPORT_PATH
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import screen_width
from tfrtool.engine.outputs.format import check_name
from tfrtool.features.types import NO_TYPES
from tfrtool.records.devices import is_terminal
from tfrtool.records.names import extension
from tfrtool.wording import listed


@command(Takes.STAGES | Takes.CLUSTER, shared_in_help="--select --drop --where --sample", topics="inputs expressions")
@click.option(
    "--json", "as_json", is_flag=True, help="Print all the statistics as JSON, including quantiles and histograms."
)
@click.option(
    "-o",
    "--output",
    type=REPORT_PATH,
    help="Write the statistics to this file, as JSON if its name ends in .json. "
    "A JSON file can serve as a baseline for --against.",
)
@click.option(
    "--against",
    type=click.Path(),
    multiple=True,
    metavar="INPUT",
    help="Also show each feature's drift from older data, or from a baseline saved by -o NAME.json.",
)
@drift_features_option
def stats(
    request: Request, as_json: bool, output: str | None, against: tuple[str, ...], drift_features: tuple[list[str], ...]
) -> None:
    """Show statistics of each feature's values.

    They include the number of distinct values, the commonest values and, for numbers, the range, median, mean and a
    histogram. For raw records, which have no features, it shows the count and sizes. It reads the input once.

    Memory use does not grow with the number of records. To keep it so, the quantiles, histogram, distinct count and
    commonest values are estimated if a feature has very many different values. Estimates are marked with ~.

    \b
    Examples:
      tfrtool stats 'train-*' --drop id
      tfrtool stats train-00000-of-00002 -o baseline.json
      tfrtool stats train-00001-of-00002 --against baseline.json
    """
    from tfrtool.checks.baseline import profile_of
    from tfrtool.checks.drift import compare
    from tfrtool.checks.statistics_view import drift_text, statistics_json, statistics_text
    from tfrtool.engine.actions.reducing import statistics_of, with_type_warnings
    from tfrtool.formats.schema_view import RAW_NOTE

    as_json = as_json or extension(output or "") == ".json"
    check_name(output, "JSON" if as_json else "text", can_compress=False)
    features, old = drift_feature_names(drift_features, against), saved_baseline(request, against)
    plan = request.data().records("stats").plan
    with request.running(plan):
        if against and not old:
            old = profile_of(statistics_of(request.data(request.read(*against)).records("stats").plan))
        plan, types = (plan, NO_TYPES) if as_json else with_type_warnings(plan)
        found = statistics_of(plan, types)
    if found.schema_stats.raw.records:
        request.reporter.note(RAW_NOTE)
    is_screen = output in (None, "-") and is_terminal(1)
    if as_json:
        document = statistics_json(found, old, features, with_baseline=not is_screen, jobs=plan.options.jobs)
        text = json.dumps(document, indent=2 if is_screen else None)
    else:
        width = screen_width() if is_screen else None
        text = statistics_text(found, width, types)
        if old:
            text += "\n\n" + drift_text(compare(old, profile_of(found), features), listed(against, 2), width)
    request.save(output, text + "\n", also_read=against)
