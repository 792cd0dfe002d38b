"""Reads every file to its end, and lists what is wrong with each and with the set."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from tfrtool.checks.payloads import Findings, PayloadChecks
from tfrtool.checks.report import MOST_PROBLEMS, FileReport, Problem, Report
from tfrtool.errors import FileError
from tfrtool.job import Job
from tfrtool.kernel.values import Payload
from tfrtool.records import inputs
from tfrtool.records.chunk import Chunk
from tfrtool.records.damage import Damage
from tfrtool.records.inputs import Input
from tfrtool.records.names import Shard
from tfrtool.records.read_ahead import prefetch_files
from tfrtool.records.scanner import scan
from tfrtool.wording import counted

_SEVERAL_MEMBERS = {
    "gzip": "has {} gzip members, and TensorFlow can lose the tail of such a file",
    "zlib": "is {} zlib streams joined, of which TensorFlow reads only the first",
}


class VerifyOptions(NamedTuple):
    payloads: PayloadChecks = PayloadChecks()
    payload: Payload | None = None
    compression: str | None = None
    partial: bool = False
    min_records: int | None = None
    exact_records: int | None = None


def _must_drain(event: Chunk | Damage) -> bool:
    return isinstance(event, Chunk) and event.must_drain()


def _check(item: Input, number: int, job: Job, verify_options: VerifyOptions, report: FileReport) -> Generator[None]:
    """Yields after each chunk, which is when it can be stopped."""

    def examine(event: Chunk | Damage) -> Findings | Damage:
        return event if isinstance(event, Damage) else verify_options.payloads(event)

    events = scan(item, number, job, verify_options.payload)
    try:
        for found in (
            job.threads.map(examine, events, _must_drain) if any(verify_options.payloads) else map(examine, events)
        ):
            if isinstance(found, Damage):
                report.add(Problem.at(found.location, found.kind, found.message, cause=found.cause))
            else:
                found.add_to(report)
            yield
    except FileError as error:
        report.add(Problem("unreadable", str(error)))
    report.compression = item.compression
    # TensorFlow reads a file of no bytes under any compression.
    if verify_options.compression and item.bytes_read and item.compression != verify_options.compression:
        report.add(
            Problem("wrong-compression", f"its compression is {item.compression}, not {verify_options.compression}")
        )
    if item.members > 1 and not report.problems:
        message = _SEVERAL_MEMBERS[item.compression or ""].format(item.members)
        report.warnings["members"] = f"{item.path} {message}; `tfrtool compress` rewrites it as one"


def check_files(found: Mapping[int, Input], job: Job, verify_options: VerifyOptions) -> Generator[FileReport]:
    """The inputs go by their numbers among the job's paths."""
    numbers, files = list(found), [FileReport(item.path) for item in found.values()]

    def read(at: int) -> Generator[None]:
        return _check(found[numbers[at]], numbers[at], job, verify_options, files[at])

    with closing(prefetch_files(list(found.values()), read, job, 1 << 20)) as checks:
        for file, (_, steps) in zip(files, checks, strict=True):
            for _ in steps:
                pass
            yield file


def _missing_shards(present: Sequence[Input]) -> list[FileReport]:
    reports = []
    for first, count, shards in inputs.gaps(present):
        for shard in islice(shards, MOST_PROBLEMS):
            reports.append(FileReport(str(shard)))
            message = f"the set lacks this shard ({count:,} of {first.total:,} missing); --partial allows that"
            reports[-1].add(Problem("missing-shard", message))
    return reports


def _mixed_compression(files: Sequence[FileReport]) -> list[str]:
    examples = {file.compression: file.path for file in reversed(files) if file.records}
    shown = ", ".join(f"{path} is {compression}" for compression, path in sorted(examples.items(), key=str))
    return [f"the files' compression is mixed, and a TensorFlow dataset takes one: {shown}"] * (len(examples) > 1)


def verify(
    patterns: Sequence[str],
    job: Job,
    verify_options: VerifyOptions,
    report: Report,
    on_file: Callable[[FileReport], None],
    check: Callable[..., Generator[FileReport]] = check_files,
) -> None:
    def warn(*messages: str) -> None:
        report.warnings += messages
        for message in messages:
            job.warn(message)

    def finish(file: FileReport) -> None:
        report.files.append(file)
        warn(*file.warnings.values())
        if not file.records and not file.problems:
            job.note(f"{file.path} is empty, which is valid")
        on_file(file)

    found = inputs.expand(patterns)
    # A shard that is named but not there, as by `train@8`, is a gap in its set like any other.
    present = [item for item in found if item.exists]
    gaps = {first for first, _, _ in inputs.gaps(present)}
    found = [item for item in found if item.exists or Shard.set_of(item.path) not in gaps]
    warn(*inputs.duplicate_input_warnings(found))
    if not verify_options.partial:
        warn(*inputs.missing_shard_warnings([item for item in found if Shard.set_of(item.path) not in gaps]))
        missing = _missing_shards(present)
        report.files += missing
        report.missing_shards = sum(count for _, count, _ in inputs.gaps(present))
        for file in missing[:3]:  # Each says how many there are.
            on_file(file)
    job.paths.extend(item.path for item in found)
    job.options.reporter.expect(inputs.total_size(found))
    with closing(check(dict(enumerate(found)), job, verify_options)) as files:
        for file in files:
            finish(file)
    warn(*_mixed_compression(report.files))
    if verify_options.payloads.images and report.records and not report.images:
        warn("--images found no image to check")
    records = counted(report.records, "sound record")
    if report.records < (verify_options.min_records or 0):
        report.problems.append(Problem("record-count", f"{records}, fewer than {verify_options.min_records:,}"))
    if verify_options.exact_records not in (None, report.records):
        report.problems.append(Problem("record-count", f"{records}, not {verify_options.exact_records:,}"))
