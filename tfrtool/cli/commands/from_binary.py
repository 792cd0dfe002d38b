from typing import Any

import click

from tfrtool import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import COUNT, FEATURE, Parsed, split_names
from tfrtool.cli.request import Request


@command(Takes.IMPORTING)
@click.option("--record-bytes", type=COUNT, help="The size of a record. With --fields, it may be left out.")
@click.option("--header-bytes", type=COUNT, default=0, help="Leave out so many at the start of each file.")
@click.option("--footer-bytes", type=COUNT, default=0, help="Leave out so many at its end.")
@click.option("--feature", type=FEATURE, help="Write Examples with the bytes in this feature, not raw records.")
@click.option(
    "--fields",
    type=Parsed("NAME:TYPE[:N],...", split_names),
    help="Cut a record into features: bytes, or NumPy types. CIFAR-10 is label:uint8,image:bytes:3072.",
)
def from_binary(request: Request, **options: Any) -> None:
    """Cut files into records of one size, as FixedLengthRecordDataset does.

    A file whose size doesn't fit is an error. It streams.

    \b
    Example:
      printf '\\1abc\\2def' | tfrtool from-binary --fields label:uint8,text:bytes:3
    """
    request.show(request.data(importing.from_binary(request.inputs, **options)))
