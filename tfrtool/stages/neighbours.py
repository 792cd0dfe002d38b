"""Gives each item of a record its neighbours, as `--explode` does with `--history` and `--future`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.features.columns import columns_of, rewritten, with_columns
from tfrtool.features.kernel_errors import kernel_errors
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

    def records(
        self,
        chunk: Chunk,
        name: str,
        is_exploded: Callable[[str], bool],
        layouts: Sequence[ItemLayout],
        chunk_bytes: int,
    ) -> Iterator[tuple[Chunk, Any]]:
        """Yield the records in chunks of about `chunk_bytes`, each with the positions of its items in their records.

        Every item is held once, so the memory that this takes does not grow with the number of neighbours.
        """
        with kernel_errors(chunk):
            features = [f for f in kernel.feature_stats(chunk.frames, chunk.payload)[0] if is_exploded(f.name)]
            exploded, _ = rewritten(chunk, {f.name: f.name for f in features}, False, [], lossy=True)
            others, _ = rewritten(chunk, {f.name: None for f in features}, True, [], lossy=True)
            as_stored = [layout._replace(new_name=layout.name) for layout in layouts]
            items, row_buffer, position_buffer = kernel.explode(
                exploded.frames, chunk.payload, name, as_stored, 0, _NO_LIMIT, True
            )
        del exploded
        rows, positions = int64s(row_buffer), int64s(position_buffer)
        lengths = np.bincount(rows)[rows]
        lists = {feature.name for feature in features if feature.is_list}
        ends = np.cumsum(self.size * np.diff(items.offsets) + np.diff(others.frames.offsets)[rows])
        start = 0
        while start < len(rows):
            stop = int(ends.searchsorted(ends[start] + chunk_bytes))
            own = positions[start:stop, None]
            wanted = own + np.arange(-self.history, self.future + 1)
            nearest = wanted.clip(0, lengths[start:stop, None] - 1)
            neighbours = kernel.gather([items], (np.arange(start, stop)[:, None] - own + nearest).reshape(-1))
            records = others.take(rows[start:stop])
            columns = [*self._joined(neighbours, records, lists), integer_column(self.mask, wanted == nearest)]
            yield with_columns(records, columns, (), lossy=True), positions[start:stop]
            start = stop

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
