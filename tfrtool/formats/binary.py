"""Imports binary files whose records all have the same size, like TensorFlow's FixedLengthRecordDataset."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfrtool.containers.streams import Stream
from tfrtool.engine.sources.importer import Importer
from tfrtool.errors import DataError, Error, Location, UsageError
from tfrtool.features.columns import frames_of
from tfrtool.features.narrowing import NumberError
from tfrtool.formats.lines import as_records
from tfrtool.job import Job
from tfrtool.kernel.values import BYTES, MAX_RECORD, Column, Payload, Rows, uint8s
from tfrtool.storage.names import split_compression
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.given_types import as_given, parse_type, require_known, rounding_for
from tfrtool.types.number_columns import number_column, number_type
from tfrtool.wording import counted


def _parse_field(text: str) -> tuple[str, Any, int]:
    """Parse NAME:TYPE[:COUNT] into a name, a NumPy type and a count. The type is None for a `bytes` field."""
    parts = text.split(":")
    if len(parts) == 2:
        parts.append("1")
    name, type_, count, *extra = [*parts, "", ""]
    if not (name and count.isdecimal() and int(count)) or any(extra):
        raise UsageError(f"{text!r} is not a field of the form NAME:TYPE or NAME:TYPE:COUNT")
    return name, None if type_.lower() == "bytes" else number_type(type_, "bytes"), int(count)


class BinaryImporter(Importer):
    """Cuts each file into records of a fixed size, leaving out a header and a footer.

    Each record becomes an Example with the given `fields`, an Example with all the bytes in one `feature`, or, if
    neither is given, a raw record.
    """

    def __init__(
        self,
        record_bytes: int | None,
        header_bytes: int,
        footer_bytes: int,
        feature: str | None,
        fields: Sequence[str],
        types: Mapping[str, str],
    ) -> None:
        self.header, self.footer, self.feature = header_bytes, footer_bytes, feature
        self.fields = list(map(_parse_field, fields))
        total = sum(count * (type_.itemsize if type_ else 1) for _, type_, count in self.fields)
        self.size = total if record_bytes is None else record_bytes
        if not 0 < self.size <= MAX_RECORD or min(header_bytes, footer_bytes) < 0:
            raise UsageError(
                "--record-bytes must be from 1 byte to 2 GiB, and header and footer sizes can't be negative"
            )
        if fields and (feature is not None or len({name for name, *_ in self.fields}) < len(fields)):
            raise UsageError("give either --feature or --fields, with each name once")
        if fields and total != self.size:
            raise UsageError(f"the fields take {counted(total, 'byte')}, and a record has {self.size:,}")
        self.payload = Payload.LIKELY_EXAMPLE if fields or feature is not None else Payload.RAW
        if types and not fields:
            if feature is None:
                raise UsageError("--types needs --feature or --fields, since a raw record has no features")
            self.fields = [(feature, None, self.size)]
        self.given = {name: parse_type(text, allows_times=False) for name, text in types.items()}
        require_known(self.given, [name for name, *_ in self.fields], "feature")
        self._types = {name: self._type_of(name, type_, count) for name, type_, count in self.fields}

    def _type_of(self, name: str, field_type: Any, count: int) -> FeatureType:
        """A field's type. Bytes that --types calls numbers stay as they are, and are the raw form of an array."""
        given = self.given.get(name)
        if given == "bytes" or (field_type is None and given is None):
            return FeatureType("bytes")
        if field_type is None:
            dtype = np.dtype("float32" if given == "float" else given)
            if count % dtype.itemsize:
                raise UsageError(
                    f"{name!r} has {counted(count, 'byte')}, which is not a whole number of {dtype} values"
                )
            return FeatureType(dtype.name, () if count == dtype.itemsize else (count // dtype.itemsize,), "raw")
        is_rounded = field_type.kind == "f" and field_type.itemsize > 4
        type_ = FeatureType("float32" if is_rounded else field_type.name, () if count == 1 else (count,))
        return as_given(type_, given) if given else type_

    def feature_types(self) -> Types:
        return self._types

    def _given_columns(self, name: str, values: Any, count: int) -> list[Column]:
        """The columns for a field of numbers that --types converts, given all records' values end to end."""
        import pyarrow as pa

        from tfrtool.expressions.values import RowError, attempt
        from tfrtool.features.arrow import lists
        from tfrtool.formats.stored_columns import cast_exactly, stored_columns

        type_, array = self._types[name], pa.array(values.astype(values.dtype.newbyteorder("=")))
        try:
            problem = f"{name!r} has a value that doesn't fit {type_.dtype}"
            array = attempt(partial(cast_exactly, dtype=type_.dtype), [array], np.ones(len(array), bool), problem)
        except RowError as error:
            raise NumberError(error.row // count, error.message) from None
        return stored_columns(name, array if count == 1 else lists(np.arange(0, len(array) + 1, count), array), type_)

    def _to_frames(self, data: bytes, job: Job) -> Rows:
        if not self.fields:
            return as_records(Rows(data, self.size), self.feature)
        table, columns, at = uint8s(data).reshape(-1, self.size), [], 0
        rows, rounding = np.arange(len(table) + 1), rounding_for({}, job)
        for name, type_, count in self.fields:
            size = count * (type_.itemsize if type_ else 1)
            cells = table[:, at : at + size].copy().reshape(-1)
            at += size
            if type_ is None or self.given.get(name) == "bytes":
                columns.append(Column(name, BYTES, rows[:-1], rows, cells, rows * size))
            elif name in self.given:
                columns += self._given_columns(name, cells.view(type_), count)
            else:
                columns.append(number_column(name, cells.view(type_), rows[:-1], rows * count, rounding))
        return frames_of(columns, len(table))

    def _check_size(self, path: str, size: int) -> None:
        body = size - self.header - self.footer
        if body < 0 or body % self.size:
            between = " between the header and the footer" if self.header or self.footer else ""
            raise Error(
                f"{path}: the data{between} has {counted(max(body, 0), 'byte')}, "
                f"which is not a whole number of {self.size:,}-byte records; "
                "check --record-bytes, --header-bytes and --footer-bytes"
            )

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        """Yield the file's records as batches of frames.

        An uncompressed record could start with gzip's magic bytes by chance, so the file is decompressed only if its
        name also has a gzip suffix.
        """
        is_gzip = split_compression(stream.path)[1] == "gzip"
        if stream.input.size is not None and not is_gzip:
            self._check_size(stream.path, stream.input.size)
        with stream.binary(may_be_gzip=is_gzip) as file:
            pending, size, done = bytearray(), 0, 0
            while block := file.read1(job.chunk_bytes):
                pending += block[max(0, self.header - size) :]
                size += len(block)
                if (ready := max(0, len(pending) - self.footer) // self.size * self.size) > 0:
                    try:
                        yield self._to_frames(bytes(pending[:ready]), job)
                    except NumberError as error:
                        raise DataError(Location(stream.path, done + error.row), error.message) from None
                    done += ready // self.size
                    del pending[:ready]
        self._check_size(stream.path, size)
