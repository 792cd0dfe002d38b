"""The checks that `verify` always makes on its files together: whole sets of shards, metadata and one compression."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from tfrtool.catalog.finding import Found
from tfrtool.catalog.wholeness import metadata_faults, wrong_totals
from tfrtool.checks.report import INTACT, MAX_PROBLEMS, FileReport, Problem, Report, Result, skipping_advice
from tfrtool.errors import Error
from tfrtool.job import Job, Options
from tfrtool.storage import shard_sets
from tfrtool.storage.inputs import Input
from tfrtool.storage.names import Shard
from tfrtool.types.feature_type import Types
from tfrtool.wording import counted

if TYPE_CHECKING:
    from tfrtool.engine.sources.files import Files
    from tfrtool.engine.sources.imported import Imported


def _mixed_compression(files: Iterable[FileReport]) -> str | None:
    """Say so if the files that have records differ in their compression."""
    examples: dict[str | None, str] = {}
    for file in files:
        if file.records:
            examples.setdefault(file.compression, file.path)
    if len(examples) < 2:
        return None
    shown = ", ".join(f"{path} is {compression}" for compression, path in sorted(examples.items(), key=str))
    return f"the files' compression is mixed, and a TFRecordDataset can read only one type: {shown}"


def _compression_results(report: Report) -> Iterator[Result]:
    """Fail if the shards of one set differ in their compression. Other files need not be read together."""
    sets: dict[Shard, list[FileReport]] = {}
    for file in report.files:
        if first := Shard.set_of(file.path):
            sets.setdefault(first, []).append(file)
    if message := next(filter(None, map(_mixed_compression, sets.values())), None):
        yield Result.of_count("tensorflow", None, 1, message + skipping_advice("tensorflow"))
    elif message := _mixed_compression(report.files):
        report.warn(message)


class FileSet:
    """The files that a source reads. What other commands refuse about them is reported here, and not raised.

    Call `check_file` on each of `inputs` once it has been read, and then `results`. `partial` allows missing shards.
    """

    def __init__(self, source: Files | Imported, options: Options, partial: bool) -> None:
        found = self._found = Found(source.paths, options, source.suffixes)
        self._is_foreign = source.is_foreign
        if found.nothing_found and not (found.stated or found.bad_metadata):
            raise found.nothing_found
        # A file that metadata or a pattern such as `train@8` lists, and that doesn't exist, is missing, not unreadable.
        present = shard_sets.without_missing(found.inputs)
        self.inputs = [item for item in present if not (item.is_missing and item.stated_in) or item.is_named_alone]
        self.gaps = [] if partial else shard_sets.gaps(found.inputs)
        self._partial = partial
        self._bad_sidecars: list[str] = []

    def missing_files(self) -> Iterator[FileReport]:
        """Yield a failed report for each shard that is missing from a set, up to `MAX_PROBLEMS` for each set."""
        for gap in self.gaps:
            how_many = f"{gap.missing:,} of {gap.first.total:,} missing"
            for shard in islice(gap.shards(), MAX_PROBLEMS):
                file = FileReport(str(shard))
                file.add(Problem("missing-shard", f"the set lacks this shard ({how_many}); --partial allows that"))
                yield file

    def types(self, job: Job) -> list[Types]:
        """Return the types stated beside each file. A broken sidecar gives none, and fails the check on metadata."""
        from tfrtool.types.sidecars import Sidecars

        sidecars = Sidecars(job.note)
        found: list[Types] = []
        for item in self.inputs:
            try:
                found.append(sidecars.types_of(item))
            except Error as error:
                found.append({})
                self._bad_sidecars.append(str(error))
        return found

    def class_list_results(self, types: Sequence[Types]) -> Iterator[Result]:
        """Fail if the files' `types` list different classes for one feature."""
        from tfrtool.types.sidecars import require_same_classes

        try:
            require_same_classes((item.path, own) for item, own in zip(self.inputs, types, strict=True))
        except Error as error:
            yield Result.of_count("class-names", None, 1, str(error))

    def check_file(self, item: Input, report: FileReport) -> None:
        """Compare a file with what its `dataset_info.json` or manifest states."""
        item.records = report.records
        if not (stated := self._found.set_of.get(item)):
            return
        if item.count_fault(report.records) and report.container:
            has = f"{report.records:,} sound ones" if report.problems else f"{report.records:,}"
            states = counted(item.stated_records or 0, "record")
            report.add(Problem("metadata", f"{stated.subject} states {states} for this file, but it has {has}"))
        if stated.container and item.size and report.container not in (None, stated.container):
            message = f"{stated.subject} states {stated.container}, but this is {report.container}"
            report.add(Problem("metadata", message))
        elif stated.container and report.records and report.compression != "none":
            message = f"{stated.subject} lists this file, but TFDS can't read it with {report.compression}"
            report.add(Problem("metadata", message))

    def results(self, report: Report) -> Iterator[Result]:
        found = self._found
        yield report.count(INTACT)
        if self.gaps or (not self._partial and any(Shard.set_of(item.path) for item in self.inputs)):
            yield Result.of_count("missing-shard", None, report.missing_shards)
        yield from (Result.of_count("doubled", None, 1, message) for message in shard_sets.doubles(self.inputs))
        faults = [*dict.fromkeys(self._bad_sidecars), *map(str, found.bad_metadata)]
        faults += [*metadata_faults(found, self._partial and bool(self.inputs)), *wrong_totals(found)]
        if report.failures["metadata", None] or (found.stated and not faults):
            yield report.count("metadata")
        yield from (Result.of_count("metadata", None, 1, message) for message in faults)
        if any(file.has_index for file in report.files):
            yield report.count("stale-index")
        if report.failures["tensorflow", None]:
            yield report.count("tensorflow")
        if not self._is_foreign:
            yield from _compression_results(report)
