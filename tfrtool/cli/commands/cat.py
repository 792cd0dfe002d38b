import re

import click

from tfrtool.api import sources
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import Parsed, split_list
from tfrtool.cli.request import Request
from tfrtool.cli.stage_options import PROTO
from tfrtool.errors import UsageError


def _spans(text: str) -> list[tuple[int, int]]:
    """Parse the value of --records into (first, last) pairs. `5` is (5, 5), and the open range `5-` is (5, -1)."""
    matches = [re.fullmatch(r"(-?\d{1,18})(?:\s*-\s*(-?\d{1,18})?)?", item) for item in split_list(text)]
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
@click.option(
    "--weights",
    type=Parsed("0.7,0.3", lambda text: [float(item) for item in text.split(",")]),
    help="Mix the inputs: take each record from one chosen at random, in proportion to these weights, and stop when "
    "the chosen one has ended. Give a weight for each INPUT; a quoted glob counts as one. See also --seed.",
)
@PROTO
def cat(
    request: Request, records: list[tuple[int, int]] | None, weights: list[float] | None, proto: str | None
) -> None:
    """Print or copy records; also filter, sort or merge them.

    Without -o, it prints the records of all inputs: in a readable layout on a terminal, and as JSON Lines in a pipe.
    With -o, it writes them as a TFRecord file, or as JSON Lines if the name ends in .jsonl or .json.

    In JSON, bytes that are not UTF-8 are written like {"base64":"/9j/4A=="}, and a float that is not finite as "NaN",
    "Infinity" or "-Infinity".

    Options such as --where and --sort-by are stages: the records pass through them in the order typed. Unless a stage
    has to hold records, as a sort does, memory use does not grow with the size of the input.

    \b
    Examples:
      tfrtool cat train.tfrecord --select 'label,image/*' -n 3
      tfrtool cat 'train-*' --where 'label == 1' -o positive.tfrecord.gz
    """
    source = request.read().pick(*records) if records else None
    if weights:
        if records:
            raise UsageError("give either --records or --weights")
        if request.inputs.count("-") > 1:
            raise UsageError("at most one of the inputs to mix can be standard input")
        source = sources.mix(map(request.read, request.inputs), weights)
    request.show(request.data(source), proto)
