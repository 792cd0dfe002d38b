"""Detects a CSV file's delimiter and header, and cuts the rest of the file into blocks of whole rows."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import numpy as np

from tfrtool.containers.streams import ENCODING_ADVICE
from tfrtool.errors import Error, file_errors
from tfrtool.formats.csv.columns import NUMBER_CELL
from tfrtool.kernel.values import uint8s
from tfrtool.wording import counted

DELIMITERS = ",;\t|"
LONGEST_ROW = 1 << 30

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 50, 1 << 22
_DATE = re.compile(r" *\d{1,4}([-/.])\d\d?\1\d\d")
_CLOSED_QUOTES = re.compile(r'"(?:[^"]++|"")*+"')


class Block(NamedTuple):
    data: bytes  # Whole rows, in UTF-8.
    line: int  # The number of its first line in the file, counted from 1.


def _cells_pattern(delimiter: str, is_spaced: bool) -> str:
    """Return a regex that matches the cells of one row, and stops at the row's end or at a quote that is not closed.

    As in Arrow's reader, a quote starts a quoted cell only if it is the cell's first character. A quoted cell may have
    line breaks, but must then end at its closing quote. If it doesn't, that quote most likely opens a cell of a later
    row, and the rows in between would be lost inside this cell. With `is_spaced`, a space may come before the quote.
    """
    boundary = rf"{re.escape(delimiter)}\r\n"
    quoted = rf'"(?:[^"\r\n]++|"")*+(?:"|(?:[^"]++|"")*+"(?= *[{boundary}]))'
    after_space = rf"|(?<={re.escape(delimiter)} ){quoted}" if is_spaced else ""
    return rf'(?:[^"\r\n]++|(?<![^{boundary}]){quoted}{after_space}|(?<=[^{boundary}])")*+'


def unspaced(text: str, delimiter: str) -> str:
    """Remove the spaces between a delimiter and a quoted cell, as in `1, "Smith"`, so that its quotes count."""
    if ' "' not in text or delimiter == " ":
        return text
    boundary, quoted = rf"{re.escape(delimiter)}\r\n", '"(?:[^"]++|"")*+"'
    return re.sub(
        rf"(?<![^{boundary}])({quoted})|(?<={re.escape(delimiter)}) +({quoted})(?![^{boundary}])", r"\1\2", text
    )


def line_count(data: bytes) -> int:
    return int(np.count_nonzero(uint8s(data) == ord("\n"))) or data.count(b"\r")


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _long_row(start: str, file: IO[str], row_pattern: str, size: int, tmp_dir: str | None) -> str | None:
    """Read on from the `start` of a row, `size` characters at a time, and return all the text once the row has ended.

    Return None if a quote is not closed, or if the row is over the limit. An unclosed quote can make the rest of the
    file look like one row, so the text waits in a temporary file until the row is known to end.
    """
    cells, piece, context, at_end = re.compile(row_pattern), start, "", False
    with file_errors("write", "a temporary file (see --tmp-dir)"), SpooledTemporaryFile(1 << 25, dir=tmp_dir) as saved:
        while saved.tell() <= LONGEST_ROW:
            saved.write(utf8(piece))
            text = context + piece
            settled = text.rstrip('" ')  # What a final quote means depends on the next piece.
            match = cells.match(settled)
            assert match
            rest = settled[match.end() :]
            if rest.startswith(("\r", "\n")):
                saved.seek(0)
                return saved.read().decode(errors="surrogatepass")
            if at_end or _CLOSED_QUOTES.match(rest):
                return None
            # `context` is a short text after which the next piece parses as it would after the whole row so far.
            if not rest:
                context = settled[-1:]
            elif "\n" in rest or "\r" in rest:
                context = '"\n'
            else:
                context = '"'
            context += text[len(settled) :]
            more = file.read(size)
            piece, at_end = more or "\n", not more
    return None


def blocks(file: IO[str], layout: Layout, size: int, path: str, tmp_dir: str | None) -> Iterator[Block]:
    """Yield the rows after the header in blocks of about `size` characters, never splitting a row.

    A quote that is never closed raises `Error` here, because Arrow would read all that follows it as one long cell.
    """
    row_pattern = _cells_pattern(layout.delimiter, layout.is_spaced)
    rows = re.compile(rf"(?:{row_pattern}[\r\n])*+")
    text, line, at_end = layout.body, layout.body_line, False
    while not at_end:
        more = file.read(size)
        text, at_end = text + (more or "\n"), not more
        match = rows.match(text) if '"' in text else None
        end = match.end() if match else max(text.rfind("\n"), text.rfind("\r")) + 1
        whole, text = utf8(text[:end]), text[end:]
        if whole and not whole.isspace():
            yield Block(whole, line)
        line += line_count(whole)
        if len(text) > size or (text and at_end):
            text = _long_row(text, file, row_pattern, size, tmp_dir) or ""
            if not text:
                raise Error(f"{path}: line {line}: a quote is never closed, or a row is over the limit of 1 GiB")


def _sample(file: IO[str]) -> list[str]:
    """Read the next lines of the file, as a sample for detecting the delimiter.

    The sample is parsed once for each candidate delimiter, so it is cut short if the lines are long, though never to
    fewer than two lines.
    """
    lines, size = [], 0
    for line in islice(file, 4 * _SAMPLE_ROWS):
        lines.append(line)
        if size > _SAMPLE_CHARACTERS:
            break
        size += len(line)
    return lines


def _first_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Parse the first non-blank rows of the text. Return each row's last line number and its cells."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(unspaced(text, delimiter), newline=""), delimiter=delimiter)
    return list(islice(((reader.line_num, row) for row in reader if "".join(row).strip()), _SAMPLE_ROWS))


def line_of_cell(block: Block, delimiter: str, column: int, text: str) -> int | None:
    """The line on which the block's first row with `text` in a column ends, or None if there is no such row."""
    if utf8(text.strip()) not in block.data:
        return None
    rows = unspaced(block.data.decode(errors="surrogatepass"), delimiter)
    csv.field_size_limit(max(csv.field_size_limit(), len(rows)))
    reader = csv.reader(io.StringIO(rows, newline=""), delimiter=delimiter)
    lines = (reader.line_num for row in reader if column < len(row) and row[column].strip() == text.strip())
    return next((block.line + line - 1 for line in lines), None)


def needlessly_quoted(text: str, delimiter: str) -> list[str]:
    """Return the cells of some CSV text that are in quotes although nothing in them needs that."""
    quoted = re.findall(rf'(?<![^{re.escape(delimiter)}\r\n])"((?:[^"]++|"")*+)"', text)
    return [cell for cell in quoted if not any(special in cell for special in (delimiter, '"', "\r", "\n"))]


def _table_start(rows: list[tuple[int, list[str]]]) -> int | None:
    """Return the index of the row where the table starts, below any title lines, or None if there is no table.

    That is the first row with the commonest number of cells. A table needs at least two columns, and two rows of that
    width unless there is only one row in all.
    """
    widths = [len(row) for _, row in rows]
    width = max(reversed(widths), key=widths.count, default=0)
    return widths.index(width) if width > 1 and (widths.count(width) > 1 or len(widths) == 1) else None


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER_CELL, cell.strip()))


def _filled(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _names_numbers(header: list[str], rows: list[list[str]]) -> bool:
    """Whether a word in `header` stands above a column that holds mostly numbers, which shows that it is a name."""
    for column, name in enumerate(header):
        cells = _filled([row[column] for row in rows if len(row) == len(header)])
        is_word = any(map(str.isalpha, name)) and not _is_number(name) and name.strip() not in ("NA", "NaN", "nan")
        if is_word and 2 * sum(map(_is_number, cells)) > len(cells):
            return True
    return False


def _title_lines(rows: list[tuple[int, list[str]]]) -> int:
    """Count the lines up to the last title or note above the header. Return 0 unless those surely are no data."""
    start = _table_start(rows)
    if start is None:
        return 0
    cells = [row for _, row in rows]
    most = max(len(_filled(row)) for row in cells[start:])
    # A spreadsheet pads a title with empty cells, to the width of the table.
    first = next(index for index in range(start, len(cells)) if 2 * len(_filled(cells[index])) > most)
    is_index_header = first == 1 and len(cells[0]) == 2 and not cells[0][0]  # As pandas writes `,name`.
    if first == 0 or is_index_header or any(map(_is_number, cells[first])):
        return 0
    titles, last_line = cells[:first], rows[first - 1][0]
    has_gap = rows[first][0] > last_line + 1
    above = _filled(titles[-1])
    if not has_gap and len(above) >= max(2, len(_filled(cells[first])) - 1) and not above[-1][0].isdigit():
        return 0  # That may be the header, above rows that have one more cell.
    is_set_apart = has_gap or start < first or titles[0][0].startswith("#")
    is_plain_title = is_set_apart and all(len(_filled(title)) == 1 for title in titles)
    return last_line if is_plain_title or _names_numbers(cells[first], cells[first + 1 :]) else 0


def _lines_above_header(found: dict[str, list[tuple[int, list[str]]]]) -> int:
    """Do `_title_lines` for the rows that each delimiter gives. One that fits from the first row on comes first."""
    fitting = [rows for rows in found.values() if _table_start(rows) == 0 and _table_start(rows[:2]) == 0]
    return max(map(_title_lines, fitting or found.values()))


def data_in_header(layout: Layout) -> str | None:
    """A number or a date in the first row, if nothing shows that it is the name of a column."""
    cells = _filled(layout.first_row)
    numbers = list(filter(_is_number, cells))
    counts_columns = numbers == [str(number) for number in range(len(numbers))]  # As pandas names them.
    if numbers == cells:
        return None if counts_columns else numbers[0]
    are_years = all(re.fullmatch(r"(19|20)\d\d", number) for number in numbers)
    are_quoted = needlessly_quoted(layout.header, layout.delimiter) == numbers  # As `to-csv` writes such names.
    if are_quoted or (len(numbers) > 1 and (counts_columns or are_years)):
        numbers = []
    if not numbers and not any(map(_DATE.match, cells)):
        return None
    rows = [row for _, row in _first_rows(layout.body, layout.delimiter)]
    pairs = zip(layout.first_row, rows[0] if rows else [], strict=False)
    data = numbers + [name for name, below in pairs if _DATE.match(name) and _DATE.match(below)]
    return data[0] if data and not _names_numbers(layout.first_row, rows) else None


class Layout(NamedTuple):
    """What the start of a CSV file shows: its delimiter, its first row, and where the data begins."""

    delimiter: str
    first_row: list[str]
    header: str  # The header line as it stands in the file, or "" if there is no header.
    body: str  # The text after the header that was already read from the file.
    body_line: int  # The number of the first line of `body`, counted from 1.
    is_spaced: bool = False  # True if a space follows each delimiter, as in `a, b, c`.
    title_lines: int = 0  # The number of the last line of a title that was found above the header, or 0.


def lay_out(
    file: IO[str], path: str, given: str | None, default: str, skip_lines: int, has_header: bool
) -> Layout | None:
    """Read the start of a CSV file to find its delimiter and header. Return None if the file has no rows.

    `given` is the delimiter that the user chose, if any. Otherwise `default` is tried first, and then the other common
    delimiters. Raise `Error` if the delimiter is ambiguous, or if lines above the table could be a title or data.
    """
    for _ in islice(file, skip_lines):
        pass
    lines = _sample(file)
    while (text := "".join(lines)) and not text.strip(DELIMITERS + " \r\n"):
        skip_lines, lines = skip_lines + len(lines), _sample(file)
    if "\0" in text[:4]:
        raise Error(f"{path} has zero bytes, so it is binary or in another encoding; {ENCODING_ADVICE}")
    if lines and (stated := re.fullmatch(r'"?sep=([!-~\t])"?\1*\s*', lines[0])):  # This tells Excel the delimiter.
        given, skip_lines, lines = given or stated[1], skip_lines + 1, lines[1:]
        text = "".join(lines)
    found = {d: _first_rows(text, d) for d in dict.fromkeys(given or default + DELIMITERS)}
    if title_lines := _lines_above_header(found) if has_header else 0:
        skip_lines, lines = skip_lines + title_lines, lines[title_lines:]
        text = "".join(lines)
        found = {d: _first_rows(text, d) for d in found}
    starts = {delimiter: _table_start(rows) for delimiter, rows in found.items()}
    fitting = [d for d, start in starts.items() if start == 0] or [
        d for d, rows in found.items() if rows and len(rows[0][1]) > 1
    ]
    if len(fitting) > 1 and starts[fitting[0]] == 0 and default == ",":
        raise Error(
            f"{path}: its rows could be separated by {fitting[0]!r} or by {fitting[1]!r}; "
            "say which with `from-csv --delimiter`"
        )
    delimiter = fitting[0] if fitting else given or default
    if not (rows := found[delimiter]):
        return None
    for other, start in starts.items():
        if start and starts[delimiter] != 0 and len(found[other][start][1]) > len(rows[0][1]):
            above, cells = skip_lines + found[other][start - 1][0], counted(len(found[other][start][1]), "cell")
            raise Error(
                f"{path}: rows have {cells} separated by {other!r}, but not those up to line {above}; "
                f"if that is a title, use `from-csv --skip-lines {above}`"
                + (", or else --delimiter" if other != default else "")
                + (", or --decimal , for one column of numbers" if other == "," and _is_number(lines[-1]) else "")
            )
    past = rows[0][0] if has_header else 0
    header = lines[past - 1].strip("\r\n") if past else ""
    first_row = rows[0][1]
    is_spaced = len(first_row) > 1 and all(cell.startswith(" ") for cell in first_row[1:])
    is_spaced = is_spaced or unspaced(text, delimiter) != text
    body, body_line = "".join(lines[past:]), skip_lines + past + 1
    return Layout(delimiter, first_row, header, body, body_line, is_spaced, skip_lines if title_lines else 0)
