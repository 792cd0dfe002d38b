import click

from tfrtool.api import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.csv_options import types_option
from tfrtool.cli.options import NAMES
from tfrtool.cli.request import Request


@command(Takes.IMPORTING, shared_in_help="--output --shards --where --take", topics="outputs stages")
@click.option("--columns", type=NAMES, help="Read only these columns.")
@types_option("Convert these features. For a time, give timestamp[UNIT], where UNIT is s, ms, us or ns.")
def from_parquet(request: Request, columns: list[str] | None, types: dict[str, str]) -> None:
    """Convert each row of Parquet files to a record.

    Each column becomes a feature, and a field b of a struct a becomes the feature a/b. A column of lists of lists
    becomes a feature list in a SequenceExample. float64 and decimal columns become float32. It is an error if
    that would change a value by 0.5 or more, unless you give --types.

    The features get types: those that to-parquet wrote, or else the columns' dtypes and shapes, with the images, audio
    and class names of a Hugging Face data set.

    The records are printed, or written to -o. Rows are converted a batch at a time, so memory use does not grow with
    the number of rows.

    \b
    Example:
      tfrtool to-parquet train.tfrecord | tfrtool from-parquet -o back.tfrecord
    """
    request.show(request.data(importing.from_parquet(request.inputs, columns=columns, types=types)))
