"""Reports as aligned text."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from tfrtool.wording import one_line


def clipped(text: str, width: int) -> str:
    text = one_line(text)
    return text if cell_len(text) <= width else set_cell_size(text, max(1, width - 1)) + "…"


def table(titles: Sequence[str], rows: Sequence[Sequence[str]], width: int | None = None) -> str:
    """A title that starts with `>` aligns its column right.

    To fit a `width`, the last column is cut, and a long cell of the first gets a line of its own.
    """
    lines = [[title.removeprefix(">") for title in titles], *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if width:
        room = width - sum(widths[1:-1]) - min(widths[-1], 12) - 2 * (len(widths) - 1)
        widths[0] = max((size for line in lines if (size := cell_len(line[0])) <= room), default=0)
    texts = []
    for line in lines:
        if cell_len(line[0]) > widths[0]:
            texts.append(line[0])
            line[0] = ""
        spaces = [" " * (room - cell_len(cell)) for cell, room in zip(line, widths, strict=True)]
        cells = [s + c if t.startswith(">") else c + s for c, s, t in zip(line, spaces, titles, strict=True)]
        start = "".join(cell + "  " for cell in cells[:-1])
        last = clipped(cells[-1].rstrip(), max(4, width - cell_len(start))) if width else cells[-1]
        texts.append((start + last).rstrip())
    return "\n".join(texts)


def share(part: float, whole: float) -> str:
    """Never 100% or 0% unless it is."""
    if not 0 < part < whole:
        return "100%" if part else "0%"
    return "<0.1%" if part < whole / 1000 else ">99.9%" if part > whole * 0.999 else f"{part / whole:.1%}"


def span(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,}-{most:,}"
