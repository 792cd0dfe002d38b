"""The source for `dedup --disjoint-from`, which reads the other data set before the one to be cleaned."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.flow import Flow, Flows, Partition
from tfrtool.engine.plan import Plan, SourceReader, require_finite
from tfrtool.engine.sources.combined import Combined, CombinedReader, with_options
from tfrtool.job import Job, Options
from tfrtool.kernel.values import Rows
from tfrtool.types.feature_type import Types

OTHER, OWN = b"\1", b"\0"  # The key of each record of the other data set, and of the one to be cleaned.


def after_other(own: Plan, other: Plan) -> Plan:
    """A plan with the options of `own`. It gives the records of `other`, marked as such, and then those of `own`."""
    require_finite(other.properties, "reading the other data set")
    return Plan(_AfterOther(own, other), (), own.options._replace(schema=None, partial=False))


class _AfterOther(Combined):
    """It has only the types of the first of its `plans`, since `Dedup` passes on none of the other's records."""

    name, keeps_elements = "dedup", False

    def __init__(self, own: Plan, other: Plan) -> None:
        super().__init__([own, other])
        self.label, self.is_foreign = f"({own.label}) disjoint from ({other.label})", own.source.is_foreign

    def describe(self) -> list[object]:
        return ["disjoint-from"]

    def types(self, options: Options) -> Types:
        return with_options(self.plans[0], options).types()

    def types_from(self, stated: Sequence[Types], options: Options) -> Types:
        return stated[0]

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        job.why_not_in_place = "--disjoint-from"
        return _Reader(self.plans, job, repeated, lossy)


class _Reader(CombinedReader):
    gives_all_plans = False

    def chunks(self, epoch: int) -> Generator[Chunk]:
        for number, mark in (1, OTHER), (0, OWN):
            with closing(self.chunks_of(number, epoch)) as chunks:
                yield from _marked(mark, chunks)

    def flow(self, flow_of: Flows) -> Flow:
        other = self.flow_of_plan(1, flow_of).each(partial(_marked, OTHER))
        return other.followed_by(self.flow_of_plan(0, flow_of).each(partial(_marked, OWN)))


def _marked(mark: bytes, chunks: Iterable[Chunk], partition: Partition | None = None) -> Iterator[Chunk]:
    return (chunk.replace(keys=Rows(mark * len(chunk), 1)) for chunk in chunks)
