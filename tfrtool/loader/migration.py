"""Finishes an epoch that version 0.2.0 began, whose order depended on the number of ranks.

Such a state has `"version": 1`, and keeps that form until its epoch ends. The rules here say which examples remained,
so they must never change. In 0.2.0 each rank had a sequence of its own, which it shuffled a window at a time:

- If each record went through the steps on its own, the sequence came from the rank's share of the stored records.
- With any other plan, the ranks took the plan's elements in turn.
"""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable, Iterator, Mapping
from itertools import tee, zip_longest
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import RECORD_BITS, Chunk, concat, concat_and_clear
from tfrtool.containers.shard_set import ShardSet
from tfrtool.containers.shards import FilePool, LastingJob
from tfrtool.containers.tfrecord.inflate import detect
from tfrtool.engine.plan import Plan, Source, SourceReader
from tfrtool.engine.runner import results
from tfrtool.engine.sources.files import Files
from tfrtool.engine.stage import Mode, StreamProperties
from tfrtool.errors import Error, UsageError
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.job import Job, Options, salt_of
from tfrtool.kernel.values import HEADER, Rows
from tfrtool.storage.cache import Cache
from tfrtool.storage.inputs import Input
from tfrtool.storage.reader import Reader
from tfrtool.types.feature_type import Types

State = dict[str, Any]
Blocks = Any  # An array with a row for each run of records: the ID of its block, its first record, and its end.


def is_old(state: Any) -> bool:
    return isinstance(state, Mapping) and state.get("version") == 1


def _is_well_formed(old: State) -> bool:
    if not old.keys() >= {"mark", "dataset", "seed", "drop_remainder", "batches"}:
        return False
    mark = (0, 0, 0, 0) if old["mark"] is None else old["mark"]
    if not isinstance(mark, list | tuple) or len(mark) != 4:
        return False
    sizes = [old.get("batch_size"), old.get("world_size"), old.get("step", 1)]
    counts = [*sizes, *mark, old.get("epoch"), old.get("batch"), old.get("shuffle"), old.get("stop") or 0]
    return all(isinstance(count, int) and 0 <= count < 1 << 63 for count in counts) and all(sizes)


def checked(
    state: Mapping[str, Any],
    fingerprint: str,
    *,
    batch_size: int,
    shuffle: int,
    seed: int,
    world_size: int,
    drop_remainder: bool | None,
    batches: int | None,
) -> State:
    """A copy of the state. Raises a UsageError unless a loader with this fingerprint and these arguments can resume it.

    The state's own `shuffle` and `drop_remainder` finish the epoch, so the loader may leave both to its defaults.
    """
    old = dict(state)
    if not _is_well_formed(old):
        raise UsageError("this is not a state that Loader.state_dict() gives")
    if old["dataset"] != fingerprint:
        raise UsageError("can't resume: the state is from other input files, or a dataset with other steps")
    given = {"seed": seed, "batches": batches}
    if world_size == old["world_size"]:
        given["batch_size"] = batch_size
    elif batch_size * world_size != old["batch_size"] * old["world_size"]:
        raise UsageError(
            f"can't resume: the state was saved with batch_size={old['batch_size']} and "
            f"world_size={old['world_size']}, and their product must stay the same"
        )
    elif old.get("stop") is not None and not old["drop_remainder"]:  # The ranks' workers may have had other batches.
        given["world_size"] = world_size
    if bool(shuffle) != bool(old["shuffle"]):
        given["shuffle"] = shuffle
    if drop_remainder is not None:
        given["drop_remainder"] = drop_remainder
    for key, value in given.items():
        if old[key] != value:
            raise UsageError(f"can't resume: the state was saved with {key}={old[key]!r}, and now it is {value!r}")
    return old


def for_worker(old: State, worker: int, workers: int) -> State:
    """The state of one of the workers that take the remaining batches in turn. A worker's own state stays as it is."""
    if old.get("num_workers"):
        return old
    return old | {"batch": old["batch"] + worker, "step": workers, "num_workers": workers}


def _draws(numbers: Any, old: State, name: str, *more: int) -> Any:
    rows = Rows(np.ascontiguousarray(numbers, np.int64), 8)
    return kernel.scramble(rows, salt_of(old["seed"], name, old["epoch"], *more)).array("<u8")


def _between(blocks: Blocks, start: int, stop: int = sys.maxsize) -> Blocks:
    """The records from position `start` up to `stop`, counted through all the blocks."""
    offsets, cut = offsets_of(blocks[:, 2] - blocks[:, 1]), blocks.copy()
    cut[:, 1] += np.maximum(0, start - offsets[:-1])
    cut[:, 2] -= np.maximum(0, offsets[1:] - stop)
    return cut[cut[:, 1] < cut[:, 2]]


def _share(old: State, rank: int, counts: Any, is_plain: Any, modes: set[Mode]) -> Blocks:
    """The stored records that a rank read, in order. They are numbered through all the files."""
    total, ranks, shuffle = int(counts.sum()), old["world_size"], old["shuffle"]
    wanted = 4096 if not shuffle else shuffle // 1024 if Mode.ITEMS in modes else max(16, shuffle // 32)
    sizes = np.where(is_plain, max(1, min(wanted, total // (64 * ranks)), total >> 20), np.maximum(1, counts))
    per_file = -(-counts // sizes)
    files = np.repeat(np.arange(len(counts)), per_file)
    starts, firsts = ranks_in(offsets_of(per_file)) * sizes[files], offsets_of(counts)[files]
    stops = np.minimum(starts + sizes[files], counts[files])
    blocks = np.stack([files << RECORD_BITS | starts, firsts + starts, firsts + stops], axis=1)
    if shuffle:
        blocks = blocks[np.lexsort((_draws(blocks[:, 0], old, "loader-blocks"), _draws(files, old, "loader-files")))]
    if not modes and old["drop_remainder"]:  # The records that were left out lay together, at a random place.
        size = total // (ranks * old["batch_size"]) * old["batch_size"]
        kept, start = size * ranks, size * rank
        gap = salt_of(old["seed"], "loader-gap", old["epoch"]) % (kept + 1) if shuffle else kept
        before = _between(blocks, start, min(start + size, gap))
        after = _between(blocks, max(start, gap) + total - kept, start + size + total - kept)
        blocks = np.concatenate([before, after])
    elif modes and all(is_plain):
        blocks = blocks[rank::ranks]
    else:
        blocks = _between(blocks, rank * total // ranks, (rank + 1) * total // ranks)
    return blocks[np.argsort(_draws(blocks[:, 0], old, "loader-share"), kind="stable")] if shuffle else blocks


class _Stored(Source, SourceReader):
    """The source that gives the records in some blocks of a plan's files."""

    properties = StreamProperties(by_file=False)

    def __init__(self, files: Files, shards: ShardSet, blocks: Blocks) -> None:
        self.files, self.shards, self.blocks, self.label, self.inputs = (
            files,
            shards,
            blocks,
            files.label,
            shards.inputs,
        )

    def types(self, options: Options) -> Types:
        return self.files.types_of(self.inputs, options)

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        self.reader = self.files.open(job, repeated, lossy)
        return self

    def names(self) -> set[str]:
        return self.reader.names()

    def chunks(self, epoch: int) -> Generator[Chunk]:
        offsets = offsets_of(self.blocks[:, 2] - self.blocks[:, 1])
        step = max(1, self.reader.job.chunk_bytes * len(self.shards) // max(1, int(self.shards.sizes.sum())))
        for start in range(0, offsets[-1], step):
            positions = np.arange(start, min(start + step, offsets[-1]))
            rows = offsets.searchsorted(positions, "right") - 1
            yield self.shards.take(self.blocks[rows, 1] + positions - offsets[rows])


def _is_plain(item: Input) -> bool:
    with Reader.for_looking(item) as reader:
        return detect(reader.peek(HEADER)) == "none"


def _runs(chunks: Iterable[Chunk], size: int, skip: int = 0) -> Iterator[Chunk]:
    """The elements after the first `skip`, in chunks of exactly `size`. The last may be shorter."""
    run: list[Chunk] = []
    room = size
    for chunk in chunks:
        start, skip = skip, max(0, skip - len(chunk))
        while start < len(chunk):
            run.append(chunk.slice(start, start + room).replace(keys=None, total=None, stalled=False))
            start, room = start + len(run[-1]), room - len(run[-1])
            if not room:
                yield concat_and_clear(run)
                room = size
    if run:
        yield concat(run)


def _as_in_old_epoch(plan: Plan) -> Plan:
    """The plan with repeats that reshuffle across a split, as they did when the state was saved."""
    stages = tuple(stage.replace(cut="") if stage.repeats else stage for stage in plan.stages)
    source = plan.source.changed(plans=list(map(_as_in_old_epoch, plan.source.plans)))
    return plan._replace(source=source, stages=stages)


class _Epoch:
    """The rest of the epoch, as each of the old ranks would have given it."""

    def __init__(self, plan: Plan, old: State) -> None:
        self.plan, self.old = _as_in_old_epoch(plan)._replace(options=plan.options._replace(epoch=old["epoch"])), old
        self.window_batches = max(1, -(-old["shuffle"] // old["batch_size"]))
        self.window_size = self.window_batches * old["batch_size"]
        stops = [stop for stop in (old.get("stop"), old["batches"], sys.maxsize) if stop is not None]
        self.wanted = range(old["batch"], stops[0], old.get("step", 1))

    def of_ranks(self, ranks: range, cache: Cache) -> list[Iterator[Chunk]]:
        plan, source = self.plan, self.plan.source
        is_by_record = all(stage.is_by_record for stage in plan.stages) and not plan.options.skip_errors
        if is_by_record and isinstance(source, Files) and source.is_separable:
            with Job(plan.options) as job:
                inputs = source.named_inputs(job)
                if all(item.size is not None for item in inputs):
                    is_plain = list(job.threads.map(_is_plain, inputs))
                    lasting = LastingJob(plan.options, [item.path for item in inputs])
                    shards = ShardSet(inputs, lasting, cache, FilePool(), source.payload)
                    return [self._from_share(rank, source, shards, is_plain) for rank in ranks]
        rounds = tee(_runs(results(plan), self.old["batch_size"] * self.old["world_size"]), len(ranks))
        return [self._batches(rank, self._dealt(rank, each)) for rank, each in zip(ranks, rounds, strict=True)]

    def _dealt(self, rank: int, rounds: Iterable[Chunk]) -> Iterator[Chunk]:
        ranks = self.old["world_size"]
        for chunk in rounds:
            if ranks == 1 or len(chunk) == ranks * self.old["batch_size"] or not self.old["drop_remainder"]:
                yield chunk.take(np.arange(rank, len(chunk), ranks))

    def _from_share(self, rank: int, files: Files, shards: ShardSet, is_plain: list[bool]) -> Iterator[Chunk]:
        """A rank's batches. Reading starts at their first window, if the counts or a mark tell where that is."""
        modes = {stage.mode for stage in self.plan.stages if not stage.is_noop} - {Mode.ONE_FOR_ONE}
        blocks, window, skip = _share(self.old, rank, shards.counts, is_plain, modes), 0, 0
        if not modes:
            window = self.wanted.start // self.window_batches
            blocks = _between(blocks, window * self.window_size)
        elif self.old["mark"] and self.old["mark"][0] == rank:
            _, window, record_id, skip = self.old["mark"]
            file, record = divmod(record_id, 1 << RECORD_BITS)
            record += int(shards.counts[:file].sum())
            is_reached = np.cumsum((blocks[:, 1] <= record) & (record < blocks[:, 2])) > 0
            blocks = blocks[is_reached]
            blocks[:1, 1] = record
        return self._batches(rank, results(self.plan._replace(source=_Stored(files, shards, blocks))), window, skip)

    def _batches(self, rank: int, chunks: Iterable[Chunk], first_window: int = 0, skip: int = 0) -> Iterator[Chunk]:
        """The wanted batches of a rank's sequence, which starts `skip` elements before the window `first_window`."""
        old, size, number = self.old, self.old["batch_size"], first_window * self.window_batches
        for window_number, window in enumerate(_runs(chunks, self.window_size, skip), first_window):
            order = np.arange(len(window))
            if old["shuffle"]:
                order = np.argsort(_draws(order, old, "loader-window", rank, window_number))
            for start in range(0, len(order) - (size - 1 if old["drop_remainder"] else 0), size):
                if number in self.wanted:
                    yield window.take(order[start : start + size])
                number += 1
            if number >= self.wanted.stop:
                return
        if old["batches"] is not None:
            raise Error(
                f"in the order of tfrtool 0.2.0, which saved the state, epoch {old['epoch']} runs out of records after "
                f"{number:,} of the batches={old['batches']}; go on with set_epoch({old['epoch'] + 1})"
            )


def remaining(plan: Plan, old: State, rank: int, world_size: int, cache: Cache) -> Generator[tuple[Chunk, State]]:
    """The examples of each of this rank's remaining batches, with the state that follows that batch.

    A global batch is the old ranks' batches laid end to end, and each rank of today takes its slice of that.
    """
    epoch, old_size = _Epoch(plan, old), old["batch_size"]
    if not epoch.wanted:
        return
    size = old_size * old["world_size"] // world_size
    start, stop = rank * size, (rank + 1) * size
    old_ranks = range(start // old_size, -(-stop // old_size))
    for number, batches in zip(epoch.wanted, zip_longest(*epoch.of_ranks(old_ranks, cache)), strict=False):
        parts = []
        for old_rank, batch in zip(old_ranks, batches, strict=True):
            first = max(0, start - old_rank * old_size)
            if batch and first < len(batch):
                parts.append(batch.slice(first, stop - old_rank * old_size))
        if parts:
            yield concat(parts), old | {"batch": number + epoch.wanted.step}
