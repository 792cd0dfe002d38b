import click

from tfrtool.api import describing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import format_options
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report


@command(Takes.STAGES | Takes.CLUSTER, shared_in_help="--select --drop", topics="inputs")
@click.option(
    "--ignore-order", is_flag=True, help="Compute a fingerprint that is the same for any order of the records."
)
@format_options("Print the fingerprint and the number of records as JSON.")
def digest(request: Request, ignore_order: bool) -> None:
    """Print a fingerprint (hash) of the records' content.

    Data sets with the same records in the same order get the same fingerprint. It does not depend on compression, on
    where one file ends and the next begins, or on the order of the features inside a record. Memory use grows with the
    largest record, not with the size of the input.

    Writing with --shards N deals the records out to the files in turn, which changes their order. Use --ignore-order to
    compare such files with the original. That fingerprint detects accidents, but not records crafted to match it.

    \b
    Example:
      tfrtool digest 'train-*' --ignore-order
    """
    with request.running():
        text = describing.digest(request.data(), ignore_order=ignore_order, format=request.format or "text")
    report(text)
