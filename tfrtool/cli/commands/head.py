import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import COUNT, PROTO
from tfrtool.cli.request import Request


@command(Takes.PRINTING)
@click.option("-n", "first", type=COUNT, help="How many to print, after all stages. The default is 10.")
@PROTO
def head(request: Request, first: int | None, proto: str | None) -> None:
    """Print the first records.

    It is `cat -n 10`, and reads no further than it must.

    \b
    Example:
      tfrtool head train.tfrecord -n 3 --format table
    """
    data = request.data()
    is_limited = first is None and any(step.name == "take" for step in request.steps)
    request.show(data if is_limited else data.take(10 if first is None else first), proto)
