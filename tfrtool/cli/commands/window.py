import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import FEATURE, FIRST, OUTPUT_FILE_HELP, N
from tfrtool.cli.request import Request
from tfrtool.cli.stacking import Stacking, stacking_options


@command(
    Takes.PRINTING | Takes.REMAINDER | Takes.CLUSTER,
    shared_in_help="--output --drop-remainder --select --sort-by",
    topics="inputs outputs stages",
    output_help=f"{OUTPUT_FILE_HELP} With --per-file, DIR/ writes one file for each input.",
)
@click.option("--size", type=N, required=True, help="Put N records in each window.")
@click.option("--shift", type=N, help="Start a new window every N records. Default: the same as --size.")
@click.option(
    "--stride",
    type=N,
    default=1,
    help="Put only every Nth record in a window: --size 3 --stride 2 gives records 0, 2 and 4. Default: 1.",
)
@click.option(
    "--by",
    type=FEATURE,
    help="Start over whenever this feature's value changes, so that no window mixes two values. Records with the "
    "same value should be next to each other.",
)
@click.option("--per-file", is_flag=True, help="Start over at each input file, so that no window spans two files.")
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
    """Combine each sliding window of records into one record.

    A window is a group of nearby records. For example, --size 3 --shift 1 gives records 0-2, then 1-3, then 2-4. The
    last windows may have too few records, unless you add --drop-remainder.

    Each window becomes a SequenceExample with one step for each record. The windows are printed, or written to -o.
    Memory use grows with the number of records that one window spans.

    \b
    Example:
      tfrtool window train.tfrecord --size 3 --shift 1 --drop-remainder \\
          --by user --context user -o windows.tfrecord
    """
    data = request.data().window(size, shift, stride, drop_remainder=request.drop_remainder, by=by, per_file=per_file)
    request.show(stacking.apply(data, always=True), first=first)
