import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import FIRST, KEY, N
from tfrtool.cli.request import Request


@command(
    Takes.PRINTING | Takes.CLUSTER,
    shared_in_help="--output --where --set --format --memory",
    topics="inputs outputs expressions",
    output_help="Write to this file. A name that ends in .txt gets a vocabulary: one value on each line, without the "
    "counts. Any other name gets the records.",
)
@click.option("--by", type=KEY, required=True, help="The feature whose values to count, or several.")
@click.option("--min-count", type=N, default=1, help="Leave out the values that occur fewer than N times.")
@FIRST
def freq(request: Request, by: list[str], min_count: int, first: int | None) -> None:
    """Count how often each value of a feature occurs.

    It gives a record for each value, with the value and its count. The commonest comes first, and ties are sorted by
    value. Each item of a list counts, so a list of words gives word counts. With several features,
    it counts the records that have each combination of values, as `group --count` does.

    The counts are exact. If the different values exceed --memory, they go to temporary files.

    In a vocabulary, bytes are written as they are and numbers in decimal. A value with a line break is an error.

    \b
    Examples:
      tfrtool freq train.tfrecord --by tokens -n 10
      tfrtool freq train.tfrecord --by user --min-count 2 -o vocab.txt
    """
    request.show(request.data().freq(by, min_count=min_count), first=first, key=by)
