import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import KEY, N, Parsed, fraction
from tfrtool.cli.request import Request
from tfrtool.errors import UsageError


@command(Takes.PRINTING | Takes.CLUSTER, shared_in_help="--output --shards --memory", topics="inputs outputs stages")
@click.option("--by", type=KEY, help="Compare this feature, or these features. Default: whole records.")
@click.option(
    "--near",
    type=Parsed("SIMILARITY", fraction),
    help="Texts also match if their word 5-grams have at least this Jaccard similarity, such as 0.8, by MinHash.",
)
@click.option(
    "--disjoint-from",
    type=click.Path(),
    multiple=True,
    metavar="OTHER",
    help="Remove instead the records that match one in this data set, such as the test split. It may be repeated.",
)
@click.option("--ngram", type=N, help="With --disjoint-from, texts match if they share N words in a row, such as 13.")
@click.option(
    "--rejects",
    type=click.Path(),
    help="Write the removed records to this file, each with the features of the one that it matched, as matched/NAME.",
)
def dedup(
    request: Request,
    by: list[str] | None,
    near: float | None,
    disjoint_from: tuple[str, ...],
    ngram: int | None,
    rejects: str | None,
) -> None:
    """Remove duplicates, similar texts, or what is in another set.

    It removes each record that matches an earlier one, keeps the order of the rest, and says how many went. A record
    that lacks a feature of --by matches no other. --near and --ngram ignore case, accents and punctuation.

    Options such as --where apply to INPUT, before the comparison. The data may be larger than memory: it holds up to
    --memory, and puts the rest in temporary files in --tmp-dir.

    \b
    Examples:
      tfrtool dedup train.tfrecord --by text --near 0.8 -o unique.tfrecord
      tfrtool dedup train.tfrecord --by text --disjoint-from 'train-00000-*' \\
          --ngram 13 -o clean.tfrecord --rejects leaked.jsonl
    """
    if "-" in disjoint_from and "-" in request.inputs:
        raise UsageError("only one of INPUT and --disjoint-from can be standard input")
    other = request.read(*disjoint_from) if disjoint_from else None
    request.show(request.data().dedup(by, near=near, disjoint_from=other, ngram=ngram, rejects=rejects))
