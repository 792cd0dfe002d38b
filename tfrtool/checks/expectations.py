"""The check that an expression about the whole data set is true, such as `mean(label) > 0.02`."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrtool.checks.assertions import ExpressionCheck, Tally, names_with_tested_values, require_no_constant_test
from tfrtool.checks.check import Asked, Check
from tfrtool.checks.report import Report, Result
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, UsageError
from tfrtool.expressions.aggregates import AggregateExpression, replaced
from tfrtool.expressions.evaluation import Evaluation
from tfrtool.expressions.functions import check_kind
from tfrtool.expressions.items import without_items
from tfrtool.expressions.shapes import arranged
from tfrtool.expressions.syntax import names_read, source_text
from tfrtool.expressions.values import RowError, Value, fail_at, flat, only, scalar
from tfrtool.features.arrow import lengths_of
from tfrtool.features.ragged import count_true
from tfrtool.kernel.values import Payload, Rows
from tfrtool.stages import exact_sums
from tfrtool.stages.computed import ExpressionStage
from tfrtool.wording import counted


class _Totals(NamedTuple):
    """The totals of one aggregate's argument in some records. They are exact, so the order of merging is immaterial."""

    records: int = 0  # Those that have a value.
    values: int = 0
    least: float = math.inf
    most: float = -math.inf
    sums: Any = 0  # As `exact_sums` holds them.
    squares: Any = 0
    is_float: bool = False
    is_float32: bool = False

    def merged(self, later: _Totals) -> _Totals:
        return _Totals(
            self.records + later.records,
            self.values + later.values,
            min(self.least, later.least),
            max(self.most, later.most),
            self.sums + later.sums,
            self.squares + later.squares,
            self.is_float or later.is_float,
            self.is_float32 or later.is_float32,
        )

    def result(self, function: str) -> float:
        if function in ("min", "max"):
            number = self.least if function == "min" else self.most
        elif function == "std":
            number = exact_sums.deviations(np.array([self.values]), self.sums, self.squares).item()
        elif function == "sum" and not self.is_float:
            number = exact_sums.as_integers(self.sums).item()
        else:
            number = exact_sums.as_floats(self.sums).item() / (self.values if function == "mean" else 1)
        # As in any expression, a result from float32 values has their precision, so that a stored 0.1 equals 0.1.
        if self.is_float32 and abs(number) <= float(np.finfo(np.float32).max):
            return float(str(np.float32(number)))
        return number if abs(number) < 2**64 and number >= -(2**63) else float(number)


def _numbers_in(value: Value, rows: Any) -> tuple[Any, Any]:
    """All the numbers in the records of the mask `rows`, and how many each record has.

    A test such as `x > 0` is false where `x` has no value. Here it has no value either, and so does not count.
    """
    value = arranged(value)
    no_items = without_items(value)
    array = only(flat(value).array, rows if no_items is None else rows & ~no_items)
    numbers = array.flatten().to_numpy(zero_copy_only=False)
    return numbers.astype(np.int64) if numbers.dtype == bool else numbers, lengths_of(array)


def _totals_of(function: str, value: Value, rows: Any) -> _Totals:
    if not check_kind(value, False, f"{function}()", rows):
        return _Totals()
    numbers, lengths = _numbers_in(value, rows)
    is_float = value.kind == "float"
    totals = _Totals(int(np.count_nonzero(lengths)), len(numbers), is_float=is_float)
    totals = totals._replace(is_float32=value.is_float32 and not value.is_float64)
    if not len(numbers):
        return totals
    if is_float:
        fail_at(count_true(np.isnan(numbers), lengths) > 0, f"{value.text} is NaN")
    if function in ("min", "max"):
        return totals._replace(least=numbers.min().item(), most=numbers.max().item())
    if is_float:
        is_too_large = np.abs(numbers) > np.finfo(np.float32).max
        fail_at(count_true(is_too_large, lengths) > 0, f"{value.text} is infinite or beyond 3.4e38")
    codes = np.zeros(len(numbers), np.int64)
    squares = exact_sums.squares_of(numbers, codes, 1) if function == "std" else 0
    return totals._replace(sums=exact_sums.sums_of(numbers, codes, 1), squares=squares)


def _names_tested_for_nan(tree: ast.expr) -> set[str]:
    """The features that an expression compares with themselves, as in `x == x`."""
    names: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]) if ast.dump(left) == ast.dump(right):
                names |= names_read(left)
    return names


class _AddUp(ExpressionStage):
    """Stores in the chunk's `result` a list of partial totals, each with the source text of its aggregate."""

    def __init__(self, expression: AggregateExpression) -> None:
        super().__init__(expression, f"expect {expression.text}")
        self.aggregates = expression.aggregates
        self.without_nan = sorted(names_with_tested_values(self.tree) - _names_tested_for_nan(self.tree))

    def _totals(self, evaluation: Evaluation, tree: ast.expr) -> list[tuple[str, _Totals]]:
        for name in self.without_nan:  # In `mean(x > 0.9)`, a NaN would otherwise count as false, and go unnoticed.
            if (value := evaluation.feature(ast.Name(name))).kind == "float":
                numbers, lengths = _numbers_in(value, evaluation.rows)
                advice = f"to allow that, test for it with {value.text} == {value.text}"
                fail_at(count_true(np.isnan(numbers), lengths) > 0, f"{value.text} is NaN; {advice}")
        return [
            (text, _totals_of(source_text(call.func), evaluation.feature(call.args[0]), evaluation.rows))
            for text, call in self.aggregates.items()
            if call.args
        ]

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        if not self.names:  # `count()` needs no record to be parsed.
            return chunk.replace(result=[])
        step = self.resources.max_elements or len(chunk)
        pieces = (chunk.slice(start, start + step) for start in range(0, len(chunk), step))
        results = (result for piece in pieces for result in self.evaluate(piece, stats, self._totals))
        return chunk.replace(result=[totals for result in results for totals in result.value])


def _compared(tree: ast.expr, text: str) -> Iterator[ast.expr]:
    """Yield both sides of each comparison. A test such as `mean(x)` is refused, since nearly any data would pass it."""
    match tree:
        case ast.BoolOp(_, operands):
            for operand in operands:
                yield from _compared(operand, text)
        case ast.UnaryOp(ast.Not(), operand):
            yield from _compared(operand, text)
        case ast.Compare(left, _, rights):
            yield from (left, *rights)
        case _:
            raise UsageError(f"--expect {text}: {source_text(tree)} is no comparison, as mean(label) > 0.02 is")


class Expectation(ExpressionCheck[dict[str, _Totals]]):
    """Adds up the arguments of an expression's aggregates, and at the end evaluates it with their results."""

    name, blames_records, limit = "expect", False, None

    def __init__(self, asked: Asked, text: str) -> None:
        expression = AggregateExpression(text)
        self.aggregates = expression.aggregates
        as_names: dict[str, ast.expr] = {source: ast.Name(source) for source in self.aggregates}
        arguments = [argument for call in self.aggregates.values() for argument in call.args]
        for tree in [replaced(expression.tree, as_names), *arguments]:
            require_no_constant_test(f"--expect {text}", tree)
        sides = _compared(expression.tree, text)
        self.shown = {source_text(side): side for side in sides if names_read(replaced(side, as_names))}
        super().__init__(asked, text, _AddUp(expression))

    @classmethod
    def all_for(cls, asked: Asked) -> list[Check]:
        return [cls(asked, text) for text in asked.options["expect"]]

    def summary_of(self, chunk: Chunk, result: Any) -> dict[str, _Totals]:
        totals = dict.fromkeys(self.aggregates, _Totals())
        for text, partial in result:
            totals[text] = totals[text].merged(partial)
        return totals

    def merged(self, earlier: dict[str, _Totals], later: dict[str, _Totals]) -> dict[str, _Totals]:
        return {text: totals.merged(later[text]) for text, totals in earlier.items()}

    def _aggregate_results(self, tally: Tally[dict[str, _Totals]]) -> dict[str, ast.expr]:
        results: dict[str, ast.expr] = {}
        for text, call in self.aggregates.items():
            if not call.args:
                results[text] = ast.Constant(tally.run.stats.elements)
            elif tally.summary and tally.summary[text].values:
                results[text] = ast.Constant(tally.summary[text].result(source_text(call.func)))
            else:
                raise Error(f"{self.stage.label}: no record has a value of {source_text(call.args[0])}")
        return results

    def _judged(self, results: dict[str, ast.expr]) -> tuple[bool, dict[str, Any]]:
        """Whether the expression is true with these results of its aggregates, and the values that it compares."""
        no_records = Chunk(Rows.of([]), None, [], Payload.EXAMPLE)
        evaluation = Evaluation(no_records, {}, np.ones(1, bool), {}, self.stage.vocabularies)
        values = {}
        try:
            for text, side in self.shown.items():
                number = scalar(evaluation.feature(replaced(side, results)), evaluation.rows).array[0].as_py()
                if not isinstance(number, int | float) or not math.isfinite(number):
                    raise Error(f"{self.stage.label}: {text} is {number}, and not a finite number")
                values[text] = number
            return bool(evaluation.mask(replaced(self.stage.tree, results))[0]), values
        except RowError as error:
            raise Error(f"{self.stage.label}: {error.message}") from None

    def result(self, tally: Tally[dict[str, _Totals]], report: Report) -> Result:
        self.require_values(tally, report)
        is_true, values = self._judged(self._aggregate_results(tally))
        facts, records = [f"{text} is {number:,}" for text, number in values.items()], tally.run.stats.elements
        for text, totals in (tally.summary or {}).items():
            if self.aggregates[text].args and totals.records < records:
                facts.append(f"{text} leaves out {counted(records - totals.records, 'record')} with no value")
        details = f"{self.text} is {'true' if is_true else 'false'}: {'; '.join(facts)}"
        return Result(
            self.name, None, next(iter(values.values())), None, is_true, details, values=tuple(values.items())
        )
