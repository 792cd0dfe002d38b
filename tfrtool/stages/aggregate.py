"""Computes counts, sums, means, medians and other measures for each value of a key, like SQL's GROUP BY.

Each chunk is first reduced to one partial record for each of its keys, which holds the key and its totals in that
chunk. An external sort then brings each key's partial records together to be merged, so any number of keys fits the
memory budget. Medians and counts of distinct values can't be merged from totals, so `ranked_values` finds those.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Context
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import NO_OFFSET, Chunk
from tfrtool.chunks.external_sort import ExternalSort, ordered
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import UsageError
from tfrtool.expressions.values import Value, flat
from tfrtool.features.arrow import kind_of, lengths_of, lists, to_column
from tfrtool.features.columns import columns_of, frames_of, rewritten
from tfrtool.features.narrowing import NumberError, Rounding
from tfrtool.features.ragged import offsets_of
from tfrtool.kernel.values import BYTES, FLOAT, INT64, Column, Payload, Rows, int64s
from tfrtool.stages import exact_sums
from tfrtool.stages.arrow_columns import arrays_of
from tfrtool.stages.grouping import group_equal_keys, group_label
from tfrtool.stages.keys import KeyByFeature
from tfrtool.stages.ranked_values import RankedValues, counted_values
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.number_columns import number_column
from tfrtool.types.numerals import NUMERAL, float_digits
from tfrtool.types.unsigned import is_uint64

_STATE = "\0state"  # The feature in which a partial record stores its totals.
_SIGN = np.int64(-(2**63))  # With this bit flipped, uint64 values compare as int64 in their own order.
_ADVICE = "to round it, give --float32 {name}; `group` prints it exactly as text, unless --having reads it"

# The totals that are kept for each feature, each with its NumPy type, its starting value, and the function that merges
# two of them. The `sums` of the features that need one are kept beside these.
_FIELDS: dict[str, tuple[str, float, Any]] = {
    "values": ("i8", 0, np.add),
    "min": ("f8", np.inf, np.minimum),
    "max": ("f8", -np.inf, np.maximum),
    "int_min": ("i8", 2**63 - 1, np.minimum),
    "int_max": ("i8", -(2**63), np.maximum),
}


class _PartialAggregate(KeyByFeature):
    """Reduces a chunk to one partial record for each key, which holds the key and its totals within that chunk.

    The chunk's `result` has the `counted_values` of each feature that needs a median or a count of distinct values.
    """

    def __init__(self, key: FeatureKey, measures: Sequence[tuple[str, str]]) -> None:
        super().__init__(key)
        self.features = features = list(dict.fromkeys(feature for _, feature in measures))
        self.ranked = {feature for measure, feature in measures if measure in ("median", "distinct")}
        self.numeric = {feature for measure, feature in measures if measure != "distinct"}
        # Partial records are sorted, so they hold no more than is needed. A sum of floats needs their extremes.
        has_extremes = any(measure in ("min", "max") for measure, _ in measures)
        self.fields = {field: how for field, how in _FIELDS.items() if has_extremes or not field.startswith("int_")}
        fields = [(field, type_, (len(features),)) for field, (type_, _, _) in self.fields.items()]
        self.summed = list(dict.fromkeys(feature for measure, feature in measures if measure in ("sum", "mean")))
        self.dtype = np.dtype([("count", "i8"), *fields, ("sums", "u4", (len(self.summed), exact_sums.DIGITS))])

    def for_fields(self) -> None:
        """Unlike other stages that give keys, this one replaces the records."""

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        chunk = super().apply(chunk, stats)
        assert chunk.keys is not None
        codes, firsts = map(int64s, kernel.distinct(chunk.keys))
        states = np.zeros(len(firsts), self.dtype)
        states["count"] = np.bincount(codes)
        for field, (_, start, _) in self.fields.items():
            states[field] = start
        to_rank = {}
        for name, array in arrays_of(chunk, self.features, stats).items():
            if kind_of(array) == BYTES and name in self.numeric:
                raise chunk.error(array.is_valid().index(True).as_py(), f"{name!r} is bytes, which can only be counted")
            if kind_of(array):
                values = flat(Value(array, name)).array
                if kind_of(array) == INT64 and is_uint64(self.settings.types, name):
                    values = lists(offsets_of(lengths_of(values)), pa.array(values.flatten().to_numpy() ^ _SIGN))
                self._add(states, name, codes, values)
                if name in self.ranked and len(values.flatten()):
                    to_rank[name] = counted_values(chunk.keys, values)
        rows = np.arange(len(firsts) + 1)
        state = Column(_STATE, BYTES, rows[:-1], rows, states.tobytes(), rows * self.dtype.itemsize)
        kept = {name: name for name in self.key.names}
        partials, _ = rewritten(chunk.take(firsts), kept, False, [state], lossy=True)
        return partials.replace(payload=Payload.LIKELY_EXAMPLE, result=to_rank)

    def _add(self, states: Any, name: str, codes: Any, array: Any) -> None:
        """Add the values of a feature to the totals in `states`. `codes` numbers each record's key."""
        codes, index = np.repeat(codes, lengths_of(array)), self.features.index(name)
        states["values"][:, index] = np.bincount(codes, minlength=len(states))
        if kind_of(array) == BYTES:
            return
        values = array.flatten().to_numpy()
        if kind_of(array) == FLOAT:
            inputs = dict.fromkeys(("min", "max"), values.astype(float))
        else:
            inputs = dict.fromkeys(self.fields.keys() & {"int_min", "int_max"}, values)
            values = _unsigned(values) if is_uint64(self.settings.types, name) else values
        if name in self.summed:
            states["sums"][:, self.summed.index(name)] = exact_sums.sums_of(values, codes, len(states))
        for field, given in inputs.items():
            merged = states[field][:, index].copy()
            with np.errstate(all="ignore"):
                _FIELDS[field][2].at(merged, codes, given)
            states[field][:, index] = merged


class Aggregate(Stage):
    """Replaces the stream with one record for each value of `key`, sorted by that value.

    Each record holds the value, the number of records that had it (if `count` is true), and a feature for each of
    `measures`. The measure ("sum", "price") gives the feature `sum_price`, which is left out for a key whose records
    have no price. A key of no features gives exactly one record. The stage holds partial totals and the values that
    it must rank, and moves them to temporary files if they exceed its memory shares.
    """

    mode = Mode.EXCHANGE
    wants_types = True
    numerals: frozenset[str] = frozenset()  # The results to give as their digits. See `for_text`.

    def __init__(self, key: FeatureKey, count: bool, measures: Sequence[tuple[str, str]]) -> None:
        self.key, self.count, self.measures = key, count, list(dict.fromkeys(measures))
        self.partials = _PartialAggregate(key, self.measures)
        self.resources = Resources(memory_shares=1 + len(self.partials.ranked))
        self.needs = (*key.names, *self.partials.features)
        self.result_names = ["count"] if count else []
        self.result_names += [f"{measure}_{feature}" for measure, feature in self.measures]
        self.reads = frozenset([*key.names, *self.needs])
        self.label = f"{group_label(key)}: {', '.join(self.result_names)}"
        for name in key.names:
            if name in self.result_names:
                raise UsageError(f"the key and a result would both be named {name!r}; --rename the key")

    def for_text(self, tested: Collection[str]) -> Aggregate:
        """The version for a text output, whose sums, means and medians need not fit float32 or int64.

        The results named in `tested` stay ordinary features, for later stages to compute with.
        """
        names = {f"{measure}_{feature}" for measure, feature in self.measures if measure in ("sum", "mean", "median")}
        return self.replace(numerals=frozenset(names.difference(tested)))

    def types_after(self, types: Types) -> Types:
        unsigned = {
            f"{measure}_{feature}": FeatureType("uint64", is_optional=True)
            for measure, feature in self.measures
            if measure in ("sum", "min", "max") and is_uint64(types, feature)
        }
        return {**super().types_after(types), **unsigned, **dict.fromkeys(self.numerals, NUMERAL)}

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(by_file=False)

    def changes(self, name: str) -> bool:
        return name not in self.key.names

    def names_after(self, names: set[str]) -> set[str]:
        return {*self.key.names, *self.result_names}

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        sorts = {name: ExternalSort[KeyedRows](context.job, context.memory) for name in self.partials.ranked}
        ranked = {name: RankedValues(sort.drain()) for name, sort in sorts.items()}
        partials = _handing_over(context.through(self.partials, context.upstream), sorts)
        has_results = False
        for chunk in group_equal_keys(ordered(partials, context.job, context.memory)):
            has_results = True
            yield self._results(chunk, ranked, context)
        if not (has_results or self.key.names):
            yield self._result_of_nothing(context)

    def _results(self, groups: Chunk, ranked: Mapping[str, RankedValues], context: StageContext) -> Chunk:
        """Merge each group of partial records into the record of results for its key."""
        (state,) = columns_of(groups, [_STATE])
        states, starts = state.value_array.view(self.partials.dtype), groups.groups[0][:-1]
        merges = {field: merge for field, (_, _, merge) in self.partials.fields.items()}
        with np.errstate(all="ignore"):
            merged = {field: merge.reduceat(states[field], starts) for field, merge in merges.items()}
        totals = {}
        for index, feature in enumerate(self.partials.features):
            totals[feature] = {field: values[:, index] for field, values in merged.items()}
            if feature in self.partials.summed:
                sums = exact_sums.widened(states["sums"][:, self.partials.summed.index(feature)])
                totals[feature]["sums"] = np.add.reduceat(sums, starts)
            if feature in ranked:
                totals[feature] |= ranked[feature].measure(totals[feature]["values"])
        keys = groups.members().take(starts)
        columns = [_counts("count", np.add.reduceat(states["count"], starts))] if self.count else []
        for measure, feature in self.measures:
            name, fields = f"{measure}_{feature}", totals[feature]
            if measure == "distinct":
                columns.append(_counts(name, fields["distinct"]))
                continue
            rows = np.flatnonzero(fields["values"])
            fields = {field: values[rows] for field, values in fields.items()}
            is_unsigned = is_uint64(self.settings.types, feature)
            if context.stats.kinds.get(feature, (INT64,))[0] == INT64:
                values = _of_integers(measure, fields, is_unsigned)
            else:
                values = _of_floats(measure, fields)
            try:
                if name in self.numerals:
                    column = to_column(name, lists(np.arange(len(rows) + 1), _digits(measure, values)))
                else:
                    column = _stored(name, measure, values, is_unsigned, Rounding(context.job.options.float32, _ADVICE))
            except NumberError as error:
                raise keys.error(int(rows[error.row]), f"for this key, {error.message}") from None
            columns.append(column._replace(rows=rows))
        columns += columns_of(keys, self.key.names)
        return keys.with_frames(frames_of(columns, len(keys)))

    def _result_of_nothing(self, context: StageContext) -> Chunk:
        """The one record for an input without records. As in SQL, its counts are 0 and it has no other measures."""
        counts = [name for name in self.result_names if name == "count" or name.startswith("distinct_")]
        frames = frames_of([_counts(name, np.zeros(1, np.int64)) for name in counts], 1)
        return Chunk(frames, Rows(np.array([0, 0, NO_OFFSET]), 24), [self.label], Payload.LIKELY_EXAMPLE)


def _handing_over(partials: Iterable[Chunk], sorts: Mapping[str, ExternalSort[KeyedRows]]) -> Iterator[Chunk]:
    """Pass the partial records on, and add the values that come with them to their features' sorts."""
    for chunk in partials:
        for name, values in chunk.result.items():
            sorts[name].add(values)
        yield chunk.replace(result=None)


def _unsigned(flipped: Any) -> Any:
    return (flipped ^ _SIGN).view(np.uint64)


def _of_floats(measure: str, fields: dict[str, Any]) -> Any:
    """Compute one measure of a float feature for each key, as float64, from the merged totals in `fields`."""
    if measure in ("min", "max"):
        return fields[measure]
    with np.errstate(all="ignore"):
        if measure == "median":  # NaN sorts last, and makes the median NaN as it does the mean.
            low, high, last = fields["middle"].view(np.float64).T
            return np.where(np.isnan(last), np.nan, (low + high) / 2)
        extremes = fields["min"] + fields["max"]  # Finite unless some value is not, and then it is also the sum.
        sums = np.where(np.isfinite(extremes), exact_sums.as_floats(fields["sums"]), extremes)
    return sums / fields["values"] if measure == "mean" else sums


def _of_integers(measure: str, fields: dict[str, Any], is_unsigned: bool) -> Any:
    """Like `_of_floats`, for an integer feature. Results that are too large for NumPy's types are Python objects."""
    if measure in ("min", "max"):
        return _unsigned(fields[f"int_{measure}"]).view(np.int64) if is_unsigned else fields[f"int_{measure}"]
    if measure == "sum":
        return exact_sums.as_integers(fields["sums"])
    if measure == "mean":
        sums, counts = fields["sums"], fields["values"]
    else:
        middle = fields["middle"][:, :2].reshape(-1)
        counts = np.full(len(middle) // 2, 2)
        sums = exact_sums.sums_of(
            _unsigned(middle) if is_unsigned else middle, np.arange(len(middle)) // 2, len(counts)
        )
    means = exact_sums.as_floats(sums) / counts
    if not (is_huge := np.abs(means) >= 2.0**49).any():  # From there on, a float64 has hardly a fraction left.
        return means
    means = means.astype(object)
    totals = exact_sums.as_integers(sums[is_huge]).tolist()
    means[is_huge] = list(map(Context(prec=23).divide, totals, counts[is_huge].tolist()))
    return means


def _digits(measure: str, values: Any) -> Any:
    """Write results as an Arrow array of numerals. A float has the digits of a float32 where those are close enough."""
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
        is_close = np.abs(narrow - values) < 0.001
    return pc.if_else(is_close, float_digits(pa.array(narrow)), float_digits(pa.array(values))).cast(pa.large_binary())


def _stored(name: str, measure: str, values: Any, is_unsigned: bool, rounding: Rounding) -> Column:
    """Make a column with one result for each record, or raise `NumberError` for one that doesn't fit."""
    if values.dtype == object and measure == "sum":
        dtype = np.dtype("uint64" if is_unsigned else "int64")
        if (is_outside := (values < np.iinfo(dtype).min) | (values > np.iinfo(dtype).max)).any():
            message = f"{name!r} doesn't fit in {dtype}; print it as text, or --set the values to float() first"
            raise NumberError(int(is_outside.argmax()), message)
        values = values.astype(dtype).view(np.int64)
    offsets = np.arange(len(values) + 1)
    return number_column(
        name, values.astype(float) if values.dtype == object else values, offsets[:-1], offsets, rounding
    )


def _counts(name: str, counts: Any) -> Column:
    offsets = np.arange(len(counts) + 1)
    return Column(name, INT64, offsets[:-1], offsets, counts)
