import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import REPORT_PATH
from tfrtool.cli.request import Request
from tfrtool.engine.actions.indexing import write_indexes
from tfrtool.engine.sources.files import Files


@command(Takes.NOTHING)
@click.option("-o", "--output", type=REPORT_PATH, help="Write one input's index here, not beside it as NAME.idx.")
@click.option("-f", "--force", is_flag=True, help="Replace an index that is there.")
def index(request: Request, output: str | None, force: bool) -> None:
    """Write an index beside each uncompressed input.

    It has a line of `offset length` for each record, as NVIDIA DALI and the tfrecord package read it. `cat --records`
    uses it too. It streams.

    \b
    Example:
      tfrtool index train.tfrecord && tfrtool cat train.tfrecord --records 5,-1
    """
    with request.reporter.watch(prints_data=output == "-"):
        write_indexes(Files(request.inputs), output, force, request.data().plan.options)
