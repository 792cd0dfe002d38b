import re

import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import PROTO, Parsed, split_names
from tfrtool.cli.request import Request


def _spans(text: str) -> list[tuple[int, int]]:
    matches = [re.fullmatch(r"(-?\d{1,18})(?:\s*-\s*(-?\d{1,18})?)?", item) for item in split_names(text)]
    if not all(matches):
        raise ValueError
    return [(int(m[1]), int(m[2] or (-1 if m[0].endswith("-") else m[1]))) for m in matches if m]


@command(Takes.PRINTING | Takes.CLUSTER)
@click.option(
    "--records",
    type=Parsed("5,10-20,-1", _spans),
    help="Fetch these, in this order. They count from 0, or from the end. It seeks where it can, and uses an index.",
)
@PROTO
def cat(request: Request, records: list[tuple[int, int]] | None, proto: str | None) -> None:
    """Print records, or with -o write them to one file.

    A pipe gets JSON Lines, and a terminal a view for reading. With -o, records are copied as they are, or written as
    JSON Lines where the name ends in .jsonl or .json. It streams.

    \b
    Examples:
      tfrtool cat train.tfrecord --select 'label,image/*' -n 3
      tfrtool cat 'train-*' --where 'label == 1' -o positive.tfrecord.gz
    """
    request.show(request.data(request.read().pick(*records) if records else None), proto)
