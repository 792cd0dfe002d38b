"""Parses a block of CSV rows into columns of text, with Arrow's CSV reader."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrtool.errors import Error
from tfrtool.formats.csv.layout import Block, line_count, utf8
from tfrtool.wording import counted

_NUL_STAND_IN = "\U0010ffff"  # A Unicode noncharacter, which replaces NUL while Arrow parses a block.


class Table(NamedTuple):
    """The cells of one block of CSV rows, by column, with counts of the rows that were left out."""

    columns: dict[str, Any]  # An Arrow array of strings for each column. Empty cells are null.
    rows: int
    blank_rows: int  # Rows left out because all their cells are empty.
    bad_rows: int  # Rows left out because they have the wrong number of cells.
    first_error: str  # The message for the first bad row, or "".
    # Tells whether a column's cells are marked as text by their quotes. None if the file's quotes mean nothing.
    is_quoted: Callable[[Any, str], bool] | None = None
    delimiter: str = ","


def _line_of(row: str, block: Block) -> int:
    """Find the text of a row in its block, and return its line number in the file."""
    found = re.search(rb"(?<![^\r\n])%s[\r\n]" % re.escape(utf8(row)), block.data)
    return block.line + line_count(block.data[: found.start() if found else 0])


def _is_quoted(names: list[str], delimiter: str, block: Block, cells: Any, name: str) -> bool:
    """Whether the cells, which are those of the block's column `name`, are all in quotes that they don't need."""
    if b'"' not in block.data:  # This search is far quicker than the next, and settles most files.
        return False
    texts = cells.drop_null()
    if b'"%s"' % utf8(texts[0].as_py()) not in block.data or pc.any(pc.match_substring(texts, delimiter)).as_py():
        return False
    # Arrow doesn't tell which cells were quoted, but it can be told to read any text as null unless it was.
    table = pa.csv.read_csv(
        pa.BufferReader(block.data),
        pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block.data) + 1),
        pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=lambda row: "skip"),
        pa.csv.ConvertOptions(
            include_columns=[name],
            column_types={name: pa.large_string()},
            null_values=["", *texts.unique().to_pylist()],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )
    return bool(len(table) - table.column(0).null_count == len(texts))


def parse_block(
    names: list[str], wanted: list[str], delimiter: str, path: str, block: Block, skip_errors: bool, reads_quotes: bool
) -> Table:
    """Parse a block of CSV rows whose columns are `names`, and keep the `wanted` columns, as text.

    A row with the wrong number of cells raises `Error` or, with `skip_errors`, is counted and left out. With
    `reads_quotes`, the cell `""` is the empty string, and not null.
    """
    bad_rows, first_error = 0, ""

    def on_bad_row(row: Any) -> str:
        nonlocal bad_rows, first_error
        if row.text.replace(delimiter, "").strip():
            bad_rows += 1
            if not first_error:
                line = _line_of(row.text.replace(_NUL_STAND_IN, "\0") if has_nul else row.text, block)
                first_error = (
                    f"{path}: line {line}: the row has {counted(row.actual_columns, 'cell')}, not {len(names)}"
                )
        return "skip" if skip_errors or not first_error else "error"

    # Work around two habits of Arrow: it drops a byte-order mark at the start of a block, even one that is part of a
    # cell, and older releases miss a quote that comes just after a NUL.
    has_nul = b"\0" in block.data and utf8(_NUL_STAND_IN) not in block.data
    data = b"\n" + block.data if block.data.startswith(codecs.BOM_UTF8) else block.data
    data = data.replace(b"\0", utf8(_NUL_STAND_IN)) if has_nul else data
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_bad_row),
            pa.csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=not reads_quotes,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        first_error = first_error or f"{path}: {error}"
        raise Error(f"{first_error}; check its quotes and `from-csv --delimiter`, or use --skip-errors") from None
    rows = len(table)
    if all(column.null_count for column in table.columns):  # Spreadsheets save a blank row as its delimiters.
        has_cells = reduce(pc.or_, (column.is_valid() for column in table.columns))
        table = table if pc.all(has_cells).as_py() else table.filter(has_cells)
    columns = {
        name: column.combine_chunks() if column.num_chunks != 1 else column.chunk(0)
        for name, column in zip(wanted, table.columns, strict=True)
    }
    if has_nul:
        columns = {name: pc.replace_substring(cells, _NUL_STAND_IN, "\0") for name, cells in columns.items()}
    is_quoted = partial(_is_quoted, names, delimiter, block) if reads_quotes else None
    return Table(columns, len(table), rows - len(table), bad_rows, first_error, is_quoted, delimiter)
