"""Finds the records of a chunk that violate a schema.

The chunk's summary of kinds and lengths is enough to pass most features, so only the others are decoded.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from tfrtool import kernel
from tfrtool.features.schema import Range, Rule, Schema
from tfrtool.features.schema_stats import Key
from tfrtool.kernel.values import BYTES, FLOAT, KIND_NAMES, Column, FeatureStats, Rows
from tfrtool.records.chunk import Chunk


class Violation(NamedTuple):
    """One way in which a chunk's records break the schema for one feature."""

    feature: str
    topic: str  # Which constraint is broken. Violations of one feature and topic are reported together.
    message: str  # Describes the first record that breaks the constraint.
    row: int  # That record's position in the chunk.
    records: int  # How many records break the constraint.


def _within(least: int, most: int, allowed: Range | None) -> bool:
    return allowed is None or (allowed[0] <= least and (allowed[1] is None or most <= allowed[1]))


def _range_text(allowed: Range) -> str:
    """Describe an allowed range in words: "3", "1 to 5" or "2 or more"."""
    least, most = allowed
    if most is None:
        return f"{least} or more"
    return str(least) if least == most else f"{least} to {most}"


def _passes_on_stats(rule: Rule, all_stats: list[FeatureStats], count: int) -> bool:
    """Whether a feature's kinds and lengths alone prove that all `count` records follow the rule."""
    if len(all_stats) != 1:
        return not all_stats and not rule.required
    (stats,) = all_stats
    fills_shape = rule.shape is None or (stats.least == stats.most == rule.row_size or (rule.shape == (None,)))
    has_domain = (rule.min, rule.max, rule.values) != (None, None, None)
    return (
        KIND_NAMES[stats.kind] == rule.kind
        and (stats.records == count or not rule.required)
        and _within(stats.least, stats.most, rule.length)
        and _within(stats.min_steps, stats.max_steps, rule.steps)
        and fills_shape
        and not (has_domain or (stats.kind == FLOAT and (rule.no_nan or rule.no_infinity)))
    )


def violations(chunk: Chunk, schema: Schema, allow_extra: bool) -> list[Violation]:
    """Check a chunk against a schema. Raises `KernelError` if a record is not an Example or SequenceExample."""
    found: dict[Key, list[FeatureStats]] = {}
    for feature_stats in kernel.feature_stats(chunk.frames, chunk.payload)[0]:
        if feature_stats.kind:
            found.setdefault((feature_stats.name, feature_stats.is_list), []).append(feature_stats)
    result = [
        Violation(
            name,
            "unexpected",
            f"the {'feature list' if is_list else 'feature'} is not in the schema",
            stats.first,
            stats.records,
        )
        for (name, is_list), all_stats in found.items()
        for stats in sorted(all_stats, key=lambda feature_stats: feature_stats.first)
        if (name, is_list) not in schema.rules and not allow_extra
    ]
    to_decode: dict[Key, list[Column]] = {
        key: []
        for key, rule in schema.rules.items()
        if rule.kind and not _passes_on_stats(rule, found.get(key, []), len(chunk))
    }
    if not to_decode:
        return result
    for column in kernel.decode(chunk.frames, chunk.payload, {name for name, _ in to_decode}):
        key = column.name, column.steps is not None
        if column.kind and key in to_decode:
            to_decode[key].append(column)
    for key, columns in to_decode.items():
        result += (Violation(key[0], *facts) for facts in _feature_violations(schema.rules[key], columns, len(chunk)))
    return result


def _feature_violations(rule: Rule, columns: list[Column], count: int) -> Iterator[tuple[str, str, int, int]]:
    """Check one feature's columns, and yield each violation as (topic, message, first row, number of records)."""
    import numpy as np

    is_missing = np.ones(count, bool)
    for column in columns:
        rows = np.frombuffer(column.rows, np.int64)
        is_missing[rows] = False
        if (kind := KIND_NAMES[column.kind]) != rule.kind:
            yield f"kind {kind}", f"its kind is {kind}, not {rule.kind}", int(rows[0]), len(rows)
            continue
        for topic, message, owners in _column_violations(rule, column):
            yield topic, message, int(rows[owners[0]]), len(np.unique(owners))
    if rule.required and is_missing.any():
        yield "missing", "it is required, and missing", int(is_missing.argmax()), int(is_missing.sum())


def _column_violations(rule: Rule, column: Column) -> Iterator[tuple[str, str, Any]]:
    """Check a column's steps, lengths and values, and yield each violation as (topic, message, positions).

    The positions are indices into `column.rows`. A record appears once for each bad step or value that it has.
    """
    import numpy as np

    offsets = np.frombuffer(column.offsets, np.int64)
    bounds = np.arange(len(offsets)) if column.steps is None else np.frombuffer(column.steps, np.int64)
    lengths, where = np.diff(offsets), "a step's length" if column.steps is not None else "its length"

    def outside(numbers: Any, allowed: Range) -> Any:
        return np.flatnonzero((numbers < allowed[0]) | (numbers > (numbers if allowed[1] is None else allowed[1])))

    if rule.steps and len(at := outside(steps := np.diff(bounds), rule.steps)):
        yield "steps", f"it has {steps[at[0]]} steps, not {_range_text(rule.steps)}", at
    if rule.length and len(at := outside(lengths, rule.length)):
        yield (
            "length",
            f"{where} is {lengths[at[0]]}, not {_range_text(rule.length)}",
            bounds.searchsorted(at, "right") - 1,
        )
    if rule.shape is not None:
        at = np.flatnonzero(lengths % rule.row_size if None in rule.shape else lengths != rule.row_size)
        if len(at):
            yield (
                "shape",
                f"{where} is {lengths[at[0]]}, which doesn't fill the shape {list(rule.shape)}",
                bounds.searchsorted(at, "right") - 1,
            )
    for topic, message, at in _value_violations(rule, column):
        yield topic, message, offsets[bounds].searchsorted(at, "right") - 1


def _value_violations(rule: Rule, column: Column) -> Iterator[tuple[str, str, Any]]:
    """Check a column's values against the rule, and yield each violation as (topic, message, indices of the values)."""
    import numpy as np

    if column.kind == BYTES:
        if rule.values is not None:
            texts, allowed = Rows(column.values, column.ends), set(rule.values)
            codes, firsts = kernel.distinct(texts)
            is_disallowed = np.array([texts[first] not in allowed for first in firsts], bool)
            if len(at := np.flatnonzero(is_disallowed[np.frombuffer(codes, np.int64)])):
                yield "values", f"{texts[at[0]][:60].decode(errors='backslashreplace')!r} is not among its values", at
        return
    is_float = column.kind == FLOAT
    values: Any = np.frombuffer(column.values, np.float32 if is_float else np.int64)
    tests = []
    with np.errstate(over="ignore"):  # Round the bounds to float32, so that a stored 0.1 passes a max of 0.1.
        if rule.min is not None:
            tests.append(
                ("min", f"is under its min of {rule.min}", values < (np.float32(rule.min) if is_float else rule.min))
            )
        if rule.max is not None:
            tests.append(
                ("max", f"is over its max of {rule.max}", values > (np.float32(rule.max) if is_float else rule.max))
            )
        if rule.values is not None:
            tests.append(("values", "is not among its values", ~np.isin(values, np.array(rule.values, values.dtype))))
    if rule.no_nan:
        tests.append(("nan", "is not finite", np.isnan(values)))
    if rule.no_infinity:
        tests.append(("infinity", "is not finite", np.isinf(values)))
    for topic, message, is_bad in tests:
        if len(at := np.flatnonzero(is_bad)):
            shown = str(values[at[0]]).replace("nan", "NaN").replace("inf", "infinity")
            yield topic, f"{shown} {message}", at
