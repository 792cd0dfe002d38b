"""Copies the valid records out of damaged files, and reports the byte ranges that were lost.

It can also set aside the records that fail checks on their content.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

from tfrtool.catalog.wholeness import require_whole_files
from tfrtool.checks.examining import examine
from tfrtool.checks.report import Report
from tfrtool.checks.table import checks_for
from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord import newlines
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.containers.tfrecord.diagnosis import without_repair_advice
from tfrtool.engine.plan import Plan, Source
from tfrtool.engine.sources.files import FileReader
from tfrtool.errors import DataError, Error, UsageError
from tfrtool.formats.any_sink import require_other_name, sink_for
from tfrtool.job import InputRule, Job, Options
from tfrtool.run.output.options import Output


class Repair(NamedTuple):
    """What `repair` did. `rejected` counts the records that were set aside, by the first check that each one failed."""

    kept: int
    corrected: int
    rejected: dict[str, int]
    lost: list[dict[str, Any]]  # Each damaged range, with the keys that `repair --json` gives.


def _loss(damage: Damage) -> dict[str, Any]:
    location = damage.location
    loss = {"path": location.path, "offset": location.offset, "bytes": damage.size, "cause": damage.cause}
    if location.offset is None:  # ArrayRecord and metadata tell which records are lost, but not where they lie.
        return loss | {"bytes": None, "record": location.record, "records": damage.records}
    return loss


class _Sieve:
    """Applies the checks in turn, each to the records that passed those before it.

    `reasons` counts the failed records by the first check that each one failed. The checks on the data set as a whole
    can't blame a record, so the records that pass must meet them, or there is an error.
    """

    def __init__(self, chosen: Mapping[str, Any], source: Source, job: Job) -> None:
        asked, checks = checks_for(chosen, job, is_repair=True)
        if not checks:
            raise UsageError("--rejects needs a check, such as --parse, --schema, --images or --assert")
        types = asked.types or (source.types(job.options) if any(check.wants_types for check in checks) else {})
        checks.sort(key=lambda check: not check.blames_records)
        self._checks = [check.for_file(job, types) for check in checks]
        self._job, self._kept = job, Report(chosen.get("skip_check", ()))
        self.reasons: Counter[str] = Counter()

    def sift(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, Chunk]]:
        """Yield each chunk's passed and failed records. A check that can't be made raises an error."""
        examine_chunk = partial(examine, checks=self._checks, removes_failed=True)
        for examined in self._job.threads.map(examine_chunk, chunks, Chunk.must_drain):
            for check, summary in examined.summaries():
                check.add(summary)
            self.reasons += examined.removed_by_check()
            self._kept.records += len(examined.left.chunk)
            self._kept.kinds.merge(examined.kinds)
            yield examined.left.chunk, examined.left.removed()
        if not self._kept.records and not self.reasons:
            raise Error("there are no records to check")
        for check in self._checks:
            self._kept.add(check.results(self._kept))
        for result in self._kept.checks:
            if result.value is None:
                raise Error(result.cause())
            if not result.ok:
                raise Error(f"the records that pass still fail the check {result.name} as a whole: {result.cause()}")


def _require_rejects(checks: Mapping[str, Any], output: Output, rejects: Output | None) -> None:
    """Refuse checks with no place for the records that fail them."""
    if rejects is None:
        if checks:
            raise UsageError(
                f"say where the records that fail go, as in --rejects bad.tfrecord; {os.devnull} drops them"
            )
        return
    require_other_name(output, rejects)


def _restore_newlines(reader: FileReader) -> None:
    for index, item in enumerate(reader.inputs):
        if restored := newlines.restored(item):
            reader.inputs[index] = reader.by_number[index] = restored
            reader.job.note(f"{item.path} was copied as text; turned its CRLFs back into LF, which the CRCs confirm")


def repair(
    source: Source,
    output: Output,
    options: Options,
    on_loss: Callable[[Damage], None],
    checks: Mapping[str, Any],
    rejects: Output | None,
) -> Repair:
    """Write every intact record to the output, and call `on_loss` for each damaged range.

    Records that fail the `checks`, which are options of the table, go to `rejects` instead, and both outputs are
    committed together. A file whose LFs were turned into CRLF is read with that undone. If a damaged input has no
    intact record at all, this fails and writes nothing. So it does for any damage in a file of another format.
    """
    _require_rejects(checks, output, rejects)
    first_damage: dict[int, Damage] = {}
    with_records: set[int] = set()
    lost = []

    def account(index: int, damage: Damage) -> None:
        first_damage.setdefault(index, damage)
        if damage.size or damage.cause != "mixed-compression":
            lost.append(_loss(damage))
            on_loss(damage)

    def noted(chunk: Chunk) -> Chunk:
        with_records.add(chunk.file_of(0))
        return chunk

    if output.is_per_input:
        options = options._replace(input_rule=InputRule.WHOLE)
    with Job(options._replace(skip_errors=not source.is_foreign).searching_once()) as job, ExitStack() as exits:
        plan = Plan(source, options=job.options)
        sinks, sieve = [exits.enter_context(sink_for(output, plan, job))], None
        if rejects:
            sieve = _Sieve(checks, source, job)
            sinks.append(
                exits.enter_context(sink_for(rejects._replace(stored=output.stored), plan, job, sinks[0].staging))
            )
        reader = source.open(job, repeated=False, lossy=False)
        require_whole_files(reader.inputs, "repair")
        for sink in sinks:
            sink.open(reader.inputs)
        if isinstance(reader, FileReader):
            reader.on_damage = account
            _restore_newlines(reader)
        with closing(reader.chunks(0)) as chunks:
            for parts in sieve.sift(map(noted, chunks)) if sieve else zip(map(noted, chunks)):
                for sink, part in zip(sinks, parts, strict=True):
                    if len(part):
                        sink.write(part)
        for index, damage in first_damage.items():
            if index not in with_records:
                raise DataError(damage.location, f"no record can be saved: {without_repair_advice(damage.message)}")
        written = [sink.close() for sink in sinks]
        for sink in sinks:
            sink.state_types(plan.types, plan.is_copy)
        for sink, files in zip(sinks, written, strict=True):
            sink.commit(files)  # The first call renames the files of both.
        kept, corrected = sum(file.records for file in written[0]), sum(item.corrected for item in reader.inputs)
        return Repair(kept, corrected, dict(sorted(sieve.reasons.items())) if sieve else {}, lost)
