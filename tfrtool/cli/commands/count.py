import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report, report_counts, report_json
from tfrtool.engine.actions import counting


@command(Takes.STAGES | Takes.CLUSTER)
@click.option("--per-file", is_flag=True, help="List each file's count, then the total.")
@click.option("--json", "as_json", is_flag=True, help="Give the total, and each file's compression, count and size.")
def count(request: Request, per_file: bool, as_json: bool) -> None:
    """Count records.

    It reads all the data and checks both CRCs, so a damaged file is an error and never a short count.

    \b
    Examples:
      tfrtool count 'train-*' --per-file
      tfrtool count train.tfrecord --where 'label == 1'
    """
    plan = request.data().plan
    with request.running(plan):
        total, files = counting.count(plan)
    if as_json:
        report_json({"records": total, "files": [file._asdict() for file in files]})
    elif per_file:
        report_counts([*((file.records, file.path) for file in files), (total, "total")])
    else:
        report(str(total))
