import click

from tfrtool.checks.digest import Digest
from tfrtool.cli.command import Takes, command
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report, report_json
from tfrtool.engine.actions.reducing import reduced
from tfrtool.stages.convert import Convert
from tfrtool.stages.keys import content_hashes


@command(Takes.STAGES | Takes.CLUSTER)
@click.option("--ignore-order", is_flag=True, help="Give the same for any order of the records.")
@click.option("--json", "as_json", is_flag=True, help="Give the digest and the number of records as JSON.")
def digest(request: Request, ignore_order: bool, as_json: bool) -> None:
    """Print a fingerprint of the content.

    It stays the same across compression, sharding in order, and the order of keys inside a record. Shards that take
    records in turn, as from --shards, change the order: compare those with --ignore-order. It streams.

    \b
    Example:
      tfrtool digest 'train-*' --ignore-order
    """
    plan = request.data().records("digest").plan
    with request.running(plan):
        found = reduced(plan, Digest(ignore_order), Convert(content_hashes, "digest"))
    if as_json:
        report_json({"digest": str(found), "records": found.records})
    else:
        report(str(found))
