"""Shuffles a finite sequence, in a way that suits where its records lie."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrtool.loader.order import Windows, permuted
from tfrtool.loader.selection.examples import Examples, Held, Leases, Reindexed, digest, in_steps, in_stored_order

WINDOW_BYTES = 1 << 28  # About how much memory the exploded records in all streams' current windows take together.


@dataclass(frozen=True)
class Shuffler:
    """Shuffles for a loader with this many streams. `window` is the least number of examples to mix at a time."""

    streams: int
    window: int

    def __call__(self, examples: Examples, salt: int) -> Examples:
        if not examples:
            return examples
        if examples.backing.is_cached or examples.backing.held_bytes:
            return _InWindows(in_stored_order(examples)[0], self, salt)
        return _Permuted(examples, salt)


class _Permuted(Reindexed):
    """Records that are read in place, and so can come in any order."""

    def __init__(self, inner: Examples, salt: int) -> None:
        super().__init__(inner, len(inner))
        self._salt = salt

    @property
    def key(self) -> str:
        return digest("permuted", self.inner.key, self._salt)

    def inner_indices(self, indices: Any) -> Any:
        return permuted(indices, self.count, self._salt)


def _record_bounds(examples: Examples) -> Any:
    """For an ascending sequence, the index at which each stored record's examples start, followed by their total."""
    starts, last = [], -1
    for indices in in_steps(len(examples)):
        record_ids = examples.ids(indices)[1]
        starts.append(indices[np.diff(record_ids, prepend=last) != 0])
        last = record_ids[-1]
    return np.concatenate([*starts, [len(examples)]])


class _InWindows(Reindexed):
    """An ascending sequence in an order that needs only a few shards, or a few exploded records, at a time."""

    def __init__(self, inner: Examples, shuffler: Shuffler, salt: int) -> None:
        super().__init__(inner, len(inner))
        self._settings, streams = (shuffler, salt), shuffler.streams
        self._levels: list[tuple[Windows, Any]] = []  # Each order of blocks, with the file of each of its blocks.
        by_file = None
        if self.backing.is_cached:
            self._order = by_file = Windows(np.diff(inner.file_bounds), streams, salt)
            self._levels.append((by_file, np.arange(len(self.backing.paths))))
        if held_bytes := self.backing.held_bytes:
            bounds = _record_bounds(inner)
            records = max(WINDOW_BYTES // held_bytes, shuffler.window * (len(bounds) - 1) // len(inner))
            self._order = Windows(np.diff(bounds), streams, salt, limit=records, within=by_file)
            if by_file:
                self._levels.append((self._order, inner.file_bounds.searchsorted(bounds[:-1], "right") - 1))

    @property
    def key(self) -> str:
        return digest("in windows", self.inner.key, self._settings)

    def inner_indices(self, indices: Any) -> Any:
        return self._order(indices)

    def room(self) -> int:
        if not self._levels:
            return 0
        sizes, room = self.backing.cached_sizes(), 0
        for order, files in self._levels:
            for stream in range(order.streams):
                needs = (sizes[_files_from(order, files, window)].sum() for window in order.windows_in(stream))
                room += max(needs, default=0)
        return int(min(room, sizes[np.diff(self.inner.file_bounds) > 0].sum()))

    def lease(self, indices: Any, leases: Leases, slot: tuple[int, ...]) -> None:
        for level, (order, files) in enumerate(self._levels):
            windows = set(np.unique(order.windows_of(indices)).tolist())
            # Where the indices reach into a stream's next window, the earlier one decides.
            for window in windows - set(map(order.following, windows)):
                place = (*slot, level, order.stream_of(window))
                held = leases.get(place)
                # Threads may come here out of order, so a lease that is already one window further stays.
                if not (held and held.order is order and held.window in (window, order.following(window))):
                    leases[place] = Held(self.backing.lease(_files_from(order, files, window)), order, window)


def _files_from(order: Windows, files: Any, window: int) -> Any:
    """The files that a window needs, and then those that the following one adds. `files` has each block's file."""
    windows = [number for number in (window, order.following(window)) if number is not None]
    needed = files[np.concatenate([order.blocks_in(number) for number in windows])]
    return needed[np.sort(np.unique(needed, return_index=True)[1])]
