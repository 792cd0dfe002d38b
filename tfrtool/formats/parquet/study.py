"""Chooses the types of the features that some tables become, and how their columns are converted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from tfrtool.errors import Error, UsageError
from tfrtool.expressions.values import RowError
from tfrtool.formats.parquet.column_types import FileTypes, as_files_show, meaning
from tfrtool.formats.parquet.conversion import Conversion, features_in, scalars_in
from tfrtool.job import Job
from tfrtool.types.feature_type import FeatureType, with_size_features
from tfrtool.types.given_types import DTYPES, UNITS, as_given, require_known
from tfrtool.types.merging import types_in_all
from tfrtool.types.sidecars import require_same_classes
from tfrtool.types.unsigned import is_uint64
from tfrtool.wording import listed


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


class Table:
    """What the schema of one Parquet file or Arrow stream says of its features. `footer` is as for `FileTypes`.

    `read` gives record batches of the named columns. It is None if the rows can't be read in advance.
    """

    def __init__(
        self,
        path: str,
        schema: Any,
        footer: Any,
        columns: Sequence[str] | None,
        read: Callable[[list[str]], Iterable[Any]] | None,
    ) -> None:
        self.path, self.titles, self._read = path, schema.names, read
        self.can_be_read = read is not None
        self.found = FileTypes(schema, footer, path, columns)
        self.scalar_types: dict[str, Any] = {}
        for field in schema:
            if field.name in (columns or [field.name]):
                list(features_in(field.name, pa.nulls(0, field.type), 0, self.found.files, self._see))

    def _see(self, name: str, array: Any) -> Any:
        if pa.types.is_interval(array.type) or pa.types.is_union(array.type):
            problem = f"{name!r} has the type {array.type}, which a record can't hold"
            raise Error(f"{self.path}: {problem}; cast it to numbers or text, or leave it out")
        self.scalar_types[name] = array.type
        return pa.nulls(0)

    def media_files(self, name: str) -> Iterator[bytes]:
        """Every image or audio file of one feature. The conversion reports whatever can't be read."""
        assert self._read
        with suppress(pa.ArrowException, OSError, RowError):
            for batch in self._read([title for title in self.titles if f"{name}/".startswith(f"{title}/")]):
                for title, column in zip(batch.schema.names, batch.columns, strict=True):
                    for inner, values in features_in(title, column, 0, self.found.files, lambda _, scalars: scalars):
                        if inner == name:
                            yield from scalars_in(values).drop_null().to_pylist()


def _media_files(name: str, tables: Sequence[Table]) -> Iterator[bytes] | None:
    if not all(table.can_be_read for table in tables):
        return None
    return (file for table in tables for file in table.media_files(name))


class Study:
    """The `types` and the `conversion` that suit all of a job's tables.

    `given` has the user's types, as `parse_type` gives them. `more_names` are features that are not in any schema.
    """

    def __init__(self, tables: Sequence[Table], given: Mapping[str, str], more_names: Iterable[str], job: Job) -> None:
        self.given, casts, times = given, dict(given), []
        self.types: dict[str, FeatureType] = {}
        found: dict[str, dict[Any, str]] = {}  # The Arrow types of each feature, with the first table that has each.
        self._correct_media(tables)
        for table in tables:
            for name, scalar_type in table.scalar_types.items():
                found.setdefault(name, {}).setdefault(scalar_type, table.path)
        require_known(given, {*found, *more_names}, "feature")
        for name in [name for name in found if name not in self.given]:
            type_ = _one_type(name, found[name])
            if type_ == "float" and "int64" in map(meaning, found[name]):
                casts[name] = type_
            elif type_ in (*UNITS, "days"):
                times.append(f"{name!r} in {type_}")
        if times:
            job.note(f"times are stored as int64: {listed(times, 12)}")
        if job.options.schema is None:
            require_same_classes((table.path, table.found.types) for table in tables)
        self._choose_types(tables, casts)

    def _correct_media(self, tables: Sequence[Table]) -> None:
        """Give each feature of images or audio whose type tfrtool did not write a type that all its files fit."""
        for name in {name for table in tables for name in table.found.files.keys() - table.found.stated}:
            holders = [table for table in tables if name in table.found.types.keys() - table.found.stated]
            for type_ in {table.found.types[name] for table in holders}:
                alike = [table for table in holders if table.found.types[name] == type_]
                corrected = as_files_show(type_, _media_files(name, holders))
                for table in alike:
                    table.found.types[name] = corrected

    def _choose_types(self, tables: Sequence[Table], casts: Mapping[str, str]) -> None:
        by_file, stated = [], set()
        for table in tables:
            found, scalar_types = table.found, table.scalar_types
            types = {name: found.inferred[name] for name in found.inferred if self.given.get(name) in DTYPES}
            types |= found.types
            for name in casts.keys() & types.keys():
                if name in found.files:
                    raise UsageError(f"{name!r} holds images or audio, which --types can't convert")
                if name in self.given or types[name].kind == "int64":
                    types[name] = as_given(types[name], casts[name])
            by_file.append((types, {*types, *(name for name, type_ in scalar_types.items() if meaning(type_))}))
            stated |= found.stated
        self.types = types_in_all(by_file)
        files: dict[str, bool] = {}
        for table in tables:
            files |= {name: has_paths or files.get(name, False) for name, has_paths in table.found.files.items()}
        stated &= self.types.keys()
        # Its type says that a uint64 is stored as the int64 with the same bits, so it can hold any value.
        casts = {name: "uint64" for name in self.types if is_uint64(self.types, name)} | dict(casts)
        shaped = {
            name: type_
            for name, type_ in self.types.items()
            if name in stated or type_.encoding or type_.is_ragged or any(type_.shape) or casts.get(name) in DTYPES
        }
        if unshaped := [name for name in casts if casts[name] in DTYPES and name not in shaped]:
            raise Error(f"{unshaped[0]!r} has no one shape in all the files, so it can't be {casts[unshaped[0]]}")
        self.conversion = Conversion(casts, stated, files, shaped)
        read = {name for table in tables for name in table.scalar_types}
        self.types = dict(with_size_features(self.types, lambda name: name if name in read else None))
