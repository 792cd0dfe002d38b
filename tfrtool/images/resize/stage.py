"""The stage that resizes one feature's images, and changes the features that describe them to match."""

from __future__ import annotations

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Resources, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Location, UsageError
from tfrtool.features.columns import columns_of, with_columns, with_rows_changed
from tfrtool.features.ragged import offsets_of
from tfrtool.images.pixels import pillow
from tfrtool.images.resize import names
from tfrtool.images.resize.pixels import Target
from tfrtool.images.resize.record import ResizedRecord, Values, height_axis, is_array, stated_sides
from tfrtool.kernel.values import BYTES, Column, Rows
from tfrtool.types.codecs import image_libraries
from tfrtool.types.feature_type import FeatureType, Types

_CHUNK_PIXELS = 1 << 24  # A chunk of small images that are enlarged gives about this many pixels at most.
_UNITS = ("fractions of the image's size", "pixels")


def _by_record(chunk: Chunk, columns: list[Column]) -> list[Values]:
    """The values of each record. A feature list has its steps end to end."""
    records: list[Values] = [{} for _ in range(len(chunk))]
    for column in columns:
        values = kernel.to_bytes(Rows(column.values, column.ends)) if column.kind == BYTES else column.value_array
        bounds = column.record_offsets.tolist()
        for row, start, stop in zip(column.row_array.tolist(), bounds, bounds[1:], strict=False):
            if stop > start:
                records[row][column.name] = values[start:stop]
    return records


def _with_values(column: Column, changes: list[Values]) -> Column:
    """A column with the values that `changes` has for some records. A record's steps all grow or shrink alike."""
    values = kernel.to_bytes(Rows(column.values, column.ends)) if column.kind == BYTES else column.value_array
    bounds = column.record_offsets
    parts = [
        changes[row].get(column.name, values[start:stop]) if stop > start else values[:0]
        for row, start, stop in zip(column.row_array, bounds, bounds[1:], strict=False)
    ]
    lengths = np.array([len(part) for part in parts], np.int64)
    if column.steps is not None:
        steps = np.diff(column.step_array)
        lengths = column.lengths * lengths.repeat(steps) // np.maximum(1, np.diff(bounds)).repeat(steps)
    if column.kind != BYTES:
        return column._replace(
            offsets=offsets_of(lengths), values=np.concatenate(parts).astype(column.value_array.dtype)
        )
    files = Rows.of(value for part in parts for value in part)
    return column._replace(offsets=offsets_of(lengths), values=files.data, ends=files.offsets)


class Resize(Stage):
    """Resizes the images in the feature `name`, `name/encoded` or `name/bytes`. `ResizedRecord` has what follows them.

    A record in which no image changes is copied. The stage holds one chunk, and one decoded image, on each thread.
    """

    mode = Mode.ONE_FOR_ONE
    needs_types = True
    reads = None

    def __init__(self, name: str, size: Any) -> None:
        self.name, self.target = name, Target.of(size)
        self.label, self.needs = f"resize {name}={self.target}", (name,)
        if exact := self.target.exact:
            self.resources = Resources(max_elements=max(1, _CHUNK_PIXELS // (exact[0] * exact[1])))

    def changes(self, name: str) -> bool:
        tests = (names.is_mask, names.is_hash, names.is_area, names.is_packed, names.coordinate)
        is_typed = any(
            name in (*type_.size_features, *type_.stored_names(typed))
            for typed, type_ in self.settings.types.items()
            if type_.box_format or type_.size_features
        )
        is_size = name.endswith(("width", "height", "shape"))
        return names.stem(name) == names.stem(self.name) or is_typed or is_size or any(test(name) for test in tests)

    def names_after(self, names: set[str]) -> set[str]:
        return names

    def typed_images(self, types: Types) -> list[str]:
        """The typed features that are resized: the image, its masks, and arrays that take their size from its own."""
        image = self.name if self.name in types else next((name for name in types if names.stem(name) == self.name), "")
        own = types.get(image)
        if own and own.encoding != "image" and own.dtype != "bytes" and own.shape[1:] and not is_array(own):
            raise UsageError(
                f"{self.label}: {image!r} has the type {own}, but an array of pixels needs the shape (height, width) "
                "or (height, width, channels), where height and width are both numbers or both names of features"
            )
        image, sides = image if own else self.name, stated_sides(own) if own else (None, None)
        others = [name for name, type_ in types.items() if type_.encoding == "image" and names.is_picture(name)]
        images = {image, *others}
        stated = [(f"{prefix}width", f"{prefix}height") for prefix in names.size_prefixes(image)]

        def follows(name: str, type_: FeatureType) -> bool:
            if is_array(type_) and isinstance(stated_sides(type_)[0], str) and stated_sides(type_) == sides:
                return True
            is_own = image in names.owners(name, images) and (names.is_picture(image) or not others)
            if is_array(type_) and stated_sides(type_) in stated:
                return is_own
            is_image = type_.encoding == "image" or (is_array(type_) and stated_sides(type_) in (sides, (None, None)))
            return is_own and is_image and names.is_mask(name)

        return [name for name, type_ in types.items() if name == image or follows(name, type_)]

    def types_after(self, types: Types) -> Types:
        after = dict(types)
        for name in self.typed_images(types):
            type_ = types[name]
            if (axis := height_axis(type_)) is None:
                continue
            width, height = sides = stated_sides(type_)
            if isinstance(width, str) and isinstance(height, str):
                continue
            is_fixed = isinstance(width, int) and isinstance(height, int)
            sides = self.target.size_for((width, height)) if is_fixed else self.target.exact or (None, None)
            after[name] = type_.with_shape([*type_.named_shape[:axis], *sides[::-1], *type_.named_shape[axis + 2 :]])
        return after

    def describe_clash(self, name: str, kind: int, earlier_kind: int, earlier: Location) -> str:
        return (
            f"{self.label}: {name[1:]!r} looks like {_UNITS[kind]} here, but like {_UNITS[earlier_kind]} in {earlier}; "
            "correct the coordinates, or leave the wrong records out with --where"
        )

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        pillow()  # A missing package must stop the job, and not be skipped as each image's fault.
        image_libraries()
        columns, types = columns_of(chunk), self.settings.types
        stats.names.update(column.name for column in columns)
        if any(names.stem(column.name) == self.name for column in columns):
            stats.names.add(self.name)
        typed_images = [types[name].stored_names(name)[0] for name in self.typed_images(types)]
        stored_types = {type_.stored_names(name)[0]: type_ for name, type_ in types.items()}
        wanted = {name for name in stats.names if self.changes(name)}
        columns = [column for column in columns if column.kind == BYTES or (column.kind and column.name in wanted)]
        changes: dict[int, Values] = {}
        for row, values in enumerate(_by_record(chunk, columns)):
            record = ResizedRecord(values, stored_types, self.target)
            try:
                record.resize(self.name, typed_images)
            except ValueError as error:
                raise chunk.error(row, f"{self.label}: {error}", skippable=True) from None
            for group, unit in record.units.items():
                earlier, location = stats.kinds.setdefault("\0" + group, (unit, chunk.location(row)))
                if unit != earlier:
                    raise chunk.error(row, self.describe_clash("\0" + group, unit, earlier, location))
            if record.changes:
                changes[row] = record.changes
        return with_rows_changed(chunk, np.array(list(changes)), partial(self._rewritten, list(changes.values())))

    def _rewritten(self, changes: list[Values], chunk: Chunk) -> Chunk:
        changed_names = {name for values in changes for name in values}
        columns = columns_of(chunk, changed_names)
        for first, second in combinations(columns, 2):
            if first.name == second.name and len(both := np.intersect1d(first.row_array, second.row_array)):
                raise chunk.error(int(both[0]), f"{self.label}: {first.name!r} names both a feature and a feature list")
        columns = [_with_values(column, changes) if column.kind else column for column in columns]
        return with_columns(chunk, columns, changed_names, self.settings.lossy)
