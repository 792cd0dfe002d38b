"""Imports CSV, with one Example for each row.

The input is read twice: the first pass finds each column's kind, and the second converts the rows to records.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.errors import DataError, Error, Location, UsageError
from tfrtool.features.arrow import from_scalars, narrowed, to_column
from tfrtool.features.coding import frames_of
from tfrtool.features.expression.values import RowError
from tfrtool.features.feature import kind_named
from tfrtool.features.narrowing import TOO_LARGE_FOR_INT64, Losses, warn_of_losses
from tfrtool.features.schema import Rule, Schema
from tfrtool.features.schema_stats import MAX_NAMES
from tfrtool.formats.csv import parse_delimiter
from tfrtool.formats.importers import Importer, csv_cells
from tfrtool.formats.importers.csv_cells import UNITS, ColumnFormat, Forms
from tfrtool.formats.importers.csv_layout import Block, blocks, lay_out, utf8
from tfrtool.formats.importers.csv_rows import Table, parse_block
from tfrtool.job import Job
from tfrtool.kernel.values import Rows
from tfrtool.records.names import extension
from tfrtool.records.streams import Stream
from tfrtool.wording import choices, counted, listed, nearest

_NO_COLUMNS: Container[str] = frozenset()
_UNNAMED = "\0"  # A column with an empty header is named by this prefix and its number.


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


class _Converted(NamedTuple):
    """The records made from one block of rows."""

    frames: Rows
    losses: Losses
    error: RowError | None  # For one of the cells of the wrong kind, if the block has any.


def _parse_type(text: str) -> str:
    """Parse a type given with --types. Return a feature kind or, for a timestamp, its unit (`s` by default)."""
    match = re.fullmatch(r"timestamp(?:\[(\w+)\])?", text.strip().lower())
    if not match:
        try:
            return kind_named(text)
        except UsageError:
            types = ["int64", "float", "bytes", *(f"timestamp[{unit}]" for unit in UNITS)]
            raise UsageError(f"there is no type {text!r}{choices(text, types)}") from None
    unit = match[1] or "s"
    if unit not in UNITS:
        raise UsageError(f"a timestamp's unit is s, ms, us or ns, not {unit!r}")
    return unit


def _has_line(data: bytes, line: bytes) -> bool:
    """Return whether `line` occurs as a whole line of `data`, with or without a byte-order mark before it."""
    return line in data and bool(re.search(rb"(^|[\r\n])(\xef\xbb\xbf)?%s[\r\n]" % re.escape(line), data))


class CsvImporter(Importer):
    suffixes, rereads = (".csv", ".tsv"), True

    def __init__(self, options: CsvOptions) -> None:
        self.options, self.decimal = options, options.decimal or "."
        self.delimiter = options.delimiter and parse_delimiter(options.delimiter).decode()
        self.rules = {name: rule for (name, _), rule in options.schema.rules.items()} if options.schema else {}
        self.types = {name: rule.timestamp for name, rule in self.rules.items() if rule.timestamp}
        self.types |= {name: _parse_type(text) for name, text in options.types.items()}
        self.separators = {name: rule.split for name, rule in self.rules.items() if rule.split} | dict(options.split)
        self.column_formats: dict[str, ColumnFormat] = {}
        self._first_names: list[str] = []
        self._first_cells: dict[str, str] = {}  # Each column's first cell that is not empty.
        self._rows_read: dict[Stream, int] = {}  # So that a later pass over a file doesn't count skipped rows again.
        if self.decimal not in (".", ","):
            raise UsageError(f"the decimal mark is '.' or ',', not {self.decimal!r}")
        if options.schema and options.schema.is_sequence:
            raise UsageError(
                "the schema describes SequenceExamples, but CSV rows become Examples; "
                "import without the schema, and then use `group --by` to make sequences"
            )

    def _names(self, first_row: list[str], path: str) -> list[str]:
        """Return the column names, from --names or the header, or else `column_0`, `column_1` and so on."""
        options = self.options
        if len(first_row) > MAX_NAMES:
            raise Error(f"{path}: {len(first_row):,} columns are over the limit of {MAX_NAMES:,}")
        if options.names and len(options.names) != len(first_row):
            raise Error(
                f"{path}: --names gives {counted(len(options.names), 'name')}, "
                f"but the first row has {counted(len(first_row), 'cell')}"
            )
        names = options.names or (first_row if options.header else [f"column_{n}" for n in range(len(first_row))])
        names = [name.strip() if options.exact else csv_cells.unescaped_name(name).strip() for name in names]
        names = [name or f"{_UNNAMED}{number}" for number, name in enumerate(names, 1)]
        if len(set(names)) < len(names):
            twice = next(name for name, other in pairwise(sorted(names)) if name == other)
            raise Error(
                f"{path}: two columns are named {twice!r}; use --names, or --no-header if the first row is data"
            )
        return names

    def _tables(
        self, stream: Stream, job: Job, work: Any, text_columns: Container[str] = _NO_COLUMNS
    ) -> Iterator[tuple[Table, Any]]:
        """Parse a CSV file block by block on the job's threads, and call `work` there on each block's `Table`.

        Yield, in file order, each table (without its cells, to save memory) and the result of `work`. The columns in
        `text_columns` are left out of the parsing.
        """
        options = self.options
        default = ";" if self.decimal == "," else ","
        if extension(stream.path) in (".tsv", ".tab"):
            default = "\t"
        with stream.text(options.encoding) as file:
            layout = lay_out(file, stream.path, self.delimiter, default, options.skip_lines, options.header)
            if not layout:
                return
            names = self._names(layout.first_row, stream.path)
            self._first_names = self._first_names or names
            if set(self._first_names) != set(names):
                job.warn(f"{stream.path} has other columns than the first file: {listed(map(repr, names))}", "headers")
            if options.header and all(re.fullmatch(r"\s*[-+]?[\d.]*\s*", cell) for cell in layout.first_row):
                job.warn(f"{stream.path}: the header holds only numbers; if it is data, use --no-header")

            is_spaced = all(cell.startswith(" ") for cell in layout.first_row[1:])  # As in `a, b, c`.

            # Only the first pass, which gives `text_columns`, looks for a header that is repeated among the rows.
            header = utf8(layout.header) if text_columns is not _NO_COLUMNS and len(names) > 1 else b""

            def run(block: Block) -> tuple[Table, Any]:
                if header and _has_line(block.data, header):
                    raise Error(
                        f"{stream.path}: the header is repeated among the rows; "
                        "if several files were concatenated, give them as separate inputs"
                    )
                wanted = [name for name in names if name not in text_columns] or names[:1]
                table = parse_block(names, wanted, layout.delimiter, stream.path, block, job.options.skip_errors)
                if is_spaced:
                    table.columns.update(
                        {name: pc.utf8_ltrim(table.columns[name], " ") for name in wanted if name != names[0]}
                    )
                return table._replace(columns=dict.fromkeys(names)), work(table)

            yield from job.threads.map(run, blocks(file, layout, 2 * job.chunk_bytes, stream.path, job.options.tmp_dir))

    def _forms(self, table: Table) -> dict[str, Forms]:
        split, columns = self.separators, table.columns
        return {name: csv_cells.forms_of(cells, split.get(name), self.decimal) for name, cells in columns.items()}

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        forms: dict[str, Forms] = {}
        text_columns: set[str] = set()  # Known to be text already, so this pass need not parse them again.
        for stream in streams:
            for table, found in self._tables(stream, job, self._forms, text_columns):
                job.skip(table.first_error, table.bad_rows)
                for name, seen in found.items():
                    if first := seen.get("array") or seen.get("scalar"):
                        self._first_cells.setdefault(name, first)
                    if name not in text_columns:
                        forms[name] = seen | forms.get(name, {})
                        if "text" in seen:
                            text_columns.add(name)
                    if seen and name.startswith(_UNNAMED):
                        raise Error(
                            f"{stream.path}: column {name[1:]} has values and no name; "
                            "if a title stands above the header use --skip-lines, or else give --names"
                        )
        for name in [*self.options.types, *self.options.split]:
            if forms and name not in forms:
                raise UsageError(f"there is no column {name!r}{nearest(name, forms)}")
        self.column_formats = {name: self._choose_format(name, seen, job) for name, seen in forms.items() if seen}
        if absent := [
            repr(name)
            for name, format_ in self.column_formats.items()
            if format_.type != "bytes" and "absent" in forms[name]
        ]:
            job.note(f"NA and the like count as missing among the numbers of {listed(absent)}")

    def _choose_format(self, name: str, forms: Forms, job: Job) -> ColumnFormat:
        """Decide how to convert a column, given the forms (integer, float, text and so on) that its cells have.

        A type from --types or the schema comes first. Otherwise the column is bytes if any cell is text or an
        integer too large for int64, float if any is a float, and else int64. Numbers with ambiguous separators, such as
        1,234, raise `Error`.
        """
        rule = self.rules.get(name)
        type_ = self.types.get(name) or (rule.kind if rule else None)
        numbers = forms.keys() & {"int64", "float"}
        is_array = "array" in forms and "scalar" not in forms and not ("strings" in forms and numbers)
        if type_ is None and "huge" in forms and "text" not in forms:
            type_, is_array = "bytes", False
            job.warn(
                f"{TOO_LARGE_FOR_INT64.format(name=name)}, {forms['huge'][:40]}, so the whole column is stored as "
                f"text; choose with --types {name}=bytes or {name}=float"
            )
        elif type_ is None:
            if "grouped" in forms and "text" not in forms and self.options.decimal:
                raise Error(f"{name!r} has numbers such as {forms['grouped']!r}; take out their thousands separators")
            if "grouped" in forms and "text" not in forms:
                raise Error(
                    f"{name!r} has numbers such as {forms['grouped']!r}, which could be read in two ways; use "
                    f"--decimal , for a decimal comma, --split for a list, or --types {name}=bytes to keep them as text"
                )
            is_text = not numbers or "text" in forms or ("array" in forms and not is_array)
            number_type = "float" if "float" in forms else "int64"
            type_ = "bytes" if is_text else number_type
            if numbers and "text" in forms and not re.fullmatch(r"[\da-fA-F]{6,}", forms["text"]):
                is_code = re.fullmatch(r"0\d+", forms["text"])
                why = ", with its leading zero; see --types" if is_code else "; see --types and --skip-lines"
                job.note(f"{name!r} has numbers, but is text because of {forms['text'][:40]!r}{why}")
        elif rule and rule.json_array and name not in self.options.types and name not in self.separators:
            is_array = True
        elif type_ == "bytes":
            is_array &= not numbers and name not in self.types and not (rule and rule.length == (1, 1))
        elif "scalar" in forms:  # If arrays are mixed with other cells, those unlike the first are the wrong ones.
            is_array = self._first_cells[name].lstrip().startswith("[")
        return ColumnFormat(type_, is_array, self.separators.get(name), self.decimal, not self.options.exact)

    def special_columns(self) -> dict[str, Rule]:
        """Return a rule for each column that is read as times or lists, which says how. Call this after `study`."""
        rules = {}
        for name in {**dict.fromkeys(self._first_names), **self.column_formats}:
            format_ = self.column_formats.get(name)
            if format_ is None:  # All its cells are empty.
                format_ = ColumnFormat(self.types.get(name, "bytes"), separator=self.separators.get(name))
            unit = format_.type if format_.type in UNITS else None
            if unit or format_.separator or format_.is_array:
                kind = "int64" if unit else format_.type
                rules[name] = Rule(kind, timestamp=unit, split=format_.separator, json_array=format_.is_array)
        return rules

    def _to_frames(self, table: Table, skip_errors: bool) -> _Converted:
        """Convert a block's cells to frames. With `skip_errors`, leave out the rows with a cell of the wrong kind.

        The error for such a cell is returned, not raised, because only the caller knows the block's position in the
        file.
        """
        formats = {name: self.column_formats[name] for name in table.columns if name in self.column_formats}
        arrays, errors, is_wrong = {}, [], np.zeros(table.rows, bool)
        for name, format_ in formats.items():
            cells = table.columns[name]
            try:
                arrays[name] = csv_cells.values_of(cells, format_)
            except RowError as error:
                errors.append(RowError(error.row, f"in the column {name!r}, {error.message}"))
                if not skip_errors:
                    return _Converted(Rows.of([]), {}, errors[0])
                is_wrong |= csv_cells.wrong_kind_cells(cells, format_)
        if errors:
            arrays = {
                name: csv_cells.values_of(table.columns[name].filter(~is_wrong), format_)
                for name, format_ in formats.items()
            }
        columns, losses = [], Losses()
        for name, wide in arrays.items():
            array = narrowed(name, wide, losses)
            columns.append(to_column(name, array) if pa.types.is_large_list(array.type) else from_scalars(name, array))
        frames = frames_of(columns, table.rows - int(is_wrong.sum()))
        return _Converted(frames, losses, min(errors, key=lambda error: error.row, default=None))

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        done = blank_rows = 0
        to_frames = partial(self._to_frames, skip_errors=job.options.skip_errors)
        for table, (frames, losses, error) in self._tables(stream, job, to_frames):
            if error:
                failure = DataError(Location(stream.path, done + error.row), error.message)
                if not job.options.skip_errors:
                    raise failure
                if done >= self._rows_read.get(stream, 0):
                    job.skip(str(failure), table.rows - len(frames))
                    self._rows_read[stream] = done + table.rows
            warn_of_losses(
                losses, job.warn, "keep it with --types {name}=bytes or, if it fits, =int64 or =timestamp[ms]"
            )
            done, blank_rows = done + table.rows, blank_rows + table.blank_rows
            yield frames
        if blank_rows:
            job.note(f"{stream.path}: left out {counted(blank_rows, 'row')} with only empty cells", "blank rows")
