from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

import click

from tfrtool.api import sources
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import format_options
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report, report_json, say, screen_width
from tfrtool.errors import Error
from tfrtool.storage.devices import is_terminal
from tfrtool.wording import one_line, size_text

if TYPE_CHECKING:
    from tfrtool.api.sources import Listing

_TITLES = ["input", ">shards", "container", "compression", "type", ">records", ">size"]


def _cells(row: Listing) -> list[str]:
    shards = f"{row.shards:,}" if row.shards == row.expected_shards else f"{row.shards:,} of {row.expected_shards:,}"
    records = None if row.records is None else f"{row.records:,}"
    size = None if row.bytes is None else size_text(row.bytes)
    return [
        cell or "?" for cell in (one_line(row.input), shards, row.container, row.compression, row.type, records, size)
    ]


def _table(rows: list[Listing]) -> str:
    """An input is never shortened, so that it can be copied. If it is too wide for a terminal, it gets its own line."""
    from tfrtool.views.tables import table

    return table(_TITLES, [_cells(row) for row in rows], screen_width() if is_terminal(1) else None)


@command(Takes.FOREIGN, topics="inputs")
@click.option("--count", is_flag=True, help="Read every file to count its records, instead of trusting stated counts.")
@format_options("Print the list as JSON.")
def ls(request: Request, count: bool) -> int:
    """List the data sets in a folder, with their splits and sizes.

    It searches each INPUT at any depth, by default the current folder, and prints a row for each split of a TensorFlow
    Datasets folder, each set of shards, and each other file. The first column can be given to any command as its input.
    Files such as Parquet and CSV are listed too, unless they only lie beside record files or images.

    Only one file of each set is opened. Record counts come from dataset_info.json, manifests and index files, and are
    shown as ? where there are none. A file that is not valid gets a warning. A missing path or bad metadata is an
    error, which does not stop the rest from being listed. A folder on a web server needs an index page.

    \b
    Example:
      tfrtool ls 'train-*' train.tfrecord --count
    """
    errors: list[Error] = []
    folders = request.data(sources.read(request.values["inputs"] or ["."], type="raw"))  # They may be of any formats.
    with request.running():
        rows = sources.ls(folders, count=count, on_error=errors.append)
    if not request.values["inputs"]:  # `./` is needed only where a name would look like an option.
        rows = [row._replace(input=re.sub(rf"^\.{re.escape(os.sep)}(?!-)", "", row.input)) for row in rows]
    if request.format == "json":
        report_json({"datasets": [row._asdict() for row in rows]})
    elif rows:
        report(_table(rows))
    elif not errors:
        request.reporter.note("found no record files")
    for error in errors:
        say("error", str(error))
    return 1 if errors else 0
