"""Stages that remove or rename features."""

from collections.abc import Callable, Iterable, Mapping

from tfrtool.errors import UsageError
from tfrtool.features.coding import rewritten
from tfrtool.features.patterns import Patterns, is_glob
from tfrtool.features.schema_stats import names_in
from tfrtool.job import Job
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Behaviour, Stage
from tfrtool.stages.stats import StageStats
from tfrtool.wording import nearest


def _rewrite(chunk: Chunk, renames: dict[str, str | None], keep_rest: bool, stats: StageStats, lossy: bool) -> Chunk:
    """Rename or remove features as `rewritten` does, and add the names that the records had to `stats`."""
    chunk, names = rewritten(chunk, renames, keep_rest, [], lossy)
    stats.names.update(names)
    return chunk


class Select(Stage):
    """Keeps only the features whose names match `patterns` or, if `keep` is false, removes those features.

    A pattern is a name or a glob. The stage holds one chunk at a time.
    """

    behaviour = Behaviour.ONE_FOR_ONE | Behaviour.PROJECTION

    def __init__(self, patterns: Iterable[str | Iterable[str]], keep: bool) -> None:
        names = [name for given in patterns for name in ([given] if isinstance(given, str) else given)]
        self.patterns, self.keep = Patterns(names), keep
        self.verb = "select" if keep else "drop"
        self.label = f"{self.verb} {self.patterns}"
        if not self.patterns.patterns:
            raise UsageError(f"{self.verb} needs at least one feature name")
        self.is_noop = keep and "*" in self.patterns.patterns

    def changes(self, name: str) -> bool:
        return (name in self.patterns) != self.keep

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        if self.is_noop:
            return chunk
        given = self.patterns.patterns
        names = filter(self.patterns.__contains__, names_in(chunk)) if any(map(is_glob, given)) else given
        return _rewrite(
            chunk, {name: name if self.keep else None for name in names}, not self.keep, stats, self.settings.lossy
        )

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        """Warn about each pattern that matched no feature. If it was one to keep, also forbid overwriting the input."""
        if self.is_noop or not stats.elements:
            return
        for pattern in self.patterns.patterns:
            if not self.patterns.matches(pattern, stats.names):
                names = stats.names | other_names()
                if not self.patterns.matches(pattern, names):
                    job.warn(f"{self.verb}: no feature matches {pattern!r}{nearest(pattern, names)}")
                    if self.keep:
                        job.why_not_in_place = f"a --select of the unknown {pattern!r}"


class Rename(Stage):
    """Renames features, given a mapping from old names to new. The stage holds one chunk at a time.

    All the renames happen at once, so two names can be swapped.
    """

    behaviour = Behaviour.ONE_FOR_ONE

    def __init__(self, renames: Mapping[str, str]) -> None:
        self.renames = {old: new for old, new in renames.items() if old != new}
        self.label = "rename " + ",".join(f"{old}={new}" for old, new in renames.items())
        self.needs, self.is_noop = tuple(self.renames), not self.renames

    def changes(self, name: str) -> bool:
        return name in self.renames or name in self.renames.values()

    def names_after(self, names: set[str]) -> set[str]:
        return {self.renames.get(name, name) for name in names}

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        return chunk if self.is_noop else _rewrite(chunk, dict(self.renames), True, stats, self.settings.lossy)
