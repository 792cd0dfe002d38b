from typing import Any

import click

from tfrtool.api import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.csv_options import types_option
from tfrtool.cli.options import COUNT, FEATURE
from tfrtool.cli.request import Request


@command(Takes.IMPORTING, shared_in_help="--output --shards --take", topics="outputs stages")
@click.option("--feature", type=FEATURE, help="Make each record an Example that has the line in this feature.")
@click.option("--skip-lines", type=COUNT, default=0, help="Leave out the first N lines of each file.")
@click.option(
    "--encoding",
    metavar="NAME",
    help="Convert the text from this encoding to UTF-8. By default it must be UTF-8. With binary, the bytes are "
    "kept as they are.",
)
@types_option("Read each line as a number of this type, for the --feature.")
def from_lines(request: Request, **options: Any) -> None:
    """Convert each line of text files to a record.

    By default, a record holds just the line's bytes, without the line ending. An empty line becomes a record too. The
    records are printed, or written to -o. Memory use grows with the longest line, not with the size of the input.

    A byte-order mark is dropped, and UTF-16 that has one needs no --encoding.

    \b
    Example:
      tfrtool from-lines reviews.csv --skip-lines 1 --feature line -n 3
    """
    request.show(request.data(importing.from_lines(request.inputs, **options)))
