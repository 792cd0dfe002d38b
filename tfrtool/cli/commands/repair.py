import json
from functools import partial

import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report, report_prose, say
from tfrtool.engine.actions import repairing
from tfrtool.engine.outputs.format import check_name
from tfrtool.engine.sources.files import Files
from tfrtool.errors import UsageError
from tfrtool.records.damage import Damage
from tfrtool.records.staging import is_direct
from tfrtool.wording import counted, one_line


@command(Takes.OUTPUT | Takes.SHARDS, shared_in_help="--output", topics="inputs outputs")
@click.option(
    "--fix-bits",
    is_flag=True,
    help="Correct a record if flipping a single bit makes its checksum match. Heavier damage can look like one "
    "flipped bit, so a correction can be wrong, especially in a large record.",
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print the numbers of kept and corrected records, and the lost ranges, as JSON.",
)
def repair(request: Request, fix_bits: bool, as_json: bool) -> None:
    """Copy the intact records out of damaged files.

    After a damaged part, it searches for the next valid record and continues there. From a broken GZIP or ZLIB file, it
    recovers what still decompresses. It lists each range of bytes that was lost. If a file was copied as text, so
    that each LF became CRLF, it undoes that.

    -o is required, and the inputs are never changed. Memory use grows with the largest record, not with the size of the
    input.

    \b
    Example:
      tfrtool repair train.tfrecord --fix-bits -o repaired.tfrecord
    """
    if request.output is None:
        raise UsageError("repair needs somewhere to write, as in -o repaired.tfrecord or -o repaired/")
    check_name(request.output, "TFRecord")
    is_stream = is_direct(request.output) and request.output != "/dev/null"
    lost: list[dict[str, object]] = []

    def tell(text: str) -> None:
        if is_stream:  # The records may be going to standard output, so the report must not.
            request.reporter.aside(partial(say, "note"), text)
        else:
            request.reporter.aside(report if as_json else report_prose, text)

    def on_loss(damage: Damage) -> None:
        location = damage.location
        lost.append({"path": location.path, "offset": location.offset, "bytes": damage.size, "cause": damage.cause})
        if location.offset is None:  # ArrayRecord tells which records are lost, but not where they lie.
            lost[-1] |= {"bytes": None, "record": location.record, "records": damage.records}
            if not as_json:
                tell(one_line(f"{location}: lost: {damage.message.partition('; ')[0]}"))
        elif not as_json:
            amount = counted(damage.size, "byte") if damage.kind != "bad-compression" else "an unknown amount"
            what = damage.message.partition("; ")[0]
            tell(f"{one_line(location.path)}: lost {amount} at byte {location.offset}: {damage.cause}: {what}")

    options = request.data().plan.options._replace(fix_bits=fix_bits)
    with request.reporter.watch(prints_data=is_stream):
        kept, corrected = repairing.repair(Files(request.inputs), request.output_at(request.output), options, on_loss)
    if not fix_bits and any(loss["cause"] == "bit-flip" for loss in lost):
        request.reporter.note("--fix-bits would correct the records with one flipped bit")
    if as_json:
        tell(json.dumps({"kept": kept, "corrected": corrected, "lost": lost}))
    else:
        mended = f", {corrected:,} of them corrected" if corrected else ""
        tell(f"kept {counted(kept, 'record')}{mended}; lost {counted(len(lost), 'range')}")
