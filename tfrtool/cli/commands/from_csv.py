from typing import Any

import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.csv_options import csv_options, read_csv
from tfrtool.cli.request import Request


@command(Takes.IMPORTING, shared_in_help="--output --shards --select --take", topics="outputs stages")
@csv_options
@click.option(
    "--schema", type=click.Path(), help="Take the columns' types from this schema file, as written by `tfrtool schema`."
)
def from_csv(request: Request, **options: Any) -> None:
    """Convert each row of CSV or TSV files to a record.

    Each column becomes a feature of an Example. An empty cell leaves the feature out, and a JSON array such as [1,2]
    becomes a list. The records are printed, or written to -o.

    The input is read twice: first to choose each column's kind (int64, float or bytes) from all its cells, then to
    convert it. Input from a pipe is saved in a temporary file for the second pass.

    \b
    Example:
      tfrtool from-csv reviews.csv --types id=bytes -o reviews.tfrecord
    """
    request.show(request.data(read_csv(request.inputs, **options)))
