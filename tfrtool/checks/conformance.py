"""Which records break a schema. A chunk's tallies clear most features; only the others are decoded."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from tfrtool import kernel
from tfrtool.features.schema import Range, Rule, Schema
from tfrtool.features.schema_stats import Key
from tfrtool.kernel.values import BYTES, FLOAT, KIND_NAMES, Column, FeatureStats, Rows
from tfrtool.records.chunk import Chunk


class Breach(NamedTuple):
    feature: str
    topic: str  # Breaches of one feature and topic are counted together.
    message: str  # About the first.
    row: int
    records: int


def _within(least: int, most: int, allowed: Range | None) -> bool:
    return allowed is None or (allowed[0] <= least and (allowed[1] is None or most <= allowed[1]))


def _allowed(allowed: Range) -> str:
    least, most = allowed
    return f"{least} or more" if most is None else str(least) if least == most else f"{least} to {most}"


def _is_cleared(rule: Rule, all_stats: list[FeatureStats], count: int) -> bool:
    if len(all_stats) != 1:
        return not all_stats and not rule.required
    (t,) = all_stats
    fills_shape = rule.shape is None or (t.least == t.most == rule.row_size or (rule.shape == (None,)))
    has_domain = (rule.min, rule.max, rule.values) != (None, None, None)
    return (
        KIND_NAMES[t.kind] == rule.kind
        and (t.records == count or not rule.required)
        and _within(t.least, t.most, rule.length)
        and _within(t.min_steps, t.max_steps, rule.steps)
        and fills_shape
        and not (has_domain or (t.kind == FLOAT and (rule.no_nan or rule.no_infinity)))
    )


def breaches(chunk: Chunk, schema: Schema, allow_extra: bool) -> list[Breach]:
    """Every record must have features."""
    found: dict[Key, list[FeatureStats]] = {}
    for feature_stats in kernel.feature_stats(chunk.frames, chunk.payload)[0]:
        if feature_stats.kind:
            found.setdefault((feature_stats.name, feature_stats.is_list), []).append(feature_stats)
    result = [
        Breach(
            name,
            "unexpected",
            f"the {'feature list' if is_list else 'feature'} is not in the schema",
            t.first,
            t.records,
        )
        for (name, is_list), all_stats in found.items()
        for t in sorted(all_stats, key=lambda feature_stats: feature_stats.first)
        if (name, is_list) not in schema.rules and not allow_extra
    ]
    doubts: dict[Key, list[Column]] = {
        key: []
        for key, rule in schema.rules.items()
        if rule.kind and not _is_cleared(rule, found.get(key, []), len(chunk))
    }
    for column in kernel.decode(chunk.frames, chunk.payload, {name for name, _ in doubts}) if doubts else ():
        if column.kind:
            doubts.get((column.name, column.steps is not None), []).append(column)
    for key, columns in doubts.items():
        result += (Breach(key[0], *facts) for facts in _feature_breaches(schema.rules[key], columns, len(chunk)))
    return result


def _feature_breaches(rule: Rule, columns: list[Column], count: int) -> Iterator[tuple[str, str, int, int]]:
    import numpy as np

    is_missing = np.ones(count, bool)
    for column in columns:
        rows = np.frombuffer(column.rows, np.int64)
        is_missing[rows] = False
        if (kind := KIND_NAMES[column.kind]) != rule.kind:
            yield f"kind {kind}", f"its kind is {kind}, not {rule.kind}", int(rows[0]), len(rows)
            continue
        for topic, message, owners in _column_breaches(rule, column):
            yield topic, message, int(rows[owners[0]]), len(np.unique(owners))
    if rule.required and is_missing.any():
        yield "missing", "it is required, and missing", int(is_missing.argmax()), int(is_missing.sum())


def _column_breaches(rule: Rule, column: Column) -> Iterator[tuple[str, str, Any]]:
    """With, for each offence, the position of its record among the column's."""
    import numpy as np

    offsets = np.frombuffer(column.offsets, np.int64)
    bounds = np.arange(len(offsets)) if column.steps is None else np.frombuffer(column.steps, np.int64)
    lengths, where = np.diff(offsets), "a step's length" if column.steps is not None else "its length"

    def outside(numbers: Any, allowed: Range) -> Any:
        return np.flatnonzero((numbers < allowed[0]) | (numbers > (numbers if allowed[1] is None else allowed[1])))

    if rule.steps and len(at := outside(steps := np.diff(bounds), rule.steps)):
        yield "steps", f"it has {steps[at[0]]} steps, not {_allowed(rule.steps)}", at
    if rule.length and len(at := outside(lengths, rule.length)):
        yield (
            "length",
            f"{where} is {lengths[at[0]]}, not {_allowed(rule.length)}",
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
    for topic, message, at in _value_breaches(rule, column):
        yield topic, message, offsets[bounds].searchsorted(at, "right") - 1


def _value_breaches(rule: Rule, column: Column) -> Iterator[tuple[str, str, Any]]:
    import numpy as np

    if column.kind == BYTES:
        if rule.values is not None:
            texts, allowed = Rows(column.values, column.ends), set(rule.values)
            codes, firsts = kernel.distinct(texts)
            is_stray = np.array([texts[first] not in allowed for first in firsts], bool)
            if len(at := np.flatnonzero(is_stray[np.frombuffer(codes, np.int64)])):
                yield "values", f"{texts[at[0]][:60].decode(errors='backslashreplace')!r} is not among its values", at
        return
    is_float = column.kind == FLOAT
    values: Any = np.frombuffer(column.values, np.float32 if is_float else np.int64)
    tests = []
    with np.errstate(over="ignore"):  # Bounds are rounded as the values were, so that 0.1 is within a max of 0.1.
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
