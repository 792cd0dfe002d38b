"""The two views for a terminal: a block for each record, or a table."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from tfrtool.formats.display import Record, explained, kinds_of, records_of, show_bytes, show_steps, show_values
from tfrtool.formats.tables import clipped
from tfrtool.kernel.values import Payload
from tfrtool.records.chunk import Chunk
from tfrtool.wording import counted, listed, one_line

if TYPE_CHECKING:
    from tfrtool.formats.messages import Named

_CELL, _LINES = 28, 40


def _printed(renderable: RenderableType, width: int, colour: bool, wrap: bool) -> str:
    console = Console(file=io.StringIO(), width=width, color_system="standard" if colour else None, no_color=False)
    with console.capture() as capture:
        console.print(renderable, soft_wrap=not wrap)
    return capture.get()


def _block(record: Record, width: int | None) -> list[Text]:
    if record.lines is not None:
        shown = [
            Text("  " + (clipped(line, width - 2) if width else one_line(line)))
            for line in record.lines[: width and _LINES]
        ]
        more = len(record.lines) - len(shown)
        return shown + [Text(f"  … ({counted(more, 'more line')})", "dim")] * bool(more)
    if record.raw is not None:
        return [Text("  ") + show_bytes(record.raw, width and width - 2)]
    names = {name: one_line(name) for name in [*record.features, *(record.lists or ())]}
    name_width = min(max(map(cell_len, names.values()), default=0), 40)
    indent = "  " if record.lists is None else "    "

    def start(name: str, kinds: str) -> tuple[Text, int | None]:
        padding = " " * (name_width - cell_len(names[name]))
        text = Text.assemble(indent, (names[name], "bold"), padding, (f"  {kinds:5}  ", "dim"))
        return text, width and max(24, width - text.cell_len)

    lines = [Text("  context", "dim")] if record.lists is not None and record.features else []
    for name, feature in record.features.items():
        text, room = start(name, feature.kind)
        lines.append(text + show_values(feature, room))
    lines += [Text("  feature_lists", "dim")] if record.lists else []
    for name, steps in (record.lists or {}).items():
        text, room = start(name, kinds_of(steps))
        lines.append(text + show_steps(steps, room))
    return lines or [Text("  no features", "dim")]


class View(NamedTuple):
    width: int
    colour: bool
    full: bool
    named: Named | None
    key: str | None = None

    def _records(self, chunk: Chunk) -> list[Record]:
        """With `--type raw`, a payload is only its bytes."""
        is_bytes = chunk.payload == Payload.RAW and not self.named
        return [record if is_bytes else explained(record, self.named) for record in records_of(chunk)]

    def blocks(self, chunk: Chunk) -> list[str]:
        texts = []
        for row, record in enumerate(self._records(chunk)):
            place = chunk.location(row)
            path = f"  {one_line(place.path)}" if len(chunk.paths) > 1 else ""
            title = Text.assemble((f"record {place.record}", "bold blue"), (path, "dim"))
            lines = [title, *_block(record, None if self.full else self.width), Text()]
            texts.append(_printed(Text("\n").join(lines), self.width, self.colour, wrap=False))
        return texts

    def table(self, chunk: Chunk) -> list[str]:
        """One table, as the text of the chunk's first record. Columns that don't fit are named below it."""
        records, room = self._records(chunk), None if self.full else _CELL
        numbers = [Text(str(chunk.location(row).record), "dim") for row in range(len(records))]
        columns = [("#", "", numbers)] if self.key is None else []
        if any(record.raw is not None for record in records):
            wide = None if self.full else self.width - 12
            columns.append(("payload", "raw", [Text() if r.raw is None else show_bytes(r.raw, wide) for r in records]))
        for name in sorted({name for record in records for name in record.features}, key=lambda n: (n != self.key, n)):
            found = [record.features.get(name) for record in records]
            cells = [show_values(feature, room) if feature else Text() for feature in found]
            columns.append((one_line(name), kinds_of(filter(None, found)), cells))
        for name in sorted({name for record in records for name in record.lists or ()}):
            lists = [(record.lists or {}).get(name) for record in records]
            cells = [Text() if steps is None else show_steps(steps, room) for steps in lists]
            columns.append((one_line(name), kinds_of(step for steps in lists for step in steps or ()), cells))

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
        text = _printed(table, used + len(columns) + 2, self.colour, wrap=True)
        if hidden := [title for title, _, _ in columns[len(table.columns) :]]:
            note = f"{counted(len(hidden), 'more column')} (--select, --full): {listed(hidden)}"
            text += _printed(Text(note, "dim"), self.width, self.colour, wrap=True)
        return [text, *[""] * (len(records) - 1)]
