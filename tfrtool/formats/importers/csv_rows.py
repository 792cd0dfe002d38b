"""A block of CSV rows as columns of text."""

from __future__ import annotations

import codecs
import re
from functools import reduce
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrtool.errors import Error
from tfrtool.formats.importers.csv_layout import Block, line_count, utf8
from tfrtool.wording import counted

_NUL = "\U0010ffff"  # No character, so it can stand in for one.


class Table(NamedTuple):
    columns: dict[str, Any]
    rows: int
    blank_rows: int
    bad_rows: int
    first_fault: str


def _line_of(row: str, block: Block) -> int:
    found = re.search(rb"(?<![^\r\n])%s[\r\n]" % re.escape(utf8(row)), block.data)
    return block.line + line_count(block.data[: found.start() if found else 0])


def parsed(names: list[str], wanted: list[str], delimiter: str, path: str, block: Block, skips: bool) -> Table:
    bad_rows, fault = 0, ""

    def on_bad_row(row: Any) -> str:
        nonlocal bad_rows, fault
        if row.text.replace(delimiter, "").strip():
            bad_rows += 1
            if not fault:
                line = _line_of(row.text.replace(_NUL, "\0") if has_nul else row.text, block)
                fault = f"{path}: line {line}: it has {counted(row.actual_columns, 'cell')}, not {len(names)}"
        return "skip" if skips or not fault else "error"

    # Arrow would drop a byte-order mark that starts a block, and older releases miss a quote just after a NUL.
    has_nul = b"\0" in block.data and utf8(_NUL) not in block.data
    data = b"\n" + block.data if block.data.startswith(codecs.BOM_UTF8) else block.data
    data = data.replace(b"\0", utf8(_NUL)) if has_nul else data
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
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        fault = fault or f"{path}: {error}"
        raise Error(f"{fault}; check its quotes and --delimiter, or use --skip-errors") from None
    rows = len(table)
    if all(column.null_count for column in table.columns):  # Spreadsheets save a blank row as its delimiters.
        has_cells = reduce(pc.or_, (column.is_valid() for column in table.columns))
        table = table if pc.all(has_cells).as_py() else table.filter(has_cells)
    columns = {
        name: column.combine_chunks() if column.num_chunks != 1 else column.chunk(0)
        for name, column in zip(wanted, table.columns, strict=True)
    }
    if has_nul:
        columns = {name: pc.replace_substring(cells, _NUL, "\0") for name, cells in columns.items()}
    return Table(columns, len(table), rows - len(table), bad_rows, fault)
