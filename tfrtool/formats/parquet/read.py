"""Imports Parquet. Each row becomes an Example, or a SequenceExample if a column holds lists of lists."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfrtool.containers.streams import Stream
from tfrtool.engine.sources.importer import Importer
from tfrtool.errors import DataError, Error, Location, UsageError
from tfrtool.expressions.values import RowError, attempt, fail_at
from tfrtool.features.arrow import from_scalars, lengths_of, lists, to_column, to_float32, validity
from tfrtool.features.columns import frames_of
from tfrtool.features.narrowing import TOO_LARGE_FOR_INT64, NumberError, Rounding
from tfrtool.features.ragged import offsets_of
from tfrtool.formats.parquet.column_types import (
    FileTypes,
    as_files_show,
    is_file,
    is_list,
    is_tensor,
    meaning,
    path_name,
)
from tfrtool.formats.stored_columns import cast_exactly, stored_columns
from tfrtool.job import Job
from tfrtool.kernel.values import Column, Rows
from tfrtool.types.feature_type import NO_TYPES, FeatureType, Types, with_size_features
from tfrtool.types.given_types import DTYPES, UNITS, as_given, parse_type, require_known, rounding_for
from tfrtool.types.merging import common_type
from tfrtool.types.sidecars import require_same_classes
from tfrtool.types.unsigned import is_uint64
from tfrtool.wording import listed

_types = pa.types
_BATCH_CELLS = 1 << 21
_PLAIN_INTEGER = r"0|-?[1-9]\d{0,17}"  # It fits int64, and reads back as the same text.
_SAMPLE_ROWS = 16  # How many rows of a row group are converted to estimate the size of its records.


def _open(stored: Any, job: Job) -> Any:
    """Open a Parquet file for streaming.

    Spark's INT96 timestamps are read as microseconds. In Arrow's default unit, nanoseconds, dates outside the years
    1677 to 2262 would overflow.
    """
    checks = {"page_checksum_verification": job.options.verify, "coerce_int96_timestamp_unit": "us"}
    return pq.ParquetFile(stored, buffer_size=1 << 18, pre_buffer=False, **checks)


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


class _Conversion(NamedTuple):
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


def _features(
    name: str, array: Any, depth: int, files: Mapping[str, bool], cast: Callable[[str, Any], Any]
) -> Iterator[tuple[str, Any]]:
    """Yield the name and values of each feature that a Parquet column becomes.

    A struct gives a feature for each field, named `name/field`. `depth` is the number of lists that enclose `array`.
    `cast` is given each feature's name and scalars.
    """
    if is_tensor(array.type):
        values = array.storage.flatten()
        for size in reversed(array.type.shape[1:]):
            values = pa.FixedSizeListArray.from_arrays(values, size)
        array = lists(offsets_of(validity(array) * array.type.shape[0]), values, validity(array))
    if isinstance(array, pa.ExtensionArray | pa.DictionaryArray):
        array = array.storage if isinstance(array, pa.ExtensionArray) else array.dictionary_decode()
    if _types.is_map(array.type):
        array = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    if _types.is_struct(array.type):
        for inner, child in _fields(name, array, depth, files).items():
            yield from _features(inner, child, depth, files, cast)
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
            for inner, values in _features(name, array.flatten(), depth + 1, files, cast):
                yield inner, lists(offsets, values, validity(array))
        except RowError as error:
            raise RowError(int(offsets.searchsorted(error.row, "right")) - 1, error.message) from None


def _depth(type_: Any) -> int:
    return 1 + _depth(type_.value_type) if _types.is_large_list(type_) else 0


def _scalars_in(array: Any) -> Any:
    return _scalars_in(array.flatten()) if _types.is_large_list(array.type) else array


def _columns(name: str, array: Any, conversion: _Conversion, rounding: Rounding) -> list[Column]:
    """The columns that store one result of `_features`."""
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


def _to_frames(path: str, conversion: _Conversion, rounding: Rounding, numbered: tuple[int, Any]) -> Rows:
    """Convert a batch of Parquet rows, given with the number of its first row, to frames."""
    (start, batch), columns = numbered, {}
    try:
        for title, values in zip(batch.schema.names, batch.columns, strict=True):
            for name, array in _features(title, values, 0, conversion.files, conversion.cast):
                for column in _columns(name, array, conversion, rounding):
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


def _common_types(by_file: Sequence[tuple[Types, Container[str]]]) -> dict[str, FeatureType]:
    """The types that hold in all files, each of which is given as its types and the names of all its features."""
    common = {}
    for name in dict.fromkeys(name for types, _ in by_file for name in types):
        found = [types.get(name) for types, names in by_file if name in names]
        known = [type_ for type_ in found if type_]
        if len(known) == len(found) and (type_ := common_type(known)):
            common[name] = type_._replace(is_optional=type_.is_optional or len(found) < len(by_file))
    return common


def _partitions(stream: Stream) -> dict[str, str]:
    """Return the Hive partition columns in the file's path: `label=1/part-0.parquet` gives `{"label": "1"}`.

    Arrow is asked for each value as text, because its own choice of types would turn `zip=007` into 7.
    """
    *folders, _ = stream.input.relative.split(os.sep)
    text_columns = {unquote(folder.split("=")[0]): pa.string() for folder in folders if "=" in folder}
    if not text_columns:
        return {}
    from pyarrow import dataset

    try:
        condition = dataset.HivePartitioning(pa.schema(text_columns)).parse("/".join(folders) + "/")
    except (pa.ArrowInvalid, UnicodeError) as error:
        raise Error(f"{stream.path}: a key=value folder has a name that can't be read: {error}") from None
    return {name: text for name, text in dataset.get_partition_keys(condition).items() if text is not None}


def _one_type(name: str, found: Mapping[Any, str]) -> str:
    """The kind or unit for a feature, given its Arrow types and a file with each. Raise Error if they conflict."""
    meanings = {meaning(type_): f"{type_} in {path}" for type_, path in found.items() if meaning(type_)}
    if meanings.keys() == {"int64", "float"}:
        return "float"
    if len(meanings) > 1:
        first, second, *_ = meanings.values()
        units = [unit for unit in UNITS if unit in meanings]
        example = f"timestamp[{units[-1]}]" if units else "bytes"
        raise Error(f"{name!r} is {first} but {second}; choose one, as in `from-parquet --types '{name}={example}'`")
    return next(iter(meanings), "")


class _Footer(NamedTuple):
    """What one file says of its features."""

    stream: Stream
    found: FileTypes
    scalar_types: dict[str, Any]

    def see(self, name: str, array: Any) -> Any:
        self.scalar_types[name] = array.type
        return pa.nulls(0)


class ParquetImporter(Importer):
    rereads = studies_types = True

    def __init__(self, columns: Sequence[str] | None, types: Mapping[str, str]) -> None:
        self.columns, self.given = columns, {name: parse_type(text) for name, text in types.items()}
        self._conversion, self._types = _Conversion(), dict[str, FeatureType]()
        self._text_partitions: set[str] = set()  # Partition keys whose values are not all integers.

    def _footers(self, streams: Sequence[Stream], job: Job) -> Iterator[_Footer]:
        for stream in streams:
            # A file that can't be read is passed over here, because `frames` reports it.
            with suppress(pa.ArrowException, OSError), stream.stored(is_ahead=False) as stored:
                file = _open(stored, job)
                fields = [field for field in file.schema_arrow if field.name in (self.columns or [field.name])]
                footer = _Footer(stream, FileTypes(file, stream.path, self.columns), {})
                for field in fields:
                    list(_features(field.name, pa.nulls(0, field.type), 0, footer.found.files, footer.see))
                yield footer

    def _media_files(self, name: str, footers: Sequence[_Footer], job: Job) -> Iterator[bytes]:
        """Every image or audio file of one feature. `frames` reports whatever can't be read."""
        for stream, found, _ in footers:
            with suppress(pa.ArrowException, OSError, RowError), stream.stored(is_ahead=False) as stored:
                file = _open(stored, job)
                titles = [title for title in file.schema_arrow.names if f"{name}/".startswith(f"{title}/")]
                for batch in file.iter_batches(_SAMPLE_ROWS, columns=titles, use_threads=False):
                    for title, column in zip(batch.schema.names, batch.columns, strict=True):
                        for inner, values in _features(title, column, 0, found.files, lambda _, scalars: scalars):
                            if inner == name:
                                yield from _scalars_in(values).drop_null().to_pylist()

    def _correct_media(self, footers: Sequence[_Footer], job: Job) -> None:
        """Give each feature of images or audio whose type tfrtool did not write a type that all its files fit."""
        for name in {name for footer in footers for name in footer.found.files.keys() - footer.found.stated}:
            holders = [footer for footer in footers if name in footer.found.types.keys() - footer.found.stated]
            for type_ in {footer.found.types[name] for footer in holders}:
                alike = [footer for footer in holders if footer.found.types[name] == type_]
                corrected = as_files_show(type_, self._media_files(name, holders, job))
                for footer in alike:
                    footer.found.types[name] = corrected

    def _add_partitions(self, footer: _Footer) -> None:
        """Give types to the features that a file's folders add."""
        for name in _partitions(footer.stream).keys() - footer.scalar_types.keys():
            if name in (self.columns or [name]):
                footer.found.inferred[name] = FeatureType("text" if name in self._text_partitions else "int64")

    def _choose_types(self, footers: Sequence[_Footer], casts: Mapping[str, str]) -> None:
        require_same_classes((footer.stream.path, footer.found.types) for footer in footers)
        by_file, stated = [], set()
        for _, found, scalar_types in footers:
            types = {name: found.inferred[name] for name in found.inferred if self.given.get(name) in DTYPES}
            types |= found.types
            for name in casts.keys() & types.keys():
                if name in found.files:
                    raise UsageError(f"{name!r} holds images or audio, which --types can't convert")
                if name in self.given or types[name].kind == "int64":
                    types[name] = as_given(types[name], casts[name])
            by_file.append((types, {*types, *(name for name, type_ in scalar_types.items() if meaning(type_))}))
            stated |= found.stated
        self._types = _common_types(by_file)
        files: dict[str, bool] = {}
        for _, found, _ in footers:
            files |= {name: has_paths or files.get(name, False) for name, has_paths in found.files.items()}
        stated &= self._types.keys()
        # Its type says that a uint64 is stored as the int64 with the same bits, so it can hold any value.
        casts = {name: "uint64" for name in self._types if is_uint64(self._types, name)} | dict(casts)
        shaped = {
            name: type_
            for name, type_ in self._types.items()
            if name in stated or type_.encoding or any(type_.shape) or casts.get(name) in DTYPES
        }
        if unshaped := [name for name in casts if casts[name] in DTYPES and name not in shaped]:
            raise Error(f"{unshaped[0]!r} has no one shape in all the files, so it can't be {casts[unshaped[0]]}")
        self._conversion = _Conversion(casts, stated, files, shaped)
        read = {name for footer in footers for name in footer.scalar_types}
        self._types = dict(with_size_features(self._types, lambda name: name if name in read else None))

    def feature_types(self) -> Types:
        return self._types

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        footers, casts, times = list(self._footers(streams, job)), dict(self.given), []
        found: dict[str, dict[Any, str]] = {}  # The Arrow types of each feature, with the first file that has each.
        partitions = [pair for stream in streams for pair in _partitions(stream).items()]
        self._text_partitions = {name for name, text in partitions if not re.fullmatch(_PLAIN_INTEGER, text)}
        self._correct_media(footers, job)
        for footer in footers:
            self._add_partitions(footer)
            for name, scalar_type in footer.scalar_types.items():
                found.setdefault(name, {}).setdefault(scalar_type, footer.stream.path)
        require_known(self.given, {*found, *dict(partitions)}, "feature")
        for name in [name for name in found if name not in self.given]:
            type_ = _one_type(name, found[name])
            if type_ == "float" and "int64" in map(meaning, found[name]):
                casts[name] = type_
            elif type_ in (*UNITS, "days"):
                times.append(f"{name!r} in {type_}")
        if times:
            job.note(f"times are stored as int64: {listed(times, 12)}")
        self._choose_types(footers, casts)

    def _with_partitions(self, batch: Any, partitions: Mapping[str, str]) -> Any:
        for name, text in partitions.items():
            if name not in batch.schema.names and name in (self.columns or [name]):
                batch = batch.append_column(
                    name, pa.repeat(text if name in self._text_partitions else int(text), len(batch))
                )
        return batch

    def _row_group(self, file: Any, number: int, rows: int) -> Iterator[Any]:
        for batch in file.iter_batches(rows, row_groups=[number], columns=self.columns, use_threads=False):
            # Asked for the column `a.b`, Arrow also returns a struct `a` with a field `b`, so keep exact names only.
            names = batch.schema.names
            yield batch.select([at for at, name in enumerate(names) if name in self.columns]) if self.columns else batch

    def _batches(self, file: Any, stream: Stream, job: Job, to_frames: Any) -> Iterator[tuple[int, Any]]:
        """Yield the file's rows in batches of bounded size, each with the number of its first row."""
        partitions = _partitions(stream)
        known = [*file.schema_arrow.names, *partitions]
        require_known(self.columns or (), known, "column")
        start = 0
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            row_bytes = max(1, group.total_byte_size // max(1, group.num_rows))
            # The stored size counts a dictionary-encoded value once, however many rows have it, so also measure the
            # first rows. Leave out the largest of them, which may be an outlier.
            if group.num_rows > _SAMPLE_ROWS and (sample := next(self._row_group(file, number, _SAMPLE_ROWS), None)):
                sizes = [len(frame) for frame in to_frames((start, sample))]
                row_bytes = max(row_bytes, (sum(sizes) - max(sizes)) // _SAMPLE_ROWS)
            # A null takes no room in the file or in a record, but it does in a batch, so limit the cells too.
            rows = min(8192, 4 * job.chunk_bytes // row_bytes, _BATCH_CELLS // max(1, len(self.columns or known)))
            for batch in self._row_group(file, number, max(1, rows)):
                yield start, self._with_partitions(batch, partitions)
                start += len(batch)

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        to_frames = partial(_to_frames, stream.path, self._conversion, rounding_for(self.given, job))
        try:
            with stream.stored(is_ahead=False) as stored:
                yield from job.threads.map(to_frames, self._batches(_open(stored, job), stream, job, to_frames))
        except (pa.ArrowException, OSError) as error:
            raise Error(f"{stream.path} can't be read as Parquet: {str(error).splitlines()[0]}") from None
        job.options.reporter.advance(stream.input.size or 0)
