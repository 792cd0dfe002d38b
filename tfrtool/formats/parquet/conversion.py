"""Converts Arrow rows to Examples, or to SequenceExamples if a column holds lists of lists."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrtool.errors import DataError, Error, Location, UsageError
from tfrtool.expressions.values import RowError, attempt, fail_at
from tfrtool.features.arrow import from_scalars, lengths_of, lists, to_column, to_float32, validity
from tfrtool.features.columns import frames_of
from tfrtool.features.narrowing import TOO_LARGE_FOR_INT64, NumberError, Rounding
from tfrtool.features.ragged import offsets_of
from tfrtool.formats.parquet.column_types import is_file, is_list, is_tensor, meaning
from tfrtool.formats.parquet.typed import path_name
from tfrtool.formats.stored_columns import cast_exactly, stored_columns
from tfrtool.job import Job
from tfrtool.kernel.values import Column, Rows
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.types.given_types import DTYPES, UNITS
from tfrtool.types.schema_stats import WIDE_FEATURES

_types = pa.types
_BATCH_CELLS = 1 << 21
_WIDE_BATCH_CELLS = 3 << 21  # Each column adds a fixed cost to a batch, so a very wide table gets larger ones.
_FEW_COLUMNS, _JOINED_COLUMNS = (8, 256)  # The least and the most columns that are converted as one.


def _cast(wanted: str, array: Any) -> Any:
    """Cast scalars to a result of `parse_type`. Raise ArrowInvalid if that would change any but a float."""
    type_ = array.type
    if wanted in DTYPES:
        return cast_exactly(array if meaning(type_) in ("int64", "float", "bytes") else _cast("int64", array), wanted)
    if wanted == "bytes":
        return (array if meaning(type_) == "bytes" else array.cast(pa.large_string())).cast(pa.large_binary())
    if wanted in UNITS and _types.is_temporal(type_) and meaning(type_) != wanted:
        if _types.is_time(type_):
            array = _cast("int64", array).cast(pa.duration(type_.unit))
        is_length = _types.is_duration(array.type)
        array = array.cast(pa.duration(wanted) if is_length else pa.timestamp(wanted, getattr(type_, "tz", None)))
    if _types.is_temporal(array.type):
        array = array.cast(pa.int32() if array.type.bit_width == 32 else pa.int64())
    if wanted == "float":
        return array.cast(pa.float64(), safe=False)
    if _types.is_decimal(type_):  # Arrow can't cast the narrow ones to integers.
        array = array.cast(pa.decimal256(type_.precision, type_.scale))
    return array.cast(pa.int64())


def _cast_scalars(name: str, array: Any, types: Mapping[str, str]) -> Any:
    """Cast scalars to their type in `types`, or else to int64, float64 or binary. The null type stays as it is."""
    if _types.is_null(array.type):
        return array
    if name in types:
        problem = f"{name!r} has a value that doesn't fit the type that --types gives it"
    else:
        holder = "uint64" if _types.is_uint64(array.type) else "bytes"
        problem = f"{TOO_LARGE_FOR_INT64.format(name=name)}; to keep it, use `from-parquet --types {name}={holder}`"
    return attempt(partial(_cast, types.get(name) or meaning(array.type)), [array], np.ones(len(array), bool), problem)


class Conversion(NamedTuple):
    """How the columns of a job's files become features."""

    casts: Mapping[str, str] = {}  # For some features, the kind, dtype or unit of time to cast their scalars to.
    stated: Container[str] = ()  # The features whose scalars are as tfrtool wrote them, and need no cast.
    files: Mapping[str, bool] = {}  # As in `FileTypes`.
    shaped: Types = NO_TYPES  # The features that are not stored as their lists are, or whose shapes must be checked.

    def cast(self, name: str, array: Any) -> Any:
        return array if name in self.stated and name not in self.casts else _cast_scalars(name, array, self.casts)


def _fields(name: str, array: Any, depth: int, files: Mapping[str, bool]) -> dict[str, Any]:
    """The arrays in a struct, by the names of their features."""
    fields = {f"{name}/{field.name}": child for field, child in zip(array.type, array.flatten(), strict=True)}
    if len(fields) < array.type.num_fields:
        raise Error(f"the struct {name!r} has two fields of the same name")
    if not is_file(array.type):
        return fields
    content, path = fields[f"{name}/bytes"], fields[f"{name}/path"]
    if name in files:
        message = f"{name!r} has only the path of a file, and not its bytes"
        fail_at(validity(path) & ~validity(content), lambda _: message)
    path = path.cast(pa.large_string()).fill_null("") if depth else path  # A list of values can't hold a null.
    if name not in files:
        return fields | {f"{name}/path": path}
    return {name: content, path_name(name): path} if files[name] else {name: content}


def _without_views(array: Any) -> Any:
    """Polars gives text and bytes as views, which few of Arrow's functions take."""
    if _types.is_string_view(array.type):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if _types.is_binary_view(array.type) else array


def features_in(
    name: str, array: Any, depth: int, files: Mapping[str, bool], cast: Callable[[str, Any], Any]
) -> Iterator[tuple[str, Any]]:
    """Yield the name and values of each feature that a column becomes.

    A struct gives a feature for each field, named `name/field`. `depth` is the number of lists that enclose `array`.
    `cast` is given each feature's name and scalars.
    """
    if is_tensor(array.type):
        values = array.storage.flatten()
        for size in reversed(array.type.shape[1:]):
            values = pa.FixedSizeListArray.from_arrays(values, size)
        array = lists(offsets_of(validity(array) * array.type.shape[0]), values, validity(array))
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if isinstance(array, pa.DictionaryArray):
        array = _without_views(array.dictionary).take(array.indices)
    array = _without_views(array)
    if _types.is_map(array.type):
        array = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    if _types.is_struct(array.type):
        for inner, child in _fields(name, array, depth, files).items():
            yield from features_in(inner, child, depth, files, cast)
    elif not is_list(array.type):
        values = cast(name, array)
        if depth and values.null_count:
            raise RowError(
                values.is_null().index(True).as_py(), f"{name!r} has a null in a list, which a feature can't hold"
            )
        yield name, values
    else:
        offsets = offsets_of(lengths_of(array).astype("i8"))
        try:
            for inner, values in features_in(name, array.flatten(), depth + 1, files, cast):
                yield inner, lists(offsets, values, validity(array))
        except RowError as error:
            raise RowError(int(offsets.searchsorted(error.row, "right")) - 1, error.message) from None


def _depth(type_: Any) -> int:
    return 1 + _depth(type_.value_type) if _types.is_large_list(type_) else 0


def scalars_in(array: Any) -> Any:
    return scalars_in(array.flatten()) if _types.is_large_list(array.type) else array


def _columns(name: str, array: Any, conversion: Conversion, rounding: Rounding) -> list[Column]:
    """The columns that store one result of `features_in`."""
    if conversion.casts.get(name, "float") == "float" and (name in conversion.casts or name not in conversion.stated):
        array = to_float32(name, array, rounding)
    if _types.is_null(array.type) and name in conversion.shaped:
        return []
    if name in conversion.shaped:
        return stored_columns(name, array, conversion.shaped[name])
    if _depth(array.type) > 2:
        raise UsageError(
            f"{name!r} has lists nested three deep, and a record can hold only two levels unless their lengths are "
            "fixed; leave it out with `from-parquet --columns`"
        )
    if _types.is_int64(array.type) or _types.is_float32(array.type):  # Single numbers are quicker to convert so.
        return [from_scalars(name, array)]
    if not _types.is_large_list(array.type):
        array = lists(offsets_of(validity(array)), array.drop_null(), validity(array))
    return [to_column(name, array)]


def _columns_of(title: str, values: Any, conversion: Conversion, rounding: Rounding) -> list[Column]:
    features = features_in(title, values, 0, conversion.files, conversion.cast)
    return [column for name, array in features for column in _columns(name, array, conversion, rounding)]


def _together(titles: list[str], arrays: list[Any], conversion: Conversion) -> dict[str, list[Column]]:
    """Convert columns of one type as one long array, and cut the result apart. Give nothing if that can't be done.

    Each conversion has a fixed cost, which is most of the time for a table of thousands of columns.
    """
    try:
        whole, *more = _columns_of(titles[0], pa.concat_arrays(arrays), conversion, Rounding())
    except (RowError, NumberError, pa.ArrowException):  # Alone, each column gets its own error and its own rounding.
        return {}
    if more or whole.name != titles[0] or whole.steps is not None:
        return {}
    count, offsets = len(arrays[0]), whole.offset_array.data
    rows, bounds = (whole.row_array % count).data, whole.row_array.searchsorted(count * np.arange(len(titles) + 1))
    return {
        title: [Column(title, whole.kind, rows[start:stop], offsets[start : stop + 1], whole.values, whole.ends)]
        for title, (start, stop) in zip(titles, pairwise(bounds.tolist()), strict=True)
    }


def _alike_columns(titles: list[str], arrays: list[Any], conversion: Conversion) -> dict[str, list[Column]]:
    """The features of those columns that are converted in the same way as many others, by their titles."""
    groups: dict[object, list[int]] = {}
    for number, (title, array) in enumerate(zip(titles, arrays, strict=True)):
        way = conversion.casts.get(title), conversion.shaped.get(title), conversion.files.get(title)
        groups.setdefault((array.type, title in conversion.stated, way), []).append(number)
    columns: dict[str, list[Column]] = {}
    for group in groups.values():
        for start in range(0, len(group) - _FEW_COLUMNS + 1, _JOINED_COLUMNS):
            numbers = group[start : start + _JOINED_COLUMNS]
            columns |= _together([titles[at] for at in numbers], [arrays[at] for at in numbers], conversion)
    return columns


def to_frames(path: str, conversion: Conversion, rounding: Rounding, numbered: tuple[int, Any]) -> Rows:
    """Convert a batch of rows, given with the number of its first row, to frames."""
    (start, batch), columns = numbered, {}
    titles, arrays = batch.schema.names, batch.columns
    alike = _alike_columns(titles, arrays, conversion) if len(titles) > _JOINED_COLUMNS and len(batch) else {}
    try:
        for title, values in zip(titles, arrays, strict=True):
            for column in alike.get(title) or _columns_of(title, values, conversion, rounding):
                if column.name in columns:
                    raise Error(f"{path}: two features would be named {column.name!r}")
                columns[column.name] = column
    except (RowError, NumberError) as error:
        raise DataError(Location(path, start + error.row), error.message) from None
    for name in [name for name in columns if name.startswith("context/") and name[8:] in columns]:
        # `to-parquet` writes a feature as `context/NAME` if a feature list has the same name. Undo that.
        if columns[name[8:]].steps is not None:
            columns[name] = columns[name]._replace(name=name[8:])
    return frames_of(columns.values(), len(batch))


def rows_at_once(row_bytes: int, columns: int, job: Job) -> int:
    """How many rows to convert together. A null takes no room in a record, but does in a batch, so cells count too."""
    cells = _WIDE_BATCH_CELLS if columns > WIDE_FEATURES else _BATCH_CELLS
    return max(1, min(8192, 4 * job.chunk_bytes // max(1, row_bytes), cells // max(1, columns)))


def is_large(numbered: tuple[int, Any]) -> bool:
    """Whether a batch takes so much memory that the next should not be read until it is converted."""
    _, batch = numbered
    return bool(batch.num_columns * len(batch) > 2 * _BATCH_CELLS)
