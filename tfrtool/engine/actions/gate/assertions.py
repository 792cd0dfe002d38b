"""The check that an expression is true for every record."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np

from tfrtool.checks.collecting import Collector
from tfrtool.checks.parsed import Parsed
from tfrtool.checks.report import Check
from tfrtool.engine.actions.gate.stage_runs import StageRun
from tfrtool.errors import Error, Location
from tfrtool.features.types import Types
from tfrtool.job import Job
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import RunSettings
from tfrtool.stages.computed import ExpressionStage
from tfrtool.stages.stats import StageStats
from tfrtool.wording import counted


class _FindFalse(ExpressionStage):
    """Stores in the chunk's `result` the rows of the records that `--where` would drop for this expression."""

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        if (rows := self.compared_in_kernel(chunk, stats)) is not None:
            return chunk.replace(result=np.delete(np.arange(len(chunk)), np.frombuffer(rows, np.int64)))
        from tfrtool.features.expression.evaluation import Evaluation

        false_rows = []
        step = self.resources.max_elements or len(chunk)
        for start in range(0, len(chunk), step):
            results = self.evaluate(chunk.slice(start, start + step), stats, Evaluation.mask)
            is_true = np.logical_or.reduce([value & evaluation.rows for evaluation, value in results])
            false_rows.append(start + np.flatnonzero(~is_true))
        return chunk.replace(result=np.concatenate(false_rows))


class Assertion(Collector):
    """Counts the records for which an expression is not true, and remembers the first."""

    def __init__(self, text: str) -> None:
        self.text, self.stage = text, _FindFalse(text, f"assert {text}")
        self.wants_types = self.stage.wants_types
        self.needs_features = self.stage.names != self.stage.record_names
        self.warnings = [file.warning for file in self.stage.vocabularies.values() if file.warning]  # From `lookup`.
        self._start()

    def _start(self) -> None:
        self.run, self.count = StageRun(self.stage), 0
        self.first: Location | None = None

    def for_file(self, job: Job, types: Types) -> Self:
        part = copy.copy(self)
        part.stage = self.stage.replace(settings=RunSettings(lossy=True, types=types if self.wants_types else {}))
        part._start()
        return part

    def false_rows(self, chunk: Chunk) -> tuple[StageRun, Any]:
        """Return the run of the expression on one chunk, and the rows for which it is not true."""
        run = StageRun(self.stage)
        rows = run.apply(chunk).result
        return run, [] if run.error else rows

    def examine(self, chunk: Chunk, records: Parsed | None) -> tuple[StageRun, int, Location | None]:
        if records and not self.stage.record_names:  # A name such as `_bytes` needs the record as it is stored.
            chunk = records.narrowed(self.stage.names)
        run, rows = self.false_rows(chunk)
        return run, len(rows), chunk.location(int(rows[0])) if len(rows) else None

    def add(self, result: tuple[StageRun, int, Location | None]) -> None:
        run, count, first = result
        self.run.merge(run)
        self.count, self.first = self.count + count, self.first or first

    def absorb(self, later: Self) -> None:
        self.add((later.run, later.count, later.first))

    def check(self, names: set[str]) -> Check:
        """The row for the report. `names` are the features that the data set has."""
        try:
            self.run.require_success(names)
        except Error as error:
            return Check("assert", None, None, 0, False, f"it can't be evaluated: {error}", self.text)
        details = f"{self.text} is false for {counted(self.count, 'record')}, starting with {self.first}"
        return Check("assert", None, self.count, 0, not self.count, details if self.count else "", self.text)
