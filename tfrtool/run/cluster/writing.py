"""Writes a job's output on Ray.

One task writes each file, under a temporary name. The driver renames only the files of tasks that finished, so a
retried task doubles nothing.
"""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import ray

from tfrtool.catalog.manifest import Written
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.runner import Execution
from tfrtool.engine.sources.files import FileReader
from tfrtool.engine.stage import Stage
from tfrtool.errors import FileError
from tfrtool.run.cluster.connection import remote
from tfrtool.run.cluster.driver import Driver
from tfrtool.run.cluster.exchange import emitted, in_key_order, partition
from tfrtool.run.cluster.task import Block, Blocks, run_part
from tfrtool.run.output.format import Content
from tfrtool.run.output.options import Output, part_path, shard_path
from tfrtool.run.output.sharding import OpenShard, Sharding
from tfrtool.run.output.sink import Sink
from tfrtool.run.output.unknown_fields import may_drop_unknown_fields
from tfrtool.run.output.write_plan import WritePlan
from tfrtool.stages.parts import ByValue, Parts
from tfrtool.storage.names import MAX_FILES
from tfrtool.storage.staging import Target, is_direct
from tfrtool.storage.stores import storage_for


class _Staged(NamedTuple):
    """The files that a task has written under temporary names, for the driver to commit."""

    written: list[Written]
    names: list[tuple[str, str | None]]  # Final and temporary.
    folders: list[str]


def _stage(
    output: Output,
    content: Content,
    parts: Parts | None,
    paths: Mapping[int, str],
    prefix: str,
    is_private: bool,
    execution: Execution,
) -> _Staged:
    """Inside a task: write the execution's output under temporary names, and hand those files over to the driver."""
    with Sink(output, content, parts, execution.job) as sink:
        sink.staging.prefix, sink.staging.is_private = prefix, is_private
        sink.route(paths, execution.reader.by_number if isinstance(execution.reader, FileReader) else {})
        for chunk in execution.chunks():
            sink.write(chunk)
        written, staging = sink.close(), sink.staging
        staged = _Staged(written, [(t.path, t.temporary) for t in staging.targets], staging.made_folders)
        staging.targets, staging.made_folders = [], []
        return staged


def _sweep(folders: set[str], prefix: str) -> None:
    """Remove the temporary files of task attempts that were killed, or whose results never reached the driver."""
    for folder in folders:
        with suppress(OSError):
            storage_for(folder).sweep(folder, prefix)


def _between(blocks: Sequence[Block], bounds: Sequence[int]) -> list[list[Block]]:
    """Cut the stream of blocks at the record positions in `bounds`, and return the slices between each two bounds."""
    starts = list(accumulate((block.records for block in blocks), initial=0))

    def slices(low: int, high: int) -> Iterator[Block]:
        at = bisect_right(starts, low) - 1
        while low < high:
            stop = min(high, starts[at + 1])
            if low < stop:
                yield Block(blocks[at].ref, stop - low, 0, low - starts[at])
            low, at = stop, at + 1

    return [list(slices(low, high)) for low, high in pairwise(bounds)]


def _cuts(chunk: Chunk, sharding: Sharding, shard: OpenShard) -> tuple[list[int], OpenShard]:
    """The Ray task that finds the cuts in one block. Only `--shard-size` needs it, to see the records' sizes."""
    return sharding.cuts(shard, len(chunk), 0, chunk.frames)


def _shards(blocks: list[Block], sharding: Sharding, memory: int) -> list[list[Block]]:
    """The blocks of each shard."""
    count, total = sharding.shards or 1, sum(block.records for block in blocks)
    if sharding.takes_turns:
        return partition(blocks, lambda chunk, position: sharding.turns(position, len(chunk)), count, memory)
    bounds, position, shard = [0], 0, OpenShard()
    for block in blocks:
        if sharding.shard_size:
            cuts, shard = ray.get(remote(_cuts).remote(block.ref, sharding, shard))
        else:
            cuts, shard = sharding.cuts(shard, block.records, total, None)
        bounds += [position + cut for cut in cuts]
        position += block.records
    shards = _between(blocks, [*bounds, total])
    return shards + [[] for _ in range(len(shards), count)]


class _Job:
    """The driver's side of one writing job: it starts the tasks, and collects the files that they staged."""

    def __init__(self, write_plan: WritePlan, driver: Driver, sink: Sink) -> None:
        self.write_plan, self.driver, self.sink = write_plan, driver, sink
        self.prefix, self.folders = f"{sink.staging.prefix}{os.urandom(4).hex()}-", set[str]()
        self.written: list[Written] = []
        driver.exits.callback(_sweep, self.folders, self.prefix)

    def _start(
        self, source: Any, stages: Sequence[Stage], output: Output, parts: Parts | None, paths: Mapping[int, str]
    ) -> Any:
        for path in list(paths.values()) or [output.path or ""]:
            self.folders.add(os.path.dirname(storage_for(path).resolved(path)))
        output, content = output._replace(manifest=None), self.write_plan.content
        work = partial(_stage, output, content, parts, paths, self.prefix, self.sink.staging.is_private)
        return self.driver.tasks.start(run_part, self.driver.setting, source, stages, work)

    def _adopt(self, ref: Any, first_stage: int = 0, part: str | None = None) -> None:
        staged: _Staged = self.driver.result(ref, first_stage)
        for path, temporary in staged.names:
            self.sink.staging.targets.append(target := Target(path, None, temporary))
            self.sink.expect_types(target)
        self.sink.staging.made_folders += staged.folders
        self.written += [file._replace(part=file.part or part) for file in staged.written]

    def file_for_file(self, paths: dict[int, str]) -> None:
        """Write an output for each input. Each task takes its files from input to output, and exchanges nothing."""
        _, output, _, parts = self.write_plan
        sources, stages = self.driver.sources(list(paths)), self.driver.plan.stages
        refs = [self._start(source, stages, output, parts, {n: paths[n] for n in source.inputs}) for source in sources]
        for at, ref in enumerate(refs):
            self._adopt(ref)
            if output.skip_existing:
                if not at:
                    self.driver.execution.conclude()
                self.sink.state_types(self.driver.execution.types, self.write_plan.plan.is_copy)
                self.sink.commit_closed()

    def _blocks(self, end: int) -> Iterator[Block]:
        """The output of the first `end` stages, in order."""
        driver, parts, stages = self.driver, self.write_plan.parts, self.driver.plan.stages
        on_keys = parts.codes if isinstance(parts, ByValue) else None
        sources: Sequence[Any] = driver.sources()
        start, origins = 0, end < len(stages)
        for at, stage in enumerate(stages[:end]):
            if key := stage.shuffle_key():
                blocks = list(emitted(driver, sources, [*stages[start:at], key], start, stage.keeps_origins))
                sources, start = in_key_order(blocks, driver.job.options.memory), at + 1
        return emitted(driver, sources, stages[start:end], start, origins or bool(on_keys), on_keys)

    def exchanged(self) -> None:
        """Write one file, or shards or parts, whose records come from all inputs through the object store."""
        (_, output, content, parts), stages = self.write_plan, self.driver.plan.stages
        assert output.path
        end = len(stages) - 1 if _encodes_whole_stream(content) else len(stages)
        blocks, memory = list(self._blocks(end)), self.driver.job.options.memory
        if is_direct(output.path):
            self.sink.route({}, {})
            execution = Execution(
                self.driver.plan._replace(source=Blocks(blocks), stages=stages[end:]),
                self.driver.job,
                self.driver.lossy,
            )
            for chunk in execution.chunks():
                self.sink.write(chunk)
            execution.conclude()
            self.written = self.sink.close()
            return
        groups: dict[str | None, list[Block]] = {None: blocks}
        if parts:
            by_part = partition(blocks, lambda chunk, _: parts.codes(chunk), len(parts.names), memory)
            groups = dict(zip(parts.names, by_part, strict=True))
        files: list[tuple[str, str | None, list[Block]]] = []
        for part, group in groups.items():
            path = output.path if part is None else part_path(output.path, part)
            if output.is_sharded:
                shards = _shards(group, output.sharding(content.is_shuffled), memory)
                files += [(shard_path(path, n, len(shards)), part, shard) for n, shard in enumerate(shards)]
            else:
                files.append((path, part, group))
        if len(files) > MAX_FILES:
            raise FileError(f"this job would write more than the limit of {MAX_FILES:,} files")
        one = Output(None, output.compression_for(output.path), output.level, sync=output.sync)
        refs = [self._start(Blocks(held), stages[end:], one._replace(path=path), None, {}) for path, _, held in files]
        for ref, (_, part, _) in zip(refs, files, strict=True):
            self._adopt(ref, end, part)


def _encodes_whole_stream(content: Content) -> bool:
    """Whether the encoder needs all of a file's records, as Parquet's does. The task that writes the file runs it."""
    return content.format.encoder is not None and not content.format.encoder.is_parallel


def write(write_plan: WritePlan) -> list[Written]:
    plan, output, content, parts = write_plan

    def is_shared(stage: Stage) -> bool:
        if isinstance(stage, type(content.format.encoder)):
            return not (output.is_per_input or output.is_sharded)
        return stage.shuffle_key() is not None and not output.is_per_input

    with Driver(plan, may_drop_unknown_fields(plan.stages, content.format, output.path), is_shared) as driver:
        sink = driver.exits.enter_context(Sink(output, content, parts, driver.job))
        paths, job = sink.admit(driver.all_inputs), _Job(write_plan, driver, sink)
        driver.connect()
        if output.is_per_input:
            job.file_for_file(paths)
        else:
            job.exchanged()
        driver.conclude()
        sink.stake(job.written)
        sink.state_types(driver.execution.types, plan.is_copy)
        return sink.commit(job.written)
