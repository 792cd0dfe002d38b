"""Imports text files with one record for each line, like TensorFlow's TextLineDataset."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from tfrtool import kernel
from tfrtool.containers.streams import ENCODING_ADVICE, Stream
from tfrtool.engine.sources.importer import Importer
from tfrtool.errors import DataError, Error, Location, UsageError
from tfrtool.features.columns import frames_of
from tfrtool.features.narrowing import Rounding
from tfrtool.job import Job
from tfrtool.kernel.values import BYTES, MAX_RECORD, Column, Payload, Rows, ints
from tfrtool.types.feature_type import Types
from tfrtool.types.given_types import DTYPES, given_type, parse_type


def as_records(values: Rows, feature: str | None) -> Rows:
    """Frame each value as a raw record or, if `feature` is given, as an Example with that one bytes feature."""
    if feature is None:
        return kernel.frame(values)
    count = len(values)
    return frames_of(
        [Column(feature, BYTES, ints(range(count)), ints(range(count + 1)), values.data, ints(values.offsets))], count
    )


def _as_they_arrive(file: Any, size: int) -> Iterator[bytes]:
    """Read a binary file in blocks. A text file's `read` would wait until a pipe has filled each block."""
    return iter(lambda: file.read1(size), b"")


class LinesImporter(Importer):
    def __init__(self, feature: str | None, skip_lines: int, encoding: str | None, types: Mapping[str, str]) -> None:
        self.feature, self.skip_lines, self.encoding = feature, skip_lines, encoding
        self.payload = Payload.RAW if feature is None else Payload.LIKELY_EXAMPLE
        if others := [name for name in types if name != feature]:
            raise UsageError(f"there is no feature {others[0]!r}; --feature names the one that holds each line")
        self.given = next(map(parse_type, types.values()), "bytes")
        if self.given != "bytes" and encoding == "binary":
            raise UsageError("numbers are read from text, so --types can't be used with --encoding binary")

    def feature_types(self) -> Types:
        if self.feature is None or self.given not in DTYPES:
            return {}
        return {self.feature: given_type(self.given, 0, is_optional=False)}

    def _numbers(self, name: str, lines: list[bytes], first: Location, job: Job) -> Rows:
        """Make an Example of each line's number or time. `first` is the place of the first line."""
        import pyarrow as pa
        import pyarrow.compute as pc

        from tfrtool.features.arrow import from_scalars, to_float32
        from tfrtool.formats.csv import cells as csv_cells
        from tfrtool.formats.stored_columns import stored_columns

        texts = pc.utf8_trim_whitespace(pa.array(lines, pa.large_binary()).view(pa.large_string()))
        parse = partial(csv_cells.parsed, self.given)
        is_wrong = csv_cells.rejected(parse, texts)
        if is_wrong.any():
            row = int(is_wrong.argmax())
            problem = f"{texts[row].as_py()[:60]!r} doesn't fit the type that --types gives {name!r}"
            error = DataError(Location(first.path, first.record + row), problem)
            if not job.options.skip_errors:
                raise error
            job.skip(str(error), int(is_wrong.sum()))
        values = parse(texts.filter(~is_wrong))
        if types := self.feature_types():
            return frames_of(stored_columns(name, values, types[name]), len(values))
        return frames_of([from_scalars(name, to_float32(name, values, Rounding([name])))], len(values))

    def _blocks(self, stream: Stream, job: Job) -> Iterator[bytes]:
        """Yield the file in blocks of UTF-8 or, if the encoding is `binary`, of its bytes as they are."""
        if self.encoding == "binary":
            with stream.binary() as file:
                yield from _as_they_arrive(file, job.chunk_bytes)
            return
        with stream.text(self.encoding) as text:
            try:
                yield from map(
                    str.encode, codecs.iterdecode(_as_they_arrive(text.buffer, job.chunk_bytes), text.encoding)
                )
            except UnicodeError:
                raise Error(
                    f"{stream.path} is not {self.encoding or 'UTF-8'} text; {ENCODING_ADVICE}, "
                    "or binary to keep its bytes as they are"
                ) from None

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        done = 0
        for lines in self._lines(stream, job):
            if self.feature is None or self.given == "bytes":
                yield as_records(Rows.of(lines), self.feature)
            elif lines:
                yield self._numbers(self.feature, lines, Location(stream.path, done), job)
            done += len(lines)

    def _lines(self, stream: Stream, job: Job) -> Iterator[list[bytes]]:
        skip, partial_line, size = self.skip_lines, list[bytes](), 0
        has_lf = False
        for block in self._blocks(stream, job):
            has_lf = has_lf or b"\n" in block
            *lines, rest = block.replace(b"\r\n", b"\n").split(b"\n")
            if lines:
                if block.startswith(b"\n"):  # A CRLF may lie across two blocks.
                    partial_line = [b"".join(partial_line).removesuffix(b"\r")]
                lines[0], partial_line, size = b"".join([*partial_line, lines[0]]), [], 0
                yield lines[skip:]
                skip = max(0, skip - len(lines))
            partial_line.append(rest)
            if (size := size + len(rest)) > MAX_RECORD:
                raise Error(f"{stream.path}: a line is over the limit of 2 GiB for a record")
        last = b"".join(partial_line).removesuffix(b"\r")
        if not has_lf and b"\r" in last:
            raise Error(f"{stream.path}: its lines end in CR alone, so all would be one record; convert them to LF")
        if last and not skip:
            yield [last]
