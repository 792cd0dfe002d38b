"""Reads every file to its end, and lists what is wrong with each."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple

from tfrtool import kernel
from tfrtool.errors import FileError, Place
from tfrtool.job import Job
from tfrtool.kernel.values import Payload
from tfrtool.records import inputs
from tfrtool.records.chunk import Chunk
from tfrtool.records.damage import Damage
from tfrtool.records.inputs import Input
from tfrtool.records.lanes import lanes
from tfrtool.records.scanner import scan

MOST_PROBLEMS = 100


class Problem(NamedTuple):
    kind: str
    record: int | None
    offset: int | None
    message: str

    @classmethod
    def at(cls, place: Place, kind: str, message: str) -> Problem:
        return cls(kind, place.record, place.offset, message)


class Demands(NamedTuple):
    parse: bool = False
    payload: Payload | None = None
    compression: str | None = None


class FileReport:
    """`problems` holds the first MOST_PROBLEMS of `problem_count`. `records` counts the sound ones."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.compression: str | None = None
        self.records = self.problem_count = 0
        self.problems: list[Problem] = []

    def add(self, problem: Problem) -> None:
        self.problem_count += 1
        if len(self.problems) < MOST_PROBLEMS:
            self.problems.append(problem)

    def as_json(self) -> dict[str, object]:
        problems = [problem._asdict() for problem in self.problems]
        facts = {"path": self.path, "compression": self.compression, "records": self.records, "problems": problems}
        return facts | {"problem_count": self.problem_count}


def _check_payloads(chunk: Chunk, report: FileReport) -> None:
    types = bytes(kernel.classify(chunk.frames, chunk.payload)[0])
    wanted = {Payload.EXAMPLE: "an Example", Payload.SEQUENCE: "a SequenceExample"}
    message = f"the payload is not {wanted.get(chunk.payload, 'an Example or SequenceExample')}"
    row, total = -1, report.problem_count + types.count(Payload.RAW)
    while len(report.problems) < MOST_PROBLEMS and (row := types.find(Payload.RAW, row + 1)) >= 0:
        report.add(Problem.at(chunk.place(row), "bad-payload", message))
    report.problem_count = total


def _check(item: Input, number: int, job: Job, demands: Demands, report: FileReport) -> Generator[None]:
    """Yields after each chunk, which is when it can be stopped."""
    try:
        for event in scan(item, number, job, demands.payload):
            if isinstance(event, Damage):
                report.add(Problem.at(event.place, event.kind, event.message))
            else:
                report.records += len(event)
                if demands.parse:
                    _check_payloads(event, report)
            yield
    except FileError as error:
        report.add(Problem("unreadable", None, None, str(error)))
    report.compression = item.compression
    # TensorFlow reads a file of no bytes under any compression.
    if demands.compression and item.bytes_read and item.compression != demands.compression:
        message = f"its compression is {item.compression}, not {demands.compression}"
        report.add(Problem("wrong-compression", None, None, message))


def verify(patterns: Sequence[str], job: Job, demands: Demands) -> Generator[FileReport]:
    found = inputs.expand(patterns)
    for doubt in (*inputs.doublings(found), *inputs.shortfalls(found)):
        job.warn(doubt)
    job.paths.extend(item.path for item in found)
    job.options.reporter.expect(inputs.total_size(found))
    reports = [FileReport(item.path) for item in found]
    with closing(lanes(found, lambda i: _check(found[i], i, job, demands, reports[i]), job, 1 << 20)) as files:
        for report, (_, steps) in zip(reports, files, strict=True):
            for _ in steps:
                pass
            if not report.records and not report.problems:
                job.note(f"{report.path} is empty, which is valid")
            yield report
