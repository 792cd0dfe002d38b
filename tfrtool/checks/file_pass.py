"""Reads files to their end for `verify`, past any damage, and shows their records to the checks."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, cast

from tfrtool.checks.advice import further_check
from tfrtool.checks.check import Check
from tfrtool.checks.chunk_report import ChunkReport
from tfrtool.checks.examining import examine
from tfrtool.checks.index_files import IndexCheck, index_checks
from tfrtool.checks.report import INTACT, FileReport, Problem
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.read_ahead import prefetch_files
from tfrtool.chunks.rechunk import rechunk
from tfrtool.containers import TFRECORD, scan
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.containers.tfrecord.diagnosis import without_repair_advice
from tfrtool.errors import FileError, NetworkError
from tfrtool.job import Job
from tfrtool.kernel.values import Payload
from tfrtool.storage.inputs import Input
from tfrtool.types.feature_type import NO_TYPES, Types

if TYPE_CHECKING:
    from tfrtool.checks.imported_files import ImportedFiles

_SEVERAL_MEMBERS = {
    "gzip": "it has {} gzip members, and TensorFlow can lose the tail of such a file",
    "zlib": "it consists of {} zlib streams, of which TensorFlow reads only the first",
}
_FILES_SEEN = 8  # The closing note describes the first records, which are looked for in this many files.


class Pass(NamedTuple):
    """What to do with each file. `payload` is the type of record to expect, and `skipped` names checks to leave out.

    `types` has the types of each file, if any check wants them. `imported` reads files of another format.
    """

    checks: Sequence[Check] = ()
    payload: Payload | None = None
    skipped: Sequence[str] = ()
    types: Sequence[Types] = ()
    imported: ImportedFiles | None = None


def _must_drain(event: Chunk | Damage) -> bool:
    return isinstance(event, Chunk) and event.must_drain()


def _in_even_pieces(events: Iterable[Chunk | Damage], job: Job) -> Iterator[Chunk | Damage]:
    """Cut the records between damaged ranges into the pieces that `stats` uses, which don't depend on the threads."""
    from tfrtool.statistics.features import PIECE_BYTES

    for is_chunk, run in groupby(events, lambda event: isinstance(event, Chunk)):
        if is_chunk:
            yield from rechunk(cast(Iterable[Chunk], run), PIECE_BYTES, threads=job.threads)
        else:
            yield from run


class _FilePass:
    """Checks one file, whose position in `job.paths` is `number`, and fills in `report`."""

    def __init__(self, item: Input, number: int, job: Job, pass_: Pass, report: FileReport) -> None:
        self._item, self._number, self._job, self._pass, self._report = item, number, job, pass_, report
        types = pass_.types[number] if pass_.types else NO_TYPES
        report.checks = [check.for_file(job, types) for check in pass_.checks]
        self._readers = [check for check in report.checks if check.reads_records]
        self._indexes: list[IndexCheck] = []
        self._read_error: FileError | None = None

    def steps(self) -> Generator[None]:
        """Do the work. This yields after each chunk, so that the caller can stop it."""
        events, report = self._events(), self._report
        if any(check.decodes_all for check in self._readers):
            events = _in_even_pieces(events, self._job)
        threads = self._job.threads
        for found in threads.map(self._examine, events, _must_drain) if self._readers else map(self._examine, events):
            if isinstance(found, Damage):
                report.add(Problem.at(found.location, found.kind, found.message, cause=found.cause), INTACT)
            else:
                found.add_to(report)
            yield
        self._finish()

    def _events(self) -> Iterator[Chunk | Damage]:
        """An error in reading is the file's problem. One in checking, such as a full temporary folder, is not."""
        try:
            if self._pass.imported:
                yield from self._pass.imported.scan(self._item, self._number)
                return
            if "stale-index" not in self._pass.skipped:
                self._indexes = index_checks(self._item)
            tally = None if self._readers or self._indexes else self._tally
            with closing(scan(self._item, self._number, self._job, self._pass.payload, tally)) as events:
                for event in events:
                    if isinstance(event, Chunk):
                        for index in self._indexes:
                            index.add(event)
                    yield event
                    if isinstance(event, Damage) and event.cause == "archive":
                        return  # It has to be unpacked.
        except FileError as error:
            self._read_error = error

    def _tally(self, records: int) -> None:
        self._report.records += records

    def _examine(self, event: Chunk | Damage) -> ChunkReport | Damage:
        if isinstance(event, Damage):
            return event
        if not (self._readers or self._report.further_check or self._pass.imported) and self._number < _FILES_SEEN:
            self._report.further_check = further_check(event)
        examined = examine(event, self._readers, removes_failed=False)
        report = ChunkReport(len(event), examined.kinds, examined.summaries())
        for check, chunk, findings in examined.steps:
            report.add(check.name, chunk, findings.failures)
        return report

    def _finish(self) -> None:
        item, report = self._item, self._report
        if self._read_error:
            report.add(Problem("unreadable", str(self._read_error)), INTACT)
            report.had_network_fault = isinstance(self._read_error, NetworkError)
        if not report.records:
            report.problems = [old._replace(message=without_repair_advice(old.message)) for old in report.problems]
        report.compression, report.container, report.has_bytes = item.compression, item.container, item.bytes_read > 0
        for check in report.checks:
            check.close(report)
        if report.failures[INTACT, None] or self._pass.imported:
            return
        if item.members > 1 and "tensorflow" not in self._pass.skipped:
            message = _SEVERAL_MEMBERS[item.compression or ""].format(item.members)
            report.add(Problem("tensorflow", f"{message}; `tfrtool compress` rewrites it as one"))
        if item.container == TFRECORD.name:
            report.has_index = bool(self._indexes)
            for index in self._indexes:
                index.conclude(report)


def check_files(found: Mapping[int, Input], job: Job, pass_: Pass) -> Generator[FileReport]:
    """Check input files in parallel, and yield a report for each, in order.

    `found` holds the files to check, each under its position in `job.paths`.
    """
    numbers, files = list(found), [FileReport(item.path) for item in found.values()]

    def read(at: int) -> Generator[None]:
        return _FilePass(found[numbers[at]], numbers[at], job, pass_, files[at]).steps()

    if pass_.imported:  # An importer reads one file at a time.
        for at, file in enumerate(files):
            deque(read(at), maxlen=0)
            yield file
        return
    with closing(prefetch_files(list(found.values()), read, job, 1 << 20)) as passes:
        for file, (_, steps) in zip(files, passes, strict=True):
            for _ in steps:
                pass
            yield file
