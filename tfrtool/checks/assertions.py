"""The check that an expression is true for every record, and the base of the checks that take an expression."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from tfrtool.checks.check import Asked, Check, Failure, Findings
from tfrtool.checks.parsed import Parsed
from tfrtool.checks.report import Report, Result
from tfrtool.checks.stage_runs import StageRun
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import RunSettings
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, Location, UsageError
from tfrtool.expressions.single_texts import Met, features_that_met
from tfrtool.expressions.syntax import names_read, source_text
from tfrtool.kernel.values import int64s
from tfrtool.redaction import redacted
from tfrtool.stages.computed import ExpressionStage
from tfrtool.wording import counted

Summary = TypeVar("Summary")


class _FindFalse(ExpressionStage):
    """Stores in the chunk's `result` the rows of the records for which the expression is not true."""

    missing_fails = True

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        if (rows := self.compared_in_kernel(chunk, stats)) is not None:
            return chunk.replace(result=np.delete(np.arange(len(chunk)), int64s(rows)))
        from tfrtool.expressions.evaluation import Evaluation

        false_rows = []
        step = self.resources.max_elements or len(chunk)
        for start in range(0, len(chunk), step):
            results = self.evaluate(chunk.slice(start, start + step), stats, Evaluation.mask)
            is_true = np.logical_or.reduce([value & evaluation.rows for evaluation, value in results])
            false_rows.append(start + np.flatnonzero(~is_true))
        return chunk.replace(result=np.concatenate(false_rows))


def _tests(tree: ast.expr) -> Iterator[ast.expr]:
    """Yield the parts of an expression that count as true or false, starting with the whole."""
    yield tree
    for node in ast.walk(tree):
        match node:
            case ast.BoolOp(_, operands):
                yield from operands
            case ast.UnaryOp(ast.Not(), test) | ast.IfExp(test) | ast.Call(ast.Name("any" | "all"), [test]):
                yield test
            case ast.Compare():
                yield node


def require_no_constant_test(option: str, tree: ast.expr) -> None:
    """Refuse a test that gives the same answer for any record, as in `"x > 5"` or `label == 1 or 2`."""
    for test in _tests(tree):
        if not names_read(test):
            if any(isinstance(node, ast.Constant) and isinstance(node.value, bytes) for node in ast.walk(test)):
                advice = "quotes make a text, so write names without them"
            else:
                advice = "to allow several values, write x in [1, 2]"
            raise UsageError(f"{option}: {source_text(test)} reads no feature, so it checks nothing; {advice}")


def names_with_tested_values(tree: ast.expr) -> set[str]:
    """The features whose values an expression looks at. `has(x)` and `len(x)` look at none."""
    match tree:
        case ast.Name(name):
            return {name}
        case ast.Call(ast.Name("has" | "len"), [ast.Name()]):
            return set()
        case ast.Call(_, arguments):
            parts = arguments
        case _:
            parts = [child for child in ast.iter_child_nodes(tree) if isinstance(child, ast.expr)]
    return set().union(*map(names_with_tested_values, parts))


class Tally(NamedTuple, Generic[Summary]):
    """What a stage saw in consecutive records, and the summary of its results, if it has given any."""

    run: StageRun
    summary: Summary | None = None


class _Outcome(NamedTuple, Generic[Summary]):
    """What a check found in consecutive records.

    A chunk can't tell a single text from a list that has several values only in other chunks. So `as_lists` has the
    result of taking all such features as lists, and the whole data set decides which counts.
    """

    tally: Tally[Summary]
    as_lists: Tally[Summary]
    sightings: set[Hashable]
    with_values: set[str]  # The features that it reads, and of which some record has a value.


class ExpressionCheck(Check, Generic[Summary]):
    """Runs a stage that evaluates an expression, and merges a summary of each chunk's `result`.

    Its row comes at the end, because a summary means nothing if the expression turns out not to fit a later record.
    """

    limit: float | None = 0  # For its row.

    def __init__(self, asked: Asked, text: str, stage: ExpressionStage) -> None:
        self.text, self.stage, self._is_repair = redacted(text), stage, asked.is_repair
        self.wants_types = stage.wants_types
        self.needs_features = stage.names != stage.record_names
        super().__init__(asked)

    def summary_of(self, chunk: Chunk, result: Any) -> Summary:
        raise NotImplementedError

    def merged(self, earlier: Summary, later: Summary) -> Summary:
        raise NotImplementedError

    def result(self, tally: Tally[Summary], report: Report) -> Result:
        """The row for the whole data set. Raise an `Error` if the check can't be made."""
        raise NotImplementedError

    def start(self) -> None:
        self.stage = self.stage.replace(settings=RunSettings(lossy=True, types=self.types if self.wants_types else {}))
        self.found: _Outcome[Summary] = _Outcome(Tally(StageRun(self.stage)), Tally(StageRun(self.stage)), set(), set())

    def _applied(self, stage: ExpressionStage, chunk: Chunk) -> tuple[Any, Tally[Summary]]:
        run = StageRun(stage)
        result = run.apply(chunk).result
        return ([], Tally(run)) if run.error else (result, Tally(run, self.summary_of(chunk, result)))

    def examine(self, records: Parsed) -> Findings:
        # A name such as `_bytes` needs the record as it is stored.
        is_narrowed = self.needs_features and not self.stage.record_names
        chunk = records.narrowed(self.stage.reads or self.stage.names) if is_narrowed else records.chunk
        result, tally = self._applied(self.stage, chunk)
        as_lists, sightings = tally, tally.run.stats.sightings
        if not self._is_repair and (tally.run.error or features_that_met(Met.ONE_TEXT, sightings)):
            _, as_lists = self._applied(self.stage.replace(known_lists=self.stage.texts_or_lists), chunk)
        with_values = {stats.name for stats in records.feature_stats if stats.values} if self.needs_features else set()
        failures = [Failure(result)] if self.blames_records else []
        return Findings(failures, _Outcome(tally, as_lists, sightings, with_values & self.stage.names))

    def _merged_tallies(self, earlier: Tally[Summary], later: Tally[Summary]) -> Tally[Summary]:
        earlier.run.merge(later.run)
        if earlier.summary is None or later.summary is None:
            return Tally(earlier.run, earlier.summary or later.summary)
        return Tally(earlier.run, self.merged(earlier.summary, later.summary))

    def add(self, summary: _Outcome[Summary]) -> None:
        self.found = _Outcome(
            self._merged_tallies(self.found.tally, summary.tally),
            self._merged_tallies(self.found.as_lists, summary.as_lists),
            self.found.sightings | summary.sightings,
            self.found.with_values | summary.with_values,
        )
        if self._is_repair and self.found.tally.run.error:
            raise self.found.tally.run.error

    def absorb(self, later: Self) -> None:
        self.add(later.found)

    def require_values(self, tally: Tally[Summary], report: Report) -> None:
        """Raise an error if no record has a value of a tested feature. One that `has()` guards need not have any."""
        untested = names_with_tested_values(self.stage.tree).intersection(self.stage.needs) - self.found.with_values
        if untested and tally.run.stats.elements:
            name, names = min(untested), report.kinds.names
            advice = "" if name in names else self.stage.advice(name, names | tally.run.stats.names)
            raise Error(f"{self.stage.label}: no record has a value of {name!r} to test{advice}")

    def results(self, report: Report) -> Iterator[Result]:
        texts, lists = (features_that_met(met, self.found.sightings) for met in (Met.ONE_TEXT, Met.LIST))
        tally = self.found.as_lists if lists and texts <= lists else self.found.tally
        try:
            tally.run.require_success(report.kinds.names)
            row = self.result(tally, report)
        except Error as error:
            row = Result.not_made(self.name, None, f"it can't be checked: {error}", self.limit)
        yield row._replace(expression=self.text)


class _FalseRecords(NamedTuple):
    number: int = 0
    first: Location | None = None


class Assertion(ExpressionCheck[_FalseRecords]):
    """Finds the records for which an expression is not true. `verify` gives only their number and the first."""

    name = "assert"

    def __init__(self, asked: Asked, text: str) -> None:
        super().__init__(asked, text, _FindFalse(text, f"assert {text}"))
        require_no_constant_test(f"--assert {text}", self.stage.tree)

    @classmethod
    def all_for(cls, asked: Asked) -> list[Check]:
        return [cls(asked, text) for text in asked.options["assertions"]]

    @property
    def label(self) -> str:
        return f"assert {self.text}"

    def summary_of(self, chunk: Chunk, result: Any) -> _FalseRecords:
        return _FalseRecords(len(result), chunk.location(int(result[0])) if len(result) else None)

    def merged(self, earlier: _FalseRecords, later: _FalseRecords) -> _FalseRecords:
        return _FalseRecords(earlier.number + later.number, earlier.first or later.first)

    def result(self, tally: Tally[_FalseRecords], report: Report) -> Result:
        count, first = tally.summary or _FalseRecords()
        if not count:
            self.require_values(tally, report)
        if self._is_repair or not count:  # `repair` has removed them.
            return Result.of_count(self.name, None, 0)
        details = f"{self.text} is false for {counted(count, 'record')}, starting with {first}"
        return Result.of_count(self.name, None, count, details)
