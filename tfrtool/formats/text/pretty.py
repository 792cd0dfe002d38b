"""Draws records for a terminal, either as a block of lines for each record or as a table with a row for each."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import DataError
from tfrtool.formats.text.display import (
    Feature,
    Record,
    pieces_of,
    records_of,
    show_bytes,
    type_text,
    with_message_fields,
)
from tfrtool.kernel.values import Payload
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.types.numerals import NUMERAL
from tfrtool.views.tables import clipped
from tfrtool.wording import counted, listed, one_line

if TYPE_CHECKING:
    from tfrtool.protos.messages import Named

_CELL_WIDTH = 28  # In terminal columns.
_ALIGNED_ROOM = 44  # If the names and the longest type leave fewer columns than this, the values are not aligned.
_MAX_MESSAGE_LINES = 40
_RENDERED_AT_ONCE = 1 << 16  # In characters.


def _render(renderable: RenderableType, width: int, colour: bool, wrap: bool) -> str:
    console = Console(
        file=io.StringIO(),
        width=width,
        color_system="standard" if colour else None,
        no_color=False,
        legacy_windows=False,
    )
    with console.capture() as capture:
        console.print(renderable, soft_wrap=not wrap, end="\n" if wrap else "")
    return capture.get()


def _block(record: Record, width: int | None) -> list[Iterable[Text]]:
    """Return the lines that show one record, each in pieces, shortened to `width` columns unless `width` is None."""
    if record.lines is not None:
        if not width:
            return [[Text("  " + one_line(line))] for line in record.lines]
        shown = [Text("  " + clipped(line, width - 2)) for line in record.lines[:_MAX_MESSAGE_LINES]]
        if more := len(record.lines) - len(shown):
            shown.append(Text(f"  … ({counted(more, 'more line')})", "dim"))
        return [[line] for line in shown]
    if record.raw is not None:
        return [[Text("  "), show_bytes(record.raw, width and width - 2)]]
    names = {name: one_line(name) for name in [*record.features, *(record.lists or ())]}
    name_width = min(max(map(cell_len, names.values()), default=0), 40)
    items = [*record.features.values(), *(record.lists or {}).values()]
    type_width = max([5, *(len(type_text([item])) for item in items if isinstance(item, Feature) and item.type)])
    if width and width - name_width - type_width < _ALIGNED_ROOM:
        type_width = 5
    indent = "  " if record.lists is None else "    "

    def start(name: str, kinds: str) -> tuple[Text, int | None]:
        padding = " " * (name_width - cell_len(names[name]))
        text = Text.assemble(indent, (names[name], "bold"), padding, (f"  {kinds:{type_width}}  ", "dim"))
        return text, width and max(24, width - text.cell_len)

    lines: list[Iterable[Text]] = []
    if record.lists is not None and record.features:
        lines.append([Text("  context", "dim")])
    for name, feature in record.features.items():
        text, room = start(name, type_text([feature]))
        lines.append(chain([text], pieces_of(feature, room)))
    if record.lists:
        lines.append([Text("  feature_lists", "dim")])
    for name, steps in (record.lists or {}).items():
        text, room = start(name, type_text([steps]))
        lines.append(chain([text], pieces_of(steps, room)))
    return lines or [[Text("  no features", "dim")]]


def _with_numerals(record: Record, types: Types) -> Record:
    """The record with each numeral shown as the number that it stands for, instead of as text."""
    features = dict(record.features)
    for name in features:
        if types.get(name) == NUMERAL:
            numerals = [bytes(value).decode() for value in features[name].values]
            features[name] = Feature("int64" if numerals[0].lstrip("-").isdecimal() else "float", numerals)
    return record._replace(features=features)


class View(NamedTuple):
    """Draws chunks of records as text for a terminal that is `width` columns wide."""

    width: int
    colour: bool
    full: bool  # True to show every value and column in full, whatever the width.
    named: Named | None  # The message type given with --proto.
    key: tuple[str, ...] | None = None  # Features to show as the table's first columns, in place of record numbers.
    types: Types = NO_TYPES
    warn: Callable[[DataError], None] = lambda error: None  # Is told of each value that contradicts its type.

    def _records(self, chunk: Chunk) -> list[Record]:
        """Decode the chunk's records for display. With `--type raw` and no --proto, payloads are left as bytes."""
        is_bytes = chunk.payload == Payload.RAW and not self.named
        return [record if is_bytes else with_message_fields(record, self.named) for record in self._typed(chunk)]

    def _typed(self, chunk: Chunk) -> Iterator[Record]:
        types = {name: type_ for name, type_ in self.types.items() if type_ != NUMERAL}
        for row, record in enumerate(records_of(chunk)):
            if not self.types or record.raw is not None:
                yield record
                continue
            from tfrtool.formats.text.typed_display import typed_values, with_typed_values  # It imports NumPy.

            record = _with_numerals(record, self.types)
            values = typed_values(chunk.slice(row, row + 1), record, types, self.warn)
            yield with_typed_values(record, values, self.types, self.full)

    def blocks(self, chunk: Chunk) -> list[Iterable[str]]:
        """Return a block of text for each record: a title with the record's number, then a line for each feature.

        Each block is drawn as it is read, in pieces.
        """
        texts: list[Iterable[str]] = []
        for row, record in enumerate(self._records(chunk)):
            location = chunk.location(row)
            path = f"  {one_line(location.path)}" if len(chunk.paths) > 1 else ""
            title = Text.assemble((f"record {location.record}", "bold blue"), (path, "dim"))
            texts.append(self._drawn([[title], *_block(record, None if self.full else self.width), []]))
        return texts

    def _drawn(self, lines: list[Iterable[Text]]) -> Iterator[str]:
        text = Text()
        for line in lines:
            for piece in line:
                text.append_text(piece)
                if len(text) > _RENDERED_AT_ONCE and not piece.plain.endswith(" "):  # rich trims a final space.
                    yield _render(text, self.width, self.colour, wrap=False)
                    text = Text()
            text.append("\n")
        yield _render(text, self.width, self.colour, wrap=False)

    def table(self, chunk: Chunk) -> list[Iterable[str]]:
        """Draw the whole chunk as one table, with a row for each record and a column for each feature.

        Columns that don't fit the width are left out and named below the table. The caller expects text for each
        record, so the first record gets the table and the others get nothing.
        """
        records, room = self._records(chunk), None if self.full else _CELL_WIDTH
        numbers = [Text(str(chunk.location(row).record), "dim") for row in range(len(records))]
        columns = [("#", "", numbers)] if self.key is None else []
        if any(record.raw is not None for record in records):
            wide = None if self.full else self.width - 12
            columns.append(("payload", "raw", [Text() if r.raw is None else show_bytes(r.raw, wide) for r in records]))
        names = {name for record in records for name in record.features}
        for name in filter(names.__contains__, dict.fromkeys([*(self.key or ()), *sorted(names)])):
            found = [record.features.get(name) for record in records]
            cells = [Text().join(pieces_of(feature, room) if feature else ()) for feature in found]
            columns.append((one_line(name), type_text(filter(None, found)), cells))
        for name in sorted({name for record in records for name in record.lists or ()}):
            lists = [(record.lists or {}).get(name) for record in records]
            cells = [Text().join(pieces_of(steps, room) if steps else ()) for steps in lists]
            columns.append((one_line(name), type_text(filter(None, lists)), cells))

        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        used = -2
        for shown, (title, kinds, cells) in enumerate(columns):
            width = max(cell_len(title), len(kinds), *(cell.cell_len for cell in cells))
            if not self.full and shown > 1 and used + width + 2 > self.width:
                break
            used += width + 2
            heading = Text.assemble(title, "\n", (kinds, "not bold dim"))
            table.add_column(heading, no_wrap=True, justify="right" if kinds in ("", "int64", "float") else "left")
        for cells in zip(*(cells for _, _, cells in columns[: len(table.columns)]), strict=True):  # type: ignore[assignment]
            table.add_row(*cells)
        text = _render(table, used + len(columns) + 2, self.colour, wrap=True)
        if hidden := [title for title, _, _ in columns[len(table.columns) :]]:
            note = f"{counted(len(hidden), 'more column')} (--select, --full): {listed(hidden)}"
            text += _render(Text(note, "dim"), self.width, self.colour, wrap=True)
        return [[text], *([] for _ in records[1:])]
