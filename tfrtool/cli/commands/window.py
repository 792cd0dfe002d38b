import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import FEATURE, FIRST, N
from tfrtool.cli.request import Request
from tfrtool.cli.stacking import Stacking, stacking_options


@command(Takes.PRINTING | Takes.REMAINDER | Takes.CLUSTER)
@click.option("--size", type=N, required=True, help="Records in a window.")
@click.option("--shift", type=N, help="Records from one window's start to the next. The default is the size.")
@click.option("--stride", type=N, default=1, help="Take every Nth record within a window.")
@click.option("--by", type=FEATURE, help="Start anew whenever this feature's value changes.")
@click.option("--per-file", is_flag=True, help="Start anew at each file.")
@FIRST
@stacking_options
def window(
    request: Request,
    size: int,
    shift: int | None,
    stride: int,
    by: str | None,
    per_file: bool,
    first: int | None,
    stacking: Stacking,
) -> None:
    """Make a record of each window of records, as tf.data does.

    A window is a SequenceExample with a step for each record. --drop-remainder leaves out short ones. It holds
    one window's span of records.

    \b
    Example:
      tfrtool window train.tfrecord --size 3 --shift 1 --drop-remainder \\
          --by user --context user -o windows.tfrecord
    """
    data = request.data().window(size, shift, stride, drop_remainder=request.drop_remainder, by=by, per_file=per_file)
    request.show(stacking.of(data, always=True), first=first)
