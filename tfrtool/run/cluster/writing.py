"""Writes a job's output on Ray.

One task writes each file, under a temporary name. The driver renames only the files of tasks that finished, so a
retried task doubles nothing.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from itertools import accumulate, chain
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
from tfrtool.run.cluster.flow import RayFlow
from tfrtool.run.cluster.shares import Share
from tfrtool.run.cluster.task import SomeFiles
from tfrtool.run.output.format import Content, EachFile
from tfrtool.run.output.options import Output, part_path, shard_path
from tfrtool.run.output.routing import file_runs
from tfrtool.run.output.sharding import OpenShard, Sharding
from tfrtool.run.output.sink import Sink
from tfrtool.run.output.unknown_fields import may_drop_unknown_fields
from tfrtool.run.output.write_plan import WritePlan
from tfrtool.stages.parts import ByValue, Parts
from tfrtool.storage.inputs import Input
from tfrtool.storage.names import MAX_FILES, natural_order
from tfrtool.storage.staging import Handover, is_direct, sweep
from tfrtool.storage.stores import storage_for


class _Staged(NamedTuple):
    """The files that a task has written under temporary names, for the driver to commit."""

    written: list[Written]
    files: Handover
    extra_rows: dict[str, int]  # As in `Sink`.


def _stage(
    output: Output,
    content: Content,
    each_file: EachFile,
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
        sink.each_file = each_file
        sink.route(paths, execution.reader.by_number if isinstance(execution.reader, FileReader) else inputs)
        for chunk in execution.chunks():
            sink.write(chunk)
        return _Staged(sink.close(), sink.staging.hand_over(), sink.extra_rows)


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


def _counts_by_input(chunks: list[Chunk]) -> list[tuple[int, int]]:
    return [(number, len(run)) for chunk in chunks for number, run in file_runs(chunk)]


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
        driver.exits.callback(sweep, self.folders, self.prefix)

    @property
    def _each_file(self) -> EachFile:
        """What an encoder that surveys the records has decided. It is known once the job's flow has been made."""
        encoder = self.write_plan.content.format.encoder
        return self.driver.execution.stage_stats[-1].summary if encoder and encoder.has_exchange else EachFile()

    def _encoded(self, share: Share) -> Share:
        """Add the stage, if there is one, that turns all of a file's records into its bytes."""
        last_stage = self._each_file.last_stage
        return share.then(last_stage, self.driver.owner(-1)) if last_stage else share

    def _start(self, share: Share, output: Output, parts: Parts | None, paths: Mapping[int, str]) -> Any:
        for path in list(paths.values()) or [output.path or ""]:
            self.folders.add(os.path.dirname(storage_for(path).resolved(path)))
        content, is_private = self.write_plan.content, self.sink.staging.is_private
        inputs = {number: self.driver.inputs[number] for number in paths}
        work = partial(_stage, output, content, self._each_file, parts, paths, self.prefix, is_private, inputs)
        return self.driver.dispatcher.start(share, work)

    def _adopt(self, share: Share, ref: Any, part: str | None = None) -> None:
        staged: _Staged = self.driver.dispatcher.result(share, ref)
        for target in self.sink.staging.adopt(staged.files):
            self.sink.expect_types(target)
        self.sink.extra_rows |= staged.extra_rows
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
        (share,) = map(self._encoded, self.driver.flow().in_one_partition().shares)
        self._adopt(share, self._start(share, self.write_plan.output, self.write_plan.parts, paths))

    def to_stream(self) -> None:
        """Write to standard output or to a device, which only the driver can."""
        flow = self.driver.flow()
        if self._each_file.last_stage:
            flow = flow.changed(shares=list(map(self._encoded, flow.in_one_partition().shares)))
        blocks = Blocks(flow.blocks()).open(self.driver.job, repeated=False, lossy=True)
        self.sink.each_file = self._each_file
        self.sink.route({}, {})
        for chunk in blocks.chunks():
            self.sink.write(chunk)
        self.driver.conclude()
        self.written = self.sink.close()

    def _by_input(self, paths: dict[int, str]) -> Iterator[tuple[str, RayFlow]]:
        """The path and the records of each input's output."""
        is_partial = len(paths) < len(self.driver.inputs)
        flow = self.driver.flow(files=list(paths) if is_partial else None)
        blocks = list(chain.from_iterable(self.driver.dispatcher.stored(flow.shares, _counts_by_input)))
        counts = Counter[int]()  # In the order of the stream, in which each input's records lie together.
        for number, count in chain.from_iterable(block.samples for block in blocks):
            counts[number] += count
        by_input = dict(zip(counts, between(blocks, [0, *accumulate(counts.values())]), strict=True))
        for number in dict.fromkeys([*counts, *paths]):
            yield paths[number], flow.changed(shares=[Share(flow.execution, Blocks(by_input.get(number, [])))])

    def _by_part(self, flow: RayFlow, parts: Parts | None) -> dict[str | None, list[Block]]:
        if not parts:
            return {None: flow.blocks()}
        if isinstance(parts, ByValue):
            blocks = list(chain.from_iterable(self.driver.dispatcher.stored(flow.shares, _distinct_keys)))
            for block in blocks:
                parts.codes(block.samples.replace(paths=self.driver.job.paths))
        else:
            blocks = flow.blocks()
        by_part = partition(blocks, lambda chunk, _: parts.codes(chunk), len(parts.names), flow.job.options.memory)
        return dict(zip(parts.names, by_part, strict=True))

    def _files(self, whole_path: str, flow: RayFlow) -> Iterator[tuple[str, str | None, list[Block]]]:
        """Divide an output into parts and shards, and yield each file's path, part and records."""
        _, output, content, parts = self.write_plan
        for part, group in self._by_part(flow, parts).items():
            path = whole_path if part is None else part_path(whole_path, part)
            if output.is_sharded:
                shards = _shards(group, output.sharding(content.is_shuffled), self.driver.job.options.memory)
                yield from ((shard_path(path, n, len(shards)), part, shard) for n, shard in enumerate(shards))
            else:
                yield path, part, group

    def divided(self, paths: dict[int, str]) -> None:
        """Write several files, each in its own task. Their records come through the object store."""
        _, output, _, parts = self.write_plan
        if output.is_per_input and not paths:
            return
        outputs = self._by_input(paths) if output.is_per_input else [(output.path or "", self.driver.flow())]
        files = [(output.compression_for(path), *file) for path, flow in outputs for file in self._files(path, flow)]
        if len(files) > MAX_FILES:
            raise FileError(f"this job would write more than the limit of {MAX_FILES:,} files")
        started = []
        for compression, path, part, held in files:
            one = Output(path, compression, output.level, manifest=output.manifest, sync=output.sync)
            share = self._encoded(Share(self.driver.execution, Blocks(held)))
            started.append((share, self._start(share, one, None, {}), part))
        for share, ref, part in started:
            self._adopt(share, ref, part)
        places = {name: place for place, name in enumerate(parts.names if parts else ())}
        self.written.sort(key=lambda file: (places.get(file.part or "", 0), natural_order(file.path)))


def _has_task_for_each_file(write_plan: WritePlan) -> bool:
    _, output, content, parts = write_plan
    encoder = content.format.encoder
    if output.is_per_input:
        return bool(encoder and encoder.has_exchange)
    return bool(parts or output.is_sharded) and (not encoder or encoder.is_parallel or encoder.has_exchange)


def stage(write_plan: WritePlan, driver: Driver, sink: Sink, paths: dict[int, str]) -> list[Written]:
    """Run the job, and leave its files in the sink's staging. Commit them before the driver exits."""
    plan, output, job = write_plan.plan, write_plan.output, _Job(write_plan, driver, sink)
    driver.connect()
    if output.path and is_direct(output.path):
        job.to_stream()
    elif output.is_per_input and plan.source.is_separable and all(s.is_per_file for s in plan.stages):
        job.file_for_file(paths)
    elif _has_task_for_each_file(write_plan):
        job.divided(paths)
    else:
        job.in_one_task(paths)
    driver.conclude()
    return job.written


def write(write_plan: WritePlan, beside: Callable[[Execution, Sink], AbstractContextManager[None]]) -> list[Written]:
    plan, output, content, parts = write_plan
    with Driver(plan, may_drop_unknown_fields(plan.stages, content.format, output.path)) as driver:
        sink = driver.exits.enter_context(Sink(output, content, parts, driver.job))
        with beside(driver.execution, sink):
            written = stage(write_plan, driver, sink, sink.admit(driver.inputs))
        sink.stake(written)
        sink.state_types(driver.execution.types, plan.is_copy)
        return sink.commit(written)
