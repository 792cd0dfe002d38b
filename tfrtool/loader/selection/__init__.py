"""Which examples a loader's epoch has, as a sequence in which any positions can be fetched.

`building` turns a plan into a tree of `examples`: stored shards, picks from them, `editing` stages, and `combining`
ones. Where a stage decides what is kept, one of the `passes` finds that out, after `preparing` the stage. A plan that
allows none of this gets one of the `copies`. `seeds` says which random steps follow the loader, and `shuffling` puts
the result in the epoch's order.
"""

from __future__ import annotations

import sys
from functools import cached_property
from typing import Any

import numpy as np

from tfrtool.api.dataset import Dataset
from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.base import ForkSafeLock
from tfrtool.engine.plan import Plan
from tfrtool.job import Job, salt_of
from tfrtool.kernel.values import Payload, Rows
from tfrtool.loader.selection.building import Builder, Setting, learnt_types, optimised
from tfrtool.loader.selection.examples import Examples, Leases
from tfrtool.loader.selection.seeds import varied
from tfrtool.loader.selection.shuffling import Shuffler
from tfrtool.storage.cache import Cache
from tfrtool.types.feature_type import Types

__all__ = ["Selection", "Selector", "varied"]

REMEMBERED_EPOCHS = 2


class Selector:
    """Gives the `Selection` of each epoch of a plan. It can be shared by threads, used after a fork, and pickled.

    Making it finds the files, which must not be pipes. `shuffle` is as in `Loader`, and `streams` is the number of
    streams that the order is made for. Selectors with different values of `salt` shuffle independently.
    """

    def __init__(self, plan: Plan, cache: Cache, *, seed: int, shuffle: int, streams: int, salt: int = 0) -> None:
        self._plan, self._cache, self._seed, self._salt = plan.searching_once(), cache, seed, salt
        self._shuffles, self._shuffler = bool(shuffle), Shuffler(streams, int(shuffle))
        with Job(self._plan.options) as job:
            self.inputs = plan.source.named_inputs(job)
        self._optimised = optimised(self._plan)
        self._builder = Builder(self._plan.options, cache, self._shuffler)
        self._lock = ForkSafeLock()
        self._selections: dict[tuple[int, int], Selection] = {}
        self._leases: Leases = {}

    def __getstate__(self) -> dict[str, Any]:
        plans = {name: Dataset(vars(self)[name]) for name in ("_plan", "_optimised")}  # A Dataset can pickle lambdas.
        return vars(self) | plans | {"_selections": {}, "_leases": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _plan=state["_plan"].plan, _optimised=state["_optimised"].plan)

    @cached_property
    def types(self) -> Types:
        """The types of the examples' features. This reads sidecar files, and may run a map on the first records."""
        return learnt_types(self._plan)

    def epoch(self, epoch: int, pass_number: int = 0) -> Selection:
        """The examples of an epoch, or of a later pass within it. Any counting that they need is done here."""
        visit = epoch, pass_number
        with self._lock:
            selection = self._selections.pop(visit, None) or Selection(self._examples(visit), self._cache, self._leases)
            self._selections[visit] = selection
            if len(self._selections) > REMEMBERED_EPOCHS:
                del self._selections[next(iter(self._selections))]
        return selection

    def _examples(self, visit: tuple[int, int]) -> Examples:
        salt = salt_of("loader", self._seed, self._salt, *visit)
        setting = Setting(salt, visit, shuffles=self._shuffles, needs_order=not self._shuffles)
        examples = self._builder.build(varied(self._optimised, self._seed, *visit), setting)
        if self._shuffles:
            examples = examples.shuffled_parts(self._shuffler, salt)
        if examples and (room := examples.room()):
            self._cache.require_room(room, "to fetch each shard only once in an epoch")
        return examples


class Selection:
    """The examples of one epoch, in its order. `count` is None if they have no end. Any thread may use it."""

    def __init__(self, examples: Examples, cache: Cache, leases: Leases) -> None:
        self._examples, self._leases, self.count = examples, leases, examples.count
        self.cache, self.backing, self._is_cached = cache, examples.backing, examples.backing.is_cached

    @cached_property
    def record_bytes(self) -> float:
        """The mean size of a record in the file where that is largest, or 0 if examples are only parts of records."""
        backing = self.backing
        means = [
            size / max(1, count, item.stated_records or 0)  # A slice counts only some of a file's records.
            for _, shards in backing.shard_sets
            for item, size, count in zip(shards.inputs, shards.sizes.tolist(), shards.counts.tolist(), strict=True)
        ]
        return 0 if backing.held_bytes else float(max(means, default=0))

    @cached_property
    def reach(self) -> int:
        """How many positions a reader may work on at once, if it is to need only a small part of the cache."""
        if not self._is_cached:
            return sys.maxsize
        backing = self.backing
        sizes = backing.cached_sizes()
        examples = self.count or sum(len(shards) for _, shards in backing.shard_sets)
        shards = max(1, self.cache.limit() // int(sizes.max()) // 8)
        return max(1, examples * shards // int(np.count_nonzero(sizes)))

    def hold(self, positions: Any) -> object:
        """Keep the shards of these positions in the cache while the result is referenced, and fetch the next ones.

        A reader that fetches on several threads calls this first, in the order of the positions.
        """
        if self._is_cached and len(positions):
            self._examples.lease(positions, self._leases, ())
        return list(self._leases.values())

    def record_ids(self, positions: Any) -> Any:
        """The IDs of the stored records that the examples at these positions come from. This reads no file."""
        return self._examples.ids(positions)[1]

    def fetch(self, positions: Any, is_held: bool = False) -> Chunk:
        """The examples at an array of positions, in that order, with the origins that the plain dataset gives them."""
        positions = np.ascontiguousarray(positions, np.int64)
        if not len(positions):
            return Chunk(Rows.of([]), Rows(b"", 24), self.backing.paths, Payload.LIKELY_EXAMPLE)
        if not is_held:
            self.hold(positions)
        return self._examples.fetch(positions)
