import click

from tfrtool import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import NAMES
from tfrtool.cli.request import Request


@command(Takes.IMPORTING)
@click.option("--columns", type=NAMES, help="Read only these columns.")
def from_parquet(request: Request, columns: list[str] | None) -> None:
    """Make a record of each row of Parquet files.

    Lists of lists become feature lists, and structs a/b. A note says which types were narrowed. It streams.

    \b
    Example:
      tfrtool to-parquet train.tfrecord | tfrtool from-parquet -o back.tfrecord
    """
    request.show(request.data(importing.from_parquet(request.inputs, columns=columns)))
