import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import choice
from tfrtool.cli.request import Request


@command(
    Takes.STAGES | Takes.SHARD_COUNT | Takes.CLUSTER,
    shared_in_help="--shards --select --where --take",
    topics="inputs stages expressions",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(readable=False),
    default="-",
    help="Write to this file instead of standard output, or with DIR/ to one file for each input.",
)
@click.option(
    "--codec",
    type=choice("snappy", "zstd", "gzip", "none"),
    default="snappy",
    help="How to compress the data inside the Parquet file. Default: snappy.",
)
@click.option("--typed", is_flag=True, help="Write features in their known types. This is the default.")
def to_parquet(request: Request, output: str, codec: str, typed: bool) -> None:
    """Export records as rows of a Parquet file.

    A feature that has a known type gets a column of its dtype and shape, unless you give --stored. The file keeps the
    types, and marks images, audio and class labels for Hugging Face datasets.

    Any other feature becomes a plain column if it never has more than one value, and otherwise a column of lists. Bytes
    become strings if all the values are text: UTF-8 without control bytes such as NUL.

    If every feature has a known type, one pass usually does. Otherwise a first pass finds the columns, and input from a
    pipe is saved in a temporary file for the second. With --shards, every shard has the same columns.

    A missing feature is null, and a feature list is a list of lists. If a context feature has the same name as a
    feature list, its column is context/NAME. Up to 16 shards are encoded at once.

    \b
    Example:
      tfrtool to-parquet 'train-*' --codec zstd -o train.parquet
      tfrtool to-parquet 'train-*' --shards 4 -o table/train.parquet
      tfrtool to-parquet robot:train -o robot.parquet
    """
    with request.running(output):
        request.data().to_parquet(output, codec=codec, typed=typed, **request.output_options)
