"""Gives types to those features of an episode that have none, such as the lists that `group` makes of plain values."""

from __future__ import annotations

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.features.columns import columns_of
from tfrtool.kernel.values import BYTES, KIND_NAMES, Column, Content, Rows
from tfrtool.types.decoding import decode_features
from tfrtool.types.feature_type import PLAIN_DTYPES, FeatureType, Types, stored_names_of
from tfrtool.types.recognising import Recognised
from tfrtool.types.schema_stats import SchemaStats, names_in

_ONE_FOR_EACH_STEP = ("steps/is_first", "steps/is_last", "steps/is_terminal", "steps/reward", "steps/discount")


def _value_type(record: Chunk, column: Column) -> FeatureType | None:
    """The type of one of the column's values: a number, a text or an image."""
    if column.kind != BYTES:
        return FeatureType(PLAIN_DTYPES[KIND_NAMES[column.kind]])
    found, _ = SchemaStats(record).features[column.name, column.steps is not None][BYTES]
    if not found.contents & Content.NOT_TEXT:
        return FeatureType("text")
    type_ = Recognised(Rows(column.values, column.ends)).type
    return type_ if type_ and type_.encoding == "image" else None


def _step_count(record: Chunk, known: Types, columns: list[Column]) -> int | None:
    """The number of steps in an Example, according to a typed feature or else one of RLDS's own."""
    for name, type_ in known.items():
        if name.startswith("steps/") and type_.sequence_axes:
            return int(decode_features(record, {name: type_}, decodes_media=False)[name].levels[0][1])
    return next((int(column.lengths.sum()) for column in columns if column.name in _ONE_FOR_EACH_STEP), None)


def with_guessed_types(record: Chunk, known: Types) -> Types:
    """The known types, and one for each other feature of a record that has one value, or equally many in each step."""
    untyped = sorted(names_in(record) - stored_names_of(known))
    columns = [column for column in columns_of(record, untyped) if column.kind] if untyped else []
    types = dict(known)
    for column in columns:
        type_, count = _value_type(record, column) if column.lengths.any() else None, int(column.lengths.sum())
        if column.steps is not None:
            widths = np.unique(column.lengths).tolist()
        elif column.name.startswith("steps/"):
            steps = _step_count(record, known, columns)
            widths = [count // steps] if steps and count % steps == 0 else []
        else:
            if type_ and count == 1:
                types[column.name] = type_
            continue
        if type_ and (widths == [1] or (len(widths) == 1 and column.kind != BYTES)):
            shape = (None, *(type_.shape if widths == [1] else widths))
            types[column.name] = type_._replace(shape=shape, sequence_axes=1, is_feature_list=column.steps is not None)
    return types


def has_empty_steps(record: Chunk) -> bool:
    """Whether the record has features for steps, and no value in any of them."""
    columns = [c for c in columns_of(record, None) if c.steps is not None or c.name.startswith("steps/")]
    return bool(columns) and not any(column.lengths.any() for column in columns)
