"""Matches feature names against the names and globs given to `--select` and `--drop`."""

import re
from collections.abc import Collection, Iterable
from fnmatch import translate


def is_glob(pattern: str) -> bool:
    return any(letter in pattern for letter in "*?[")


class Patterns:
    """A set of feature names and globs.

    A pattern that is exactly the name of a feature means that feature alone, so `box[0]` does not also match `box0`.
    The exception is `*`, which always means every feature.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(dict.fromkeys(patterns))
        self.globs = {p: re.compile(translate(p)) for p in self.patterns if is_glob(p)}
        self._literal = set(self.patterns)

    def may_match(self, name: str) -> bool:
        """Whether a pattern matches the name, given suitable other features."""
        return name in self._literal or any(glob.match(name) for glob in self.globs.values())

    def must_match(self, name: str) -> bool:
        """Whether a pattern matches the name, whatever other features there are."""
        return name in self._literal or "*" in self._literal

    def matches(self, pattern: str, names: Collection[str]) -> list[str]:
        """Return, sorted, the features among `names` that one of this set's patterns matches."""
        if pattern in names and pattern != "*":
            return [pattern]
        return sorted(filter(self.globs[pattern].match, names)) if pattern in self.globs else []

    def all_matches(self, names: Collection[str]) -> set[str]:
        """Return the features among `names` that any pattern matches."""
        return {name for pattern in self.patterns for name in self.matches(pattern, names)}

    def __str__(self) -> str:
        return ",".join(self.patterns)
