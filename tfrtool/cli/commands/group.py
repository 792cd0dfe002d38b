from itertools import chain

import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import FEATURE, FIRST, NAMES, N
from tfrtool.cli.request import Request
from tfrtool.cli.stacking import Stacking, stacking_options
from tfrtool.errors import UsageError


@command(Takes.PRINTING | Takes.REMAINDER)
@click.option("--by", type=FEATURE, required=True, help="The feature whose values are the keys.")
@click.option("--count", is_flag=True, help="Count each key's records.")
@click.option("--sum", type=NAMES, multiple=True, help="Add up these features, as sum_A and sum_B.")
@click.option("--mean", type=NAMES, multiple=True, help="Their means, over all their values.")
@click.option("--min", type=NAMES, multiple=True, help="Their least values.")
@click.option("--max", type=NAMES, multiple=True, help="Their greatest values.")
@click.option("--size", type=N, help="Give a group whenever a key has N records, as tf.data's group_by_window.")
@FIRST
@stacking_options
def group(
    request: Request,
    by: str,
    count: bool,
    size: int | None,
    first: int | None,
    stacking: Stacking,
    **measures: tuple[list[str], ...],
) -> None:
    """Count, sum or collect the records of each key.

    With --count or a measure it gives a record for each key, sorted. With neither those nor --size, it gives a
    SequenceExample of all of each key's records. It holds up to --memory, and spills the rest.

    \b
    Examples:
      tfrtool group train.tfrecord --by label --count --mean score
      tfrtool group train.tfrecord --by user --context user -o users.tfrecord
    """
    if request.drop_remainder and size is None:
        raise UsageError("--drop-remainder needs --size")
    if not (count or any(measures.values())):
        groups = request.data().group_by(by, size, drop_remainder=request.drop_remainder)
        request.show(stacking.of(groups), first=first)
    elif size is not None or stacking.is_asked:
        raise UsageError("--size, --as and --context are for groups of records, not for counts and measures")
    else:
        asked = {measure: list(chain.from_iterable(names)) for measure, names in measures.items()}
        request.show(request.data().aggregate(by, count=count, **asked), first=first, key=by)
