from collections import Counter
from typing import Any

import click

from tfrtool.catalog.manifest import manifest_json
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import FEATURE, KEY, Parsed, format_options, fraction, pairs
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report, report_counts
from tfrtool.errors import UsageError
from tfrtool.wording import counted, listed

_FRACTIONS = Parsed("NAME=FRACTION,...", lambda text: {name: fraction(f) for name, f in pairs(text).items()})


@command(
    Takes.WRITING | Takes.CLUSTER,
    shared_in_help="--output --shards --shard-records --shard-size --seed --force",
    topics="inputs outputs",
    output_help="Required. The base name of the output files. With out/data.tfrecord, the part `train` is "
    "out/data-train.tfrecord. A name that ends in .gz compresses the files.",
)
@click.option(
    "--fractions",
    type=_FRACTIONS,
    help="Assign each record at random to a named part, as in train=0.8,val=0.1,test=0.1. The fractions must add "
    "up to 1.",
)
@click.option(
    "--by",
    type=KEY,
    help="With --fractions, put all records that have the same value of this feature, or of these features, in the "
    "same part, so that a user, say, is never in both train and test.",
)
@click.option(
    "--stratify",
    type=KEY,
    help="With --fractions, divide each class of this feature in those shares, so that every part has the same mix. "
    "Each value in a list counts. With --by, the shares are within 2 points, or you get a warning. The input is read "
    "twice, or three times for lists without --by.",
)
@click.option("--partition-by", type=FEATURE, help="Make one part for each value of this feature.")
@format_options("Print the list of files and their record counts as JSON.")
def split(request: Request, **division: Any) -> None:
    """Split records into shards, or parts such as train and test.

    --fractions and --partition-by divide the records into named parts. --shards, --shard-records and --shard-size
    divide them into numbered files, called shards. If you ask for both, each part is divided into shards.

    Memory use does not grow with the size of the input. Up to 64 files are written at once; records for any further
    files wait in temporary files.

    \b
    Examples:
      tfrtool split train.tfrecord --shards 8 -o out/train.tfrecord.gz
      tfrtool split train.tfrecord --fractions train=0.9,val=0.1 --by user \\
          --stratify label -o out/data.tfrecord
    """
    is_sharded = any(request.values[name] is not None for name in ("shards", "shard_records", "shard_size"))
    has_parts = any(value is not None for value in division.values())
    if not (is_sharded or has_parts):
        raise UsageError("say how to split: --shards, --shard-records, --shard-size, --fractions or --partition-by")
    if request.output is None:
        raise UsageError("split needs a name for its files, as in -o out/data.tfrecord")
    with request.running(request.output):
        written = request.data().split(request.output, **division, **request.output_options)

    totals: Counter[str] = Counter()
    for file in written:
        totals[file.part if file.part and is_sharded else file.path] += file.records
    if empty := [name for name, records in totals.items() if not records]:
        request.reporter.warn(
            f"{counted(len(empty), 'part' if has_parts else 'shard')} got no records: {listed(empty)}"
        )
    if request.format == "json":
        report(manifest_json(written).rstrip())
    else:
        report_counts(totals.items(), totals.total())
