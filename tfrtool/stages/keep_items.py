"""The stage that filters parallel lists together, such as the boxes of an image and their classes."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import DataError, Error, UsageError
from tfrtool.expressions.evaluation import Evaluation
from tfrtool.features.arrow import lengths_of, lists, to_array, to_column, validity
from tfrtool.features.columns import columns_of, with_columns, with_rows_changed
from tfrtool.features.ragged import count_true, offsets_of
from tfrtool.kernel.values import INT64, Column, ItemLayout
from tfrtool.stages.computed import ExpressionStage
from tfrtool.stages.explode import _is_under, _layouts
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.schema_stats import names_in
from tfrtool.wording import nearest


class _Lists:
    """The features under the prefix in one chunk, and how their values divide into items.

    `counts` has each record's number of items. A list that is empty or missing in a record is ignored there. Lists
    that disagree raise a DataError, which starts with `label`.
    """

    def __init__(self, chunk: Chunk, names: list[str], layouts: list[ItemLayout], label: str) -> None:
        self._chunk, self._label, self._layouts = chunk, label, layouts
        self._layout_of = {layout.name: layout for layout in layouts}
        self._columns = sorted(columns_of(chunk, names), key=lambda column: column.name)
        self.counts = np.zeros(len(chunk), np.int64)
        counted_in = np.zeros(len(chunk), np.int64)  # For each record, the column that its count came from.
        for number, column in enumerate(self._columns):
            layout, lengths = self._layout(column), self._lengths(column)
            if column.name.endswith("/ragged_row_lengths_0") and column.name not in self._layout_of:
                problem = "is part of a list of lists, which can't be filtered without its type; give it with --schema"
                raise chunk.error(int(column.row_array[0]), f"{label}: {column.name!r} {problem}")
            if layout.lengths >= 0:
                self._check_row_lengths(column.name, lengths, layout)
                continue
            counts, rest = np.divmod(lengths, layout.width)
            if rest.any():
                row = int((rest > 0).argmax())
                problem = f"has length {lengths[row]:,}, but its type has {layout.width:,} values for each item"
                raise self._error(row, f"{column.name!r} {problem}")
            if (uneven := (counts > 0) & (self.counts > 0) & (counts != self.counts)).any():
                row = int(uneven.argmax())
                raise self._error(
                    row,
                    f"the number of items is {self.counts[row]:,} in {self._columns[counted_in[row]].name!r} but "
                    f"{counts[row]:,} in {column.name!r}; if an item has several values, give its shape with --schema, "
                    "or else --rename or --drop the feature",
                )
            counted_in[(self.counts == 0) & (counts > 0)] = number
            self.counts = np.maximum(self.counts, counts)

    def _error(self, row: int, problem: str) -> DataError:
        return self._chunk.error(row, f"{self._label}: {problem}", skippable=True)

    def _layout(self, column: Column) -> ItemLayout:
        plain = ItemLayout(column.name, column.name)
        return self._layout_of.get(column.name, plain) if column.steps is None else plain

    def _lengths(self, column: Column) -> Any:
        """Return a column's number of values, or of steps, for each record of the chunk."""
        lengths = np.zeros(len(self._chunk), np.int64)
        lengths[column.row_array] = np.diff(column.offset_array if column.steps is None else column.step_array)
        return lengths

    def _row_lengths(self, layout: ItemLayout) -> tuple[Column | None, Any]:
        """For part of a list of lists, return the column of lengths that divides it, and that column's values."""
        name = self._layouts[layout.lengths].name
        for column in self._columns:
            if column.name == name and column.kind == INT64 and column.steps is None:
                return column, column.value_array[: column.offset_array[-1]]
        return None, np.zeros(0, np.int64)

    def _check_row_lengths(self, name: str, lengths: Any, layout: ItemLayout) -> None:
        column, values = self._row_lengths(layout)
        runs = np.zeros_like(lengths) if column is None else self._lengths(column)
        out_of_range = (values < 0) | (values > np.repeat(lengths, runs))
        totals = np.diff(offsets_of(values)[offsets_of(runs)]) * layout.width
        if (wrong := (lengths > 0) & ((totals != lengths) | (count_true(out_of_range, runs) > 0))).any():
            row = int(wrong.argmax())
            problem = f"don't fit {name!r}, which has length {lengths[row]:,}"
            raise self._error(row, f"the row lengths in {self._layouts[layout.lengths].name!r} {problem}")

    def _value_mask(self, column: Column, kept: Any) -> Any:
        """Convert a mask of the records' items to a mask of one column's values or steps."""
        layout, has_values = self._layout(column), self._lengths(column) > 0
        if layout.lengths < 0:
            return np.repeat(kept[np.repeat(has_values, self.counts)], layout.width)
        outer, row_lengths = self._row_lengths(layout)
        if outer is None:
            return kept[:0]
        used = np.repeat(has_values, self._lengths(outer))
        return np.repeat(self._value_mask(outer, kept)[used], row_lengths[used] * layout.width)

    def filtered(self, kept: Any, end_flags: Mapping[str, int]) -> list[Column]:
        """Return the columns with only the items in the mask `kept`, which covers all the records' items in order.

        `end_flags` names the features that mark an end of the list, and gives that end as the index 0 or -1.
        """
        columns = []
        for column in self._columns:
            if not self._lengths(column).any():
                columns.append(column)
                continue
            array, mask = to_array([column], len(self._chunk)), self._value_mask(column, kept)
            offsets = offsets_of(count_true(mask, lengths_of(array)))
            values = array.flatten().filter(mask)
            if column.name in end_flags and column.kind == INT64 and column.steps is None:
                values = _with_end_marked(array, values, offsets, end_flags[column.name])
            columns.append(to_column(column.name, lists(offsets, values, validity(array))))
        return columns


def _with_end_marked(before: Any, kept: Any, offsets: Any, end: int) -> Any:
    """Return the flags that were kept, of which each list's first or last is set if it was set in the list `before`."""
    rows = np.flatnonzero(np.diff(offsets))
    old_ends, new_ends = (bounds[rows - end] + end for bounds in (offsets_of(lengths_of(before)), offsets))
    flags = kept.to_numpy().copy()
    flags[new_ends] |= before.flatten().to_numpy()[old_ends]
    return pa.array(flags)


class KeepItems(ExpressionStage):
    """Keeps the items for which an expression is true, in the feature `prefix` and in all features under `prefix/`.

    The expression gives an answer for each item, or one answer for all of a record's items. Every record is kept, and
    one that loses no item is copied unchanged.
    """

    mode = Mode.ONE_FOR_ONE
    needs_types = True

    def __init__(self, prefix: str, expression: str) -> None:
        super().__init__(expression, f"keep-items {prefix} {expression}")
        self.prefix, self.reads = prefix.removesuffix("/"), None

    def changes(self, name: str) -> bool:
        return _is_under(self.prefix, name)

    def names_after(self, names: set[str]) -> set[str]:
        return names

    def types_after(self, types: Types) -> Types:
        """The filtered features keep their types, but the size of the first axis now varies.

        That axis still counts the steps of an RLDS Dataset only if all of the Dataset's features are filtered.
        """
        left_whole = {type_.dataset for name, type_ in types.items() if not self.changes(name)}
        after: dict[str, FeatureType] = {}
        for name, type_ in types.items():
            if not self.changes(name):
                after |= super().types_after({name: type_})
            elif type_.shape:
                dataset = None if type_.dataset in left_whole else type_.dataset
                after[name] = type_.with_shape((None, *type_.named_shape[1:]))._replace(dataset=dataset)
            else:
                after[name] = type_
        return after

    def _item_layouts(self) -> list[ItemLayout]:
        try:
            return _layouts({name: type_ for name, type_ in self.settings.types.items() if self.changes(name)})
        except UsageError as error:
            raise UsageError(str(error).replace("explode", "filter the items of", 1)) from None

    def _end_flags(self) -> dict[str, int]:
        """The features with which RLDS marks an episode's first and last step, if the items are such steps."""
        types, ends = self.settings.types, {f"{self.prefix}/is_first": 0, f"{self.prefix}/is_last": -1}
        return {name: end for name, end in ends.items() if name in types and types[name].dataset == self.prefix}

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        present, layouts = names_in(chunk), self._item_layouts()
        names = sorted(filter(self.changes, present))
        stats.names.update(present)
        stats.count += bool(names)
        counts = _Lists(chunk, names, layouts, self.label).counts

        def compute(evaluation: Evaluation, tree: ast.expr) -> Any:
            return evaluation.item_mask(tree, counts, set(filter(self.changes, self.names)))

        results = self.evaluate(chunk, stats, compute, counts > 0)
        kept = np.logical_or.reduce([np.zeros(counts.sum(), bool), *(result.value for result in results)])
        loses_items = count_true(kept, counts) < counts

        def filtered(changed: Chunk) -> Chunk:
            mask = kept[np.repeat(loses_items, counts)]
            columns = _Lists(changed, names, layouts, self.label).filtered(mask, self._end_flags())
            return with_columns(changed, columns, names, self.settings.lossy)

        return with_rows_changed(chunk, np.flatnonzero(loses_items), filtered)

    def check_names(self, stats: StageStats, other_names: Callable[[], set[str]]) -> None:
        if stats.elements and not stats.count and not any(map(self.changes, names := stats.names | other_names())):
            prefixes = {name[:at] for name in names for at, letter in enumerate(name) if letter == "/"}
            raise Error(
                f"{self.label}: no record has a feature {self.prefix!r}, or one that starts with {self.prefix + '/'!r}"
                + nearest(self.prefix, names | prefixes)
            )
        super().check_names(stats, other_names)
