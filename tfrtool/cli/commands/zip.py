import click

from tfrtool import sources
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import Parsed
from tfrtool.cli.request import Request
from tfrtool.errors import UsageError


@command(Takes.PRINTING)
@click.option(
    "--prefix",
    type=Parsed("A_,B_", lambda text: text.split(",")),
    help="Put before each input's feature names. One may be empty.",
)
def zip(request: Request, prefix: list[str] | None) -> None:
    """Join the features of several inputs, record by record.

    Each INPUT is one side, and may be a quoted glob. It stops at the shortest, with a warning. It streams.

    \b
    Example:
      tfrtool zip train.tfrecord 'train-*' --prefix a_,b_ -n 2
    """
    if len(request.inputs) < 2 or request.inputs.count("-") > 1:
        raise UsageError("zip needs two inputs or more, of which at most one is standard input")
    request.show(request.data(sources.zip(*map(request.read, request.inputs), prefixes=prefix)))
