import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import FEATURE
from tfrtool.cli.request import Request
from tfrtool.engine.actions import extracting
from tfrtool.wording import counted


@command(Takes.STAGES)
@click.option("--feature", type=FEATURE, required=True, help="The bytes feature to write out.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, readable=False),
    required=True,
    metavar="DIR",
    help="The folder to write in.",
)
@click.option("--name-by", type=FEATURE, help="Name each file by this feature, not by its record's number.")
@click.option("--folder-by", type=FEATURE, help="Put each file in a folder named by this feature.")
def extract(request: Request, feature: str, output: str, name_by: str | None, folder_by: str | None) -> None:
    """Write each value of a feature to a file of its own.

    The extension is what the content calls for. Names are made safe and distinct, so no file lands outside the
    folder or on another record's. It streams.

    \b
    Example:
      tfrtool extract train.tfrecord --feature text --name-by id \\
          --folder-by label -o texts
    """
    plan = extracting.prepare(request.data().records("extract").plan, feature, name_by, folder_by)
    with request.running(plan):
        count = extracting.extract(plan, output)
    request.reporter.note(f"wrote {counted(count, 'file')} in {output}")
