"""The stage that makes a record for each item of a list, such as each step of an episode or each box in an image."""

from collections.abc import Callable, Iterator

import numpy as np

from tfrtool import kernel
from tfrtool.errors import Error
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.kernel.values import FeatureStats, ItemLayout, KernelError, Payload
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Mode, Stage, StageContext
from tfrtool.stages.stats import StageStats
from tfrtool.wording import nearest


def _is_under(prefix: str, name: str) -> bool:
    return name == prefix or name.startswith(prefix + "/")


class _CheckItems(Stage):
    """Fails on a record that can't be exploded, and otherwise passes the chunk on unchanged.

    Run before the exploding, it lets the runner report or skip bad records, so that the exploding meets none.
    `stats.count` is the number of chunks that had a feature to explode.
    """

    def __init__(self, label: str, name: str, layouts: list[ItemLayout]) -> None:
        self.label, self.name, self.layouts = label, name, layouts

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        with kernel_errors(chunk):
            features = kernel.feature_stats(chunk.frames, chunk.payload)[0]
            exploded = [feature for feature in features if _is_under(self.name, feature.name)]
            stats.names.update(feature.name for feature in features)
            stats.count += bool(exploded)
            self._refuse_untyped_ragged(chunk, exploded)
            try:
                kernel.explode(chunk.frames, chunk.payload, self.name, self.layouts, 0, 0, self.settings.lossy)
            except KernelError as error:
                if error.reason not in ("uneven-items", "partial-item", "bad-row-lengths"):
                    raise
                problem = self._describe(error, chunk.slice(error.row, error.row + 1))
                raise chunk.error(error.row, f"{self.label}: {problem}", skippable=True) from None
        return chunk

    def _refuse_untyped_ragged(self, chunk: Chunk, exploded: list[FeatureStats]) -> None:
        """Fail on a list of lists that has no type. Its parts may be of one length, and would then be split wrongly."""
        typed = {layout.name for layout in self.layouts}
        for feature in sorted(exploded, key=lambda feature: feature.first):
            if feature.name.endswith("/ragged_row_lengths_0") and feature.name not in typed:
                raise chunk.error(
                    feature.first,
                    f"{self.label}: {feature.name!r} is part of a list of lists, which can't be exploded without its "
                    "type; give the types with --schema, or --drop its parts",
                )

    def _describe(self, error: KernelError, record: Chunk) -> str:
        """Say why the values of one record don't divide into items."""
        features = sorted(kernel.feature_stats(record.frames, record.payload)[0])
        layouts = {layout.name: layout for layout in self.layouts}
        if error.reason != "uneven-items":
            layout = layouts[error.name]
            values = sum(feature.values for feature in features if feature.name == error.name)
            if error.reason == "partial-item":
                return f"{error.name!r} has {values:,} values, but its type has {layout.width:,} for each item"
            lengths = self.layouts[layout.lengths].name
            return f"the lengths in {lengths!r} don't fit the {values:,} values of {error.name!r}"
        name_by_count: dict[int, str] = {}
        for feature in features:
            layout = layouts.get(feature.name, ItemLayout(feature.name, feature.name))
            if not _is_under(self.name, feature.name):
                continue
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

    The other features are repeated. The stage holds one chunk, and about as much output, at a time.
    """

    mode = Mode.SEQUENTIAL
    is_per_file = True

    def __init__(self, name: str) -> None:
        self.name, self.label = name.removesuffix("/"), f"explode {name}"

    def changes(self, name: str) -> bool:
        return _is_under(self.name, name)

    def names_after(self, names: set[str]) -> set[str]:
        return names

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        layouts: list[ItemLayout] = []
        for chunk in context.through(_CheckItems(self.label, self.name, layouts), context.upstream):
            yield from self._items(chunk, layouts, context.job.chunk_bytes)

    def _items(self, chunk: Chunk, layouts: list[ItemLayout], chunk_bytes: int) -> Iterator[Chunk]:
        """Yield a record for each item of the chunk's records, in chunks of about `chunk_bytes` bytes.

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
            records = chunk.replace(
                frames=frames, origins=origins, keys=None, total=None, payload=Payload.LIKELY_EXAMPLE
            )
            records = records.with_derived_ids(np.frombuffer(items, np.int64))
            yield from records.pieces(2 * chunk_bytes)  # This cuts only the results of a very large record.
            chunk, item = chunk.slice(rows[-1], len(chunk)), items[-1] + 1

    def check_names(self, stats: StageStats, other_names: Callable[[], set[str]]) -> None:
        if not stats.elements or stats.count:
            return
        names = stats.names | other_names()
        if not any(map(self.changes, names)):
            prefixes = {name[:at] for name in names for at, letter in enumerate(name) if letter == "/"}
            raise Error(
                f"{self.label}: no record has a feature {self.name!r}, or one that starts with {self.name + '/'!r}"
                + nearest(self.name, names | prefixes)
            )
