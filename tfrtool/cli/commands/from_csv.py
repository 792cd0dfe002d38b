from typing import Any

import click

from tfrtool import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import COUNT, NAMES, TEXT_ENCODING, Parsed, pairs
from tfrtool.cli.request import Request


def _separator(text: str) -> tuple[str, str]:
    """Parse the value of --split, `COLUMN=SEP`. A separator of `\\t` means a tab."""
    column, _, separator = text.partition("=")
    if not (column and separator):
        raise ValueError
    return column, "\t" if separator == "\\t" else separator


@command(Takes.IMPORTING, shared_in_help="--output --shards --select --take", topics="outputs stages")
@click.option(
    "--types",
    type=Parsed("A=TYPE,B=TYPE", pairs),
    multiple=True,
    help="Set these columns' types instead of detecting them: int64, float, bytes or timestamp[UNIT]. A timestamp "
    "stores an ISO 8601 or Unix time as an int64 in the UNIT s, ms, us or ns.",
)
@click.option(
    "--schema", type=click.Path(), help="Take the columns' types from this schema file, as written by `tfrtool schema`."
)
@click.option(
    "--split",
    type=Parsed("COLUMN=SEP", _separator),
    multiple=True,
    help="Split each cell of this column into a list at the separator SEP, as in 'tags=|'.",
)
@click.option(
    "--delimiter",
    metavar="CHAR",
    help="The character between cells. By default, comma, semicolon, tab or | is detected from the first rows.",
)
@click.option("--decimal", metavar="CHAR", help="The decimal mark. Give a comma to read 0,5 as one half.")
@TEXT_ENCODING
@click.option(
    "--skip-lines",
    type=COUNT,
    default=0,
    help="Ignore the first N lines of each file, such as a title above the header.",
)
@click.option(
    "--names",
    type=NAMES,
    help="Use these column names instead of those in the header row. Add --no-header if the file has no header row.",
)
@click.option(
    "--no-header",
    is_flag=True,
    help="Treat the first row as data. The columns are named by --names, or else column_0, column_1 and so on.",
)
@click.option(
    "--exact",
    is_flag=True,
    help="Keep the apostrophe in a cell such as '=A1. By default it is removed, because to-csv adds it to stop "
    "spreadsheets from running the text as a formula.",
)
def from_csv(request: Request, types: Any, split: Any, no_header: bool, **options: Any) -> None:
    """Convert each row of CSV or TSV files to a record.

    Each column becomes a feature of an Example. An empty cell leaves the feature out, and a JSON array such as [1,2]
    becomes a list. The records are printed, or written to -o.

    The input is read twice: first to choose each column's kind (int64, float or bytes) from all its cells, then to
    convert it. Input from a pipe is saved in a temporary file for the second pass.

    \b
    Example:
      tfrtool from-csv reviews.csv --types id=bytes -o reviews.tfrecord
    """
    kinds = {name: kind for given in types for name, kind in given.items()}
    source = importing.from_csv(request.inputs, types=kinds, split=dict(split), header=not no_header, **options)
    request.show(request.data(source))
