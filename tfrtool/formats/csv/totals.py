"""Finds the row of totals that people put below a table in a spreadsheet."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.formats.csv.columns import TOTALS_LABEL
from tfrtool.formats.csv.forms import matches
from tfrtool.formats.csv.layout import Block, line_count
from tfrtool.formats.csv.numbers import unformatted

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def without_totals(
    blocks: Iterable[Block], delimiter: str, is_totals: Callable[[list[str], int], bool]
) -> Iterator[Block]:
    """Pass the blocks on, less a last row that starts with a word such as Total and that `is_totals` confirms.

    `is_totals` gets the row's cells and the number of its line.
    """
    blank = delimiter.encode() + b" \r\n"
    last: Block | None = None
    for block in blocks:
        if last and not block.data.lstrip(blank):
            last = last._replace(data=last.data + block.data)
            continue
        if last:
            yield last
        last = block
    if last is None:
        return
    data = last.data.rstrip(blank)
    start = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    row = data[start:].decode(errors="surrogatepass")
    if row.count('"') % 2 == 0 and re.match(TOTALS_LABEL, row.lstrip(delimiter + ' "')):
        cells = next(csv.reader([row], delimiter=delimiter))
        label = next(cell for cell in cells if cell.strip())
        if re.fullmatch(TOTALS_LABEL, label.strip()) and is_totals(cells, last.line + line_count(data[:start])):
            last = last._replace(data=data[:start])
    if last.data:
        yield last


def _sum(cells: Any, mark: str) -> float:
    texts = unformatted(pc.utf8_trim_whitespace(cells), mark)
    return float(pc.sum(texts.filter(matches(texts, _NUMBER)).cast(pa.float64())).as_py() or 0)


def adds_up(row: dict[str, str], tables: Iterable[dict[str, Any]]) -> bool:
    """Whether a number in `row` is the sum of the others in its column. `tables` hold all the rows, that one too."""
    totals = {(name, mark): _sum(pa.array([cell]), mark) for name, cell in row.items() for mark in ".,"}
    rests = {key: -total for key, total in totals.items() if total}
    for columns in tables:
        for name, mark in rests:
            rests[name, mark] += _sum(columns[name], mark)
    # A spreadsheet adds the exact numbers, and saves rounded ones.
    return any(abs(rest - totals[key]) <= abs(totals[key]) / 1000 for key, rest in rests.items())
