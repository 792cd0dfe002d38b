import json
from typing import Any

import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import DRIFT_FEATURES, REPORT_PATH, SLICE_BY, format_options
from tfrtool.cli.request import Request
from tfrtool.storage.names import extension


@command(Takes.STAGES | Takes.CLUSTER, shared_in_help="--select --drop --where --sample", topics="inputs expressions")
@format_options("Print all the statistics as JSON, including quantiles and histograms, but without rare text or ids.")
@click.option(
    "-o",
    "--output",
    type=REPORT_PATH,
    help="Write the statistics to this file, as JSON if its name ends in .json. "
    "A JSON file can serve as a baseline for --against. It holds no rare text, and no values of an id.",
)
@click.option(
    "--against",
    type=click.Path(),
    multiple=True,
    metavar="INPUT",
    help="Also show each feature's drift from older data, or from a baseline saved by -o NAME.json.",
)
@DRIFT_FEATURES
@SLICE_BY
def stats(request: Request, output: str | None, against: tuple[str, ...], **options: Any) -> None:
    """Show statistics of each feature's values.

    They include the number of distinct values, the commonest values and, for numbers, the range, median, mean and a
    histogram. For raw records, which have no features, it shows the count and sizes. It reads the input once.

    If a feature's type has a fixed last axis of up to 256 positions, as a robot's action does, it also shows the range,
    mean, standard deviation and 1% and 99% quantiles of each. In JSON, these are under the key `dimensions`.

    NaN and infinity are counted apart, and left out of the other figures. std is the population standard deviation.

    Memory use does not grow with the number of records. So beyond about 65,000 different values in a feature, or fewer
    with over 31 features, some figures are estimates, marked with ~. A quantile's rank is then typically within 0.1%,
    a histogram's bin within 0.2% of the values, and the distinct count within 0.8%. The counts of the commonest values
    are lower bounds, and a value that is little commoner than the rest may be missing.

    \b
    Examples:
      tfrtool stats 'train-*' --drop id
      tfrtool stats train-00000-of-00002 -o baseline.json
      tfrtool stats train-00001-of-00002 --against baseline.json
    """
    as_json = request.format == "json" if request.format else extension(output or "") == ".json"
    request.check_name(output, "JSON" if as_json else "text")
    comparing: dict[str, Any] = {"against": against or None, "same_steps": True, **options}
    if not as_json:
        with request.running():
            text = request.data().stats(format="text", width=request.width, **comparing)
        request.save(output, text, also_read=against)
        return
    with request.running():
        document = request.data().stats(baseline=not request.is_on_screen, **comparing)
    if document.get("raw_records"):
        from tfrtool.views.schema_view import RAW_NOTE

        request.reporter.note(RAW_NOTE)
    request.save(output, json.dumps(document, indent=2 if request.is_on_screen else None) + "\n", also_read=against)
