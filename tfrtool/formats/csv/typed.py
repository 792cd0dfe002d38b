"""The CSV cells of typed features, which hold what typed JSON would: class names, booleans and nested arrays."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Resources, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.features.arrow import lengths_of, lists, to_column, validity
from tfrtool.features.columns import with_columns
from tfrtool.features.ragged import offsets_of
from tfrtool.formats.csv import cells as csv_cells
from tfrtool.formats.csv.columns import has_class_names
from tfrtool.formats.json.typed import json_of
from tfrtool.formats.typed_columns import distinct_class_names, list_depth, map_values, typed_columns, value_dtype
from tfrtool.types.feature_type import FeatureType, Types, stored_names_of
from tfrtool.types.numerals import float_digits


def _cell_depth(type_: FeatureType) -> int:
    """How many levels of lists a cell holds. A feature list has a row for each step."""
    return list_depth(type_) - (1 if type_.is_feature_list else 0)


def _as_shown(type_: FeatureType) -> FeatureType:
    return type_._replace(classes=tuple(distinct_class_names(type_)) if has_class_names(type_) else ())


def _plain_text(values: Any, type_: FeatureType) -> Any:
    """The text of single values, each of which gets a cell."""
    if pa.types.is_floating(values.type):
        values = float_digits(values.cast(pa.float32()) if pa.types.is_float16(values.type) else values)
    if pa.types.is_large_binary(values.type):
        return values
    text = values.cast(pa.large_string())
    if type_.classes:
        numbers = pc.if_else(
            pc.and_(pc.greater_equal(values, 0), pc.less(values.cast("int64"), len(type_.classes))), values, None
        )
        text = pc.coalesce(pa.array(type_.classes, text.type).take(numbers), text)
    return text.cast(pa.large_binary())


class AsCells(Stage):
    """Replaces features with the text of their cells. With `spread`, each value of an array gets a cell."""

    reads, resources = None, Resources(max_elements=1024)  # A small record can inflate to large arrays.

    def __init__(self, types: Types, spread: bool, lossy: bool) -> None:
        self.types, self.spread, self.lossy = {name: _as_shown(type_) for name, type_ in types.items()}, spread, lossy
        self.arrays = [name for name, type_ in types.items() if _cell_depth(type_) and not spread]
        self.numbers = [
            name
            for name, type_ in self.types.items()
            if name not in self.arrays and not type_.classes and type_.dtype != "text"
        ]

    def _cells(self, name: str, array: Any) -> Any:
        """A list of cells for each entry of an array."""
        type_, present = self.types[name], validity(array)
        values, offsets = array.drop_null(), offsets_of(present)
        if name in self.arrays:
            return lists(offsets, json_of(values, type_), present)
        while pa.types.is_large_list(values.type):
            values, offsets = values.flatten(), offsets_of(lengths_of(values))[offsets]
        return lists(offsets, _plain_text(values, type_), present)

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        columns = []
        for name, array in typed_columns(chunk, self.types).items():
            if self.types[name].is_feature_list:
                cells = lists(offsets_of(lengths_of(array)), self._cells(name, array.flatten()), validity(array))
            else:
                cells = self._cells(name, array)
            columns.append(to_column(name, cells))
        return with_columns(chunk, columns, stored_names_of(self.types), self.lossy)


class CellParser:
    """Reads a column that `AsCells` wrote, and gives the array that `typed_columns` gave. Class numbers pass too."""

    def __init__(self, type_: FeatureType, format_: csv_cells.ColumnFormat) -> None:
        self.type, self.format = type_, format_
        self._names = pa.array(_as_shown(type_).classes, pa.large_string())

    def _values(self, texts: Any) -> Any:
        if self.type.dtype == "text":
            return texts
        if len(self._names):
            texts = pc.coalesce(pc.index_in(texts, self._names).cast(texts.type), texts)
        return csv_cells.parsed(value_dtype(self.type), texts)

    def __call__(self, cells: Any) -> Any:
        """Raises a ValueError or a TypeError if a cell holds anything else."""
        cells, nested = csv_cells.without_empty(cells), pa.large_string()
        if not list_depth(self.type):
            return self._values(csv_cells.unescape_formulas(cells) if self.format.unescape_formulas else cells)
        for _ in range(list_depth(self.type)):
            nested = pa.large_list(nested)
        # With --stored, a list that always has one value is written without brackets.
        text = ",".join(pc.replace_substring_regex(cells, r"(?s)^([^\[]+)$", r"[\1]").fill_null("null").to_pylist())
        if self.type.dtype == "bool":
            text = text.replace("true", "1").replace("false", "0")
        arrays = json.loads(f"[{text}]", parse_float=str, parse_int=str, parse_constant=str)
        if len(arrays) != len(cells):
            raise ValueError
        return map_values(pa.array(arrays, nested), self._values)
