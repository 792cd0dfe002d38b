"""Records as CSV rows."""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence

from tfrtool.kernel.reference.json import dumps, json_value
from tfrtool.kernel.reference.wire import Feature, read_all
from tfrtool.kernel.values import KernelError, Rows

_FORMULA = re.compile(rb"'*[-=+@\t\r]")
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class _Writer:
    def __init__(self, delimiter: bytes, guard: bool) -> None:
        self.delimiter, self.guard, self.guarded = delimiter, guard, 0

    def text(self, value: bytes) -> bytes:
        """Empty text is quoted, which tells it from a missing value."""
        if self.guard and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
            self.guarded += 1
            value = b"'" + value
        if not value or any(special in value for special in (b'"', b"\n", b"\r", self.delimiter)):
            return b'"' + value.replace(b'"', b'""') + b'"'
        return value

    def cells(self, feature: Feature, width: int, base64: bool) -> list[bytes]:
        if not width:
            array = dumps([json_value(value, base64) for value in feature.plain()])
            return [self.text(array.encode()) if feature.kind else b""]
        cells = [
            self.text(b64encode(v) if base64 else v) if isinstance(v, bytes) else str(json_value(v)).encode()
            for v in feature.plain()
        ]
        return cells + [b""] * (width - len(cells))

    def line(self, cells: Iterable[bytes]) -> bytes:
        return (self.delimiter.join(cells) or b'""') + b"\n"


def csv_line(cells: Iterable[str], delimiter: bytes, guard: bool) -> tuple[memoryview, int]:
    """One line of text cells, and how many of them `guard` kept from being formulas."""
    writer = _Writer(delimiter, guard)
    return memoryview(writer.line([writer.text(cell.encode()) for cell in cells])), writer.guarded


def to_csv(
    frames: Rows,
    expected: int,
    fields: Sequence[tuple[str, bool, int, bool]],
    delimiter: bytes,
    guard: bool,
    number: int,
) -> tuple[Rows, int]:
    """Each record's lines, one for each step, and the number of guarded cells.

    A field is (name, is a feature list, width, base64): `width` cells, or with width 0 a JSON array.
    Unless `number` is negative, lines start with their record's number, counted from it.
    """
    writer, result = _Writer(delimiter, guard), []
    for row, record in enumerate(read_all(frames, expected)):
        lines = []
        for step in range(max([1, *map(len, record.lists.values())])):
            cells = [b"%d" % (number + row)] if number >= 0 else []
            for name, is_list, width, base64 in fields:
                steps = record.lists.get(name, [])[step : step + 1] if is_list else [record.features.get(name)]
                feature = (steps[0] if steps else None) or Feature()
                if 0 < width < len(feature.values):
                    raise KernelError("changed", row, name)
                cells += writer.cells(feature, width, base64)
            lines.append(writer.line(cells))
        result.append(b"".join(lines))
    return Rows.of(result), writer.guarded
