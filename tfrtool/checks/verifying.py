"""Runs `verify`: reads each data set once, and collects the results of all checks in a report."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from tfrtool.catalog.finding import Found
from tfrtool.catalog.wholeness import require_whole_files, resolve, wrong_totals
from tfrtool.checks import file_pass
from tfrtool.checks.check import Asked, Check
from tfrtool.checks.file_pass import Pass
from tfrtool.checks.file_sets import FileSet
from tfrtool.checks.parsing import Parsing
from tfrtool.checks.report import FileReport, Report, Result
from tfrtool.checks.table import checks_for
from tfrtool.engine.plan import Source
from tfrtool.engine.sources.files import Files
from tfrtool.engine.sources.named import file_source, source_for
from tfrtool.errors import Error
from tfrtool.job import Job, Options
from tfrtool.kernel.values import Payload
from tfrtool.run import cluster
from tfrtool.storage.inputs import Input, total_size

if TYPE_CHECKING:
    from tfrtool.checks.imported_files import ImportedFiles
    from tfrtool.engine.sources.imported import Imported

CheckFiles = Callable[[Mapping[int, Input], Job, Pass], Generator[FileReport]]
OnFile = Callable[[FileReport], None]


def _checked(inputs: Sequence[Input], job: Job, pass_: Pass, check_files: CheckFiles) -> closing[Generator[FileReport]]:
    numbered = dict(enumerate(inputs, len(job.paths)))
    job.paths.extend(item.path for item in inputs)
    return closing(check_files(numbered, job, pass_))


def _imported(source: Source, inputs: Sequence[Input], job: Job) -> ImportedFiles | None:
    """What reads a source's files, unless they are record files."""
    if isinstance(source, Files):
        return None
    from tfrtool.checks.imported_files import ImportedFiles
    from tfrtool.engine.sources.imported import Imported

    assert isinstance(source, Imported)
    return ImportedFiles(source, inputs, job)


def _add_file(report: Report, file: FileReport, checks: Sequence[Check]) -> None:
    """Add the next file, and move what its copies of the checks gathered to the originals."""
    report.add_file(file)
    for check, part in zip(checks, file.checks, strict=True):
        check.absorb(part)
    file.checks = []


def _read_own(files: FileSet, job: Job, pass_: Pass, check_files: CheckFiles, on_file: OnFile) -> Report:
    """Read the data set that is being checked, and return a report with the checks that are always made."""
    report = Report(pass_.skipped)
    report.files += files.missing_files()
    report.missing_shards = sum(gap.missing for gap in files.gaps)
    for file in report.files[:3]:  # Three are enough, since each message gives the total number missing.
        on_file(file)
    job.options.reporter.expect(total_size(files.inputs))
    with _checked(files.inputs, job, pass_, check_files) as checked:
        for item, file in zip(files.inputs, checked, strict=True):
            files.check_file(item, file)
            _add_file(report, file, pass_.checks)
            if not file.records and not file.problems:
                job.note(f"{file.path} is empty, which is valid")
            on_file(file)
    report.add(files.results(report))
    return report


def _read_other(found: Found, job: Job, pass_: Pass, check_files: CheckFiles) -> Report:
    """Read a data set to compare with. Damage is an error, since a comparison with a part would prove little."""
    report = Report()
    with _checked(found.inputs, job, pass_, check_files) as checked:
        for item, file in zip(found.inputs, checked, strict=True):
            if file.problems:
                raise Error(f"can't compare with {file.problems[0].text(file.path)}")
            if fault := item.count_fault(file.records):
                raise Error(f"can't compare with {item.path}: {fault}")
            item.records = file.records
            _add_file(report, file, pass_.checks)
    if faults := list(wrong_totals(found)):
        raise Error(f"can't compare with a part of a data set: {faults[0]}")
    return report


def _other_pass(checks: Sequence[Check], inputs: tuple[str, ...], job: Job, payload: Payload | None) -> Pass:
    """What to do with a data set to compare with, which may serve several checks. It need not suit TensorFlow."""
    others = [check.other for check in checks if check.other and check.other_inputs == inputs]
    if any(check.needs_features for check in others):
        others.insert(0, Parsing(Asked({}, job)))
    return Pass(others, payload, skipped=("tensorflow", "stale-index"))


def _without_records(results: Iterable[Result], report: Report) -> Iterator[Result]:
    """Fail the rows of a check that passed only because it had no record to look at."""
    if any(file.problems for file in report.files):
        why = "no record could be read and parsed, so none was checked"
    else:
        why = "there are no records to check; --expect-records 0 says that this is intended"
    changed = (row._replace(feature=None, value=None, ok=False, details=why) if row.ok else row for row in results)
    return iter(dict.fromkeys(changed))


def _file_checker(options: Options, job: Job) -> CheckFiles:
    if not cluster.is_asked(options):
        return file_pass.check_files
    from tfrtool.checks.on_ray import Cluster

    return Cluster(job).check_files


def verify(
    source: Files | Imported, options: Options, chosen: Mapping[str, Any], strict: bool, on_file: OnFile
) -> Report:
    """Make the checks that are always made, and those `chosen` by options of the table. `strict` fails on a warning.

    Damaged and unreadable files are reported, not raised. `on_file` gets each file's report, in order.
    """
    if source.payload in (Payload.EXAMPLE, Payload.SEQUENCE):
        chosen = {**chosen, "parse": True}
    with Job(options._replace(engine="local")) as job:
        asked, checks = checks_for(chosen, job)
        # The other data sets are found first, so that a wrong name fails before the long work.
        other_inputs = dict.fromkeys(check.other_inputs for check in checks if check.other_inputs)
        sources = {
            inputs: file_source(source_for(inputs, source.payload, job.options), "verify") for inputs in other_inputs
        }
        check_files = _file_checker(options, job)
        others = {inputs: resolve(own.paths, job.options, suffixes=own.suffixes) for inputs, own in sources.items()}
        for found in others.values():
            require_whole_files(found.inputs, "verify")
            job.options.reporter.expect(total_size(found.inputs))
        files = FileSet(source, job.options, options.partial)
        require_whole_files(files.inputs, "verify")
        imported = _imported(source, files.inputs, job)
        types = [asked.types] * len(files.inputs) if asked.types else []
        if not types and source.payload != Payload.RAW and any(check.wants_types for check in checks):
            types = [imported.types] * len(files.inputs) if imported else files.types(job)
        pass_ = Pass(checks, source.payload, chosen.get("skip_check", ()), types, imported)
        report = _read_own(files, job, pass_, check_files, on_file)
        if types and ("parse" in chosen or "images" in chosen):
            report.add(files.class_list_results(types))
        for inputs, found in others.items():
            other_pass = _other_pass(checks, inputs, job, source.payload)
            other_pass = other_pass._replace(imported=_imported(sources[inputs], found.inputs, job))
            report.others[inputs] = _read_other(found, job, other_pass, check_files)
        _conclude(report, checks, expects_records=chosen.get("expect_records") != 0, strict=strict)
        for warning in report.warnings:
            job.warn(warning)
    return report


def _conclude(report: Report, checks: Sequence[Check], expects_records: bool, strict: bool) -> None:
    lacks_records = expects_records and report.records == report.failures["parse", None]
    for check in checks:
        results = check.results(report)
        report.add(_without_records(results, report) if lacks_records and check.reads_records else results)
    if lacks_records and report.ok:
        report.warn("the data set has no records")
    if strict:
        report.add([Result.of_count("warnings", None, len(report.warnings), "; ".join(report.warnings))])


def health_of(source: Files | Imported, job: Job) -> Report:
    """Make only the checks that are always made, and allow shards to be missing."""
    files = FileSet(source, job.options, partial=True)
    require_whole_files(files.inputs, "report")
    return _read_own(
        files, job, Pass(imported=_imported(source, files.inputs, job)), file_pass.check_files, lambda file: None
    )
