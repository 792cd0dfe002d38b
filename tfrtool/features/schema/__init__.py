"""Schemas: rules for the kind, length and values of each feature in a data set.

`infer` makes a `Schema` from the features seen in the data. `file` reads and writes a schema as JSON, `metadata` as
TensorFlow Metadata's schema.pbtxt, and `tf_spec` writes it as Python code for TensorFlow. `verify --schema` checks
records against a schema, and `Dataset.numpy` accepts one as its spec.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfrtool.features.feature import Feature
from tfrtool.features.schema_stats import Key, SchemaStats
from tfrtool.kernel.values import KIND_NAMES, NONE

Range = tuple[int, int | None]  # A minimum and a maximum, both inclusive. None means no maximum.


class Rule(NamedTuple):
    """The constraints that a schema puts on one feature or feature list.

    `length` is the allowed number of values and `steps` the allowed number of steps. In a feature list, `length` and
    `shape` apply to each step. `min`, `max` and `values` limit the values themselves.
    """

    kind: str | None  # None means that the feature is allowed and nothing about it is checked.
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
        """The number of values that fill `shape`, ignoring a leading None."""
        return math.prod(size for size in self.shape or () if size)

    def as_feature(self, is_list: bool) -> Feature:
        """Return the `Feature` that reads this rule's feature as an array.

        The result has a fixed shape if every record can fill one, and otherwise reads a list of any length.
        """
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
    """A rule for each feature and feature list of a data set. `is_sequence` is true for SequenceExamples."""

    is_sequence: bool
    rules: dict[Key, Rule]
    unchecked: tuple[str, ...] = ()  # Names of constraints in the schema file that tfrtool doesn't check.

    def features(self) -> Iterator[tuple[str, Feature]]:
        """Yield each feature's name with the `Feature` that reads it as an array. Rules without a kind are skipped."""
        return ((name, rule.as_feature(is_list)) for (name, is_list), rule in self.rules.items() if rule.kind)


def infer(schema_stats: SchemaStats) -> Schema:
    """Build a schema from the kinds and lengths of the features that were seen in the data.

    A feature stored as a name with no value list has no kind, and counts as missing. A feature whose kind differs
    between records gets its most common kind.
    """
    rules = {}
    for key, kinds in sorted(schema_stats.features.items()):
        if all_stats := [stats for kind, (stats, _) in kinds.items() if kind != NONE]:
            feature_stats = max(all_stats, key=lambda stats: stats.records)
            has_kindless_steps = NONE in kinds and kinds[NONE][0].max_steps > 0
            rules[key] = Rule(
                KIND_NAMES[feature_stats.kind],
                required=sum(stats.records for stats in all_stats) >= schema_stats.records,
                length=(0 if has_kindless_steps else feature_stats.least, feature_stats.most),
                steps=(feature_stats.min_steps, feature_stats.max_steps) if feature_stats.is_list else None,
            )
    return Schema(bool(schema_stats.sequences), rules)
