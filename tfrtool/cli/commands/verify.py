from contextlib import closing

import click

from tfrtool.checks import verify as checks
from tfrtool.cli.command import Request, Takes, command
from tfrtool.cli.options import choice
from tfrtool.cli.terminal import report, report_json
from tfrtool.engine.output import COMPRESSIONS
from tfrtool.errors import Place
from tfrtool.job import Job
from tfrtool.sources import PAYLOADS
from tfrtool.wording import counted, one_line


def _lines(file: checks.FileReport) -> str:
    path, more = one_line(file.path), file.problem_count - len(file.problems)
    lines = [
        f"{path if p.record is None else Place(path, p.record, p.offset)}: {p.kind}: {p.message}" for p in file.problems
    ]
    return "\n".join(lines + [f"{path}: and {counted(more, 'more problem')}"] * bool(more))


@command(Takes.NOTHING)
@click.option("--parse", is_flag=True, help="Also check that each payload is an Example or SequenceExample.")
@click.option("--expect-compression", type=choice(*COMPRESSIONS), help="Fail a file that has another.")
@click.option("--json", "as_json", is_flag=True, help="Give every file and problem as JSON.")
def verify(request: Request, parse: bool, expect_compression: str | None, as_json: bool) -> int:
    """Check files for damage, and exit with 1 if any is bad.

    It checks both CRCs of every record, and a compressed stream's own check, and goes on after a bad file.

    \b
    Example:
      tfrtool verify 'train-*' --parse --expect-compression none
    """
    payload = PAYLOADS.get(request.values["type"])
    demands = checks.Demands(parse or request.values["type"] in ("example", "sequence"), payload, expect_compression)
    files, is_whole = [], False
    try:
        with (
            request.reporter.watch(prints_data=False),
            Job(request.data().plan.options) as job,
            closing(checks.verify(request.inputs, job, demands)) as reports,
        ):
            for file in reports:
                files.append(file)
                if file.problems and not as_json:
                    request.reporter.aside(report, _lines(file))
        is_whole, bad, records = True, sum(bool(f.problems) for f in files), sum(f.records for f in files)
        if as_json:
            report_json({"ok": not bad, "records": records, "files": [file.as_json() for file in files]})
        elif bad:
            report(f"failed: {bad:,} of {counted(len(files), 'file')} bad, {counted(records, 'sound record')}")
        else:
            report(f"ok: {counted(records, 'record')} in {counted(len(files), 'file')}")
    except BrokenPipeError:
        pass
    return int(not is_whole or any(file.problems for file in files))
