from collections import Counter
from typing import Any

import click

from tfrtool.api import exporting
from tfrtool.catalog.finding import by_split
from tfrtool.catalog.manifest import manifest_json
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import SIZE, N, choice, format_options
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report, report_counts


@command(
    Takes.STAGES | Takes.STORED | Takes.CLUSTER,
    shared_in_help="--schema --where --select --explode --force",
    topics="inputs stages expressions",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(readable=False),
    metavar="DIR",
    required=True,
    help="The folder to write, such as data/my_robots/1.0.0. If its name is a version, the data set has that version.",
)
@click.option(
    "--name", metavar="NAME", help="The data set's name. Default: that of a TFDS input, or else the folder's."
)
@click.option(
    "--container",
    type=choice("tfrecord", "array-record"),
    default="tfrecord",
    help="The shards' file format. TFDS reads tfrecord (the default) with as_dataset, and array-record with "
    "as_data_source.",
)
@click.option(
    "--episodes",
    metavar="NAME",
    help="Make the features NAME/... an RLDS Dataset of steps, as in --episodes steps. An RLDS input needs no option.",
)
@click.option("--shards", type=N, help="Divide each split among N shards.")
@click.option("--shard-records", type=N, help="Start a new shard after every N records.")
@click.option(
    "--shard-size", type=SIZE, help="Start a new shard before the current one would exceed this size. Default: 256MB."
)
@format_options("Print the list of shards and their record counts as JSON.")
def to_tfds(request: Request, output: str, **options: Any) -> None:
    """Write a folder that TensorFlow Datasets (TFDS) loads.

    The folder gets each split's shards, dataset_info.json, features.json and class names, and can be loaded with
    tfds.builder_from_directory. A TFDS input keeps its splits and description. Give any other input as SPLIT=INPUT.
    Stage options apply to each split.

    Types come from beside the input or from --schema, and every record is checked against them. A feature without a
    type gets one that fits all splits, and one that TFDS would not decode is stored in a form that it does. The
    input is read once, and memory use does not grow with its size.

    All files appear together, or not at all. A job may replace its own earlier output, but any other data set needs
    --force, which also removes its shards. The input's own folder is refused. The Python reference has the rules for
    types and metadata, under tfrtool.to_tfds.

    \b
    Example:
      tfrtool to-tfds train=train.tfrecord --where 'label == 1' -o ones/1.0.0
    """
    splits = {split: request.data(request.read(*inputs)) for split, inputs in by_split(request.inputs).items()}
    with request.running():
        written = exporting.to_tfds(
            splits, output, stored=request.stored, force=request.force, sync=request.sync, **options
        )
    totals: Counter[str] = Counter()
    for shard in written:
        totals[str(shard.part)] += shard.records
    if request.format == "json":
        report(manifest_json(written).rstrip())
    else:
        report_counts(totals.items(), totals.total())
