import json
from functools import partial
from typing import Any

import click

from tfrtool.api import checking
from tfrtool.checks.table import RecordOptions
from tfrtool.cli.check_options import as_keywords, check_options
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import format_options
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report, report_prose, say
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.errors import UsageError
from tfrtool.storage.devices import is_null
from tfrtool.storage.staging import is_direct
from tfrtool.wording import counted, one_line


@command(Takes.OUTPUT | Takes.SHARDS, shared_in_help="--output", topics="inputs outputs")
@click.option(
    "--fix-bits",
    is_flag=True,
    help="Correct a record if flipping a single bit makes its checksum match. Heavier damage can look like one "
    "flipped bit, so a correction can be wrong, especially in a large record.",
)
@check_options(RecordOptions)
@click.option(
    "--rejects",
    type=click.Path(),
    help="Write the records that fail a check to this file, or with DIR/ to one file for each input.",
)
@format_options("Print the numbers of kept, corrected and rejected records, and the lost ranges, as JSON.")
def repair(request: Request, fix_bits: bool, rejects: str | None, **checks: Any) -> None:
    """Copy the good records out of damaged or invalid data.

    After a damaged part, it searches for the next valid record and continues there. From a broken GZIP or ZLIB file, it
    recovers what still decompresses. It lists each range of bytes that was lost. If a file was copied as text, so
    that each LF became CRLF, it undoes that.

    With the checks of `verify`, such as --schema or --assert, it keeps only the records that pass, and writes the
    others to --rejects. That also works on other formats, such as Parquet, but damage in those is an error.

    -o is required, and the inputs are never changed. Memory use grows with the largest record, not with the size of the
    input.

    \b
    Examples:
      tfrtool repair train.tfrecord --fix-bits -o repaired.tfrecord
      tfrtool repair train.tfrecord --assert 'score > 0' -o good --rejects bad
    """
    if request.output is None:
        raise UsageError("repair needs somewhere to write, as in -o repaired.tfrecord or -o repaired/")
    as_json = request.format == "json"
    is_stream = any(path and is_direct(path) and not is_null(path) for path in (request.output, rejects))

    def tell(text: str) -> None:
        if is_stream:  # The records may be going to standard output, so the report must not.
            request.reporter.aside(partial(say, "note"), text)
        else:
            request.reporter.aside(report if as_json else report_prose, text)

    def on_loss(damage: Damage) -> None:
        if as_json:
            return
        location, what = damage.location, damage.message.partition("; ")[0]
        if location.offset is None:  # ArrayRecord tells which records are lost, but not where they lie.
            tell(one_line(f"{location}: lost: {what}"))
        else:
            amount = counted(damage.size, "byte") if damage.kind != "bad-compression" else "an unknown amount"
            tell(f"{one_line(location.path)}: lost {amount} at byte {location.offset}: {damage.cause}: {what}")

    options = request.output_options | as_keywords(checks)
    with request.reporter.watch(prints_data=is_stream):
        done = checking.repair(
            request.data(), request.output, rejects=rejects, fix_bits=fix_bits, on_loss=on_loss, **options
        )
    if not fix_bits and any(loss["cause"] == "bit-flip" for loss in done.lost):
        request.reporter.note("--fix-bits would correct the records with one flipped bit")
    rejected = sum(done.rejected.values())
    if as_json:
        facts = {"kept": done.kept, "corrected": done.corrected, "lost": done.lost}
        tell(json.dumps(facts | ({"rejected": rejected, "rejected_by": done.rejected} if rejects else {})))
        return
    for reason, count in done.rejected.items():
        tell(one_line(f"{counted(count, 'record')} failed: {reason}"))
    mended = f", {done.corrected:,} of them corrected" if done.corrected else ""
    set_aside = f"; rejected {rejected:,}" if rejects else ""
    tell(f"kept {counted(done.kept, 'record')}{mended}{set_aside}; lost {counted(len(done.lost), 'range')}")
