import os
from typing import Any

import click

from tfrtool.api.csv_schema import saving_schema
from tfrtool.cli.command import Takes, command
from tfrtool.cli.csv_options import csv_options, read_csv
from tfrtool.cli.request import Request
from tfrtool.errors import UsageError


@command(Takes.IMPORTING, shared_in_help="--output --shards --select --take", topics="outputs stages")
@csv_options
@click.option(
    "--schema",
    type=click.Path(),
    help="Take the columns' types from this schema file. One from --save-schema also says which are times and "
    "lists. With the types that to-csv wrote by, class names and nested arrays come back as they were stored.",
)
@click.option(
    "--save-schema",
    type=click.Path(dir_okay=False, readable=False),
    help="Also write the records' schema to this JSON file. With it as --schema, a later run needs no --types or "
    "--split.",
)
def from_csv(request: Request, save_schema: str | None, **options: Any) -> None:
    """Convert each row of CSV or TSV files to a record.

    Each column becomes a feature of an Example. An empty cell leaves the feature out, and a JSON array such as [1,2]
    becomes a list. The records are printed, or written to -o.

    The input is read twice: first to choose each column's kind (int64, float or bytes) from all its cells, then to
    convert it. Input from a pipe is saved in a temporary file for the second pass.

    A column is text if it has a word, a number with leading zeros such as 007, or an integer too large for int64. Among
    numbers, cells such as NA, null and #DIV/0! count as empty. Numbers may be formatted, as in 1,300.25, $12.5 or 12%
    (0.12). Titles above the header, a column that numbers the rows and a last row of totals are left out, with a note.
    The Python reference has all the rules, under tfrtool.from_csv.

    \b
    Examples:
      tfrtool from-csv reviews.csv --types id=bytes -o reviews.tfrecord
      tfrtool from-csv reviews.csv --save-schema s.json -o reviews.tfrecord
    """
    rows = request.data(read_csv(request.inputs, **options))
    if save_schema is None:
        request.show(rows)
        return
    if save_schema == "-" or (request.output and os.path.realpath(save_schema) == os.path.realpath(request.output)):
        raise UsageError("--save-schema needs a file of its own, such as schema.json")
    with saving_schema(rows, save_schema, request.force, request.sync) as watched:
        request.show(watched)
