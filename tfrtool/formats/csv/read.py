"""Imports CSV, with one Example for each row.

The input is read twice: the first pass finds each column's kind, and the second converts the rows to records.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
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
from tfrtool.formats.csv import times
from tfrtool.formats.csv.cells import ColumnFormat
from tfrtool.formats.csv.columns import BASE64_SUFFIX, differs_when_typed, has_class_names
from tfrtool.formats.csv.files import INDEX, UNNAMED, CsvFiles, CsvOptions
from tfrtool.formats.csv.forms import CellError, Forms
from tfrtool.formats.csv.rows import Table
from tfrtool.formats.csv.typed import CellParser
from tfrtool.formats.stored_columns import stored_columns
from tfrtool.job import Job
from tfrtool.kernel.values import Column, Rows
from tfrtool.types.feature_type import FeatureType, Types, with_size_features
from tfrtool.types.given_types import DTYPES, UNITS, given_type, parse_type, require_known, rounding_for
from tfrtool.types.schema import Rule, Schema
from tfrtool.types.sidecars import schema_or_types_in
from tfrtool.wording import counted, listed

_NOTES_WITH_LINES = 5  # Finding the line of a cell can take a pass over the input.


class _Converted(NamedTuple):
    """The records made from one block of rows."""

    frames: Rows
    error: RowError | None  # For a cell of the wrong kind, or a number that float32 can't hold.
    is_fatal: bool = False  # True if the error stopped the conversion, so that there is nothing to go on with.


def _has_typed_cells(type_: FeatureType, forms: Forms) -> bool:
    """Whether a column must be read by its type, and not as the flat numbers that `--stored` writes."""
    if (type_.dtype == "uint64" and "huge" in forms) or (has_class_names(type_) and len(type_.shape) <= 1):
        return True
    is_flat = "text" not in forms and ("strings" not in forms or type_.dtype == "text")
    is_stored = is_flat and not type_.encoding and not type_.is_ragged
    return differs_when_typed(type_) and not is_stored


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
        self.files = CsvFiles(options)
        self._follow(options.schema)
        self.column_formats: dict[str, ColumnFormat] = {}
        self._feature_names: dict[str, str] = {}  # For the columns whose titles also say how to read them.
        self._parsers: dict[str, CellParser] = {}  # For the columns that are read by a type in the schema.
        self._shaped: dict[str, FeatureType] = {}  # The types of those, and of the columns that are given a dtype.
        self._with_gaps: set[str] = set()  # The columns that are given a dtype, and lack a value in some row.
        self._spoilt: dict[str, tuple[str, str]] = {}  # The cell that makes a column of numbers text, and advice.
        self._first_cells: dict[str, str] = {}  # Each column's first cell that is not empty.
        self._rows_read: dict[Stream, int] = {}  # So that a later pass over a file doesn't count skipped rows again.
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
        self.files.optional = {*self.types, *self.rules}
        self._dtypes = {name: given for name, given in self.types.items() if given in DTYPES}
        self.studies_types = bool(self.stated or self._dtypes)
        self.separators = {name: rule.split for name, rule in self.rules.items() if rule.split} | dict(options.split)
        if schema and schema.is_sequence:
            raise UsageError(
                "the schema describes SequenceExamples, but CSV rows become Examples; "
                "import without the schema, and then use `group --by` to make sequences"
            )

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
            if self.files.has_index and name == INDEX and forms and (first := _first_row_number(cells)):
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
            for table, found in self.files.tables(stream, job, self._forms, text_columns):
                job.skip(table.first_error, table.bad_rows)
                if INDEX in table.columns and table.rows:
                    number = int(found.get(INDEX, {}).get("row number", -1))
                    counts_rows, next_numbers = counts_rows and number in next_numbers, [number + table.rows]
                for name, seen in found.items():
                    if first := seen.get("array") or seen.get("scalar"):
                        self._first_cells.setdefault(name, first)
                    if name not in text_columns:
                        forms[name] = seen | forms.get(name, {})
                        if "text" in seen and self._given_type(name) in (None, "bytes"):
                            text_columns.add(name)
                    if seen.keys() - {"quoted"} and name.startswith(UNNAMED):
                        raise Error(
                            f"{stream.path}: column {name[1:]} has values such as {next(iter(seen.values()))[:40]!r} "
                            "and no name; "
                            "if a title stands above the header use `from-csv --skip-lines`, or else --names"
                        )
        require_known([*self.options.types, *self.options.split], forms, "column")
        if self.files.has_index and counts_rows and not self._given_type(INDEX) and forms.get(INDEX):
            del forms[INDEX]
            job.note(f"left out the unnamed first column, which numbers the rows; `--types {INDEX}=int64` keeps it")
        shown_mark = csv_numbers.shown_mark(forms.values(), self.files.has_semicolons)
        self.column_formats = {}
        for name, seen in forms.items():
            if seen and not name.startswith(UNNAMED):
                try:
                    self.column_formats[name] = self._choose_format(name, seen, shown_mark, job)
                except CellError as error:
                    place = self.files.place(streams, job, name, error.cell)
                    raise Error(f"{place}: in the column {name!r}, {error.cell[:60]!r} {error.problem}") from None
        for number, (name, (cell, advice)) in enumerate(self._spoilt.items()):
            place = f"{self.files.place(streams, job, name, cell)}: " if number < _NOTES_WITH_LINES else ""
            job.note(f"{place}{name!r} has numbers, but is text because of {cell[:40]!r}{advice}")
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
        if self._first_cells.get(name, "").lstrip().startswith("["):  # The numbers in JSON arrays are plain.
            return None
        if name in self.stated and has_class_names(self.stated[name]):
            return None
        if type_ in UNITS or type_ == "bytes" or name.endswith(BASE64_SUFFIX) or (type_ is None and is_text):
            return None
        if "formatted" not in forms:
            return given if given == "," and "point" in forms else None
        try:
            return csv_numbers.choose_mark(name, forms, given, shown_mark, self.files.has_semicolons)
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
                self._spoilt[name] = forms["text"], why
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
        for name in {**dict.fromkeys(self.files.first_names), **self.column_formats}:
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
        for table, (frames, error, is_fatal) in self.files.tables(stream, job, to_frames):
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
