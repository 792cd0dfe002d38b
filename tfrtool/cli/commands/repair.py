import json
from functools import partial

import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report, report_prose, say
from tfrtool.engine.actions import repairing
from tfrtool.engine.sources.files import Files
from tfrtool.errors import UsageError
from tfrtool.records.damage import Damage
from tfrtool.records.staging import is_direct
from tfrtool.wording import counted, one_line


@command(Takes.OUTPUT | Takes.SHARDS)
@click.option("--fix-bits", is_flag=True, help="Correct a single flipped bit, where a record's CRC points at one.")
@click.option("--json", "as_json", is_flag=True, help="Give the counts and the lost ranges as JSON.")
def repair(request: Request, fix_bits: bool, as_json: bool) -> None:
    """Copy every sound record out of damaged files.

    It finds the next frame after damage, takes what it can from a broken GZIP or ZLIB stream, and lists each lost
    range. An input is never changed. It streams.

    \b
    Example:
      tfrtool repair train.tfrecord --fix-bits -o repaired.tfrecord
    """
    if request.output is None:
        raise UsageError("repair needs somewhere to write, as in -o repaired.tfrecord or -o repaired/")
    is_stream = is_direct(request.output) and request.output != "/dev/null"
    lost = []

    def tell(text: str) -> None:
        request.reporter.aside(partial(say, "note") if is_stream else report if as_json else report_prose, text)

    def on_loss(damage: Damage) -> None:
        location = damage.location
        lost.append({"path": location.path, "offset": location.offset, "bytes": damage.size, "cause": damage.cause})
        if not as_json:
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
