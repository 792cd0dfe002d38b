from typing import Any

import click

from tfrtool import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import COUNT, NAMES, TEXT_ENCODING, Parsed, pairs
from tfrtool.cli.request import Request


def _separator(text: str) -> tuple[str, str]:
    column, _, separator = text.partition("=")
    if not (column and separator):
        raise ValueError
    return column, "\t" if separator == "\\t" else separator


@command(Takes.IMPORTING)
@click.option(
    "--types",
    type=Parsed("A=TYPE,B=TYPE", pairs),
    multiple=True,
    help="Fix kinds: int64, float, bytes, or timestamp[ms] (also s, us, ns) for ISO or epoch times.",
)
@click.option("--schema", type=click.Path(), help="Take the kinds from this schema file.")
@click.option("--split", type=Parsed("COLUMN=SEP", _separator), multiple=True, help="Make a list of each cell.")
@click.option("--delimiter", metavar="CHAR", help="By default, whichever of , ; tab and | fits the first rows.")
@click.option("--decimal", metavar="CHAR", help="Give , for numbers such as 0,5.")
@TEXT_ENCODING
@click.option("--skip-lines", type=COUNT, default=0, help="Leave out so many lines above the header of each file.")
@click.option("--names", type=NAMES, help="Name the columns, in place of the header. With --no-header, there is none.")
@click.option("--no-header", is_flag=True, help="The first row is data. Columns are column_0 and so on, or --names.")
@click.option("--exact", is_flag=True, help="Keep an apostrophe that stands before a formula.")
def from_csv(request: Request, types: Any, split: Any, no_header: bool, **options: Any) -> None:
    """Make an Example of each row of CSV or TSV files.

    Each column's kind comes from the whole input, so it reads files twice, and keeps a pipe in --tmp-dir meanwhile.
    An empty cell is a missing feature, and a JSON array a list.

    \b
    Example:
      tfrtool from-csv reviews.csv --types id=bytes -o reviews.tfrecord
    """
    kinds = {name: kind for given in types for name, kind in given.items()}
    source = importing.from_csv(request.inputs, types=kinds, split=dict(split), header=not no_header, **options)
    request.show(request.data(source))
