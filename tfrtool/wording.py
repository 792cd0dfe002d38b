"""Numbers, names and users' text, as messages and terminals show them."""

import re
from collections.abc import Iterable

from tfrtool.errors import UsageError

# Control characters but for tab and newline, those that reorder text, and undecodable bytes of file names.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """Text that can't steer a terminal. The escapes are JSON's, so JSON stays valid."""
    return re.sub(_UNSAFE, lambda match: f"\\u{ord(match[0]):04x}", text)


def redacted(text: str) -> str:
    """With the passwords and the signed queries of URLs taken out."""
    if "://" not in text:
        return text
    text = re.sub(r"(https?://)[^/\s]*@|(\w://)[^/\s]*:[^/\s]*@", r"\1\2", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*[^\s'\":;,]", r"\1", text)


def one_line(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", "\\n").replace("\t", "\\t")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], most: int = 4) -> str:
    texts = [redacted(str(item)) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def parse_size(size: int | str) -> int:
    """Bytes from `4096`, `200MB` (powers of 1000) or `1.5GiB` (powers of 1024)."""
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    count = match and int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
    if not count:
        raise UsageError(f"{size!r} is not a size such as 500kB, 200MB or 1.5GiB")
    return count


def _close_matches(name: str, names: Iterable[str]) -> list[str]:
    from difflib import get_close_matches

    known = {known.lower(): known for known in sorted(names)}
    close = get_close_matches(name.lower(), known) or [k for k in known if name.lower() in k]
    return [known[k] for k in close]


def nearest(name: str, names: Iterable[str]) -> str:
    """The end of an error about a misspelt name from the data, such as a feature: `; nearest: 'label'`.

    If nothing is close, it lists the first few names. For a fixed set of names, use `choices`.
    """
    names = sorted(names)
    if close := _close_matches(name, names):
        return f"; nearest: {listed(map(repr, close))}"
    return f"; there are {listed(map(repr, names), 6)}" if names else ""


def choices(name: str, names: Iterable[str]) -> str:
    """The end of an error about a name that must be one of a fixed set: the closest one, and then all of them."""
    names = list(names)
    close = _close_matches(name, names)
    guess = f"; nearest: {close[0]!r}" if close else ""
    return f"{guess}; the choices are {', '.join(names)}"
