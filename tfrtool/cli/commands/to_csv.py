import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import choice
from tfrtool.cli.request import Request


@command(
    Takes.STAGES | Takes.OUTPUT | Takes.SHARD_COUNT | Takes.CLUSTER,
    shared_in_help="--output --select --where --take",
    topics="inputs stages expressions",
    output_help="Write to this file instead of standard output, or with DIR/ to one file for each input. "
    "A name that ends in .gz compresses the file.",
)
@click.option(
    "--lists",
    type=choice("json", "columns"),
    default="json",
    help="How to write a feature that has several values: as a JSON array in one cell (json, the default), or in "
    "the columns name[0], name[1] and so on (columns).",
)
@click.option(
    "--delimiter",
    metavar="CHAR",
    help="The character between cells. Default: a comma, or a tab if the output's name ends in .tsv.",
)
@click.option("--no-header", is_flag=True, help="Don't write the first line, which has the column names.")
@click.option(
    "--exact",
    is_flag=True,
    help="Write text unchanged. By default, text that a spreadsheet would run as a formula, such as =A1, gets an "
    "apostrophe in front, and a column of text that looks like lists, such as [1,2], is written as JSON arrays.",
)
def to_csv(request: Request, lists: str, delimiter: str | None, no_header: bool, exact: bool) -> None:
    """Export records as rows of a CSV file.

    Each Example becomes one row, and a SequenceExample becomes one row for each step. There is a column for every
    feature in the input, sorted by name, or in the order that you give to --select.

    A feature that has a known type is written in it, with class names, true and false, and nested arrays, unless you
    give --stored.

    If every feature has a known type, one pass usually does. Otherwise a first pass finds the columns, and input from a
    pipe is saved in a temporary file for the second.

    A missing feature is an empty cell, and empty text is "". A feature with binary data in any record is Base64 in
    every row, under the title NAME:base64. Text that looks like a number is put in quotes. The rows of a
    SequenceExample repeat its context, and have its number in the column `record`. A manifest counts rows.

    from-csv reads Examples back as they were, with one exception. If every column is text, a record that lacks them all
    is left out, or comes back with the empty text if there is just one column.

    \b
    Example:
      tfrtool to-csv 'train-*' --select label,score,text -o train.csv
    """
    with request.running(request.destination):
        request.data().to_csv(
            request.destination,
            delimiter=delimiter,
            header=not no_header,
            lists=lists,
            exact=exact,
            **request.output_options,
        )
