"""Gives each item of a record its neighbours, as `--explode` does with `--history` and `--future`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import PART_SHIFT, Chunk, gather
from tfrtool.features.columns import columns_of, rewritten, with_columns
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.kernel.values import INT64, Column, ItemLayout, Payload, Rows, int64s

_NO_LIMIT = 1 << 62


def integer_column(name: str, values: Any) -> Column:
    """The column of a feature that every record has, from an array with a row for each record."""
    count, width = values.shape
    return Column(name, INT64, np.arange(count), np.arange(count + 1) * width, values.astype(np.int64).reshape(-1))


class Neighbours(NamedTuple):
    """Makes a record for each item, in which the exploded features are cut down to the items around that one.

    Those features keep their stored form. Where the record has too few items, its first or last one is repeated, and
    the feature `mask` is 0.
    """

    history: int
    future: int
    mask: str

    @property
    def size(self) -> int:
        return self.history + 1 + self.future

    def apart(
        self, chunk: Chunk, name: str, is_exploded: Callable[[str], bool], layouts: Sequence[ItemLayout]
    ) -> tuple[Chunk, Any]:
        """Take records apart, so that every item is held once, however many neighbours it is to have.

        In the result, each record has a row for its other features, and then a row for each item. Its `result` has the
        names of the exploded feature lists. It comes with the number of each record's items.
        """
        with kernel_errors(chunk):
            features = [f for f in kernel.feature_stats(chunk.frames, chunk.payload)[0] if is_exploded(f.name)]
            exploded, _ = rewritten(chunk, {f.name: f.name for f in features}, False, [], lossy=True)
            others, _ = rewritten(chunk, {f.name: None for f in features}, True, [], lossy=True)
            as_stored = [layout._replace(new_name=layout.name) for layout in layouts]
            items, rows, _ = kernel.explode(exploded.frames, chunk.payload, name, as_stored, 0, _NO_LIMIT, True)
        del exploded
        counts = np.bincount(int64s(rows), minlength=len(chunk))
        picks = np.insert(1 << PART_SHIFT | np.arange(len(items)), offsets_of(counts)[:-1], np.arange(len(chunk)))
        origins = kernel.gather([others.element_origins()], np.arange(len(chunk)).repeat(counts + 1))
        lists = {feature.name for feature in features if feature.is_list}
        frames = kernel.gather([others.frames, items], picks)
        return others.replace(frames=frames, origins=origins, keys=None, total=None, result=lists), counts

    def together(self, parts: Sequence[Chunk], firsts: Any, positions: Any, counts: Any) -> Chunk:
        """Make records from results of `apart`, one for each entry of the three arrays.

        Those give the `gather` index of its record's first row, its item's position, and that record's number of items.
        """
        wanted = positions[:, None] + np.arange(-self.history, self.future + 1)
        nearest = wanted.clip(0, counts[:, None] - 1)
        neighbours = kernel.gather([part.frames for part in parts], (firsts[:, None] + 1 + nearest).reshape(-1))
        records, lists = gather(parts, firsts).replace(result=None), set[str]().union(*(part.result for part in parts))
        columns = [*self._joined(neighbours, records, lists), integer_column(self.mask, wanted == nearest)]
        return with_columns(records, columns, (), lossy=True)

    def records(self, apart: Chunk, counts: Any, chunk_bytes: int) -> Iterator[tuple[Chunk, Any]]:
        """Yield the records of a result of `apart`, in chunks of about `chunk_bytes`, with their items' positions."""
        firsts, positions = offsets_of(counts + 1)[:-1].repeat(counts), ranks_in(offsets_of(counts))
        sizes, counts = np.diff(apart.frames.offsets), counts.repeat(counts)
        ends = np.cumsum(self.size * sizes[firsts + 1 + positions] + sizes[firsts])
        start = 0
        while start < len(firsts):
            some = slice(start, int(ends.searchsorted(ends[start] + chunk_bytes)))
            yield self.together([apart], firsts[some], positions[some], counts[some]), positions[some]
            start = some.stop

    def _joined(self, neighbours: Rows, records: Chunk, lists: set[str]) -> list[Column]:
        """The columns that hold each record's neighbours: end to end or, for those in `lists`, as steps."""
        groups = np.arange(len(records) + 1) * self.size
        origins = kernel.gather([records.element_origins()], np.arange(len(records)).repeat(self.size))

        def columns(flat: bool) -> list[Column]:
            with kernel_errors(records.replace(frames=neighbours, origins=origins)):
                frames, _ = kernel.stack(neighbours, Payload.LIKELY_EXAMPLE, groups, (), flat, True)
            payload = Payload.LIKELY_EXAMPLE if flat else Payload.LIKELY_SEQUENCE
            return columns_of(records.with_frames(frames, payload=payload), None if flat else lists)

        plain = [column for column in columns(flat=True) if column.name not in lists]
        return plain + columns(flat=False) if lists else plain
