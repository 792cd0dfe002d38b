"""How a CSV file is laid out: its delimiter, its header, and where blocks of whole rows end."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, NamedTuple

import numpy as np

from tfrtool.errors import Error
from tfrtool.records.streams import ENCODING_ADVICE
from tfrtool.wording import counted

DELIMITERS = ",;\t|"
LONGEST_ROW = 1 << 30

_ROWS_SEEN, _CHARACTERS_SEEN = 50, 1 << 22


class Block(NamedTuple):
    data: bytes  # Whole rows, in UTF-8.
    line: int  # Of its start, from 1.


def _whole_rows(delimiter: str) -> re.Pattern[str]:
    """A quote opens a field only at its start, as in Arrow's reader."""
    inside = rf"[^{re.escape(delimiter)}\r\n]"
    return re.compile(rf'(?:(?:[^"\r\n]++|(?<!{inside})"(?:[^"]++|"")*+"|(?<={inside})")*+[\r\n])*+')


def line_count(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) or data.count(b"\r")


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def blocks(file: IO[str], layout: Layout, size: int, path: str) -> Iterator[Block]:
    """Arrow would take a quote that is never closed for one long cell."""
    text, line, rows, is_over = layout.body, layout.body_line, _whole_rows(layout.delimiter), False
    while not is_over:
        more = file.read(max(size, min(len(text), LONGEST_ROW - len(text))))
        text, is_over = text + (more or "\n"), not more
        match = rows.match(text) if '"' in text else None
        end = match.end() if match else max(text.rfind("\n"), text.rfind("\r")) + 1
        whole, text = utf8(text[:end]), text[end:]
        if whole and not whole.isspace():
            yield Block(whole, line)
        line += line_count(whole)
        if (text and is_over) or len(text) > LONGEST_ROW:
            raise Error(f"{path}: line {line}: a quote is never closed, or a row is over the limit of 1 GiB")


def _sample(file: IO[str]) -> list[str]:
    """The next lines. They are parsed once for each delimiter, so of long ones it takes few, but at least two."""
    lines, size = [], 0
    for line in islice(file, 4 * _ROWS_SEEN):
        lines.append(line)
        if size > _CHARACTERS_SEEN:
            break
        size += len(line)
    return lines


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The first rows that hold anything, each with the number of the line that it ends on."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    return list(islice(((reader.line_num, row) for row in reader if "".join(row).strip()), _ROWS_SEEN))


def _table_start(rows: list[tuple[int, list[str]]]) -> int | None:
    """The index of the first of two or more rows that have, as most do, one number of cells, and more than one."""
    widths = [len(row) for _, row in rows]
    usual = max(reversed(widths), key=widths.count, default=0)
    return widths.index(usual) if usual > 1 and (widths.count(usual) > 1 or len(widths) == 1) else None


class Layout(NamedTuple):
    delimiter: str
    first_row: list[str]
    header: str  # As it is written, if there is one.
    body: str  # What was read past the header.
    body_line: int


def lay_out(
    file: IO[str], path: str, given: str | None, usual: str, skip_lines: int, has_header: bool
) -> Layout | None:
    """None for a file with no rows."""
    for _ in islice(file, skip_lines):
        pass
    lines = _sample(file)
    while (text := "".join(lines)) and not text.strip(DELIMITERS + " \r\n"):
        skip_lines, lines = skip_lines + len(lines), _sample(file)
    if "\0" in text[:4]:
        raise Error(f"{path} has zero bytes, so it is binary or in another encoding; {ENCODING_ADVICE}")
    found = {d: _rows(text, d) for d in dict.fromkeys(given or usual + DELIMITERS)}
    starts = {delimiter: _table_start(rows) for delimiter, rows in found.items()}
    fitting = [d for d, start in starts.items() if start == 0] or [
        d for d, rows in found.items() if rows and len(rows[0][1]) > 1
    ]
    if len(fitting) > 1 and starts[fitting[0]] == 0 and usual == ",":
        raise Error(
            f"{path}: its rows could be separated by {fitting[0]!r} or by {fitting[1]!r}; say which with --delimiter"
        )
    delimiter = fitting[0] if fitting else given or usual
    if not (rows := found[delimiter]):
        return None
    for other, start in starts.items():
        if start and starts[delimiter] != 0 and len(found[other][start][1]) > len(rows[0][1]):
            above, cells = skip_lines + found[other][start - 1][0], counted(len(found[other][start][1]), "cell")
            raise Error(
                f"{path}: rows have {cells} separated by {other!r}, but not those up to line {above}; "
                f"if that is a title, use --skip-lines {above}" + (", or else --delimiter" if other != usual else "")
            )
    past = rows[0][0] if has_header else 0
    header = lines[past - 1].strip("\r\n") if past else ""
    return Layout(delimiter, rows[0][1], header, "".join(lines[past:]), skip_lines + past + 1)
