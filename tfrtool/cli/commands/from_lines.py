from typing import Any

import click

from tfrtool import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import COUNT, FEATURE
from tfrtool.cli.request import Request


@command(Takes.IMPORTING)
@click.option("--feature", type=FEATURE, help="Write Examples with the line in this feature, not raw records.")
@click.option("--skip-lines", type=COUNT, default=0, help="Leave out the first N lines of each file.")
@click.option("--encoding", metavar="NAME", help="Convert from this to UTF-8. By default, the bytes are kept.")
def from_lines(request: Request, **options: Any) -> None:
    """Make a record of each line, as TextLineDataset does.

    An empty line is a record too. It streams.

    \b
    Example:
      tfrtool from-lines reviews.csv --skip-lines 1 --feature line -n 3
    """
    request.show(request.data(importing.from_lines(request.inputs, **options)))
