from typing import Any

import click

from tfrtool.api import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.csv_options import types_option
from tfrtool.cli.options import COUNT, FEATURE, Parsed, split_list, split_outside_quotes, unquoted
from tfrtool.cli.request import Request


def _fields(text: str) -> list[str]:
    return [":".join(map(unquoted, split_outside_quotes(field, ":"))) for field in split_list(text)]


@command(Takes.IMPORTING, shared_in_help="--output --shards --take", topics="outputs stages")
@click.option(
    "--record-bytes",
    type=COUNT,
    help="The size of each record in bytes. With --fields, the default is the total size of the fields.",
)
@click.option("--header-bytes", type=COUNT, default=0, help="Ignore the first N bytes of each file.")
@click.option("--footer-bytes", type=COUNT, default=0, help="Ignore the last N bytes of each file.")
@click.option("--feature", type=FEATURE, help="Make each record an Example that has all the bytes in this feature.")
@click.option(
    "--fields",
    type=Parsed("NAME:TYPE[:N],...", _fields),
    help="Divide each record's bytes into these features, in order. TYPE is bytes or a NumPy number type, and N "
    "is the number of bytes or numbers (default: 1). For CIFAR-10, use label:uint8,image:bytes:3072.",
)
@types_option("Convert these features. One of bytes keeps them, and is read as an array of the type.")
def from_binary(request: Request, **options: Any) -> None:
    """Cut binary files into records of a fixed size.

    By default, a record holds just those bytes. --feature or --fields makes it an Example instead. It is an error if a
    file does not divide into whole records. A file is decompressed only if its name ends in .gz.

    The records are printed, or written to -o. Memory use grows with the size of a record, not with the size of the
    input.

    \b
    Example:
      printf '\\1abc\\2def' | tfrtool from-binary --fields label:uint8,text:bytes:3
    """
    request.show(request.data(importing.from_binary(request.inputs, **options)))
