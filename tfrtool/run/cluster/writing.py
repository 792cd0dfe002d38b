"""Writes a job's output on Ray.

One task writes each file, under a temporary name. The driver renames only the files of tasks that finished, so a
retried task doubles nothing.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import ray

from tfrtool import kernel
from tfrtool.catalog.manifest import Written
from tfrtool.chunks.chunk import Chunk, concat
from tfrtool.engine.runner import Execution
from tfrtool.engine.sources.files import FileReader
from tfrtool.errors import FileError
from tfrtool.kernel.values import Rows
from tfrtool.run.cluster.blocks import Block, Blocks, between, unpacked
from tfrtool.run.cluster.connection import remote
from tfrtool.run.cluster.driver import Driver
from tfrtool.run.cluster.exchange import partition
from tfrtool.run.cluster.shares import Share
from tfrtool.run.cluster.task import SomeFiles
from tfrtool.run.output.format import Content
from tfrtool.run.output.options import Output, part_path, shard_path
from tfrtool.run.output.sharding import OpenShard, Sharding
from tfrtool.run.output.sink import Sink
from tfrtool.run.output.unknown_fields import may_drop_unknown_fields
from tfrtool.run.output.write_plan import WritePlan
from tfrtool.stages.parts import ByValue, Parts
from tfrtool.storage.inputs import Input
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
    inputs: Mapping[int, Input],
    execution: Execution,
) -> _Staged:
    """Inside a task: write the execution's output under temporary names, and hand those files over to the driver."""
    with Sink(output, content, parts, execution.job) as sink:
        sink.staging.prefix, sink.staging.is_private = prefix, is_private
        sink.route(paths, execution.reader.by_number if isinstance(execution.reader, FileReader) else inputs)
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


def _cuts(chunks: list[Chunk], block: Block, sharding: Sharding, shard: OpenShard) -> tuple[list[int], OpenShard]:
    """The Ray task that finds the cuts in one block. Only `--shard-size` needs it, to see the records' sizes."""
    cuts, position = [], 0
    for chunk in unpacked(chunks, block):
        rows, shard = sharding.cuts(shard, len(chunk), 0, chunk.frames)
        cuts += [position + row for row in rows]
        position += len(chunk)
    return cuts, shard


def _distinct_keys(chunks: list[Chunk]) -> Chunk:
    """A chunk with one element for each different key, and no record data. It tells the driver which keys exist."""
    keyed = concat([chunk.replace(frames=Rows(b"", bytes(8 * (len(chunk) + 1)))) for chunk in chunks])
    assert keyed.keys is not None
    return keyed.take(kernel.distinct(keyed.keys)[1])


def _shards(blocks: list[Block], sharding: Sharding, memory: int) -> list[list[Block]]:
    """The blocks of each shard."""
    count, total = sharding.shards or 1, sum(block.records for block in blocks)
    if sharding.takes_turns:
        return partition(blocks, lambda chunk, position: sharding.turns(position, len(chunk)), count, memory)
    bounds, position, shard = [0], 0, OpenShard()
    for block in blocks:
        if sharding.shard_size:
            cuts, shard = ray.get(remote(_cuts).remote(block.ref, block._replace(ref=None), sharding, shard))
        else:
            cuts, shard = sharding.cuts(shard, block.records, total, None)
        bounds += [position + cut for cut in cuts]
        position += block.records
    shards = between(blocks, [*bounds, total])
    return shards + [[] for _ in range(len(shards), count)]


class _Job:
    """The driver's side of one writing job: it starts the tasks, and collects the files that they staged."""

    def __init__(self, write_plan: WritePlan, driver: Driver, sink: Sink) -> None:
        self.write_plan, self.driver, self.sink = write_plan, driver, sink
        self.prefix, self.folders = f"{sink.staging.prefix}{os.urandom(4).hex()}-", set[str]()
        self.written: list[Written] = []
        driver.exits.callback(_sweep, self.folders, self.prefix)

    def _start(self, share: Share, output: Output, parts: Parts | None, paths: Mapping[int, str]) -> Any:
        for path in list(paths.values()) or [output.path or ""]:
            self.folders.add(os.path.dirname(storage_for(path).resolved(path)))
        output, content = output._replace(manifest=None), self.write_plan.content
        inputs = {number: self.driver.inputs[number] for number in paths}
        work = partial(_stage, output, content, parts, paths, self.prefix, self.sink.staging.is_private, inputs)
        return self.driver.dispatcher.start(share, work)

    def _adopt(self, share: Share, ref: Any, part: str | None = None) -> None:
        staged: _Staged = self.driver.dispatcher.result(share, ref)
        for path, temporary in staged.names:
            self.sink.staging.targets.append(target := Target(path, None, temporary))
            self.sink.expect_types(target)
        self.sink.staging.made_folders += staged.folders
        self.written += [file._replace(part=file.part or part) for file in staged.written]

    def file_for_file(self, paths: dict[int, str]) -> None:
        """Write an output for each input. Each task takes its files from input to output, and exchanges nothing."""
        _, output, _, parts = self.write_plan
        started = []
        for share in self.driver.flow(files=list(paths)).shares if paths else ():
            assert isinstance(share.source, SomeFiles)
            started.append((share, self._start(share, output, parts, {n: paths[n] for n in share.source.inputs})))
        for at, (share, ref) in enumerate(started):
            self._adopt(share, ref)
            if output.skip_existing:
                if not at:
                    self.driver.execution.conclude()
                self.sink.state_types(self.driver.execution.types, self.write_plan.plan.is_copy)
                self.sink.commit_closed()

    def in_one_task(self, paths: dict[int, str]) -> None:
        """Write all the files from one task, which is given the whole stream."""
        (share,) = self.driver.flow().in_one_partition().shares
        self._adopt(share, self._start(share, self.write_plan.output, self.write_plan.parts, paths))

    def to_stream(self) -> None:
        """Write to standard output or to a device, which only the driver can."""
        blocks = Blocks(self.driver.flow().blocks()).open(self.driver.job, repeated=False, lossy=True)
        self.sink.route({}, {})
        for chunk in blocks.chunks():
            self.sink.write(chunk)
        self.driver.conclude()
        self.written = self.sink.close()

    def _by_part(self, parts: Parts) -> dict[str | None, list[Block]]:
        flow = self.driver.flow()
        if isinstance(parts, ByValue):
            blocks = list(chain.from_iterable(self.driver.dispatcher.stored(flow.shares, _distinct_keys)))
            for block in blocks:
                parts.codes(block.samples.replace(paths=self.driver.job.paths))
        else:
            blocks = flow.blocks()
        by_part = partition(blocks, lambda chunk, _: parts.codes(chunk), len(parts.names), flow.job.options.memory)
        return dict(zip(parts.names, by_part, strict=True))

    def divided(self) -> None:
        """Write shards or parts, each in its own task. Their records come from all inputs through the object store."""
        _, output, content, parts = self.write_plan
        assert output.path
        files: list[tuple[str, str | None, list[Block]]] = []
        for part, group in (self._by_part(parts) if parts else {None: self.driver.flow().blocks()}).items():
            path = output.path if part is None else part_path(output.path, part)
            if output.is_sharded:
                shards = _shards(group, output.sharding(content.is_shuffled), self.driver.job.options.memory)
                files += [(shard_path(path, n, len(shards)), part, shard) for n, shard in enumerate(shards)]
            else:
                files.append((path, part, group))
        if len(files) > MAX_FILES:
            raise FileError(f"this job would write more than the limit of {MAX_FILES:,} files")
        one = Output(None, output.compression_for(output.path), output.level, sync=output.sync)
        started = []
        for path, part, held in files:
            share = Share(self.driver.execution, Blocks(held))
            started.append((share, self._start(share, one._replace(path=path), None, {}), part))
        for share, ref, part in started:
            self._adopt(share, ref, part)


def write(
    write_plan: WritePlan, beside: Callable[[Execution, Sink], AbstractContextManager[None]] = lambda *_: nullcontext()
) -> list[Written]:
    plan, output, content, parts = write_plan
    encoder = content.format.encoder
    with Driver(plan, may_drop_unknown_fields(plan.stages, content.format, output.path)) as driver:
        sink = driver.exits.enter_context(Sink(output, content, parts, driver.job))
        with beside(driver.execution, sink):
            paths, job = sink.admit(driver.inputs), _Job(write_plan, driver, sink)
            driver.connect()
            if output.path and is_direct(output.path):
                job.to_stream()
            elif output.is_per_input and plan.source.is_separable and all(s.is_per_file for s in plan.stages):
                job.file_for_file(paths)
            elif (parts or output.is_sharded) and not output.is_per_input and (not encoder or encoder.is_parallel):
                job.divided()
            else:
                job.in_one_task(paths)
            driver.conclude()
        sink.stake(job.written)
        sink.state_types(driver.execution.types, plan.is_copy)
        return sink.commit(job.written)
