"""Checks on what is inside one chunk's records."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from tfrtool import kernel
from tfrtool.checks.report import MOST_PROBLEMS, FileReport, Problem
from tfrtool.kernel.values import KernelError, Payload, Trait, ints
from tfrtool.records.chunk import Chunk

if TYPE_CHECKING:
    from tfrtool.features.schema import Schema

_MISREAD = {
    Trait.RUNS: "has a list in several packed runs, of which TensorFlow's parser keeps only the first",
    Trait.TWO_KINDS: "has a Feature of two kinds, of which TensorFlow's parser takes the first and protobuf the last",
}
_WANTED = {Payload.EXAMPLE: "an Example", Payload.SEQUENCE: "a SequenceExample"}


class Findings:
    def __init__(self, records: int) -> None:
        self.records, self.images, self.unlisted = records, 0, 0
        self.problems: list[tuple[Problem, Hashable]] = []
        self.warnings: dict[str, str] = {}

    def add_to(self, report: FileReport) -> None:
        report.records += self.records
        report.images += self.images
        for problem, topic in sorted(self.problems, key=lambda found: (found[0].record, found[0].feature or "")):
            report.add(problem, topic)
        report.problem_count += self.unlisted
        report.warnings = self.warnings | report.warnings


class PayloadChecks(NamedTuple):
    parse: bool = False
    schema: Schema | None = None
    allow_extra: bool = False
    images: bool = False

    def __call__(self, chunk: Chunk) -> Findings:
        findings = Findings(len(chunk))
        if self.parse:
            chunk = _parsed(chunk, findings)
        try:
            self._check_features(chunk, findings)
        except KernelError:  # Records are parsed twice only where one is bad.
            self._check_features(_parsed(chunk, findings), findings)
        return findings

    def _check_features(self, chunk: Chunk, findings: Findings) -> None:
        if self.schema and len(chunk):
            from tfrtool.checks.conformance import breaches

            for breach in breaches(chunk, self.schema, self.allow_extra):
                facts = {"feature": breach.feature, "records": breach.records}
                findings.problems.append(
                    (Problem.at(chunk.location(breach.row), "schema", breach.message, **facts), breach[:2])
                )
        if self.images and len(chunk):
            from tfrtool.checks.images import faults

            found, findings.images = faults(chunk)
            for row, name, message in found:
                findings.problems.append((Problem.at(chunk.location(row), "bad-image", message, feature=name), None))


def _parsed(chunk: Chunk, findings: Findings) -> Chunk:
    """The records that have features. The others become problems."""
    types, traits = map(bytes, kernel.classify(chunk.frames, chunk.payload))
    for trait, message in _MISREAD.items():
        marks = traits.translate(bytes(bool(bits & trait) for bits in range(256)))
        if (row := marks.find(1)) >= 0:
            findings.warnings[message] = f"{chunk.location(row)} {message}"
    if Payload.RAW not in types:
        return chunk
    bad = [row for row, type_ in enumerate(types) if type_ == Payload.RAW]
    message = f"the payload is not {_WANTED.get(chunk.payload, 'an Example or SequenceExample')}"
    findings.problems += [
        (Problem.at(chunk.location(row), "bad-payload", message), None) for row in bad[:MOST_PROBLEMS]
    ]
    findings.unlisted += len(bad[MOST_PROBLEMS:])
    return chunk.take(ints(row for row, type_ in enumerate(types) if type_ != Payload.RAW))
