"""Computes counts, sums, means, medians and other measures for each value of a key, like SQL's GROUP BY.

Each chunk is first reduced to one partial record for each of its keys (see `partial_totals`). An external sort then
brings each key's partial records together to be merged, so any number of keys fits the memory budget.
Medians and counts of distinct values can't be merged from totals, so `ranked_values` finds those.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Context
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import NO_OFFSET, Chunk
from tfrtool.engine.flow import WHOLE_KEY, Flow, Partition
from tfrtool.engine.stage import Mode, Resources, Stage, StreamProperties
from tfrtool.errors import UsageError
from tfrtool.features.arrow import lists, to_column
from tfrtool.features.columns import columns_of, frames_of
from tfrtool.features.narrowing import NumberError, Rounding
from tfrtool.kernel.values import INT64, Column, Payload, Rows
from tfrtool.stages import exact_sums
from tfrtool.stages.grouping import group_label
from tfrtool.stages.partial_totals import Operand, PartialTotals, Totals, unsigned
from tfrtool.stages.ranked_values import RankedValues
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.number_columns import number_column
from tfrtool.types.numerals import NUMERAL, float_digits

_ADVICE = "to round it, give --float32 {name}; `group` prints it exactly as text, unless --having reads it"


class Aggregate(Stage):
    """Replaces the stream with one record for each value of `key`, sorted by that value.

    Each record holds the value, the number of records that had it (if `count` is true), and a feature for each of
    `measures`. The measure ("sum", "price") gives the feature `sum_price`, which is left out for a key whose records
    have no price. A key of no features gives exactly one record. The stage holds partial totals and the values that
    it must rank, and moves them to temporary files if they exceed its memory shares.

    Every measure but "distinct" goes position by position through a typed array, and its result has `Operand.shape`.
    """

    mode = Mode.EXCHANGE
    wants_types = True
    as_text: frozenset[str] = frozenset()  # The results that only a text output will read. See `for_text`.
    shows_shapes = False  # True if that output nests the values of an array.

    def __init__(self, key: FeatureKey, count: bool, measures: Sequence[tuple[str, str]]) -> None:
        self.key, self.count, self.measures = key, count, list(dict.fromkeys(measures))
        self.needs = (*key.names, *dict.fromkeys(feature for _, feature in self.measures))
        self.result_names = ["count"] if count else []
        self.result_names += [f"{measure}_{feature}" for measure, feature in self.measures]
        self.reads = frozenset(self.needs)
        self.label = f"{group_label(key)}: {', '.join(self.result_names)}"
        for name in key.names:
            if name in self.result_names:
                raise UsageError(f"the key and a result would both be named {name!r}; --rename the key")
        ranked = {feature for measure, feature in self.measures if measure in ("median", "distinct")}
        self.resources = Resources(memory_shares=1 + len(ranked))

    def for_text(self, tested: Collection[str], shows_shapes: bool) -> Aggregate:
        """The version for a text output, whose results need not fit float32 or int64.

        The results named in `tested` stay ordinary features, for later stages to compute with.
        """
        return self.replace(as_text=frozenset(self.result_names).difference(tested), shows_shapes=shows_shapes)

    def _operands(self, types: Types) -> list[tuple[str, Operand]]:
        return [(measure, Operand.of(measure, feature, types)) for measure, feature in self.measures]

    def _is_numeral(self, measure: str, operand: Operand) -> bool:
        """Whether a result is given as its digits. Those are a flat list, so they can't be shown with several axes."""
        may_not_fit = operand.is_float64 if measure in ("min", "max") else measure != "distinct"
        is_nested = self.shows_shapes and len(operand.shape) > 1
        return may_not_fit and f"{measure}_{operand.name}" in self.as_text and not is_nested

    def types_after(self, types: Types) -> Types:
        after = dict(super().types_after(types))
        for measure, operand in self._operands(types):
            name = f"{measure}_{operand.name}"
            if self._is_numeral(measure, operand):
                after[name] = NUMERAL
            elif operand.type:
                # Without a key there is a result even for no records, and it has no values.
                may_lack = operand.type.is_optional or operand.type.shape != operand.shape or not self.key.names
                after[name] = FeatureType(_dtype(measure, operand.type.dtype), operand.shape, is_optional=may_lack)
            elif operand.is_unsigned and measure in ("sum", "min", "max"):
                after[name] = FeatureType("uint64", is_optional=True)
        return after

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(by_file=False)

    def changes(self, name: str) -> bool:
        return name not in self.key.names

    def names_after(self, names: set[str]) -> set[str]:
        return {*self.key.names, *self.result_names}

    def exchange(self, flow: Flow) -> Flow:
        measures = self._operands(self.settings.types)
        reducing = PartialTotals(self.key, measures)
        partials, finish = flow.through(reducing), partial(self._finish, reducing, measures)
        if reducing.ranked:
            results = partials.sorted_beside_results(finish, len(reducing.ranked))
        else:
            results = partials.sorted(WHOLE_KEY).each(finish)
        return results if self.key.names else results.in_one_partition().each(self._at_least_one)

    def _finish(
        self, reducing: PartialTotals, measures: Sequence[tuple[str, Operand]], partials: Iterable[Chunk], *others: Any
    ) -> Iterator[Chunk]:
        """`others` are the sorted values of each ranked operand, and then the partition."""
        *values, partition = others
        ranked = dict(zip(reducing.ranked, map(RankedValues, values), strict=True))
        for totals in reducing.merged(partials):
            by_operand = {operand: totals.of(operand) for operand in reducing.operands}
            for operand in ranked:
                by_operand[operand] |= ranked[operand].measure(by_operand[operand]["values"])
            yield self._results(totals, measures, by_operand, partition)

    def _results(
        self,
        totals: Totals,
        measures: Sequence[tuple[str, Operand]],
        by_operand: dict[Operand, dict[str, Any]],
        partition: Partition,
    ) -> Chunk:
        """Make the record of results for each key."""
        keys = totals.keys
        columns = [_counts("count", totals.arrays[None, "values"])] if self.count else []
        for measure, operand in measures:
            name, fields = f"{measure}_{operand.name}", by_operand[operand]
            if measure == "distinct":
                columns.append(_counts(name, fields["distinct"]))
                continue
            rows = np.flatnonzero(fields["values"][:: operand.positions])
            filled = np.flatnonzero(fields["values"])
            fields = {field: values[filled] for field, values in fields.items()}
            try:
                columns.append(self._column(measure, operand, fields, partition)._replace(rows=rows))
            except NumberError as error:
                raise keys.error(int(rows[error.row]), f"for this key, {error.message}") from None
        columns += columns_of(keys, self.key.names)
        return keys.with_frames(frames_of(columns, len(keys)))

    def _column(self, measure: str, operand: Operand, fields: dict[str, Any], partition: Partition) -> Column:
        """Compute one measure from the totals in `fields`, for the keys that have values."""
        if operand.type:
            is_float = "float" in operand.type.dtype
        else:
            is_float = partition.stats.kinds.get(operand.name, (INT64,))[0] != INT64
        values = _of_floats(measure, fields) if is_float else _of_integers(measure, fields, operand.is_unsigned)
        name, offsets = f"{measure}_{operand.name}", np.arange(0, len(values) + 1, operand.positions)
        if self._is_numeral(measure, operand):
            return to_column(name, lists(offsets, _digits(measure, values, operand.is_float64)))
        if values.dtype == object:
            values = _as_64_bits(name, values, operand) if measure == "sum" else values.astype(float)
        return number_column(name, values, offsets[:-1], offsets, Rounding(partition.job.options.float32, _ADVICE))

    def _at_least_one(self, results: Iterator[Chunk], partition: Partition) -> Iterator[Chunk]:
        yield next(results, None) or self._result_of_nothing()

    def _result_of_nothing(self) -> Chunk:
        """The one record for an input without records. As in SQL, its counts are 0 and it has no other measures."""
        counts = [name for name in self.result_names if name == "count" or name.startswith("distinct_")]
        frames = frames_of([_counts(name, np.zeros(1, np.int64)) for name in counts], 1)
        return Chunk(frames, Rows(np.array([0, 0, NO_OFFSET]), 24), [self.label], Payload.LIKELY_EXAMPLE)


def _dtype(measure: str, dtype: str) -> str:
    """The dtype in which records hold a measure of values that have `dtype`."""
    if "float" in dtype or measure in ("mean", "std", "median"):
        return "float32"
    return "int64" if measure == "sum" and dtype != "uint64" else dtype


def _deviations(fields: dict[str, Any]) -> Any:
    return exact_sums.deviations(fields["values"], fields["sums"], fields["squares"])


def _of_floats(measure: str, fields: dict[str, Any]) -> Any:
    """Compute one measure of a float feature for each key, as float64, from the merged totals in `fields`."""
    if measure in ("min", "max"):
        return fields[measure]
    with np.errstate(all="ignore"):
        if measure == "median":  # NaN sorts last, and makes the median NaN as it does the mean.
            low, high, last = fields["middle"].view(np.float64).T
            return np.where(np.isnan(last), np.nan, (low + high) / 2)
        extremes = fields["min"] + fields["max"]  # Finite unless some value is not, and then it is also the sum.
        if measure == "std":
            return np.where(np.isfinite(extremes), _deviations(fields), np.nan)
        sums = np.where(np.isfinite(extremes), exact_sums.as_floats(fields["sums"]), extremes)
    return sums / fields["values"] if measure == "mean" else sums


def _of_integers(measure: str, fields: dict[str, Any], is_unsigned: bool) -> Any:
    """Like `_of_floats`, for an integer feature. Results that are too large for NumPy's types are Python objects."""
    if measure in ("min", "max"):
        return unsigned(fields[f"int_{measure}"]).view(np.int64) if is_unsigned else fields[f"int_{measure}"]
    if measure == "std":
        return _deviations(fields)
    if measure == "sum":
        return exact_sums.as_integers(fields["sums"])
    if measure == "mean":
        sums, counts = fields["sums"], fields["values"]
    else:
        middle = fields["middle"][:, :2].reshape(-1)
        counts = np.full(len(middle) // 2, 2)
        sums = exact_sums.sums_of(unsigned(middle) if is_unsigned else middle, np.arange(len(middle)) // 2, len(counts))
    means = exact_sums.as_floats(sums) / counts
    if not (is_huge := np.abs(means) >= 2.0**49).any():  # From there on, a float64 has hardly a fraction left.
        return means
    means = means.astype(object)
    totals = exact_sums.as_integers(sums[is_huge]).tolist()
    means[is_huge] = list(map(Context(prec=23).divide, totals, counts[is_huge].tolist()))
    return means


def _digits(measure: str, values: Any, is_float64: bool = False) -> Any:
    """Write results as an Arrow array of numerals.

    A float has the digits of a float32 where those are close enough, unless it was computed from float64 values.
    """
    if values.dtype == object and measure != "sum":
        is_float = np.array([isinstance(value, float) for value in values])
        decimals = pa.array([f"{value}" if value % 1 else f"{int(value)}.0" for value in values], pa.large_binary())
        return pc.if_else(is_float, _digits(measure, values.astype(float)), decimals)
    if values.dtype == object:
        return pa.array(map(str, values), pa.large_binary())
    if values.dtype.kind == "i":
        return pa.array(values).cast(pa.string()).cast(pa.large_binary())
    with np.errstate(all="ignore"):
        narrow = values.astype(np.float32)
        is_close = (np.abs(narrow - values) < 0.001) & (not is_float64)
    return pc.if_else(is_close, float_digits(pa.array(narrow)), float_digits(pa.array(values))).cast(pa.large_binary())


def _as_64_bits(name: str, sums: Any, operand: Operand) -> Any:
    """Convert sums that are Python integers to their stored form, or raise `NumberError` for one that doesn't fit."""
    dtype = np.dtype("uint64" if operand.is_unsigned else "int64")
    if (is_outside := (sums < np.iinfo(dtype).min) | (sums > np.iinfo(dtype).max)).any():
        message = f"{name!r} doesn't fit in {dtype}; print it as text, or --set the values to float() first"
        raise NumberError(int(is_outside.argmax()) // operand.positions, message)
    return sums.astype(dtype).view(np.int64)


def _counts(name: str, counts: Any) -> Column:
    offsets = np.arange(len(counts) + 1)
    return Column(name, INT64, offsets[:-1], offsets, counts)
