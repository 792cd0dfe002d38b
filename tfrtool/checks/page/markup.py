"""HTML in which text can only be text: whatever is not Markup is escaped."""

from collections.abc import Iterable
from html import escape

from tfrtool.wording import printable


class Markup(str):
    pass


def _joined(content: object) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, Iterable) and not isinstance(content, str):
        return "".join(map(_joined, content))
    return "" if content is None else escape(printable(str(content)))


def tag(name: str, /, *content: object, **attributes: object) -> Markup:
    """`div.card` gives a class. An underscore in an attribute's name is a hyphen."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    pairs = "".join(f' {key.replace("_", "-")}="{escape(printable(str(value)))}"' for key, value in attributes.items())
    return Markup(f"<{name}{pairs}>" + ("" if name in ("img", "meta") else f"{_joined(content)}</{name}>"))


def table(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> Markup:
    """A title that starts with `>` aligns its column right."""
    sorts = [".number" * title.startswith(">") for title in titles]
    head = tag("tr", (tag(f"th{sort}", title.removeprefix(">")) for sort, title in zip(sorts, titles, strict=True)))
    body = (tag("tr", (tag(f"td{sort}", cell) for sort, cell in zip(sorts, row, strict=True))) for row in rows)
    return tag("div.scroll", tag("table", tag("thead", head), tag("tbody", body)))
