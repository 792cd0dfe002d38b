"""Matches feature names against the names and globs given to `--select` and `--drop`."""

import re
from collections.abc import Iterable
from fnmatch import translate


def is_glob(pattern: str) -> bool:
    return any(letter in pattern for letter in "*?[")


class Patterns:
    """A set of feature names and globs. `name in patterns` is true if any of them matches the name.

    A glob also matches its own literal text, so a feature called `box[0]` can be selected without escaping.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(dict.fromkeys(patterns))
        self._literal = set(self.patterns)
        self._globs = {p: re.compile(translate(p)) for p in self.patterns if is_glob(p)}

    def __contains__(self, name: str) -> bool:
        return name in self._literal or any(glob.match(name) for glob in self._globs.values())

    def matches(self, pattern: str, names: set[str]) -> list[str]:
        """Return, sorted, the names that one of this set's patterns matches."""
        glob = self._globs.get(pattern)
        return sorted({pattern} & names | set(filter(glob.match, names) if glob else ()))

    def __str__(self) -> str:
        return ",".join(self.patterns)
