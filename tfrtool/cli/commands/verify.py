from contextlib import suppress

import click

from tfrtool.checks import verify as checks
from tfrtool.checks.payloads import PayloadChecks
from tfrtool.checks.report import FileReport, Report
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import COUNT, REPORT_PATH, choice
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report_json, report_prose
from tfrtool.engine import cluster
from tfrtool.engine.outputs.output import COMPRESSIONS
from tfrtool.errors import UsageError
from tfrtool.job import Job
from tfrtool.sources import PAYLOADS


def _payload_checks(
    request: Request, parse: bool, schema_path: str | None, allow_extra: bool, images: bool
) -> PayloadChecks:
    schema = None
    if schema_path is not None:
        from tfrtool.features.schema.file import read

        if (schema := read(schema_path)).unchecked:
            request.reporter.note(f"these constraints of {schema_path} are not checked: {', '.join(schema.unchecked)}")
    elif allow_extra:
        raise UsageError("--allow-extra needs --schema")
    if images:
        from tfrtool.checks.images import pillow

        pillow()
    return PayloadChecks(parse or request.values["type"] in ("example", "sequence"), schema, allow_extra, images)


@command(Takes.CLUSTER)
@click.option("--parse", is_flag=True, help="Check that each payload is an Example or SequenceExample.")
@click.option("--schema", type=click.Path(), help="Check features against this file from `schema`, or a schema.pbtxt.")
@click.option("--allow-extra", is_flag=True, help="Allow features that are not in the schema.")
@click.option("--images", is_flag=True, help="Decode every image, and check its stated format, size and boxes.")
@click.option(
    "--expect-compression",
    type=choice(*COMPRESSIONS),
    metavar="NAME",
    help="Fail unless it is this: none, gzip or zlib.",
)
@click.option("--expect-records", type=COUNT, help="Fail unless the set has exactly N records.")
@click.option("--min-records", type=COUNT, help="Fail unless the set has N records or more.")
@click.option("--partial", is_flag=True, help="Allow shards to be missing from a set.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--json", "as_json", is_flag=True, help="Give every file and problem as JSON.")
@click.option("--junit", type=REPORT_PATH, help="Also write a JUnit XML report.")
def verify(
    request: Request,
    parse: bool,
    schema: str | None,
    allow_extra: bool,
    images: bool,
    expect_compression: str | None,
    expect_records: int | None,
    min_records: int | None,
    partial: bool,
    strict: bool,
    as_json: bool,
    junit: str | None,
) -> int:
    """Check files, say why any is broken, and exit with 1 if so.

    It checks both CRCs of every record and a compressed stream's own check, and lists all the damage in each file.
    It warns of what is valid but TensorFlow would misread.

    \b
    Example:
      tfrtool verify 'train-*' --parse --min-records 100 --junit verify.xml
    """
    payloads = _payload_checks(request, parse, schema, allow_extra, images)
    verify_options = checks.VerifyOptions(
        payloads, PAYLOADS.get(request.values["type"]), expect_compression, partial, min_records, expect_records
    )
    found = Report(strict)

    def show(file: FileReport) -> None:
        if file.problems and not as_json:
            with suppress(BrokenPipeError):  # The exit code is still wanted.
                request.reporter.aside(report_prose, "\n".join(file.lines()))

    options, check = request.data().plan.options, checks.check_files
    if cluster.is_asked(options):
        from tfrtool.engine.cluster.driver import check_files as check
    with request.reporter.watch(prints_data=False), Job(options._replace(engine="local")) as job:
        checks.verify(request.inputs, job, verify_options, found, show, check)
    with suppress(BrokenPipeError):
        if junit is not None:
            request.save(junit, found.as_junit())
        if as_json:
            report_json(found.as_json())
        else:
            report_prose("\n".join([*found.set_lines(), found.summary()]))
    return int(not found.ok)
