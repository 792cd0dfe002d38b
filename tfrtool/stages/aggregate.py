"""Computes counts, sums, means, medians and other measures for each value of a key, like SQL's GROUP BY.

Each chunk is first reduced to one partial record for each of its keys, which holds the key and its totals in that
chunk. An external sort then brings each key's partial records together to be merged, so any number of keys fits the
memory budget. Medians and counts of distinct values can't be merged from totals, so `ranked_values` finds those.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.errors import UsageError
from tfrtool.features.arrow import TYPES, kind_of, lengths_of, lists, to_column
from tfrtool.features.coding import columns_of, frames_of, rewritten
from tfrtool.features.expression.values import Value, flat
from tfrtool.features.narrowing import losses_in, warn_of_losses
from tfrtool.kernel.values import BYTES, FLOAT, INT64, Column, Payload, Rows
from tfrtool.records.chunk import NO_OFFSET, Chunk
from tfrtool.stages.base import Mode, Resources, Stage, StageContext, StreamProperties
from tfrtool.stages.columns import arrays_of
from tfrtool.stages.external_sort import ExternalSort, ordered
from tfrtool.stages.grouping import group_equal_keys, group_label
from tfrtool.stages.keys import KeyByFeature
from tfrtool.stages.ranked_values import RankedValues, counted_values
from tfrtool.stages.stats import StageStats

_STATE = "\0state"  # The feature in which a partial record stores its totals.

# The totals that are kept for each feature, each with its NumPy type, its starting value, and the function that merges
# two of them. The high and low 32 bits of integers are summed separately, so that an overflow can be detected.
_FIELDS: dict[str, tuple[str, float, Any]] = {
    "values": ("i8", 0, np.add),
    "high": ("i8", 0, np.add),
    "low": ("i8", 0, np.add),
    "sum": ("f8", 0, np.add),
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
        fields = [(field, type_, (len(features),)) for field, (type_, _, _) in _FIELDS.items()]
        self.dtype = np.dtype([("count", "i8"), *fields])

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        chunk = super().apply(chunk, stats)
        assert chunk.keys is not None
        codes, firsts = (np.frombuffer(b, np.int64) for b in kernel.distinct(chunk.keys))
        states = np.zeros(len(firsts), self.dtype)
        states["count"] = np.bincount(codes)
        for field, (_, start, _) in _FIELDS.items():
            states[field] = start
        to_rank = {}
        for name, array in arrays_of(chunk, self.features, stats).items():
            if kind_of(array) == BYTES and name in self.numeric:
                raise chunk.error(array.is_valid().index(True).as_py(), f"{name!r} is bytes, which can only be counted")
            if kind_of(array):
                values = flat(Value(array, name)).array
                self._add(states, self.features.index(name), codes, values)
                if name in self.ranked and len(values.flatten()):
                    to_rank[name] = counted_values(chunk.keys, values)
        rows = np.arange(len(firsts) + 1)
        state = Column(_STATE, BYTES, rows[:-1], rows, states.tobytes(), rows * self.dtype.itemsize)
        kept = {name: name for name in self.key.all_names}
        partials, _ = rewritten(chunk.take(firsts), kept, False, [state], lossy=True)
        return partials.replace(payload=Payload.LIKELY_EXAMPLE, result=to_rank)

    def _add(self, states: Any, index: int, codes: Any, array: Any) -> None:
        """Add the values of feature number `index` to the totals in `states`. `codes` numbers each record's key."""
        codes = np.repeat(codes, lengths_of(array))
        states["values"][:, index] = np.bincount(codes, minlength=len(states))
        if kind_of(array) == BYTES:
            return
        values = array.flatten().to_numpy()
        if kind_of(array) == FLOAT:
            inputs = dict.fromkeys(("sum", "min", "max"), values.astype(float))
        else:
            inputs = {"high": values >> 32, "low": values & 0xFFFFFFFF, "int_min": values, "int_max": values}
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

    def __init__(self, key: FeatureKey, count: bool, measures: Sequence[tuple[str, str]]) -> None:
        self.key, self.count, self.measures = key, count, list(dict.fromkeys(measures))
        self.partials = _PartialAggregate(key, self.measures)
        self.resources = Resources(memory_shares=1 + len(self.partials.ranked))
        self.needs = (*key.names, *self.partials.features)
        self.result_names = ["count"] if count else []
        self.result_names += [f"{measure}_{feature}" for measure, feature in self.measures]
        self.reads = frozenset([*key.all_names, *self.needs])
        self.label = f"{group_label(key)}: {', '.join(self.result_names)}"
        for name in key.all_names:
            if name in self.result_names:
                raise UsageError(f"the key and a result would both be named {name!r}; --rename the key")

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(by_file=False)

    def changes(self, name: str) -> bool:
        return name not in self.key.all_names

    def names_after(self, names: set[str]) -> set[str]:
        return {*self.key.names, *self.result_names}

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        sorts = {name: ExternalSort(context.job, context.memory) for name in self.partials.ranked}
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
        states, starts = np.frombuffer(state.values, self.partials.dtype), groups.groups[0][:-1]
        with np.errstate(all="ignore"):
            merged = {field: merge.reduceat(states[field], starts) for field, (_, _, merge) in _FIELDS.items()}
        totals = {}
        for index, feature in enumerate(self.partials.features):
            totals[feature] = {field: values[:, index] for field, values in merged.items()}
            if feature in ranked:
                totals[feature] |= ranked[feature].measure(totals[feature]["values"])
        keys = groups.members().take(starts)
        columns = [_scalar_column("count", np.add.reduceat(states["count"], starts))] if self.count else []
        for measure, feature in self.measures:
            name, fields = f"{measure}_{feature}", totals[feature]
            is_int = context.stats.kinds.get(feature, (INT64,))[0] == INT64
            values = _final_values(measure, fields, is_int, keys, feature)
            if measure == "median" and is_int:
                warn_of_losses(losses_in(name, values), context.job.warn, "subtract a base from the values with --set")
            columns.append(_scalar_column(name, values, None if measure == "distinct" else fields["values"] > 0))
        columns += columns_of(keys, self.key.all_names)
        return keys.with_frames(frames_of(columns, len(keys)))

    def _result_of_nothing(self, context: StageContext) -> Chunk:
        """The one record for an input without records. As in SQL, its counts are 0 and it has no other measures."""
        counts = [name for name in self.result_names if name == "count" or name.startswith("distinct_")]
        frames = frames_of([_scalar_column(name, np.zeros(1, np.int64)) for name in counts], 1)
        return Chunk(frames, Rows(np.array([0, 0, NO_OFFSET]), 24), [self.label], Payload.LIKELY_EXAMPLE)


def _handing_over(partials: Iterable[Chunk], sorts: Mapping[str, ExternalSort]) -> Iterator[Chunk]:
    """Pass the partial records on, and add the values that come with them to their features' sorts."""
    for chunk in partials:
        for name, values in chunk.result.items():
            sorts[name].add(values)
        yield chunk.replace(result=None)


def _final_values(measure: str, fields: dict[str, Any], is_int: bool, keys: Chunk, feature: str) -> Any:
    """Compute one measure of a feature for each key, from the merged totals in `fields`."""
    if measure in ("median", "distinct"):
        return fields[measure]
    if measure in ("min", "max"):
        return fields[f"int_{measure}" if is_int else measure]
    high, low = fields["high"] + (fields["low"] >> 32), fields["low"] & 0xFFFFFFFF
    if measure == "mean":
        return (high * 2.0**32 + low if is_int else fields["sum"]) / np.maximum(fields["values"], 1)
    overflows = np.flatnonzero(high != high.astype(np.int32))
    if len(overflows):
        message = f"the sum of {feature!r} for this key doesn't fit in an int64; --set it to float() first"
        raise keys.error(int(overflows[0]), message)
    return high << 32 | low if is_int else fields["sum"]


def _scalar_column(name: str, values: Any, valid: Any = None) -> Column:
    """Make an int64 or float column with one value for each record. Where `valid` is false, the feature is left out."""
    array = pa.array(values).cast(TYPES[INT64 if values.dtype.kind == "i" else FLOAT], safe=False)
    return to_column(name, lists(np.arange(len(values) + 1), array, valid))
