"""Imports CSV, with one Example for each row.

The input is read twice: the first pass finds each column's kind, and the second converts the rows to records.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.containers.streams import Stream
from tfrtool.engine.sources.importer import Importer
from tfrtool.errors import DataError, Error, Location, UsageError
from tfrtool.expressions.values import RowError
from tfrtool.features.arrow import from_scalars, to_column, to_float32
from tfrtool.features.columns import frames_of
from tfrtool.features.narrowing import NumberError, Rounding
from tfrtool.formats.csv import cells as csv_cells
from tfrtool.formats.csv import numbers as csv_numbers
from tfrtool.formats.csv import times, totals
from tfrtool.formats.csv.cells import ColumnFormat
from tfrtool.formats.csv.columns import BASE64_SUFFIX, NUMBER_CELL, differs_when_typed, has_class_names, parse_delimiter
from tfrtool.formats.csv.forms import CellError, Forms
from tfrtool.formats.csv.layout import (
    Block,
    Layout,
    blocks,
    header_is_data,
    lay_out,
    line_of_cell,
    needlessly_quoted,
    unspaced,
    utf8,
)
from tfrtool.formats.csv.rows import Table, parse_block
from tfrtool.formats.csv.typed import CellParser
from tfrtool.formats.stored_columns import stored_columns
from tfrtool.job import Job
from tfrtool.kernel.values import Column, Rows
from tfrtool.storage.names import extension
from tfrtool.types.feature_type import FeatureType, Types, with_size_features
from tfrtool.types.given_types import DTYPES, UNITS, given_type, parse_type, require_known, rounding_for
from tfrtool.types.schema import Rule, Schema
from tfrtool.types.schema_stats import MAX_NAMES
from tfrtool.types.sidecars import schema_or_types_in
from tfrtool.wording import counted, listed

_NO_COLUMNS: Container[str] = frozenset()
_UNNAMED = "\0"  # A column with an empty header is named by this prefix and its number.
_INDEX = "index"  # The name for a first column with an empty header, which is how pandas and R save an index.


class CsvOptions(NamedTuple):
    types: Mapping[str, str] = {}
    schema: Schema | Types | None = None
    split: Mapping[str, str] = {}
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: int = 0
    names: Sequence[str] | None = None
    header: bool = True
    exact: bool = False
    date_format: str | None = None


class _Converted(NamedTuple):
    """The records made from one block of rows."""

    frames: Rows
    error: RowError | None  # For a cell of the wrong kind, or a number that float32 can't hold.
    is_fatal: bool = False  # True if the error stopped the conversion, so that there is nothing to go on with.


def _has_line(data: bytes, line: bytes) -> bool:
    """Return whether `line` occurs as a whole line of `data`, with or without a byte-order mark before it."""
    return line in data and bool(re.search(rb"(^|[\r\n])(\xef\xbb\xbf)?%s[\r\n]" % re.escape(line), data))


def _quotes_mark_text(layout: Layout) -> bool:
    """Whether the file's writer quotes a cell that needs no quotes only to show that it is text, as `to-csv` does.

    Other writers quote all cells, or all text. They show that by needless quotes in the header, or around a word in the
    first rows.
    """
    names = needlessly_quoted(layout.header, layout.delimiter)
    if not layout.header or layout.is_spaced or not all(re.fullmatch(NUMBER_CELL, name) for name in names):
        return False
    quoted = [csv_cells.unescaped_name(cell) for cell in needlessly_quoted(layout.body, layout.delimiter)]
    cells = pa.array(quoted, pa.large_string())
    return "text" not in csv_cells.scalar_forms(cells)


def _has_typed_cells(type_: FeatureType, forms: Forms) -> bool:
    """Whether a column must be read by its type, and not as the flat numbers that `--stored` writes."""
    if (type_.dtype == "uint64" and "huge" in forms) or (has_class_names(type_) and len(type_.shape) <= 1):
        return True
    is_flat = "text" not in forms and ("strings" not in forms or type_.dtype == "text")
    is_stored = is_flat and not type_.encoding and not type_.is_ragged
    return differs_when_typed(type_) and not is_stored


def _parsed(
    block: Block, layout: Layout, names: list[str], wanted: list[str], path: str, skip_errors: bool, reads_quotes: bool
) -> Table:
    """Do `parse_block`, and remove the spaces after the delimiters of a file that has them."""
    if layout.is_spaced:
        block = block._replace(data=utf8(unspaced(block.data.decode(errors="surrogatepass"), layout.delimiter)))
    table = parse_block(names, wanted, layout.delimiter, path, block, skip_errors, reads_quotes)
    if layout.is_spaced:
        table.columns.update({name: pc.utf8_ltrim(table.columns[name], " ") for name in wanted if name != names[0]})
    return table


def _first_row_number(cells: Any) -> str | None:
    """The first cell, if each of the others is the integer after the one before it."""
    first = cells[0].as_py() or ""
    if not re.fullmatch(r"[0-9]{1,18}", first):
        return None
    return first if cells.equals(pa.array(np.arange(len(cells)) + int(first)).cast(cells.type)) else None


class CsvImporter(Importer):
    rereads = True

    def __init__(self, options: CsvOptions) -> None:
        self.options = options
        self.delimiter = options.delimiter and parse_delimiter(options.delimiter).decode()
        self._follow(options.schema)
        self.column_formats: dict[str, ColumnFormat] = {}
        self._feature_names: dict[str, str] = {}  # For the columns whose titles also say how to read them.
        self._parsers: dict[str, CellParser] = {}  # For the columns that are read by a type in the schema.
        self._shaped: dict[str, FeatureType] = {}  # The types of those, and of the columns that are given a dtype.
        self._with_gaps: set[str] = set()  # The columns that are given a dtype, and lack a value in some row.
        self._first_names: list[str] = []
        self._first_cells: dict[str, str] = {}  # Each column's first cell that is not empty.
        self._rows_read: dict[Stream, int] = {}  # So that a later pass over a file doesn't count skipped rows again.
        self._totals: dict[Stream, bool] = {}  # Whether a last row that starts with a word such as Total adds up.
        self._has_index = self._has_semicolons = False
        if options.decimal not in (None, ".", ","):
            raise UsageError(f"the decimal mark is '.' or ',', not {options.decimal!r}")
        if options.date_format not in (None, times.EXCEL, times.UNIX):
            times.pattern_of(options.date_format or "")

    def _follow(self, stated: Schema | Types | None) -> None:
        """Take the columns' types and separators from the options, and else from the schema."""
        options, schema = self.options, stated if isinstance(stated, Schema) else None
        if isinstance(stated, Schema):
            stated = stated.types() if stated.stated_types() else {}
        self.stated = {
            name: type_
            for name, type_ in (stated or {}).items()
            if name not in options.types and not type_.is_feature_list
        }
        self.rules = {name: rule for (name, _), rule in schema.rules.items()} if schema else {}
        self.types = {name: rule.timestamp for name, rule in self.rules.items() if rule.timestamp}
        self.types |= {name: parse_type(text) for name, text in options.types.items()}
        self._dtypes = {name: given for name, given in self.types.items() if given in DTYPES}
        self.studies_types = bool(self.stated or self._dtypes)
        self.separators = {name: rule.split for name, rule in self.rules.items() if rule.split} | dict(options.split)
        if schema and schema.is_sequence:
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
        if len(names) > 1 and not names[0] and names[1] and _INDEX not in names:
            names[0], self._has_index = _INDEX, True
        # A column that the first file spells in another letter case is the same column.
        lacking = {name.casefold(): name for name in self._first_names if name not in names}
        names = [name if name in self._first_names else lacking.pop(name.casefold(), name) for name in names]
        names = [name or f"{_UNNAMED}{number}" for number, name in enumerate(names, 1)]
        if len(set(names)) < len(names):
            twice = next(name for name, other in pairwise(sorted(names)) if name == other)
            raise Error(
                f"{path}: two columns are named {twice!r}; use `from-csv --names`, "
                "or --no-header if the first row is data"
            )
        return names

    def _check_header(self, names: list[str], layout: Layout, path: str) -> None:
        """Refuse a header that looks like data, or that differs from the first file's in a column of no given type."""
        if self.options.header and not self.options.names and header_is_data(layout):
            number = next(cell.strip() for cell in layout.first_row if re.fullmatch(NUMBER_CELL, cell.strip()))
            raise Error(
                f"{path}: line {layout.body_line - 1}: the header has numbers such as {number!r}, so it looks like data; "
                "use `from-csv --no-header` if it is, and --names to name the columns"
            )
        self._first_names = self._first_names or names
        differing = set(names).symmetric_difference(self._first_names).difference(self.types, self.rules)
        if self._has_index:
            differing.discard(_INDEX)
        if named := sorted(name for name in differing if not name.startswith(_UNNAMED)):
            raise Error(
                f"{path} and the first file differ in the columns {listed(map(repr, named))}; "
                "if some records are meant to lack them, name each in `from-csv --types`"
            )

    @contextmanager
    def _opened(self, stream: Stream, job: Job) -> Iterator[tuple[Layout | None, Iterator[Block]]]:
        """Open a CSV file, and give its layout and its blocks of rows. A file with no rows has no layout."""
        options = self.options
        default = ";" if options.decimal == "," else ","
        if extension(stream.path) in (".tsv", ".tab"):
            default = "\t"
        with stream.text(options.encoding) as file:
            layout = lay_out(file, stream.path, self.delimiter, default, options.skip_lines, options.header)
            yield (
                layout,
                blocks(file, layout, 2 * job.chunk_bytes, stream.path, job.options.tmp_dir) if layout else iter(()),
            )

    def _place(self, streams: Sequence[Stream], job: Job, name: str, cell: str) -> str:
        """Read the input again to find the file and the line of a cell in the column `name`, for a message."""
        for stream in streams:
            with self._opened(stream, job) as (layout, rows):
                if layout and name in (names := self._names(layout.first_row, stream.path)):
                    for block in rows:
                        if line := line_of_cell(block, layout.delimiter, names.index(name), cell):
                            return f"{stream.path}: line {line}"
        return listed([stream.path for stream in streams])

    def _is_totals(self, stream: Stream, job: Job, names: list[str], cells: list[str], line: int) -> bool:
        """Whether the last row of a file, which has these cells, holds a sum of the rows above it."""
        if stream not in self._totals:
            with self._opened(stream, job) as (layout, rows):
                assert layout
                tables = (_parsed(block, layout, names, names, stream.path, True, False).columns for block in rows)
                self._totals[stream] = totals.adds_up(dict(zip(names, cells, strict=False)), tables)
            if self._totals[stream]:
                job.note(f"{stream.path}: left out line {line}, which holds totals; `from-csv --exact` keeps it")
        return self._totals[stream]

    def _tables(
        self, stream: Stream, job: Job, work: Any, text_columns: Container[str] = _NO_COLUMNS
    ) -> Iterator[tuple[Table, Any]]:
        """Parse a CSV file block by block on the job's threads, and call `work` there on each block's `Table`.

        Yield, in file order, each table (without its cells, to save memory) and the result of `work`. The columns in
        `text_columns` are left out of the parsing.
        """
        with self._opened(stream, job) as (layout, rows):
            if not layout:
                return
            names = self._names(layout.first_row, stream.path)
            self._check_header(names, layout, stream.path)
            reads_quotes = _quotes_mark_text(layout)
            self._has_semicolons |= layout.delimiter == ";"
            if layout.title_lines:
                job.note(f"{stream.path}: left out the title above the header, up to line {layout.title_lines}")
            if not self.options.exact:
                rows = totals.without_totals(rows, layout.delimiter, partial(self._is_totals, stream, job, names))

            # Only the first pass, which gives `text_columns`, looks for a header that is repeated among the rows.
            header = utf8(layout.header) if text_columns is not _NO_COLUMNS and len(names) > 1 else b""

            def run(block: Block) -> tuple[Table, Any]:
                if header and _has_line(block.data, header):
                    raise Error(
                        f"{stream.path}: the header is repeated among the rows; "
                        "if several files were concatenated, give them as separate inputs"
                    )
                wanted = [name for name in names if name not in text_columns] or names[:1]
                table = _parsed(block, layout, names, wanted, stream.path, job.options.skip_errors, reads_quotes)
                return table._replace(columns=dict.fromkeys(names), is_quoted=None), work(table)

            yield from job.threads.map(run, rows)

    def _forms(self, table: Table) -> dict[str, Forms]:
        """The forms of each column's cells. For a column that may be numbers, they include `quoted` or `bare`."""
        found = {}
        doubts_points = self.options.decimal == "," or (table.delimiter == ";" and not self.options.decimal)
        self._with_gaps.update(
            name for name in self._dtypes if name not in table.columns or csv_cells.has_gaps(table.columns[name])
        )
        for name, cells in table.columns.items():
            found[name] = forms = csv_cells.forms_of(cells, self.separators.get(name), doubts_points)
            if self.types.get(name) in UNITS:
                separator = self.separators.get(name)
                values = cells if separator is None else pc.split_pattern(cells, separator).flatten()
                forms |= times.time_forms(values, self.options.date_format)
            if self._has_index and name == _INDEX and forms and (first := _first_row_number(cells)):
                forms["row number"] = first
            if cells.null_count < len(cells) and "text" not in forms:
                is_quoted = table.is_quoted and "array" not in forms and table.is_quoted(cells, name)
                if is_quoted or forms:
                    forms["quoted" if is_quoted else "bare"] = ""
        return found

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        if job.options.schema and not self.options.schema:  # As when the files are read by name.
            self._follow(schema_or_types_in(job.options.schema, job.note))
        if self.options.date_format and UNITS.keys().isdisjoint(self.types.values()):
            raise UsageError("--date-format is for columns of times; name them, as in --types 'date=timestamp[s]'")
        forms: dict[str, Forms] = {}
        counts_rows = True  # Whether the index holds only the numbers of the rows, from 0 or 1 in each file.
        text_columns: set[str] = set()  # Known to be text already, so this pass need not parse them again.
        for stream in streams:
            next_numbers = [0, 1]
            for table, found in self._tables(stream, job, self._forms, text_columns):
                job.skip(table.first_error, table.bad_rows)
                if _INDEX in table.columns and table.rows:
                    number = int(found.get(_INDEX, {}).get("row number", -1))
                    counts_rows, next_numbers = counts_rows and number in next_numbers, [number + table.rows]
                for name, seen in found.items():
                    if first := seen.get("array") or seen.get("scalar"):
                        self._first_cells.setdefault(name, first)
                    if name not in text_columns:
                        forms[name] = seen | forms.get(name, {})
                        if "text" in seen and self._given_type(name) in (None, "bytes"):
                            text_columns.add(name)
                    if seen.keys() - {"quoted"} and name.startswith(_UNNAMED):
                        raise Error(
                            f"{stream.path}: column {name[1:]} has values such as {next(iter(seen.values()))[:40]!r} "
                            "and no name; "
                            "if a title stands above the header use `from-csv --skip-lines`, or else --names"
                        )
        require_known([*self.options.types, *self.options.split], forms, "column")
        if self._has_index and counts_rows and not self._given_type(_INDEX) and forms.pop(_INDEX, None):
            job.note(f"left out the unnamed first column, which numbers the rows; `--types {_INDEX}=int64` keeps it")
        shown_mark = csv_numbers.shown_mark(forms.values(), self._has_semicolons)
        self.column_formats = {}
        for name, seen in forms.items():
            if seen and not name.startswith(_UNNAMED):
                try:
                    self.column_formats[name] = self._choose_format(name, seen, shown_mark, job)
                except CellError as error:
                    place = self._place(streams, job, name, error.cell)
                    raise Error(f"{place}: in the column {name!r}, {error.cell[:60]!r} {error.problem}") from None
        for name, format_ in self.column_formats.items():
            if format_.type in DTYPES:
                depth = 1 if format_.is_array or format_.separator else 0
                self._shaped[name] = given_type(format_.type, depth, name in self._with_gaps)
            elif name in self.stated and _has_typed_cells(self.stated[name], forms[name]):
                self._shaped[name], self._parsers[name] = self.stated[name], CellParser(self.stated[name], format_)
        if absent := [
            f"{name!r} ({forms[name]['absent'].strip()})"
            for name, format_ in self.column_formats.items()
            if format_.type != "bytes" and name not in self._parsers and "absent" in forms[name]
        ]:
            job.note(f"NA and the like count as missing among the numbers of {listed(absent)}")

    def feature_types(self) -> Types:
        names = {self._feature_names.get(title, title) for title in self.column_formats}
        types = {name: type_ for name, type_ in self.stated.items() if names.issuperset(type_.stored_names(name))}
        return with_size_features(types | self._shaped, lambda name: name if name in names else None)

    def _given_type(self, name: str) -> str | None:
        """A column's type from --types or the schema, if they have one."""
        rule, stated = self.rules.get(name), self.stated.get(name)
        return self.types.get(name) or (rule.kind if rule else None) or (stated.kind if stated else None)

    def _decimal_mark(self, name: str, forms: Forms, shown_mark: str | None, job: Job) -> str | None:
        """The decimal mark of a column that is read as formatted numbers, or None for any other column."""
        type_, given = self._given_type(name), self.options.decimal
        is_text = "text" in forms or "array" in forms or ("quoted" in forms and "bare" not in forms)
        if type_ in UNITS or type_ == "bytes" or name.endswith(BASE64_SUFFIX) or (type_ is None and is_text):
            return None
        if "formatted" not in forms:
            return given if given == "," and "point" in forms else None
        try:
            return csv_numbers.choose_mark(name, forms, given, shown_mark, self._has_semicolons)
        except CellError:
            if type_ and job.options.skip_errors:  # The cells that are in doubt count as wrong.
                return given
            raise

    def _choose_format(self, name: str, forms: Forms, shown_mark: str | None, job: Job) -> ColumnFormat:
        """Decide how to convert a column, given the forms (integer, float, text and so on) that its cells have.

        A type from --types or the schema comes first. Otherwise the column is bytes if quotes mark it as text, or if
        any cell is text or an integer too large for int64. It is float if any cell is a float, and else int64. Whole
        numbers that are written as floats are int64 too if float32 can't hold them, as when pandas saves IDs with a
        gap. `shown_mark` is the decimal mark that the whole input shows. An ambiguous cell raises `CellError`.
        """
        rule, type_ = self.rules.get(name), self._given_type(name)
        date_formats = times.choose_date_formats(forms, self.options.date_format) if type_ in UNITS else ()
        if mark := self._decimal_mark(name, forms, shown_mark, job):
            forms = csv_numbers.with_mark(forms, mark)
            if mark == "," and "point" in forms:  # With --decimal , a cell such as 1.10 is no number.
                forms["text"] = forms["point"]
            if "%" in forms:
                job.note(f"{name!r} has percentages such as {forms['%'].strip()!r}, which are divided by 100")
        numbers = forms.keys() & {"int64", "float"}
        is_array = "array" in forms and "scalar" not in forms and not ("strings" in forms and numbers)
        is_quoted = "quoted" in forms and "bare" not in forms and name not in self.separators
        if is_array and not numbers and "strings" not in forms and name.endswith((":int64", ":float")):
            self._feature_names[name], _, type_ = name.rpartition(":")  # `to-csv` marks lists that are always empty.
        elif name.endswith(BASE64_SUFFIX):
            self._feature_names[name], type_ = name.removesuffix(BASE64_SUFFIX), "bytes"
        elif type_ is None and is_quoted:
            type_ = "bytes"
        elif type_ is None and "huge" in forms and "text" not in forms:
            type_, is_array = "bytes", False
            job.note(f"{name!r} is text because {forms['huge'][:40]} is too large for int64; see `from-csv --types`")
        elif type_ is None:
            is_text = not numbers or "text" in forms or ("array" in forms and not is_array)
            is_float = "fraction" in forms or ("float" in forms and "wide" not in forms)
            number_type = "float" if is_float else "int64"
            type_ = "bytes" if is_text else number_type
            if (
                (numbers or "formatted" in forms)
                and "text" in forms
                and not re.fullmatch(r"[\da-fA-F]{6,}", forms["text"])
            ):
                is_code = re.fullmatch(r"0\d+", forms["text"])
                see = "; see `from-csv --types`"
                why = f", with its leading zero{see}" if is_code else f"{see} and --skip-lines"
                job.note(f"{name!r} has numbers, but is text because of {forms['text'][:40]!r}{why}")
        elif rule and rule.json_array and name not in self.options.types and name not in self.separators:
            is_array = True
        elif type_ == "bytes":
            is_array &= not numbers and name not in self.types and not (rule and rule.length == (1, 1))
        elif "scalar" in forms:  # If arrays are mixed with other cells, those unlike the first are the wrong ones.
            is_array = self._first_cells[name].lstrip().startswith("[")
        return ColumnFormat(type_, is_array, self.separators.get(name), mark, not self.options.exact, date_formats)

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

    def _values_of(self, title: str, cells: Any) -> Any:
        if parser := self._parsers.get(title):
            return csv_cells.parsed_by(parser, cells, f"of the type {parser.type}")
        values = csv_cells.values_of(cells, self.column_formats[title])
        return csv_cells.from_base64(values) if title.endswith(BASE64_SUFFIX) else values

    def _columns(self, title: str, values: Any, rounding: Rounding) -> list[Column]:
        name = self._feature_names.get(title, title)
        if title in self._shaped:
            return stored_columns(name, values, self._shaped[title])
        array = to_float32(name, values, rounding)
        return [to_column(name, array) if pa.types.is_large_list(array.type) else from_scalars(name, array)]

    def _to_frames(self, table: Table, skip_errors: bool, rounding: Rounding) -> _Converted:
        """Convert a block's cells to frames. With `skip_errors`, leave out the rows with a cell of the wrong kind.

        The error for such a cell is returned, not raised, because only the caller knows the block's position in the
        file.
        """
        formats = {name: self.column_formats[name] for name in table.columns if name in self.column_formats}
        arrays, errors, is_wrong = {}, [], np.zeros(table.rows, bool)
        for name, format_ in formats.items():
            cells = table.columns[name]
            try:
                arrays[name] = self._values_of(name, cells)
            except RowError as error:
                errors.append(RowError(error.row, f"in the column {name!r}, {error.message}"))
                if not skip_errors or name.endswith(BASE64_SUFFIX):
                    return _Converted(Rows.of([]), errors[-1], is_fatal=True)
                parser = self._parsers.get(name)
                is_wrong |= csv_cells.rejected(parser, cells) if parser else csv_cells.wrong_kind_cells(cells, format_)
        if errors:
            arrays = {name: self._values_of(name, table.columns[name].filter(~is_wrong)) for name in formats}
        try:
            columns = [column for title, values in arrays.items() for column in self._columns(title, values, rounding)]
        except (NumberError, RowError) as loss:
            return _Converted(
                Rows.of([]), RowError(int(np.flatnonzero(~is_wrong)[loss.row]), loss.message), is_fatal=True
            )
        frames = frames_of(columns, table.rows - int(is_wrong.sum()))
        return _Converted(frames, min(errors, key=lambda error: error.row, default=None))

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        done = blank_rows = 0
        rounding = rounding_for({name: rule.kind for name, rule in self.rules.items()} | self.types, job)
        to_frames = partial(self._to_frames, skip_errors=job.options.skip_errors, rounding=rounding)
        for table, (frames, error, is_fatal) in self._tables(stream, job, to_frames):
            if error:
                failure = DataError(Location(stream.path, done + error.row), error.message)
                if is_fatal:
                    raise failure
                if done >= self._rows_read.get(stream, 0):
                    job.skip(str(failure), table.rows - len(frames))
                    self._rows_read[stream] = done + table.rows
            done, blank_rows = done + table.rows, blank_rows + table.blank_rows
            yield frames
        if blank_rows:
            job.note(f"{stream.path}: left out {counted(blank_rows, 'row')} with only empty cells", "blank rows")
