"""Statistics of every feature, in one pass."""

from __future__ import annotations

import math
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrtool import kernel
from tfrtool.checks.distribution import LONGEST_KEPT, QUANTILES, Distribution, Partial, edges_for, shortened
from tfrtool.features.arrow import values_of
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.features.schema_stats import SchemaStats
from tfrtool.kernel.values import KIND_NAMES, NONE, OVERHEAD, FeatureStats
from tfrtool.records.chunk import Chunk

EXACT_VALUES, EXACT_VALUES_IN_ALL = 1 << 16, 1 << 21

ColumnKey = tuple[str, bool, int]  # A name, whether it is that of a feature list, and a kind.

_SIZES = ("", False, -1)


class Decoded(NamedTuple):
    schema_stats: SchemaStats
    values: dict[ColumnKey, Any]
    weight: int  # The memory that it holds, roughly.


def decoded(chunk: Chunk) -> Decoded:
    with kernel_errors(chunk):
        found, columns = kernel.feature_stats_and_decode(chunk.frames, chunk.payload)
    schema_stats = SchemaStats(chunk, found)
    values = {(c.name, c.steps is not None, c.kind): shortened(values_of(c)) for c in columns if c.kind}
    values[_SIZES] = pa.array(np.diff(chunk.frames.offsets) - OVERHEAD)
    reserved = 8 * len(chunk) if len(values) < 1000 else 0  # The kernel expects a value in each record.
    weight = sum(max(array.get_total_buffer_size(), reserved) + 500 for array in values.values())
    return Decoded(schema_stats, values, weight)


def counted(batch: list[Decoded]) -> tuple[SchemaStats, dict[ColumnKey, Partial]]:
    schema_stats, arrays = SchemaStats(), defaultdict(list)
    for piece in batch:
        schema_stats.merge(piece.schema_stats)
        for key, array in piece.values.items():
            arrays[key].append(array)
    return schema_stats, {key: Partial(pa.chunked_array(parts)) for key, parts in arrays.items()}


class FeatureStatistics(NamedTuple):
    title: str  # Its name, and its kind too where it has several.
    feature_stats: FeatureStats
    spread: Distribution | None  # None for a feature that never has a kind.


class Statistics:
    def __init__(self) -> None:
        self.schema_stats = SchemaStats()
        self._spreads: dict[ColumnKey, Distribution] = {}

    def merge(self, later: tuple[SchemaStats, dict[ColumnKey, Partial]]) -> None:
        self._take(later[0], {key: Distribution(found) for key, found in later[1].items()})

    def part(self) -> Statistics:
        return Statistics()

    def absorb(self, part: Statistics) -> None:
        self._take(part.schema_stats, part._spreads)

    def _take(self, schema_stats: SchemaStats, spreads: dict[ColumnKey, Distribution]) -> None:
        self.schema_stats.merge(schema_stats)
        room = max(16, min(EXACT_VALUES, EXACT_VALUES_IN_ALL // (len(self.schema_stats.features) + 1)))
        for key, spread in spreads.items():
            if self._spreads.setdefault(key, spread) is not spread:
                self._spreads[key].merge(spread, room)

    def finish(self) -> Statistics:
        for spread in self._spreads.values():
            spread.finish()
        return self

    @property
    def sizes(self) -> Distribution | None:
        """Of the payloads."""
        return self._spreads.get(_SIZES)

    @property
    def size(self) -> int:
        return round(self.sizes.total.mean * self.sizes.total.count) if self.sizes else 0

    def features(self) -> Iterator[FeatureStatistics]:
        for key, kinds in sorted(self.schema_stats.features.items(), key=lambda item: item[0][::-1]):
            shown = [kind for kind in sorted(kinds) if kind != NONE] or [NONE]
            for kind in shown:
                title = key[0] + f" ({KIND_NAMES[kind]})" * (len(shown) > 1)
                yield FeatureStatistics(title, kinds[kind][0], self._spreads.get((*key, kind)))

    def as_json(self) -> dict[str, Any]:
        sections: dict[bool, dict[str, Any]] = {False: {}, True: {}}
        for title, feature_stats, spread in self.features():
            present = feature_stats.records if feature_stats.kind else 0
            facts: dict[str, Any] = {
                "kind": KIND_NAMES[feature_stats.kind],
                "present": present,
                "missing": self.schema_stats.records - present,
            }
            facts |= {"length": [feature_stats.least, feature_stats.most]} | (
                {"steps": [feature_stats.min_steps, feature_stats.max_steps]} if feature_stats.is_list else {}
            )
            facts |= {
                "values": feature_stats.values,
                "bytes": feature_stats.size,
                "share_of_bytes": feature_stats.size / max(self.size, 1),
            }
            sections[feature_stats.is_list][title] = facts | (_spread_json(spread) if spread else {})
        whole = {
            "records": self.schema_stats.records,
            "bytes": self.size,
            "record_bytes": self.sizes and _spread_json(self.sizes),
        }
        return (
            whole
            | {"features": sections[False]}
            | ({"feature_lists": sections[True]} if self.schema_stats.sequences else {})
        )


def plain(value: Any) -> Any:
    """A value as `cat` prints it. A long one has only its start."""
    if isinstance(value, bytes):
        try:
            return value.decode() if len(value) <= LONGEST_KEPT else value[: LONGEST_KEPT - 4].decode()[:-1] + "…"
        except UnicodeDecodeError as error:
            if len(value) > LONGEST_KEPT and error.reason == "unexpected end of data":
                return value[: error.start].decode() + "…"
            return {"base64": b64encode(value[:LONGEST_KEPT]).decode()} | (
                {"cut": True} if len(value) > LONGEST_KEPT else {}
            )
    return float(str(np.float32(value))) if isinstance(value, float | np.floating) else int(value)


def _spread_json(spread: Distribution) -> dict[str, Any]:
    t = spread.total
    facts: dict[str, Any] = {"zeros": t.zeros, "nans": t.nans, "infinities": t.infinities} if t.is_numeric else {}
    if t.is_numeric and t.count:
        edges = edges_for(t.least, t.most, 10)
        facts |= {"min": plain(t.least), "max": plain(t.most), "mean": t.mean, "std": math.sqrt(t.squares / t.count)}
        facts["quantiles"] = {
            str(share): plain(value) for share, value in zip(QUANTILES, spread.quantiles(), strict=True)
        }
        facts["histogram"] = {
            "edges": edges.tolist(),
            "counts": [round(share * t.count) for share in spread.histogram(edges)],
        }
    facts["distinct"] = spread.distinct()
    facts["commonest"] = [{"value": plain(value), "count": count} for value, count in spread.commonest(10)]
    sketched = [name for name in ("quantiles", "histogram", "distinct", "commonest") if name in facts]
    return facts | {"approximate": sketched if spread.is_approximate else []}
