from typing import Any

import click

from tfrtool.api import describing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import COUNT, DRIFT_FEATURES, REPORT_PATH, SLICE_BY
from tfrtool.cli.request import Request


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
@DRIFT_FEATURES
@SLICE_BY
@click.option(
    "--samples",
    type=COUNT,
    default=6,
    help="Show the first N records on the page. Default: 6. With 0, it also has no images, rare text or ids.",
)
def report(request: Request, output: str, against: tuple[str, ...], **options: Any) -> None:
    """Write an HTML page that describes a data set.

    The page shows any damage in the files, the schema, a chart or thumbnails of each feature, and the first records,
    with their images, bounding boxes, frames and audio. It is a single file that works offline. Damaged records are
    listed and skipped. It covers up to 200 files and 500 features.

    The inputs must be files of records. They are read more than once, so they can't be pipes. Memory use does not grow
    with the number of records.

    \b
    Example:
      tfrtool report train-00000-of-00002 --against train-00001-of-00002 \\
          -o report.html
    """
    with request.running(output):
        describing.report(
            request.data(),
            output,
            against=against or None,
            same_steps=True,
            force=request.force,
            sync=request.sync,
            **options,
        )
