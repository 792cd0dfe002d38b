import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import FEATURE
from tfrtool.cli.request import Request
from tfrtool.engine.actions import extracting
from tfrtool.wording import counted


@command(Takes.STAGES, shared_in_help="--where --take", topics="inputs expressions")
@click.option(
    "--feature",
    type=FEATURE,
    required=True,
    help="The feature whose values to save. With a pattern such as 'image/*', each feature that matches "
    "gets a subfolder of its name.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, readable=False),
    required=True,
    metavar="DIR",
    help="The folder to write the files in.",
)
@click.option(
    "--name-by",
    type=FEATURE,
    help="Name each file after this feature's value. By default, it is named after the record's number.",
)
@click.option(
    "--folder-by", type=FEATURE, help="Put each file in a subfolder named after this feature's value, such as a label."
)
@click.option(
    "--digits",
    type=click.IntRange(1, 20),
    default=1,
    metavar="N",
    help="Pad the numbers in file and folder names with zeros to at least N digits, so that clip-02 sorts before "
    "clip-10.",
)
@click.option(
    "--typed",
    is_flag=True,
    help="Go by the features' types: save audio samples as WAV and other numbers as .npy, and name files and folders "
    "after class names. Without this, only bytes features can be saved.",
)
def extract(
    request: Request, feature: str, output: str, name_by: str | None, folder_by: str | None, digits: int, typed: bool
) -> None:
    """Save each value of a feature, such as an image, as a file.

    Each file's extension, such as .png or .txt, is chosen from its content. Names that come from the data are escaped
    and made unique, so no file is written outside the output folder or over another record's file. The values are
    written as they are read, so they don't have to fit in memory.

    \b
    Example:
      tfrtool extract train.tfrecord --feature text --name-by id \\
          --folder-by label -o texts
    """
    plan = extracting.prepare(request.data().records("extract").plan, feature, name_by, folder_by, digits, typed)
    with request.running(plan):
        count = extracting.extract(plan, output, digits, request.sync)
    request.reporter.note(f"wrote {counted(count, 'file')} in {output}")
