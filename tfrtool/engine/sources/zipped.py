"""The source that merges several plans by position: its first record has the features of each plan's first record."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.cursor import Cursor, any_must_drain, zip_chunks
from tfrtool.engine.plan import Plan, Source, SourceReader, combined_properties
from tfrtool.engine.runner import Execution
from tfrtool.engine.sources.combined import side_of, with_options
from tfrtool.errors import Error, UsageError
from tfrtool.features.columns import columns_of, require_rewritable, rewritten
from tfrtool.job import Job, Options
from tfrtool.types.feature_type import Types, with_size_features
from tfrtool.wording import counted


class Zipped(Source):
    """Each plan must give plain records, not windows or batches. A merged record keeps its ID from the first plan."""

    def __init__(self, plans: Sequence[Plan], prefixes: Sequence[str] | None, shortest: bool) -> None:
        self.shortest = shortest
        self.plans, self.prefixes = plans, prefixes or [""] * len(plans)
        if not plans:
            raise UsageError("there is nothing to zip")
        if len(self.prefixes) != len(plans):
            raise UsageError(f"{counted(len(plans), 'side')} need as many prefixes, not {len(self.prefixes)}")
        self.label = "zip " + ", ".join(f"({plan.label})" for plan in plans)
        self.properties = combined_properties(plans, all(plan.properties.endless for plan in plans))

    def describe(self) -> list[object]:
        return ["zip", list(self.prefixes)]

    def types(self, options: Options) -> Types:
        return self.types_from([with_options(plan, options).types() for plan in self.plans], options)

    def types_from(self, stated: Sequence[Types], options: Options) -> Types:
        types = {}
        for side, prefix in zip(stated, self.prefixes, strict=True):
            for name, type_ in with_size_features(side, prefix.__add__).items():
                types[prefix + name] = type_._replace(dataset=type_.dataset and prefix + type_.dataset)
        return types

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        if job.options.skip_errors:
            raise UsageError("a skipped record would pair all later ones wrongly, so zip can't skip errors")
        sides = [Execution(plan, side_of(job, plan), lossy, repeated) for plan in self.plans]
        return _ZipReader(self, job, sides, lossy)


class _ZipReader(SourceReader):
    def __init__(self, source: Zipped, job: Job, executions: list[Execution], lossy: bool) -> None:
        self.source, self.job, self.executions, self.lossy = source, job, executions, lossy
        self.inputs = [item for execution in executions for item in execution.reader.inputs]
        job.has_one_shot_input |= any(execution.job.has_one_shot_input for execution in executions)
        self.is_cheap_to_replay = all(
            execution.reader.is_cheap_to_replay and not execution.stages for execution in executions
        )

    def chunks(self, epoch: int) -> Generator[Chunk]:
        sides: dict[str, int] = {}
        with ExitStack() as stack:
            cursors = [Cursor(stack.enter_context(closing(execution.chunks(epoch)))) for execution in self.executions]
            for chunk, names in self.job.threads.map(self._merged, self._zipped_chunks(cursors), any_must_drain):
                for side, name in names:
                    if sides.setdefault(name, side) != side:
                        raise _clash(name)
                yield chunk

    def _zipped_chunks(self, cursors: list[Cursor]) -> Iterator[list[Chunk]]:
        total = 0
        for chunks in zip_chunks(cursors):
            yield chunks
            total += len(chunks[0])
        pairs = list(zip(cursors, self.source.plans, strict=True))
        if not self.source.shortest and any(cursor.fill() and not plan.properties.endless for cursor, plan in pairs):
            ended = next(plan for cursor, plan in pairs if not cursor.ready()).source.label.removeprefix("read ")
            raise Error(
                f"zip: {ended} ends after {counted(total, 'record')} and another input has more, so the records may "
                "be paired wrongly; --shortest stops where the shortest input ends"
            )

    def _merged(self, chunks: list[Chunk]) -> tuple[Chunk, list[tuple[int, str]]]:
        columns, sides = [], dict[str, int]()
        for side, (chunk, prefix) in enumerate(zip(chunks, self.source.prefixes, strict=True)):
            require_rewritable(chunk, self.lossy)
            found = [column._replace(name=prefix + column.name) for column in columns_of(chunk)]
            for column in found:
                if sides.setdefault(column.name, side) != side:
                    raise _clash(column.name)
            columns += found
        merged, _ = rewritten(chunks[0], {}, False, columns, lossy=True)
        return merged, [(side, name) for name, side in sides.items()]

    def types_of_plans(self) -> list[Types]:
        return [execution.types() for execution in self.executions]

    def types_in_advance(self, epoch: int, stops_early: bool) -> list[Types]:
        return [execution.types_in_advance(epoch, stops_early) for execution in self.executions]

    def names(self) -> set[str]:
        pairs = zip(self.executions, self.source.prefixes, strict=True)
        return {
            prefix + name for execution, prefix in pairs if not execution.stages for name in execution.reader.names()
        }

    def conclude(self) -> None:
        for execution in self.executions:
            execution.conclude()
            self.job.why_not_in_place = self.job.why_not_in_place or execution.job.why_not_in_place


def _clash(name: str) -> Error:
    return Error(f"zip: {name!r} is on two sides; tell them apart with --prefix a_,b_")
