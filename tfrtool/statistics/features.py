"""Computes the statistics of every feature in one pass over the records.

`decoded` extracts a chunk's values, `counted` counts the values of a batch of such chunks, and `Statistics` merges the
counts of all batches.
"""

from __future__ import annotations

import math
from base64 import b64encode
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import Error
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.job.threads import Backlog, Threads
from tfrtool.kernel.values import INT64, KIND_NAMES, NONE, OVERHEAD, Column, FeatureStats, is_utf8
from tfrtool.statistics.dimensions import Dimensions, Figures
from tfrtool.statistics.distribution import QUANTILES, Distribution, Partial, edges_for
from tfrtool.statistics.identifiers import MIN_TEXT_RECORDS, is_named_as_id_or_time
from tfrtool.statistics.summaries import Summaries, Summary
from tfrtool.statistics.value_arrays import MAX_VALUE_BYTES, Values, part_of, size_in_memory, values_of
from tfrtool.statistics.value_tables import Lists
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.types.schema_stats import Key, SchemaStats, without_raw

# How many distinct values are counted exactly: for one feature, and for all features together.
EXACT_VALUES, EXACT_VALUES_IN_ALL = 1 << 16, 1 << 21
EXACT_VALUES_IN_SLICE = 1 << 13
MAX_SLICES = 300  # For `--slice-by`. There is room for every country.

PIECE_BYTES = 1 << 22  # Records are decoded in pieces of this size.
BATCH_BYTES = 1 << 24  # A batch of decoded pieces ends when it takes this much memory,
BATCH_VALUES = 1 << 16  # or when it has about this many values of one feature.
SLICE_VALUES = 1 << 19  # A record larger than a piece is counted in slices of this many values.

ColumnKey = tuple[str, bool, int]  # A feature's name, whether it is a feature list, and its kind.
S = TypeVar("S")

_PAYLOAD_SIZES = ("", False, -1)  # Payload sizes are counted like a feature, under a key that no feature has.


class Decoded(NamedTuple):
    """One chunk's values, ready to be counted: a flat array for each feature and kind."""

    schema_stats: SchemaStats
    values: dict[ColumnKey, Values]
    lists: dict[ColumnKey, Lists]  # For each feature that doesn't have exactly one value in a record.
    weight: int  # Roughly how many bytes of memory the arrays use.


def decoded(chunk: Chunk, types: Types = NO_TYPES) -> Decoded:
    """Decode all of a chunk's features, and measure its payloads. Long bytes values are shortened to save memory.

    A feature whose type is uint64 is stored as int64 with the same 64 bits, and is read as unsigned.
    """
    examples, raw = without_raw(chunk)
    with kernel_errors(examples):
        found, columns = kernel.feature_stats_and_decode(examples.frames, examples.payload)
    schema_stats = SchemaStats(examples, found)
    schema_stats.add_raw(raw)
    schema_stats.add_tensors(columns)
    return with_values(chunk, schema_stats, columns, types)


def with_values(chunk: Chunk, schema_stats: SchemaStats, columns: list[Column], types: Types = NO_TYPES) -> Decoded:
    """Like `decoded`, for a chunk whose columns are at hand."""
    values, lists = {}, {}
    for column in columns:
        if column.kind:
            key = column.name, column.steps is not None, column.kind
            values[key], found = values_of(column), schema_stats.features[key[:2]][column.kind][0]
            if found.is_list or (found.least, found.most) != (1, 1):
                lists[key] = Lists.of_column(column)
    for name, type_ in types.items():
        key = (type_.stored_names(name)[0], type_.is_feature_list, INT64)
        if type_.dtype == "uint64" and key in values:
            values[key] = values[key].view(np.uint64)
    values[_PAYLOAD_SIZES] = np.diff(chunk.frames.offsets) - OVERHEAD
    reserved = 8 * len(chunk) if len(values) < 1000 else 0  # The kernel reserves room for one value a record.
    weight = sum(max(size_in_memory(array), reserved) + 500 for array in values.values())
    return Decoded(schema_stats, values, lists, weight + sum(part.lengths.nbytes for part in lists.values()))


def sliced(piece: Decoded, limit: int) -> Iterator[Decoded]:
    """Cut a decoded chunk into parts with at most `limit` values of one feature each, without copying the values.

    Counting takes many times the memory of the values, so a very large record is counted a part at a time.
    """
    schema_stats = piece.schema_stats
    for key, array in piece.values.items():
        for start in range(0, max(1, len(array)), limit):
            # A part keeps its whole array alive, so the first one carries the array's weight.
            weight = 0 if start else size_in_memory(array) + 500
            lists = {key: piece.lists[key].part(start, start + limit)} if key in piece.lists else {}
            yield Decoded(schema_stats, {key: part_of(array, start, start + limit)}, lists, weight)
            schema_stats = SchemaStats()


class Batcher:
    """Collects decoded pieces into batches for `counted`. After the last piece, `rest` holds the unfinished batch."""

    def __init__(self) -> None:
        self.rest: list[Decoded] = []
        self._weight = self._values = 0

    def add(self, piece: Decoded, size: int) -> Iterator[list[Decoded]]:
        """Add a piece whose records took `size` bytes, and yield each batch that this completes."""
        for part in sliced(piece, SLICE_VALUES) if size > PIECE_BYTES else [piece]:
            self.rest.append(part)
            self._weight += part.weight
            self._values += max(map(len, part.values.values()))
            if self._weight >= BATCH_BYTES or self._values >= BATCH_VALUES:
                batch, self.rest, self._weight, self._values = self.rest, [], 0, 0
                yield batch


def counted(batch: list[Decoded]) -> tuple[SchemaStats, dict[ColumnKey, Partial]]:
    """Count the values of each feature in a batch of decoded chunks. The result goes to `Statistics.merge`."""
    schema_stats, arrays, lists = SchemaStats(), defaultdict(list), defaultdict(list)
    with_lists = {key for piece in batch for key in piece.lists}
    for piece in batch:
        schema_stats.merge(piece.schema_stats)
        for key, array in piece.values.items():
            arrays[key].append(array)
            if key in with_lists:
                lists[key].append(piece.lists.get(key) or Lists.of(np.ones(len(array), np.int64)))
    return schema_stats, {key: Partial(parts, lists[key]) for key, parts in arrays.items()}


class FeatureStatistics(NamedTuple):
    """The statistics of one feature. A feature whose kind differs between records has one of these for each kind."""

    title: str  # The feature's name, followed by the kind if the feature has more than one.
    feature_stats: FeatureStats
    distribution: Distribution | None  # None for a feature that never has a kind.
    summaries: tuple[Summary, ...] = ()

    def summary(self, class_: type[S]) -> S | None:
        return next((summary for summary in self.summaries if isinstance(summary, class_)), None)

    def dimensions(self, is_id: bool = False) -> Dimensions | None:
        """Return the figures of each dimension, unless there are none or they would give away the values of an id.

        Encoded arrays rarely repeat, so their bytes pass for ids. For them, the feature's name must agree.
        """
        found = self.summary(Dimensions)
        if not (found and any(found.figures)):
            return None
        return None if is_id and (not found.type.encoding or is_named_as_id_or_time(self.title)) else found


def check_slice_count(slice_by: str | None, count: int) -> None:
    if count > MAX_SLICES:
        raise Error(
            f"--slice-by makes at most {MAX_SLICES} slices, and {slice_by!r} gives more; "
            "slice by a feature with fewer values, such as a coarser one made with --set"
        )


class Statistics:
    """Accumulates the statistics of a data set.

    Call `merge` with each result of `counted`, in record order, and then `finish` before reading any result. On a
    cluster, each task fills its own `Statistics`, and the driver adds them up with `absorb`. Memory is bounded,
    because a feature with too many distinct values, or over `exact_values`, switches to approximate statistics.

    With `slice_by`, a `Slicer` fills in `slices`: the statistics of the records with each value of that feature.
    """

    def __init__(self, slice_by: str | None = None, exact_values: int | None = None) -> None:
        self._exact_values = exact_values or EXACT_VALUES
        self.slice_by = slice_by
        self.slices: dict[str, Statistics] = {}
        self.schema_stats = SchemaStats()
        self.types: Types = NO_TYPES  # Those that the records were measured with.
        self._distributions: dict[ColumnKey, Distribution] = {}
        self._summaries: dict[Key, dict[type[Summary], Summary]] = {}

    def merge(self, later: tuple[SchemaStats, dict[ColumnKey, Partial]], backlog: Backlog | None = None) -> None:
        """Add a batch's counts. Given a `backlog`, the slow work runs there, and the caller must finish it."""
        self._add(later[0], {key: Distribution(found) for key, found in later[1].items()}, backlog)

    def merge_summaries(self, later: Summaries, threads: Threads) -> None:
        for key, addition in later:
            if (summary := self._summaries.setdefault(key, {}).setdefault(type(addition), addition)) is not addition:
                summary.merge(addition, threads)

    def slice(self, key: str) -> Statistics:
        """Return the statistics of a slice, which start empty. More than `MAX_SLICES` raise Error."""
        if key not in self.slices:
            check_slice_count(self.slice_by, len(self.slices) + 1)
            self.slices[key] = Statistics(exact_values=EXACT_VALUES_IN_SLICE)
        return self.slices[key]

    def absorb(self, part: Statistics) -> None:
        self._add(part.schema_stats, part._distributions, None)
        self.types = self.types or part.types
        for name, statistics in part.slices.items():
            self.slice(name).absorb(statistics)
        for key, summaries in part._summaries.items():
            self.merge_summaries([(key, summary) for summary in summaries.values()], Threads(1))

    def _add(self, schema_stats: SchemaStats, later: dict[ColumnKey, Distribution], backlog: Backlog | None) -> None:
        self.schema_stats.merge(schema_stats)
        max_exact = max(16, min(self._exact_values, EXACT_VALUES_IN_ALL // (len(self.schema_stats.features) + 1)))
        if backlog:
            backlog.finish()  # No thread may still be working on a distribution that is added to.
        for key, addition in later.items():
            if (distribution := self._distributions.setdefault(key, addition)) is addition:
                continue
            distribution.append(addition)
            if backlog and distribution.needs_compacting(max_exact):
                backlog.add(partial(distribution.compact, max_exact), lambda _: None)
            else:
                distribution.compact(max_exact)

    def finish(self, threads: Threads | None = None) -> Statistics:
        threads = threads or Threads(1)
        for _ in threads.map(Distribution.finish, self._distributions.values()):
            pass
        for summaries in self._summaries.values():
            for summary in summaries.values():
                summary.finish(threads)
        for _ in threads.map(Statistics.finish, self.slices.values()):
            pass
        return self

    @property
    def sizes(self) -> Distribution | None:
        """The distribution of the payloads' sizes in bytes, or None if there are no records."""
        return self._distributions.get(_PAYLOAD_SIZES)

    @property
    def size(self) -> int:
        """The total size of the payloads in bytes."""
        return round(self.sizes.total.moments.mean * self.sizes.total.count) if self.sizes else 0

    @property
    def stored_size(self) -> int:
        """The size of the records in an uncompressed file: the payloads, and the length and CRCs around each."""
        return self.size + OVERHEAD * self.schema_stats.records

    @property
    def value_size(self) -> int:
        """How many bytes of the payloads are values, not names or protobuf's tags. All of a raw payload counts."""
        sizes = (found.size for kinds in self.schema_stats.features.values() for found, _ in kinds.values())
        return sum(sizes) + self.schema_stats.raw.size

    def features(self) -> Iterator[FeatureStatistics]:
        """Yield the statistics of each feature, sorted by name, and then those of each feature list."""
        for key in self.schema_stats.sorted_keys():
            kinds = self.schema_stats.features[key]
            shown = [kind for kind in sorted(kinds) if kind != NONE] or [NONE]
            for kind in shown:
                title = f"{key[0]} ({KIND_NAMES[kind]})" if len(shown) > 1 else key[0]
                summaries = tuple(self._summaries.get(key, {}).values()) if len(shown) == 1 else ()
                yield FeatureStatistics(title, kinds[kind][0], self._distributions.get((*key, kind)), summaries)

    def as_json(self, ids: Collection[ColumnKey] = ()) -> dict[str, Any]:
        """Return the figures, without rare text, and without any that give away the values of the features `ids`."""
        features: dict[str, Any] = {}
        feature_lists: dict[str, Any] = {}
        for feature in self.features():
            title, feature_stats, distribution, _ = feature
            present = feature_stats.records if feature_stats.kind else 0
            facts: dict[str, Any] = {
                "kind": KIND_NAMES[feature_stats.kind],
                "present": present,
                "missing": self.schema_stats.records - present,
                "length": [feature_stats.least, feature_stats.most],
            }
            if feature_stats.is_list:
                facts["steps"] = [feature_stats.min_steps, feature_stats.max_steps]
            facts |= {
                "values": feature_stats.values,
                "bytes": feature_stats.size,
                "share_of_bytes": feature_stats.size / max(self.size, 1),
                "stored_bytes": feature_stats.stored_size,
                "share_of_stored_bytes": feature_stats.stored_size / max(self.stored_size, 1),
            }
            section = feature_lists if feature_stats.is_list else features
            if distribution:
                facts |= _distribution_json(distribution, is_id=feature_stats.key in ids)
            if dimensions := feature.dimensions(is_id=feature_stats.key in ids):
                facts["dimensions"] = _dimensions_json(dimensions)
                if dimensions.is_approximate:
                    facts["approximate"].append("dimensions")
            section[title] = facts
        whole = {
            "records": self.schema_stats.records,
            "bytes": self.size,
            "stored_bytes": self.stored_size,
            "value_bytes": self.value_size,
            "record_bytes": self.sizes and _distribution_json(self.sizes),
            "features": features,
        }
        if self.schema_stats.raw.records:
            whole["raw_records"] = self.schema_stats.raw.records
        if self.schema_stats.sequences:
            whole["feature_lists"] = feature_lists
        return whole


def _plain_bytes(value: bytes) -> Any:
    if len(value) <= MAX_VALUE_BYTES:
        return value.decode() if is_utf8(value) else {"base64": b64encode(value).decode()}
    try:
        return value[: MAX_VALUE_BYTES - 4].decode()[:-1] + "…"
    except UnicodeDecodeError as error:
        if error.reason == "unexpected end of data":  # The cut went through a character.
            return value[: error.start].decode() + "…"
        return {"base64": b64encode(value[:MAX_VALUE_BYTES]).decode(), "cut": True}


def plain(value: Any) -> Any:
    """Convert a feature value to a JSON value, in the form that `cat` prints. Long bytes values are truncated."""
    if isinstance(value, bytes):
        return _plain_bytes(value)
    return float(str(np.float32(value))) if isinstance(value, float | np.floating) else int(value)


def _figure_json(figure: Any) -> Any:
    if isinstance(figure, np.float32):
        return plain(figure)
    figure = figure.item() if isinstance(figure, np.generic) else figure
    return figure if math.isfinite(figure) else None


def _dimensions_json(dimensions: Dimensions) -> dict[str, list[Any]]:
    """Return a list for each figure, with null for a dimension that has no finite value."""
    return {
        name: [figures and _figure_json(getattr(figures, name)) for figures in dimensions.figures]
        for name in Figures._fields
    }


def _distribution_json(distribution: Distribution, is_id: bool = False) -> dict[str, Any]:
    total = distribution.total
    facts: dict[str, Any] = (
        {"zeros": total.zeros, "nans": total.nans, "infinities": total.infinities} if total.is_numeric else {}
    )
    if total.is_numeric and total.count and not is_id:
        edges = edges_for(total.least, total.most, 10)
        facts |= {
            "min": plain(total.least),
            "max": plain(total.most),
            "mean": total.moments.mean,
            "std": total.moments.std,
        }
        facts["quantiles"] = {
            str(share): plain(value) for share, value in zip(QUANTILES, distribution.quantiles(), strict=True)
        }
        facts["histogram"] = {
            "edges": edges,
            "counts": [round(share * total.count) for share in distribution.histogram(edges)],
        }
    facts["distinct"] = distribution.distinct()
    commonest = [] if is_id else distribution.commonest(10, 0 if total.is_numeric else MIN_TEXT_RECORDS)
    facts["commonest"] = [{"value": plain(value), "count": count} for value, count in commonest]
    sketched = [name for name in ("quantiles", "histogram", "distinct", "commonest") if name in facts]
    return facts | {"approximate": sketched if distribution.is_approximate else []}
