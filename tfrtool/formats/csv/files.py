"""Opens the CSV files of one import, names their columns, and parses their rows into tables of text."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.containers.streams import Stream
from tfrtool.errors import Error
from tfrtool.formats.csv import cells as csv_cells
from tfrtool.formats.csv import totals
from tfrtool.formats.csv.columns import NUMBER_CELL, parse_delimiter
from tfrtool.formats.csv.layout import (
    Block,
    Layout,
    blocks,
    data_in_header,
    lay_out,
    line_of_cell,
    needlessly_quoted,
    unspaced,
    utf8,
)
from tfrtool.formats.csv.rows import Table, parse_block
from tfrtool.job import Job
from tfrtool.storage.names import extension
from tfrtool.types.feature_type import Types
from tfrtool.types.schema import Schema
from tfrtool.types.schema_stats import MAX_NAMES
from tfrtool.wording import counted, listed

_NO_COLUMNS: Container[str] = frozenset()
UNNAMED = "\0"  # A column with an empty header is named by this prefix and its number.
INDEX = "index"  # The name for a first column with an empty header, which is how pandas and R save an index.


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


class CsvFiles:
    """The files of one import, which must have the same columns. Those in `optional` may be missing from some."""

    def __init__(self, options: CsvOptions) -> None:
        self.options = options
        self.delimiter = options.delimiter and parse_delimiter(options.delimiter).decode()
        self.optional: set[str] = set()
        self.first_names: list[str] = []
        self.has_index = self.has_semicolons = False  # Whether any file that was read so far has.
        self._totals: dict[Stream, bool] = {}  # Whether a last row that starts with a word such as Total adds up.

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
        if len(names) > 1 and not names[0] and names[1] and INDEX not in names:
            names[0], self.has_index = INDEX, True
        # A column that the first file spells in another letter case is the same column.
        lacking = {name.casefold(): name for name in self.first_names if name not in names}
        names = [name if name in self.first_names else lacking.pop(name.casefold(), name) for name in names]
        names = [name or f"{UNNAMED}{number}" for number, name in enumerate(names, 1)]
        if len(set(names)) < len(names):
            twice = next(name for name, other in pairwise(sorted(names)) if name == other)
            raise Error(
                f"{path}: two columns are named {twice!r}; use `from-csv --names`, "
                "or --no-header if the first row is data"
            )
        return names

    def _check_header(self, names: list[str], layout: Layout, path: str) -> None:
        """Refuse a header that looks like data, or that differs from the first file's in a column of no given type."""
        if self.options.header and not self.options.names and (cell := data_in_header(layout)):
            raise Error(
                f"{path}: line {layout.body_line - 1}: the header has cells such as {cell!r}, "
                "so it looks like data; use `from-csv --no-header` if it is, and --names to name the columns"
            )
        self.first_names = self.first_names or names
        differing = set(names).symmetric_difference(self.first_names) - self.optional
        if self.has_index:
            differing.discard(INDEX)
        if named := sorted(name for name in differing if not name.startswith(UNNAMED)):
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

    def place(self, streams: Sequence[Stream], job: Job, name: str, cell: str) -> str:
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

    def tables(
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
            self.has_semicolons |= layout.delimiter == ";"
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
