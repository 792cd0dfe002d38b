"""The check that an expression is true for every record."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, Self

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


def _require_no_constant_test(text: str, tree: ast.expr) -> None:
    """Refuse a test that gives the same answer for any record, as in `"x > 5"` or `label == 1 or 2`."""
    for test in _tests(tree):
        if not names_read(test):
            if any(isinstance(node, ast.Constant) and isinstance(node.value, bytes) for node in ast.walk(test)):
                advice = "quotes make a text, so write names without them"
            else:
                advice = "to allow several values, write x in [1, 2]"
            raise UsageError(f"--assert {text}: {source_text(test)} reads no feature, so it checks nothing; {advice}")


def _names_with_tested_values(tree: ast.expr) -> set[str]:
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
    return set().union(*map(_names_with_tested_values, parts))


class _Tally(NamedTuple):
    """For how many consecutive records an expression was false."""

    run: StageRun
    false_records: int = 0
    first: Location | None = None  # Of the first of those records.

    def merged(self, later: _Tally) -> _Tally:
        self.run.merge(later.run)
        return _Tally(self.run, self.false_records + later.false_records, self.first or later.first)


class _Outcome(NamedTuple):
    """What an assertion found in consecutive records.

    A chunk can't tell a single text from a list that has several values only in other chunks. So `as_lists` has the
    result of taking all such features as lists, and the whole data set decides which counts.
    """

    tally: _Tally
    as_lists: _Tally
    sightings: set[Hashable]
    with_values: set[str]  # The features that it reads, and of which some record has a value.


def _false_rows(stage: ExpressionStage, chunk: Chunk) -> tuple[Any, _Tally]:
    run = StageRun(stage)
    result = run.apply(chunk).result
    rows = [] if run.error else result
    return rows, _Tally(run, len(rows), chunk.location(int(rows[0])) if len(rows) else None)


class Assertion(Check):
    """Finds the records for which an expression is not true.

    `verify` gives only their number and the first, at the end, because they mean nothing if the expression turns out
    not to fit a later record.
    """

    name = "assert"

    def __init__(self, asked: Asked, text: str) -> None:
        self.text, self._is_repair = redacted(text), asked.is_repair
        self.stage = _FindFalse(text, f"assert {text}")
        _require_no_constant_test(text, self.stage.tree)
        self.wants_types = self.stage.wants_types
        self.needs_features = self.stage.names != self.stage.record_names
        super().__init__(asked)

    @classmethod
    def all_for(cls, asked: Asked) -> list[Check]:
        return [cls(asked, text) for text in asked.options["assertions"]]

    @property
    def label(self) -> str:
        return f"assert {self.text}"

    def start(self) -> None:
        self.stage = self.stage.replace(settings=RunSettings(lossy=True, types=self.types if self.wants_types else {}))
        self.found = _Outcome(_Tally(StageRun(self.stage)), _Tally(StageRun(self.stage)), set(), set())

    def examine(self, records: Parsed) -> Findings:
        # A name such as `_bytes` needs the record as it is stored.
        chunk = records.chunk if self.stage.record_names else records.narrowed(self.stage.reads or self.stage.names)
        rows, tally = _false_rows(self.stage, chunk)
        as_lists, sightings = tally, tally.run.stats.sightings
        if not self._is_repair and (tally.run.error or features_that_met(Met.ONE_TEXT, sightings)):
            _, as_lists = _false_rows(self.stage.replace(known_lists=self.stage.texts_or_lists), chunk)
        with_values = {stats.name for stats in records.feature_stats if stats.values} if self.needs_features else set()
        return Findings([Failure(rows)], _Outcome(tally, as_lists, sightings, with_values & self.stage.names))

    def add(self, summary: _Outcome) -> None:
        self.found = _Outcome(
            self.found.tally.merged(summary.tally),
            self.found.as_lists.merged(summary.as_lists),
            self.found.sightings | summary.sightings,
            self.found.with_values | summary.with_values,
        )
        if self._is_repair and self.found.tally.run.error:
            raise self.found.tally.run.error

    def absorb(self, later: Self) -> None:
        self.add(later.found)

    def _final_tally(self) -> _Tally:
        texts, lists = (features_that_met(met, self.found.sightings) for met in (Met.ONE_TEXT, Met.LIST))
        return self.found.as_lists if lists and texts <= lists else self.found.tally

    def _require_made(self, tally: _Tally, names: set[str]) -> None:
        """Raise an error if the expression could not be evaluated, or was true only for lack of values to test.

        `names` are features that the data set is known to have. One that `has()` guards need not have a value.
        """
        tally.run.require_success(names)
        untested = _names_with_tested_values(self.stage.tree).intersection(self.stage.needs) - self.found.with_values
        if untested and tally.run.stats.elements and not tally.false_records:
            name = min(untested)
            advice = "" if name in names else self.stage.advice(name, names | tally.run.stats.names)
            raise Error(f"{self.stage.label}: no record has a value of {name!r} to test{advice}")

    def results(self, report: Report) -> Iterator[Result]:
        tally = self._final_tally()
        try:
            self._require_made(tally, report.kinds.names)
        except Error as error:
            yield Result.not_made(self.name, None, f"it can't be checked: {error}")._replace(expression=self.text)
            return
        count = 0 if self._is_repair else tally.false_records  # `repair` has removed them.
        details = f"{self.text} is false for {counted(count, 'record')}, starting with {tally.first}" if count else ""
        yield Result.of_count(self.name, None, count, details)._replace(expression=self.text)
