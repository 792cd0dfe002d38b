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
from tfrtool.engine.outputs.format import check_name
from tfrtool.engine.outputs.output import COMPRESSIONS
from tfrtool.errors import UsageError
from tfrtool.features.types import NO_TYPES
from tfrtool.job import Job
from tfrtool.sources import PAYLOADS


def _payload_checks(
    request: Request, parse: bool, schema_path: str | None, allow_extra: bool, images: bool
) -> PayloadChecks:
    """Return the checks that the options ask for on each record's content. --images fails here if Pillow is missing."""
    schema, types = None, NO_TYPES
    if schema_path is not None:
        from tfrtool.features.schema import Schema
        from tfrtool.features.sidecars import schema_or_types_in

        found = schema_or_types_in(schema_path, request.reporter.note)
        schema, types = (found, found.stated_types()) if isinstance(found, Schema) else (None, found)
        if schema and schema.unchecked:
            request.reporter.note(f"these constraints of {schema_path} are not checked: {', '.join(schema.unchecked)}")
    elif allow_extra:
        raise UsageError("--allow-extra needs --schema")
    if images:
        from tfrtool.checks.images import pillow

        pillow()
    parse = parse or request.values["type"] in ("example", "sequence")
    return PayloadChecks(parse, schema, allow_extra, images, types)


@command(Takes.CLUSTER, shared_in_help="--jobs", topics="inputs schema")
@click.option(
    "--parse",
    is_flag=True,
    help="Also check that every record parses as an Example or SequenceExample, and that its values fit the types "
    "stated beside the data, if any.",
)
@click.option(
    "--schema",
    type=click.Path(),
    help="Also check every record's features against this schema: a JSON file from `tfrtool schema`, a "
    "TensorFlow Metadata schema.pbtxt, or any other file that states types.",
)
@click.option("--allow-extra", is_flag=True, help="With --schema, accept features that the schema does not list.")
@click.option(
    "--images",
    is_flag=True,
    help="Also decode every image, compare it with the format, width and height that its record states, and check "
    "its bounding boxes.",
)
@click.option(
    "--expect-compression",
    type=choice(*COMPRESSIONS),
    metavar="NAME",
    help="Fail unless every file has this compression: none, gzip or zlib.",
)
@click.option("--expect-records", type=COUNT, help="Fail unless the inputs have exactly N records in total.")
@click.option("--min-records", type=COUNT, help="Fail unless the inputs have at least N records in total.")
@click.option(
    "--partial",
    is_flag=True,
    help="Don't fail if the inputs are only some of a numbered set of files (shards), such as "
    "train-00000-of-00008 and its siblings.",
)
@click.option("--strict", is_flag=True, help="Treat warnings as failures.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, with each file and its problems.")
@click.option(
    "--junit", type=REPORT_PATH, help="Also write the result to this file as JUnit XML, which CI systems can display."
)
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
    """Check files for damage, and explain any that is found.

    It checks the checksums (CRCs) of every record and of each compressed file, and lists the problems with their likely
    causes. It also warns about files that are valid but that TensorFlow would misread. The options add further checks.

    The exit code is 0 if all checks pass, and 1 if any fails.

    \b
    Example:
      tfrtool verify 'train-*' --parse --min-records 100 --junit verify.xml
    """
    check_name(junit, "XML", can_compress=False)
    payloads = _payload_checks(request, parse, schema, allow_extra, images)
    verify_options = checks.VerifyOptions(
        payloads, PAYLOADS.get(request.values["type"]), expect_compression, partial, min_records, expect_records
    )
    found = Report(strict)

    def show(file: FileReport) -> None:
        if file.problems and not as_json:
            with suppress(BrokenPipeError):  # Keep checking, so that the exit code is right.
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
