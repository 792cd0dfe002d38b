"""A job, as a value: a source, stages and options."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import NamedTuple

from tfrtool.errors import UsageError
from tfrtool.job import Job, Options
from tfrtool.records.chunk import Chunk
from tfrtool.records.inputs import Input
from tfrtool.stages.base import Mode, Stage, StreamProperties


class SourceReader:
    """A source, opened for one job."""

    inputs: Sequence[Input] = ()
    is_cheap_to_replay = False

    def chunks(self, epoch: int) -> Generator[Chunk]:
        """`epoch` tells apart the rounds of a repeat that are to be shuffled anew."""
        raise NotImplementedError

    def names(self) -> set[str]:
        """Some of the records' features, where looking disturbs nothing."""
        return set()

    def conclude(self) -> None:
        """Called once the job has all that it wants."""


class Source:
    label = ""
    properties = StreamProperties()
    is_foreign = False  # Its inputs are of another format.

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        """`repeated` says that `chunks` will be called again, even on what can be read only once."""
        raise NotImplementedError


class Plan(NamedTuple):
    source: Source
    stages: tuple[Stage, ...] = ()
    options: Options = Options()

    def all_properties(self) -> list[StreamProperties]:
        """Before each stage, and after the last."""
        found = [self.source.properties]
        for stage in self.stages:
            if stage.mode is Mode.EXCHANGE:
                require_finite(found[-1], stage.label)
            found.append(stage.properties_after(found[-1]))
        return found

    @property
    def properties(self) -> StreamProperties:
        return self.all_properties()[-1]

    @property
    def label(self) -> str:
        return "; ".join([self.source.label, *(stage.label for stage in self.stages)])

    def then(self, stage: Stage) -> Plan:
        """Refuses at once what can't work."""
        ordinal = sum(type(earlier) is type(stage) for earlier in self.stages)
        plan = self._replace(stages=(*self.stages, stage.replace(ordinal=ordinal)))
        plan.all_properties()
        return plan

    def lines(self) -> list[str]:
        rows = [(self.source.label, "")]
        for stage in self.stages:
            reads = "all" if stage.reads is None else ", ".join(sorted(stage.reads))
            facts = [stage.mode.value, "in worker processes" * stage.in_workers, f"decodes {reads}" * bool(reads)]
            rows.append(("+ " * stage.fused + stage.label, "; ".join(filter(None, facts))))
        width = min(48, max(len(label) for label, facts in rows if facts)) if self.stages else 0
        return [f"{label:{width}}  [{facts}]" if facts else label for label, facts in rows]


def require_finite(properties: StreamProperties, what: str) -> None:
    if properties.endless:
        raise UsageError(f"{what} would never end after a repeat for ever; add --take N, or repeat N times")
