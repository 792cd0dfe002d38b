import re

import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import PROTO, Parsed, split_names
from tfrtool.cli.request import Request


def _spans(text: str) -> list[tuple[int, int]]:
    """Parse the value of --records into (first, last) pairs. `5` is (5, 5), and the open range `5-` is (5, -1)."""
    matches = [re.fullmatch(r"(-?\d{1,18})(?:\s*-\s*(-?\d{1,18})?)?", item) for item in split_names(text)]
    spans = []
    for match in matches:
        if not match:
            raise ValueError
        last = -1 if match[0].endswith("-") else int(match[2] or match[1])
        spans.append((int(match[1]), last))
    return spans


@command(
    Takes.PRINTING | Takes.CLUSTER,
    shared_in_help="--output --format --select --where --take --sort-by --sample-n",
    topics="inputs outputs stages expressions",
)
@click.option(
    "--records",
    type=Parsed("5,10-20,-1", _spans),
    help="Fetch only the records with these numbers, in the order given. 0 is the first record, -1 is the last, "
    "and a range includes both ends. An index from `tfrtool index` makes this faster.",
)
@PROTO
def cat(request: Request, records: list[tuple[int, int]] | None, proto: str | None) -> None:
    """Print or copy records; also filter, sort or merge them.

    Without -o, it prints the records of all inputs: in a readable layout on a terminal, and as JSON Lines in a pipe.
    With -o, it writes them as a TFRecord file, or as JSON Lines if the name ends in .jsonl or .json.

    Options such as --where and --sort-by are stages: the records pass through them in the order typed. Unless a stage
    has to hold records, as a sort does, memory use does not grow with the size of the input.

    \b
    Examples:
      tfrtool cat train.tfrecord --select 'label,image/*' -n 3
      tfrtool cat 'train-*' --where 'label == 1' -o positive.tfrecord.gz
    """
    request.show(request.data(request.read().pick(*records) if records else None), proto)
