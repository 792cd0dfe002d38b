"""Schemas: rules for the kind, length and values of each feature in a data set.

`infer` makes a `Schema` from the features seen in the data. `file` reads and writes a schema as JSON, with `type_keys`
for the features' types. `metadata` does so for TensorFlow Metadata's schema.pbtxt, whose protobuf class is in
`message`, and `tf_spec` writes a schema as Python code for TensorFlow. `verify --schema` checks records against a
schema, and `Dataset.numpy` takes one as a spec.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tfrtool.errors import UsageError
from tfrtool.kernel.values import KIND_NAMES, NONE
from tfrtool.types.feature import Feature
from tfrtool.types.feature_type import PLAIN_DTYPES, FeatureType, Types, stored_form, stored_names_of
from tfrtool.types.schema_stats import Key, SchemaStats
from tfrtool.wording import nearest

Range = tuple[int, int | None]  # A minimum and a maximum, both inclusive. None means no maximum.
CSV_KEYS = ("timestamp", "split", "json_array")  # The fields of a `Rule` that say how a CSV column is read.
ANY_RECORD = 1e-18  # A `min_fraction` that one record meets, however large the data set is.
LONG_VALUE_BYTES = 1024  # TensorFlow Data Validation can put one placeholder in a domain for all longer values.


class Rule(NamedTuple):
    """The constraints that a schema puts on one feature or feature list.

    `length` is the allowed number of values and `steps` the allowed number of steps. In a feature list, `length` and
    `shape` apply to each step. `min`, `max` and `values` limit the values themselves. All of those are about the stored
    values. `stated_type` is set if the schema gives the feature a dtype, an encoding or classes.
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
    stated_type: FeatureType | None = None
    min_fraction: float | None = None  # The least share of all records that must have the feature.
    same_length_as: str | None = None  # A feature that must have as many values (or steps) in each record.
    pattern: str | None = None  # An RE2 regular expression that each bytes value must match as a whole.
    # These come only from a schema.pbtxt, which is checked as TensorFlow Data Validation does. Arrays ignore them.
    allows_long: bool = False  # Besides `values`, any value of over `LONG_VALUE_BYTES` is allowed.
    allows_binary: bool = False  # Besides `values`, any value that is not UTF-8 is allowed.
    may_be_absent: bool = False  # The `min_fraction` is also met if no record has the feature.
    counts_kindless: bool = False  # A feature list of no kind is present, and a step of no kind has no length.
    only_beside_lists: bool = False  # `required` applies only to the records that have some feature list.
    list_shape: tuple[int, int] | None = None  # A feature list's exact number of steps, and of values in each.
    min_count: int = 0  # How many records must have the feature, if that is more than one.
    distinct: Range | None = None  # How many different values the feature may have in the whole data set.
    domain: tuple[bytes, ...] = ()  # Values that must make up at least the share `min_domain_mass` of all its values.
    min_domain_mass: float = 0
    environments: frozenset[str] | None = None  # If only some environments have the feature, their names.
    # These say how `from-csv` reads the column of this name. They are not constraints.
    timestamp: str | None = None  # The cells are times, which are stored in this unit: s, ms, us or ns.
    split: str | None = None  # The cells are lists with this separator.
    json_array: bool = False  # The cells are JSON arrays.

    @property
    def is_always_present(self) -> bool:
        """Whether every record has the feature, whichever environment it is from."""
        return self.required and self.environments is None

    @property
    def row_size(self) -> int:
        """The number of values that fill `shape`, ignoring a leading None."""
        return math.prod(size for size in self.shape or () if size)

    def _shape_from_length(self) -> tuple[int, ...] | None:
        """The shape that a fixed length implies, or None if the length can vary."""
        if not self.length or not self.length[0] == self.length[1] != 0:
            return None
        return () if self.length[0] == 1 else (self.length[0],)

    def stored_type(self, is_list: bool) -> FeatureType | None:
        """The type that the kind, shape and length imply. None if there is no kind, or steps can differ in length."""
        if not self.kind:
            return None
        shape = self._shape_from_length() if self.shape is None else self.shape
        type_ = FeatureType(
            PLAIN_DTYPES[self.kind], (None,) if shape is None else shape, is_optional=not self.is_always_present
        )
        if not is_list:
            return type_
        if None in type_.shape:
            return None
        return type_._replace(shape=(None, *type_.shape), sequence_axes=1, is_feature_list=True)

    def as_feature(self, is_list: bool) -> Feature:
        """Return the `Feature` that reads this rule's feature as an array.

        The result has a fixed shape if every record can fill one, and otherwise reads a list of any length. A stated
        dtype and encoding are applied, except to repeated encoded values, which a `Feature` can't describe.
        """
        type_ = self.stated_type
        if type_ is None or (type_.encoding and type_.sequence_axes and not is_list):
            return self._stored_feature(is_list)
        if type_.encoding:
            shape, rate = type_.named_shape[type_.sequence_axes :], type_.sample_rate or None
            return Feature(type_.dtype, shape, self.default, None, is_list, type_.encoding, rate)
        if type_.size_features:
            return Feature(type_.dtype, type_.named_shape, self.default)
        return replace(self._stored_feature(is_list), kind=type_.dtype)

    def _stored_feature(self, is_list: bool) -> Feature:
        assert self.kind
        shape = self.shape
        if shape is None and (self.is_always_present or is_list or self.default is not None):
            shape = self._shape_from_length()
        if shape is None or (is_list and None in shape):
            return Feature(self.kind, None, sequence=is_list)
        default = self.default
        if default is None and is_list and not self.is_always_present:
            default = b"" if self.kind == "bytes" else 0
        return Feature(self.kind, shape, default, sequence=is_list)


class Unchecked(NamedTuple):
    """A constraint in a schema.pbtxt that tfrtool can't check."""

    field: str  # Such as "image_domain" or "int_domain.min".
    feature: str | None  # None for a constraint on the whole data set.


class Threshold(NamedTuple):
    """A limit in a schema.pbtxt on how much a data set may differ from another one."""

    comparator: str  # Such as "drift_comparator" or "num_examples_drift_comparator".
    measure: str  # Such as "infinity_norm" or "min_fraction_threshold".
    limit: float
    feature: str | None = None  # None for a limit on the number of records.
    is_list: bool = False
    is_categorical: bool = False  # Whether the feature's numbers stand for categories.

    @property
    def name(self) -> str:
        return f"{self.comparator}.{self.measure}"


class Schema(NamedTuple):
    """A rule for each feature and feature list of a data set. `is_sequence` is true for SequenceExamples."""

    is_sequence: bool
    rules: dict[Key, Rule]
    # These come only from a schema.pbtxt.
    unchecked: tuple[Unchecked, ...] = ()
    records: Range | None = None  # How many records the data set may have.
    environments: frozenset[str] = frozenset()  # The names of all its environments, such as TRAINING and SERVING.
    in_other_environments: frozenset[str] = frozenset()  # The features that `in_environment` has removed.
    thresholds: tuple[Threshold, ...] = ()

    def in_environment(self, name: str) -> Schema:
        """The schema without the features that this environment lacks."""
        if name not in self.environments:
            raise UsageError(f"the schema has no environment {name!r}{nearest(name, self.environments)}")
        rules = {
            key: rule for key, rule in self.rules.items() if rule.environments is None or name in rule.environments
        }
        removed = frozenset(name for name, _ in self.rules).difference(name for name, _ in rules)
        return self._replace(
            rules=rules,
            in_other_environments=removed,
            unchecked=tuple(found for found in self.unchecked if found.feature not in removed),
            thresholds=tuple(found for found in self.thresholds if found.feature not in removed),
        )

    def features(self) -> Iterator[tuple[str, Feature]]:
        """Yield each feature's name with the `Feature` that reads it as an array. Rules without a kind are skipped."""
        return ((name, rule.as_feature(is_list)) for (name, is_list), rule in self.rules.items() if rule.kind)

    def types(self) -> Types:
        """Each feature's stated type, or else the one that its rule implies.

        Types go by name alone, so a name that is both a context feature and a feature list has none. Nor has a
        stored feature that is a part of a typed one, such as the row lengths of a list of lists.
        """
        stated = self.stated_types()
        parts = stored_names_of(stated)
        return {
            name: type_
            for (name, is_list), rule in self.rules.items()
            if (name in stated or name not in parts)
            and (name, not is_list) not in self.rules
            and (type_ := rule.stated_type or rule.stored_type(is_list))
        }

    def defaults(self) -> dict[str, Feature]:
        """The `Feature` that reads each feature that has a default, which fills it in or pads with it."""
        rules = self.rules.items()
        return {name: rule.as_feature(is_list) for (name, is_list), rule in rules if rule.default is not None}

    def readings(self) -> dict[str, Feature | FeatureType]:
        """How each feature is read as an array: by its type, or by a `Feature` if it has a default or no type."""
        types = self.types()
        parts, found = stored_names_of(types), dict[str, Feature | FeatureType]()
        for (name, is_list), rule in self.rules.items():
            if name in types:
                found[name] = types[name]
            elif rule.kind and (name, not is_list) in self.rules:
                found[name] = rule.as_feature(is_list)
            elif rule.kind and name not in parts:
                found[name] = stored_form(rule.kind, is_list)
        return found | self.defaults()

    def with_csv_keys(self, other: Schema) -> Schema:
        """Copy how CSV columns are read from the rules of `other`, for the features that have the same kind there."""
        rules = dict(self.rules)
        for key, source in other.rules.items():
            if key in rules and rules[key].kind == source.kind:
                rules[key] = rules[key]._replace(**{name: getattr(source, name) for name in CSV_KEYS})
        return self._replace(rules=rules)

    def stated_types(self) -> Types:
        """The types that say more than the rules for the stored values do."""
        return {name: rule.stated_type for (name, _), rule in self.rules.items() if rule.stated_type}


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
