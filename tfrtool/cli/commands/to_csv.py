import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import choice
from tfrtool.cli.request import Request
from tfrtool.engine.outputs.csv import csv_format
from tfrtool.records.names import extension


@command(Takes.STAGES | Takes.OUTPUT | Takes.CLUSTER)
@click.option(
    "--lists",
    type=choice("json", "columns"),
    default="json",
    help="Several values as a JSON array in one cell (the default), or as name[0], name[1].",
)
@click.option("--delimiter", metavar="CHAR", help="The default is a comma, or a tab for a .tsv file.")
@click.option("--no-header", is_flag=True, help="Leave out the line of names.")
@click.option("--exact", is_flag=True, help="Put no apostrophe before text that a spreadsheet would run as a formula.")
def to_csv(request: Request, lists: str, delimiter: str | None, no_header: bool, exact: bool) -> None:
    """Write a CSV row for each record, or for each step of a sequence.

    The columns are every feature of the whole input, sorted, or those of --select in its order. It reads files
    twice, and keeps a pipe's records in --tmp-dir meanwhile.

    \b
    Example:
      tfrtool to-csv 'train-*' --select label,score,text -o train.csv
    """
    data = request.data().records("to-csv")
    if delimiter is None:
        delimiter = "\t" if extension(request.output or "") == ".tsv" else ","
    format_ = csv_format(data.plan.stages, delimiter, not no_header, lists == "columns", exact)
    request.write(data, "-" if request.output is None else request.output, format_)
