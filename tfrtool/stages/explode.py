"""The stage that makes a record for each item of a list, such as each step of an episode or each box in an image."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Stage, StageContext, at_least
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, UsageError
from tfrtool.features.columns import with_columns
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.kernel.values import KIND_NAMES, FeatureStats, ItemLayout, KernelError, Payload, int64s
from tfrtool.stages.neighbours import Neighbours, integer_column
from tfrtool.stages.select import Select
from tfrtool.types.feature_type import FeatureType, Types, with_size_features
from tfrtool.wording import nearest

POSITION = "_item"  # The name by which later stages read an item's position in its record.
MAX_NEIGHBOURS = 10_000


def _neighbour_count(what: str, count: int | None) -> int:
    count = 0 if count is None else at_least(0, what, count)
    if count > MAX_NEIGHBOURS:
        raise UsageError(f"{what} can be at most {MAX_NEIGHBOURS:,}, not {count:,}")
    return count


def _is_under(prefix: str, name: str) -> bool:
    return name == prefix or name.startswith(prefix + "/")


def type_of_item(type_: FeatureType) -> FeatureType:
    """The type of one position of a feature's first axis, once it is a record of its own."""
    item = type_.item_type()
    if not item.shape and not type_.encoding:  # One number is neither a box nor a sound.
        return item._replace(box_format=None, sample_rate=None)
    return item


def _width(name: str, type_: FeatureType) -> int:
    """How many stored values one item takes or, in a list of lists, one entry of the innermost list.

    Raises a UsageError if the type has no first axis along which the stored values can be cut.
    """
    if not type_.shape:
        problem = "is a single value, not a list"
    elif type_.encoding and not type_.sequence_axes:
        problem = "is stored as one encoded value, not as a list"
    elif type_.encoding:
        return 1
    elif width := math.prod(size or 0 for size in type_.shape[max(1, type_.sequence_axes) :]):
        return width
    else:
        problem = "has items whose size is unknown or zero"
    raise UsageError(f"can't explode {name!r}: its type is {type_}, so it {problem}")


def _layouts(types: Types) -> list[ItemLayout]:
    """Describe to the kernel how each stored feature of these types divides into items."""
    layouts: list[ItemLayout] = []
    for name, type_ in types.items():
        if type_.is_feature_list:
            continue
        widths = {name: _width(name, type_)}
        if type_.has_stored_shape:
            widths = {f"{name}/value": 1, f"{name}/shape": len(type_.item_shape)}
        for part, width in widths.items():
            if not type_.is_ragged:
                layouts.append(ItemLayout(part, part, width))
                continue
            # The outermost lengths are used up, and each deeper level of lengths moves up by one.
            layouts.append(ItemLayout(f"{part}/ragged_row_lengths_0", None))
            for level in range(1, type_.sequence_axes - 1):
                old, new = (f"{part}/ragged_row_lengths_{number}" for number in (level, level - 1))
                layouts.append(ItemLayout(old, new, 1, len(layouts) - 1))
            values = f"{part}/ragged_flat_values"
            layouts.append(ItemLayout(values, values if type_.item_type().is_ragged else part, width, len(layouts) - 1))
    return layouts


def _contradicts(feature: FeatureStats, type_: FeatureType) -> bool:
    """Whether a feature is stored in another form than its type says, or lacks the first axis's stated size."""
    if not feature.kind:
        return False
    if KIND_NAMES[feature.kind] != type_.kind or feature.is_list != type_.is_feature_list:
        return True
    length, width = type_.shape[0], type_.values_per_item
    if length is None or width is None:
        return False
    if feature.is_list:
        return not feature.min_steps == feature.max_steps == length
    return not feature.least == feature.most == length * width


def _features(chunk: Chunk) -> list[FeatureStats]:
    return sorted(kernel.feature_stats(chunk.frames, chunk.payload)[0])


class _CheckItems(Stage):
    """Fails on a record that can't be exploded, and otherwise passes the chunk on unchanged.

    Run before the exploding, it lets the runner report or skip bad records, so that the exploding meets none.
    `types` has the exploded features' types. `stats.count` is the number of chunks that had a feature to explode.
    """

    def __init__(self, name: str, types: Types) -> None:
        self.name, self.label, self.layouts = name, f"explode {name}", _layouts(types)
        self.types = {type_.stored_names(typed)[0]: type_ for typed, type_ in types.items()}

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        with kernel_errors(chunk):
            features = _features(chunk)
            exploded = [feature for feature in features if _is_under(self.name, feature.name)]
            stats.names.update(feature.name for feature in features)
            stats.count += bool(exploded)
            self._refuse_untyped_ragged(chunk, exploded)
            self._check_types(chunk, exploded)
            try:
                kernel.explode(chunk.frames, chunk.payload, self.name, self.layouts, 0, 0, self.settings.lossy)
            except KernelError as error:
                if error.reason not in ("uneven-items", "partial-item", "bad-row-lengths"):
                    raise
                problem = self._describe(error, _features(chunk.slice(error.row, error.row + 1)))
                raise chunk.error(error.row, f"{self.label}: {problem}", skippable=True) from None
        return chunk

    def _refuse_untyped_ragged(self, chunk: Chunk, exploded: list[FeatureStats]) -> None:
        """Fail on a list of lists that has no type. Its parts may be of one length, and would then be split wrongly."""
        typed = {layout.name for layout in self.layouts}
        for feature in exploded:
            if feature.name.endswith("/ragged_row_lengths_0") and not feature.is_list and feature.name not in typed:
                raise chunk.error(
                    feature.first,
                    f"{self.label}: {feature.name!r} is part of a list of lists, which can't be exploded without its "
                    "type; give the types with --schema, or --drop its parts",
                )

    def _check_types(self, chunk: Chunk, exploded: list[FeatureStats]) -> None:
        def contradicts(feature: FeatureStats) -> bool:
            return feature.name in self.types and _contradicts(feature, self.types[feature.name])

        if not any(map(contradicts, exploded)):
            return
        for row in range(len(chunk)):
            if feature := next(filter(contradicts, _features(chunk.slice(row, row + 1))), None):
                type_ = self.types[feature.name]
                found = f"{KIND_NAMES[feature.kind]} list of length {feature.values:,}"
                if feature.is_list:
                    found = f"{KIND_NAMES[feature.kind]} feature list of length {feature.max_steps:,}"
                expected = f"a feature list of {type_}" if type_.is_feature_list else str(type_)
                problem = f"{feature.name!r} has the type {expected}, which doesn't fit its {found}"
                raise chunk.error(row, f"{self.label}: {problem}", skippable=True)

    def _describe(self, error: KernelError, features: list[FeatureStats]) -> str:
        """Say why the features of one record don't divide into items."""
        layouts = {layout.name: layout for layout in self.layouts}
        if error.reason != "uneven-items":
            layout = layouts[error.name]
            values = sum(feature.values for feature in features if feature.name == error.name)
            if error.reason == "partial-item":
                return f"{error.name!r} has length {values:,}, but its type has {layout.width:,} values for each item"
            lengths = self.layouts[layout.lengths].name
            return f"the row lengths in {lengths!r} don't fit {error.name!r}, which has length {values:,}"
        name_by_count: dict[int, str] = {}
        for feature in features:
            if not _is_under(self.name, feature.name):
                continue
            layout = layouts.get(feature.name, ItemLayout(feature.name, feature.name))
            if feature.is_list:
                name_by_count.setdefault(feature.max_steps, feature.name)
            elif feature.kind and layout.lengths < 0:
                name_by_count.setdefault(feature.values // layout.width, feature.name)
        (count, name), (other_count, other), *_ = name_by_count.items()
        problem = f"the number of items is {count:,} in {name!r} but {other_count:,} in {other!r}"
        if name in layouts and other in layouts:
            return problem
        return f"{problem}; if an item has several values, give its shape with --schema, or else --drop the feature"


class Explode(Stage):
    """Replaces each record with one record for each item of the feature `name` and of the features under `name/`.

    The other features are repeated. With `history` or `future`, each item comes with its `Neighbours`. The stage
    holds one chunk, and about as much output, at a time.
    """

    mode = Mode.ITEMS
    needs_types = True
    adds_position = False  # True if each record gets the feature `_item`, because a later stage reads it.

    def __init__(self, name: str, history: int | None = None, future: int | None = None) -> None:
        self.name, self.label = name.removesuffix("/"), f"explode {name}"
        self.neighbours: Neighbours | None = None
        if history is not None or future is not None:
            history, future = _neighbour_count("history", history), _neighbour_count("future", future)
            self.neighbours = Neighbours(history, future, f"{self.name}/mask")
            self.label += f", history {history}, future {future}"

    def providing(self, later: Sequence[Stage]) -> Sequence[Stage]:
        """Give the records the feature `_item` for as long as later stages use it."""
        end = next((at for at, stage in enumerate(later) if isinstance(stage, Explode)), len(later))
        users = [at for at, stage in enumerate(later[:end]) if POSITION in (*stage.needs, *(stage.reads or ()))]
        if self.adds_position or not users:
            return (self, *later)
        last = users[-1]
        between = [stage.also_keeping(POSITION) if isinstance(stage, Select) else stage for stage in later[:last]]
        # It stays if the user selects it, or makes it the key of groups.
        user = later[last]
        is_output = isinstance(user, Select) or user.mode is Mode.EXCHANGE or user.changes(POSITION)
        removal = [] if is_output else [Select([POSITION], keep=False).replace(may_lack=())]
        return (self.replace(adds_position=True), *between, user, *removal, *later[last + 1 :])

    def changes(self, name: str) -> bool:
        return _is_under(self.name, name) or (self.adds_position and name == POSITION)

    def _exploded(self, types: Types) -> Types:
        return {name: type_ for name, type_ in types.items() if _is_under(self.name, name)}

    def names_after(self, names: set[str]) -> set[str]:
        if self.neighbours:
            return names | {self.neighbours.mask}
        new_names = {layout.name: layout.new_name for layout in _layouts(self._exploded(self.settings.types))}
        return {new_name for name in names if (new_name := new_names.get(name, name)) is not None}

    def types_after(self, types: Types) -> Types:
        """The exploded features lose their first axis, or it counts the neighbours."""
        exploded, after = self._exploded(types), dict[str, FeatureType]()
        for name, type_ in types.items():
            if name not in exploded:  # A size that is now that of one item no longer fits the whole feature.
                after |= with_size_features({name: type_}, lambda size: None if self.changes(size) else size)
            elif type_.shape:
                after |= with_size_features({name: self._item_type(type_)}, partial(self._size_of_item, types))
        if self.neighbours:
            after[self.neighbours.mask] = FeatureType("bool", (self.neighbours.size,))
        return after

    def _item_type(self, type_: FeatureType) -> FeatureType:
        if self.neighbours:
            return type_.with_shape((self.neighbours.size, *type_.named_shape[1:]))._replace(dataset=None)
        return type_of_item(type_)

    def _size_of_item(self, types: Types, name: str) -> str | None:
        """The feature that holds a size of an exploded one, unless it has a value for each item and is not exploded."""
        return name if self.changes(name) or name not in types or types[name].shape in ((), (1,)) else None

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        check = _CheckItems(self.name, self._exploded(self.settings.types))
        layouts, chunk_bytes = check.layouts, context.job.chunk_bytes
        for chunk in context.through(check, context.upstream):
            if self.neighbours:
                apart, counts = self.neighbours.apart(chunk, self.name, partial(_is_under, self.name), layouts)
                if self.leaves_apart:
                    yield apart
                    continue
                pieces = self.neighbours.records(apart, counts, chunk_bytes)
            else:
                pieces = self._items(chunk, layouts, chunk_bytes)
            for records, positions in pieces:
                # This cuts only the results of a very large record.
                yield from self._finished(records, positions).pieces(2 * chunk_bytes)

    def _finished(self, records: Chunk, positions: Any) -> Chunk:
        if self.adds_position:
            records = with_columns(records, [integer_column(POSITION, positions[:, None])], (), lossy=True)
        return records.replace(keys=None, total=None).with_derived_ids(positions)

    def for_holding(self) -> Stage:
        return self.replace(leaves_apart=True) if self.neighbours else self

    def put_together(self, parts: Sequence[Chunk], firsts: Any, positions: Any, counts: Any) -> Chunk:
        assert self.neighbours
        return self._finished(self.neighbours.together(parts, firsts, positions, counts), positions)

    def _items(self, chunk: Chunk, layouts: list[ItemLayout], chunk_bytes: int) -> Iterator[tuple[Chunk, Any]]:
        """Yield a record for each item, in chunks of about `chunk_bytes`, each with its items' positions.

        The other features are copied for every item, so the whole result can be far larger than the input.
        """
        item = 0
        while True:
            # Each call parses its first record from the start. Writing at least that much keeps the total time linear.
            byte_limit = max(chunk_bytes, chunk.frames.slice(0, 1).size)
            with kernel_errors(chunk):
                frames, rows, items = kernel.explode(
                    chunk.frames, chunk.payload, self.name, layouts, item, byte_limit, self.settings.lossy
                )
            if not frames:
                return
            origins = kernel.gather([chunk.element_origins()], rows)
            yield Chunk(frames, origins, chunk.paths, Payload.LIKELY_EXAMPLE, stalled=chunk.stalled), int64s(items)
            chunk, item = chunk.slice(rows[-1], len(chunk)), items[-1] + 1

    def check_names(self, stats: StageStats, other_names: Callable[[], set[str]]) -> None:
        if not stats.elements or stats.count:
            return
        names = stats.names | other_names()
        if not any(_is_under(self.name, name) for name in names):
            prefixes = {name[:at] for name in names for at, letter in enumerate(name) if letter == "/"}
            raise Error(
                f"{self.label}: no record has a feature {self.name!r}, or one that starts with {self.name + '/'!r}"
                + nearest(self.name, names | prefixes)
            )
