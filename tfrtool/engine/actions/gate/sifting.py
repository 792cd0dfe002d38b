"""Separates the records that pass `verify`'s checks on single records from those that fail, for `repair`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.checks.conformance import violations
from tfrtool.checks.contradictions import contradictions
from tfrtool.checks.images import image_problems
from tfrtool.checks.parsed import Parsed
from tfrtool.engine.actions.gate.asked import RecordChecks
from tfrtool.engine.actions.gate.stage_runs import StageRun
from tfrtool.engine.actions.gate.verifying import assertions_of
from tfrtool.engine.sources.files import Files
from tfrtool.job import Job
from tfrtool.kernel.values import Payload
from tfrtool.records.chunk import Chunk


class _Sifting:
    """One chunk on its way through the checks. `passed` has the records that have passed all of them so far."""

    def __init__(self, chunk: Chunk) -> None:
        self.passed = self._whole = chunk
        self._rows = np.arange(len(chunk))
        self.reasons: Counter[str] = Counter()
        self.warnings: dict[str, str] = {}
        self.images = 0  # How many were checked.
        self.runs: list[StageRun] = []  # One for each assertion that any record reached.

    def reject(self, reason: str, rows: Any) -> None:
        """Take out the records at these rows of `passed`. A row may be listed several times."""
        if len(rows):
            self.reasons[reason] += len(np.unique(rows))
            self._rows = np.delete(self._rows, rows)
            self.passed = self._whole.take(self._rows)

    @property
    def failed(self) -> Chunk:
        return self._whole.take(np.delete(np.arange(len(self._whole)), self._rows))


class Sieve:
    """Applies the checks in turn, each to the records that passed those before it.

    `reasons` counts the failed records by the first check that each one failed.
    """

    def __init__(self, asked: RecordChecks, source: Files, job: Job) -> None:
        self._job = job
        self._checks, unchecked = asked.payload_checks(job.options.reporter)
        for warning in unchecked:
            job.warn(warning)
        rules = self._checks.schema.rules if self._checks.schema else {}
        if any(rule.min_fraction for rule in rules.values()):
            job.note("a min_fraction concerns the whole data set, so it rejects no record; `tfrtool verify` checks it")
        assertions = assertions_of(asked)
        for assertion in assertions:
            for warning in assertion.warnings:
                job.warn(warning)
        wants_types = asked.parse or asked.images or any(assertion.wants_types for assertion in assertions)
        self._types = self._checks.types or (source.types(job.options) if wants_types else {})
        self._assertions = [assertion.for_file(job, self._types) for assertion in assertions]
        self._parses = any(self._checks) or any(assertion.needs_features for assertion in assertions)
        self.reasons: Counter[str] = Counter()

    def sift(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, Chunk]]:
        """Yield each chunk's passed and failed records. An assertion that can't be evaluated raises an error."""
        kept = images = 0
        for sifted in self._job.threads.map(self._sifted, chunks, Chunk.must_drain):
            self.reasons += sifted.reasons
            kept, images = kept + len(sifted.passed), images + sifted.images
            for topic, message in sifted.warnings.items():
                self._job.warn(message, topic)
            for assertion, run in zip(self._assertions, sifted.runs, strict=False):
                assertion.run.merge(run)
                if assertion.run.error:
                    raise assertion.run.error
            yield sifted.passed, sifted.failed
        for assertion in self._assertions:
            assertion.run.require_success(set())
        if self._checks.images and kept and not images:
            self._job.warn("--images found no image to check")

    def _sifted(self, chunk: Chunk) -> _Sifting:
        checks, found = self._checks, _Sifting(chunk)
        if self._parses:
            payloads = np.frombuffer(kernel.classify(chunk.frames, chunk.payload)[0], np.uint8)
            found.reject("parse", np.flatnonzero(payloads == Payload.RAW))
        if checks.schema and len(found.passed):
            broken = violations(Parsed(found.passed), checks.schema, checks.allow_extra)
            found.reject("schema", [row for violation in broken for row in violation.rows])
        for name, type_ in self._types.items() if checks.parse or checks.types else ():
            if len(found.passed):
                found.reject("types", [row for row, _ in contradictions(found.passed, name, type_, True)])
        if checks.images and len(found.passed):
            images = image_problems(found.passed, checks.pixel_boxes, self._types)
            found.warnings, found.images = images.warnings, images.images
            found.reject("images", [row for row, _, _ in images.problems + images.box_problems])
        for assertion in self._assertions:
            if len(found.passed):
                run, rows = assertion.false_rows(found.passed)
                found.runs.append(run)
                found.reject(f"assert {assertion.text}", rows)
        return found
