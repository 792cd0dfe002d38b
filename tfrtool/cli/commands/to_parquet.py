import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import REPORT_PATH, choice
from tfrtool.cli.request import Request


@command(Takes.STAGES | Takes.CLUSTER)
@click.option(
    "-o", "--output", type=REPORT_PATH, default="-", help="The file to write. The default is standard output."
)
@click.option("--codec", type=choice("snappy", "zstd", "gzip", "none"), default="snappy", help="The default is snappy.")
def to_parquet(request: Request, output: str, codec: str) -> None:
    """Write a Parquet row for each record.

    A feature that never holds several values is a plain column, and others are lists. Text is string. One schema
    serves the whole input, so it reads files twice, and keeps a pipe's records in --tmp-dir meanwhile.

    \b
    Example:
      tfrtool to-parquet 'train-*' --codec zstd -o train.parquet
    """
    from tfrtool.engine.outputs.parquet import parquet_format

    request.write(request.data().records("to-parquet"), output, parquet_format(codec))
