import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import FIRST, KEY, NAMES, OUTPUT_FILE_HELP, N, joined, with_options
from tfrtool.cli.request import Request
from tfrtool.cli.stacking import Stacking, exact_for_text, records_to_group, stacking_options
from tfrtool.cli.stage_options import DROP_REMAINDER
from tfrtool.errors import UsageError
from tfrtool.format_table import CSV, JSON
from tfrtool.storage.names import format_named

_MEASURES = {
    "sum": "Add up each of these features in each group. The results are named sum_A and sum_B.",
    "mean": "Average each of these features in each group, as mean_A and mean_B.",
    "std": "Find the population standard deviation of each of these features in each group, as std_A and std_B.",
    "median": "Find the exact median of each of these features in each group, as median_A and median_B.",
    "distinct": "Count the different values of each of these features in each group, as distinct_A and distinct_B.",
    "min": "Find the smallest value of each of these features in each group, as min_A and min_B.",
    "max": "Find the largest value of each of these features in each group, as max_A and max_B.",
}


def _prints_numbers(request: Request) -> bool:
    """Whether the output is text that can show any number, unlike records and their protobuf forms."""
    if request.format:
        return request.format not in ("proto-json", "text", "raw")
    if request.output is None or format_named(request.output) is CSV:
        return True
    return bool(request.values["unwrap"] or request.values["typed"])


@command(
    Takes.PRINTING | Takes.CLUSTER,
    shared_in_help="--output --where --format --memory",
    topics="inputs outputs expressions",
    output_help=OUTPUT_FILE_HELP,
)
@click.option("--by", type=KEY, help="The feature to group by, or several. Without it, all records are one group.")
@click.option("--count", is_flag=True, help="Count the records in each group.")
@with_options(
    [
        click.option(f"--{name}", type=NAMES, multiple=True, callback=joined, help=text)
        for name, text in _MEASURES.items()
    ]
)
@click.option(
    "--size",
    type=N,
    help="Output a group as soon as it has N records, and start a new group for that value. The unfinished groups "
    "must fit in --memory.",
)
@DROP_REMAINDER
@FIRST
@stacking_options
def group(
    request: Request,
    by: list[str] | None,
    count: bool,
    size: int | None,
    drop_remainder: bool | None,
    first: int | None,
    stacking: Stacking,
    **measures: list[str],
) -> None:
    """Count, sum or collect records for each value of a feature.

    Records with the same value of the --by feature form a group. With a measure such as --count or --mean, it gives
    one summary record for each group, like SQL's GROUP BY. Without one, each group becomes a SequenceExample with one
    step for each record.

    A measure takes all of a list's values together. If the feature's type has a shape, every measure but --distinct
    goes position by position instead: the shape (7,) gives 7 means, and so does (?, 7), over all the steps.

    Sums are exact, in any order of the records. Text shows each result as it is. In records, a result that float32
    would change by 0.5 or more is an error, unless you give --float32.

    Unless you give --size, the results are sorted by that value, and the data may be larger than memory: what exceeds
    --memory goes to temporary files.

    \b
    Examples:
      tfrtool group train.tfrecord --by label --count --mean score
      tfrtool group train.tfrecord --by user,label --count --having 'count > 3'
      tfrtool group train.tfrecord --median score --distinct user
      tfrtool group train.tfrecord --by user --context user -o users.tfrecord
    """
    if drop_remainder and size is None:
        raise UsageError("--drop-remainder needs --size")
    if not (count or any(measures.values())):
        groups = records_to_group(request).group_by(by, size, drop_remainder=bool(drop_remainder))
        request.show(stacking.apply(groups), first=first)
    elif size is not None or stacking.is_asked:
        raise UsageError("--size, --as and --context can't be used with a measure such as --count or --mean")
    else:
        summaries = records_to_group(request).aggregate(by, count=count, **measures)
        if format_named(request.output or "") is JSON:
            request.format = request.format or "jsonl"
        if _prints_numbers(request):
            summaries = exact_for_text(summaries, stacking.having, bool(request.values["typed"]))
        request.show(stacking.apply(summaries), first=first, key=by or ())
