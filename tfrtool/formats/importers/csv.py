"""CSV in two passes: the first finds each column's kind, the second makes the records."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.errors import DataError, Error, Location, UsageError
from tfrtool.features.arrow import from_scalars, narrowed, to_column
from tfrtool.features.coding import frames_of
from tfrtool.features.expression.values import RowError
from tfrtool.features.schema import Schema
from tfrtool.features.schema_stats import MAX_NAMES
from tfrtool.features.spec import kind_named
from tfrtool.formats.csv import parse_delimiter
from tfrtool.formats.importers import Importer, csv_cells, rounding_warning
from tfrtool.formats.importers.csv_cells import UNITS, Forms, SourceReader
from tfrtool.formats.importers.csv_layout import Block, blocks, lay_out, utf8
from tfrtool.formats.importers.csv_rows import Table, parsed
from tfrtool.job import Job
from tfrtool.kernel.values import Rows
from tfrtool.records.names import extension
from tfrtool.records.streams import Stream
from tfrtool.wording import counted, listed, nearest

_NONE: Container[str] = frozenset()
_UNNAMED = "\0"  # Starts the name of a column that has none.


class CsvOptions(NamedTuple):
    types: Mapping[str, str] = {}
    schema: Schema | None = None
    split: Mapping[str, str] = {}
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: int = 0
    names: Sequence[str] | None = None
    header: bool = True
    exact: bool = False


def _type_named(text: str) -> str:
    match = re.fullmatch(r"timestamp(?:\[(\w+)\])?", text.strip().lower())
    if match and (match[1] or "s") not in UNITS:
        raise UsageError(f"a timestamp's unit is s, ms, us or ns, not {match[1]!r}")
    return match[1] or "s" if match else kind_named(text)


def _has_line(data: bytes, line: bytes) -> bool:
    return line in data and bool(re.search(rb"(^|[\r\n])(\xef\xbb\xbf)?%s[\r\n]" % re.escape(line), data))


class CsvImporter(Importer):
    suffixes, rereads = (".csv", ".tsv"), True

    def __init__(self, options: CsvOptions) -> None:
        self.options, self.decimal = options, options.decimal or "."
        self.delimiter = options.delimiter and parse_delimiter(options.delimiter).decode()
        self.types = {name: _type_named(text) for name, text in options.types.items()}
        self.readings: dict[str, SourceReader] = {}
        self._first_names: list[str] = []
        if self.decimal not in (".", ","):
            raise UsageError(f"the decimal mark is '.' or ',', not {self.decimal!r}")
        if options.schema and options.schema.is_sequence:
            raise UsageError("CSV rows become Examples, and the schema is of sequences; `group --by` makes those")

    def _names(self, first_row: list[str], path: str) -> list[str]:
        options = self.options
        if len(first_row) > MAX_NAMES:
            raise Error(f"{path}: {len(first_row):,} columns are over the limit of {MAX_NAMES:,}")
        if options.names and len(options.names) != len(first_row):
            raise Error(
                f"{path}: --names gives {len(options.names)}, and the first row has {counted(len(first_row), 'cell')}"
            )
        names = options.names or (first_row if options.header else [f"column_{n}" for n in range(len(first_row))])
        names = [name.strip() if options.exact else csv_cells.unguarded_name(name).strip() for name in names]
        names = [name or f"{_UNNAMED}{number}" for number, name in enumerate(names, 1)]
        if len(set(names)) < len(names):
            twice = next(name for name, other in pairwise(sorted(names)) if name == other)
            raise Error(
                f"{path}: two columns are named {twice!r}; use --names, or --no-header if the first row is data"
            )
        return names

    def _tables(
        self, stream: Stream, job: Job, work: Any, settled: Container[str] = _NONE
    ) -> Iterator[tuple[Table, Any]]:
        """Each block, with what `work` makes of it on a thread. `settled` columns are not parsed."""
        options = self.options
        usual = "\t" if extension(stream.path) in (".tsv", ".tab") else ";" if self.decimal == "," else ","
        with stream.text(options.encoding) as file:
            if not (layout := lay_out(file, stream.path, self.delimiter, usual, options.skip_lines, options.header)):
                return
            names = self._names(layout.first_row, stream.path)
            self._first_names = self._first_names or names
            if set(self._first_names) != set(names):
                job.warn(f"{stream.path} has other columns than the first file: {listed(map(repr, names))}", "headers")
            if options.header and all(re.fullmatch(r"\s*[-+]?[\d.]*\s*", cell) for cell in layout.first_row):
                job.warn(f"{stream.path}: the header holds only numbers; if it is data, use --no-header")

            is_spaced = all(cell.startswith(" ") for cell in layout.first_row[1:])  # As in `a, b, c`.

            header = utf8(layout.header) if settled is not _NONE and len(names) > 1 else b""

            def run(block: Block) -> tuple[Table, Any]:
                if header and _has_line(block.data, header):
                    raise Error(f"{stream.path}: the header comes again among the rows; give joined files one by one")
                wanted = [name for name in names if name not in settled] or names[:1]
                table = parsed(names, wanted, layout.delimiter, stream.path, block, job.options.skip_errors)
                if is_spaced:
                    table.columns.update(
                        {name: pc.utf8_ltrim(table.columns[name], " ") for name in wanted if name != names[0]}
                    )
                return table._replace(columns=dict.fromkeys(names)), work(table)

            yield from job.threads.map(run, blocks(file, layout, 2 * job.chunk_bytes, stream.path))

    def _forms(self, table: Table) -> dict[str, Forms]:
        split, columns = self.options.split, table.columns
        return {name: csv_cells.forms_of(cells, split.get(name), self.decimal) for name, cells in columns.items()}

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        forms: dict[str, Forms] = {}
        settled: set[str] = set()  # Columns that are text, whatever else they hold.
        for stream in streams:
            for table, found in self._tables(stream, job, self._forms, settled):
                job.skip(table.first_fault, table.bad_rows)
                for name, seen in found.items():
                    if name not in settled:
                        forms[name] = seen | forms.get(name, {})
                        settled |= {name} if "text" in seen else set()
                    if seen and name.startswith(_UNNAMED):
                        raise Error(
                            f"{stream.path}: column {name[1:]} has values and no name; "
                            "if a title stands above the header use --skip-lines, or else give --names"
                        )
        for name in [*self.types, *self.options.split] if forms else ():
            if name not in forms:
                raise UsageError(f"there is no column {name!r}{nearest(name, forms)}")
        self.readings = {name: self._reading(name, seen, job) for name, seen in forms.items() if seen}
        if absent := [
            repr(name) for name, how in self.readings.items() if how.type != "bytes" and "absent" in forms[name]
        ]:
            job.note(f"NA and the like count as missing among the numbers of {listed(absent)}")

    def _reading(self, name: str, forms: Forms, job: Job) -> SourceReader:
        rule = self.options.schema.rules.get((name, False)) if self.options.schema else None
        type_ = self.types.get(name) or (rule.kind if rule else None)
        numbers = forms.keys() & {"int64", "float"}
        is_array = "array" in forms and "scalar" not in forms and not ("strings" in forms and numbers)
        if type_ is None:
            if "grouped" in forms and "text" not in forms and self.options.decimal:
                raise Error(f"{name!r} has numbers such as {forms['grouped']!r}; take out their thousands separators")
            if "grouped" in forms and "text" not in forms:
                raise Error(
                    f"{name!r} has numbers such as {forms['grouped']!r}, which could be read in two ways; use "
                    f"--decimal , for a decimal comma, --split for a list, or --types {name}=bytes to keep them as text"
                )
            is_text = not numbers or "text" in forms or ("array" in forms and not is_array)
            type_ = "bytes" if is_text else "float" if "float" in forms else "int64"
            if numbers and "text" in forms and not re.fullmatch(r"[\da-fA-F]{6,}", forms["text"]):
                is_code = re.fullmatch(r"0\d+", forms["text"])
                why = ", with its leading zero; see --types" if is_code else "; see --types and --skip-lines"
                job.note(f"{name!r} has numbers, but is text because of {forms['text'][:40]!r}{why}")
        elif type_ == "bytes":
            is_array &= not numbers and name not in self.types and not (rule and rule.length == (1, 1))
        return SourceReader(type_, is_array, self.options.split.get(name), self.decimal, not self.options.exact)

    def _converted(self, table: Table) -> tuple[Rows, dict[str, float]] | RowError:
        columns, rounded = [], {}
        for name, cells in table.columns.items():
            if how := self.readings.get(name):
                try:
                    array = csv_cells.values_of(cells, how)
                except RowError as error:
                    return RowError(error.row, f"in the column {name!r}, {error.message}")
                if how.type == "float":
                    array, rounded[name] = narrowed(array)
                columns.append((to_column if pa.types.is_large_list(array.type) else from_scalars)(name, array))
        return frames_of(columns, table.rows), {name: value for name, value in rounded.items() if value is not None}

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        done = blank_rows = 0
        for table, result in self._tables(stream, job, self._converted):
            if isinstance(result, RowError):
                raise DataError(Location(stream.path, done + result.row), result.message)
            for name, value in result[1].items():
                advice = f"keep it with --types {name}=int64, =bytes or =timestamp[ms]"
                job.warn(f"{rounding_warning(name, value)}; {advice}", ("rounding", name))
            done, blank_rows = done + table.rows, blank_rows + table.blank_rows
            yield result[0]
        if blank_rows:
            job.note(f"{stream.path}: left out {counted(blank_rows, 'row')} with only empty cells", "blank rows")
