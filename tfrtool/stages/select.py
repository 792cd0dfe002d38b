"""Stages that remove or rename features."""

from collections.abc import Callable, Iterable, Mapping

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, Location, UsageError
from tfrtool.features.columns import columns_of, rewritten
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.features.patterns import Patterns
from tfrtool.job import Job
from tfrtool.types.feature_type import Types, with_size_features
from tfrtool.wording import nearest

# The two ways to read a pattern such as `x[0]`. Like a feature's kind, the way may not change from record to record, so
# it is kept in `StageStats.kinds`, under the pattern with a NUL in front.
_AS_NAME, _AS_GLOB = 1, 2


def _first_rows(chunk: Chunk) -> dict[str, int]:
    """Map the name of each feature in the chunk to the first record that has it."""
    with kernel_errors(chunk):
        features = kernel.feature_stats(chunk.frames, chunk.payload)[0]
    return {feature.name: feature.first for feature in sorted(features, key=lambda feature: -feature.first)}


def _rows_with(chunk: Chunk, names: list[str]) -> set[int]:
    return {row for column in columns_of(chunk, names) for row in memoryview(column.rows).cast("B").cast("q")}


def _rewrite(chunk: Chunk, renames: dict[str, str | None], keep_rest: bool, stats: StageStats, lossy: bool) -> Chunk:
    """Rename or remove features as `rewritten` does, and add the names that the records had to `stats`."""
    chunk, names = rewritten(chunk, renames, keep_rest, [], lossy)
    stats.names.update(names)
    return chunk


class Select(Stage):
    """Keeps only the features whose names match `patterns` or, if `keep` is false, removes those features.

    A pattern is a name or a glob. It is a name if a record has a feature of exactly that name. The stage holds one
    chunk at a time and can't look ahead, so it fails if a pattern is a name in one record and matches as a glob in
    another. `stats.count` is the number of chunks in which anything matched.
    """

    mode = Mode.ONE_FOR_ONE
    is_projection = True

    def __init__(self, patterns: Iterable[str], keep: bool) -> None:
        self.patterns, self.keep = Patterns(patterns), keep
        self.verb = "select" if keep else "drop"
        self.label = f"{self.verb} {self.patterns}"
        if not self.patterns.patterns:
            raise UsageError(f"{self.verb} needs at least one feature name")
        self.is_noop = keep and "*" in self.patterns.patterns
        names = tuple(pattern for pattern in self.patterns.patterns if pattern not in self.patterns.globs)
        if not keep:
            self.may_lack = names
        elif not self.is_noop:
            self.needs = names

    def changes(self, name: str) -> bool:
        return not self.patterns.must_match(name) if self.keep else self.patterns.may_match(name)

    def names_after(self, names: set[str]) -> set[str]:
        matched = self.patterns.all_matches(names)
        return matched if self.keep else names - matched

    def types_after(self, types: Types) -> Types:
        kept = self.names_after({stored for name, type_ in types.items() for stored in type_.stored_names(name)})
        after = {name: type_ for name, type_ in types.items() if kept.issuperset(type_.stored_names(name))}
        return with_size_features(after, lambda size: size if self.names_after({size}) else None)

    def also_keeping(self, name: str) -> "Select":
        return self.replace(patterns=Patterns([*self.patterns.patterns, name])) if self.keep else self

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        if self.is_noop:
            return chunk
        names: Iterable[str] = self.patterns.patterns
        if self.patterns.globs:
            first_rows = _first_rows(chunk)
            for pattern in self.patterns.globs:
                self._require_one_reading(pattern, chunk, first_rows, stats)
            names = self.patterns.all_matches(first_rows)
        renames = {name: name if self.keep else None for name in names}
        chunk = _rewrite(chunk, renames, not self.keep, stats, self.settings.lossy)
        stats.count += not stats.names.isdisjoint(renames)
        return chunk

    def _require_one_reading(self, pattern: str, chunk: Chunk, first_rows: dict[str, int], stats: StageStats) -> None:
        """Fail at the first record that reads `pattern` as a name after one read it as a glob, or the reverse."""
        if pattern == "*":
            return
        matched = filter(self.patterns.globs[pattern].match, first_rows)
        others = [name for name in matched if not self.patterns.must_match(name)]
        readings = []
        if pattern in first_rows:
            readings.append((first_rows[pattern], _AS_NAME))
            if others and (rows := _rows_with(chunk, others) - _rows_with(chunk, [pattern])):
                readings.append((min(rows), _AS_GLOB))
        elif others:
            readings.append((min(first_rows[name] for name in others), _AS_GLOB))
        for row, reading in sorted(readings):
            earlier = stats.kinds.setdefault(key := "\0" + pattern, (reading, chunk.location(row)))
            if earlier[0] != reading:
                raise chunk.error(row, self.describe_clash(key, reading, *earlier))

    def describe_clash(self, name: str, kind: int, earlier_kind: int, earlier: Location) -> str:
        from glob import escape

        pattern, ways = name[1:], {_AS_NAME: "is the name of a feature", _AS_GLOB: "matches only as a glob"}
        return (
            f"{self.verb}: {pattern!r} {ways[kind]} here, but {ways[earlier_kind]} in record {earlier.record} of "
            f"{earlier.path}; write {escape(pattern)!r} for the feature of that name, or list the others by name"
        )

    def describe_unknown(self, name: str) -> str:
        return f"{self.verb}: no feature matches {name!r}"

    def not_named(self, names: set[str]) -> set[str]:
        return names - self.patterns.all_matches(names)

    def if_name_is_right(self, name: str, names: set[str]) -> str:
        if any(other.startswith(f"{name}/") for other in names):
            return f"; to drop the features under it, write {name + '/*'!r}"
        return f"; to drop it only where it exists, write it as a glob: {name[:-1] + '[' + name[-1:] + ']'!r}"

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        """Fail if a name is a mistake, or if globs selected nothing at all.

        If only some glob to keep matched nothing, forbid overwriting the input.
        """
        super().conclude(stats, other_names, job)
        if self.is_noop or not (self.keep and stats.elements):
            return
        unmatched = [glob for glob in self.patterns.globs if not self.patterns.matches(glob, stats.names)]
        names = stats.names | other_names() if unmatched else stats.names
        unmatched = [glob for glob in unmatched if not self.patterns.matches(glob, names)]
        if not stats.count and len(unmatched) == len(self.patterns.patterns):
            raise Error(self.describe_unknown(unmatched[0]) + nearest(unmatched[0], names))
        if unmatched:
            job.why_not_in_place = f"a --select of the unknown {unmatched[0]!r}"


class Rename(Stage):
    """Renames features, given a mapping from old names to new. The stage holds one chunk at a time.

    All the renames happen at once, so two names can be swapped.
    """

    mode = Mode.ONE_FOR_ONE

    def __init__(self, renames: Mapping[str, str]) -> None:
        self.renames = {old: new for old, new in renames.items() if old != new}
        self.label = "rename " + ",".join(f"{old}={new}" for old, new in renames.items())
        self.needs, self.is_noop = tuple(self.renames), not self.renames

    def changes(self, name: str) -> bool:
        return name in self.renames or name in self.renames.values()

    def names_after(self, names: set[str]) -> set[str]:
        return {self.renames.get(name, name) for name in names}

    def types_after(self, types: Types) -> Types:
        """A type goes with its feature. If that is stored as several features, they must all get one new prefix."""
        after, taken = {}, set(self.renames.values()) - set(self.renames)
        for name, type_ in types.items():
            stored = type_.stored_names(name)
            new_stored = [self.renames.get(part, part) for part in stored]
            new_name = new_stored[0].removesuffix(stored[0].removeprefix(name))
            if type_.stored_names(new_name) == new_stored and taken.isdisjoint(stored):
                after[new_name] = type_._replace(dataset=self._dataset_after(type_.dataset, name, new_name))
        # Some records may have had a feature of the new name already, and the others get it now.
        after = {name: type_ for name, type_ in after.items() if name not in taken or name not in types}
        return with_size_features(after, lambda size: None if size in taken else self.renames.get(size, size))

    @staticmethod
    def _dataset_after(dataset: str | None, name: str, new_name: str) -> str | None:
        """The RLDS Dataset of a renamed feature. A Dataset is a prefix, so a new prefix is its new name."""
        if dataset is None or new_name.startswith(dataset + "/") or not name.startswith(dataset):
            return dataset
        rest = name.removeprefix(dataset)
        return new_name.removesuffix(rest) if new_name.endswith(rest) and new_name != rest else None

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        return chunk if self.is_noop else _rewrite(chunk, dict(self.renames), True, stats, self.settings.lossy)
