"""What a data set's features must be like: inferred from data, kept in a file, checked by `verify`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfrtool.features.feature import Feature
from tfrtool.features.schema_stats import Key, SchemaStats
from tfrtool.kernel.values import KIND_NAMES, NONE

Range = tuple[int, int | None]


class Rule(NamedTuple):
    """For one feature or feature list. In a feature list, `length` and `shape` are those of each step."""

    kind: str | None  # None allows anything.
    required: bool = False
    length: Range | None = None
    steps: Range | None = None
    min: float | None = None
    max: float | None = None
    values: tuple[Any, ...] | None = None
    no_nan: bool = False
    no_infinity: bool = False
    shape: tuple[int | None, ...] | None = None
    default: Any = None

    @property
    def row_size(self) -> int:
        return math.prod(size for size in self.shape or () if size)

    def as_feature(self, is_list: bool) -> Feature:
        """A fixed shape where every record can fill one, and otherwise a list of any length."""
        assert self.kind
        shape = self.shape
        if shape is None and self.length and self.length[0] == self.length[1] != 0:
            shape = () if self.length[0] == 1 else (self.length[0],)
            shape = shape if self.required or is_list or self.default is not None else None
        if shape is None or (is_list and None in shape):
            return Feature(self.kind, None, sequence=is_list)
        default = self.default
        if default is None and is_list and not self.required:
            default = b"" if self.kind == "bytes" else 0
        return Feature(self.kind, shape, default, sequence=is_list)


class Schema(NamedTuple):
    is_sequence: bool
    rules: dict[Key, Rule]
    unchecked: tuple[str, ...] = ()  # Constraints in its file that we don't check.

    def features(self) -> Iterator[tuple[str, Feature]]:
        return ((name, rule.as_feature(is_list)) for (name, is_list), rule in self.rules.items() if rule.kind)


def infer(schema_stats: SchemaStats) -> Schema:
    """A feature of no kind counts as missing. One whose kind changes gets its commonest."""
    rules = {}
    for key, kinds in sorted(schema_stats.features.items()):
        if all_stats := [feature_stats for kind, (feature_stats, _) in kinds.items() if kind != NONE]:
            feature_stats = max(all_stats, key=lambda feature_stats: feature_stats.records)
            has_blank_steps = NONE in kinds and kinds[NONE][0].max_steps > 0
            rules[key] = Rule(
                KIND_NAMES[feature_stats.kind],
                required=sum(feature_stats.records for feature_stats in all_stats) >= schema_stats.records,
                length=(0 if has_blank_steps else feature_stats.least, feature_stats.most),
                steps=(feature_stats.min_steps, feature_stats.max_steps) if feature_stats.is_list else None,
            )
    return Schema(bool(schema_stats.sequences), rules)
