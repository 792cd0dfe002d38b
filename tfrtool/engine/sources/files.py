"""The source that reads record files."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from tfrtool.catalog.finding import Found, Suffixes
from tfrtool.catalog.wholeness import OwnOutput, pooling_note, resolve, wrong_totals
from tfrtool.chunks.chunk import RECORD_BITS, Chunk
from tfrtool.chunks.read_ahead import prefetch_files
from tfrtool.containers import scan
from tfrtool.containers.tfrecord.damage import Damage, miscount
from tfrtool.containers.tfrecord.scanner import Tally
from tfrtool.engine.plan import Plan, Source, SourceReader
from tfrtool.engine.stage import Stage, StreamProperties
from tfrtool.errors import Error, Location, UsageError
from tfrtool.job import InputRule, Job, Options
from tfrtool.kernel.values import Payload
from tfrtool.storage import inputs
from tfrtool.storage.inputs import Input
from tfrtool.storage.names import types_path
from tfrtool.types.feature_type import Types
from tfrtool.wording import listed

if TYPE_CHECKING:
    from tfrtool.chunks.spool import Replay
    from tfrtool.containers.shards import FilePool, Shard

T = TypeVar("T")

NAME_SEARCH_BYTES = 1 << 26


class Files(Source):
    """Record files, named by paths, globs or folders.

    `payload` forces a record type in place of the detected one. `own_output` picks the files to leave out because the
    job that reads them also writes them.
    """

    suffixes: Suffixes = None

    def __init__(
        self,
        patterns: Sequence[str],
        payload: Payload | None = None,
        shuffled: bool = False,
        seed: int | None = None,
        interleave: tuple[int, int] | None = None,
        own_output: OwnOutput | None = None,
    ) -> None:
        self.patterns, self.paths, self.payload = patterns, patterns, payload  # `paths` is as for `Imported`.
        self.own_output = own_output
        self.shuffled, self.seed, self.interleave = shuffled, seed, interleave
        self.label = f"read {listed(patterns)}" + (", shuffle-files" if shuffled else "")
        self.label += ", interleave {}:{}".format(*interleave) if interleave else ""
        self.properties = StreamProperties(by_file=not interleave)
        self.is_random, self.is_separable = shuffled, not (shuffled or interleave)

    def describe(self) -> list[object]:
        return [self.shuffled, self.seed, self.interleave]

    def replace(self, **changes: Any) -> Files:
        names = "patterns", "payload", "shuffled", "seed", "interleave", "own_output"
        kept = {name: getattr(self, name) for name in names}
        return Files(**kept | changes)

    def leaving_out(self, own_output: OwnOutput) -> Files:
        return self.replace(own_output=own_output)

    def types(self, options: Options) -> Types:
        if self.payload == Payload.RAW:
            return {}
        # A run reads the sidecars once, so that it gives each note once, and isn't misled by those that it writes.
        known = options.searching_once().searches
        key = "\0".join(["types", *self.patterns, str(bool(self.own_output))])  # No pattern has a NUL.
        assert known is not None
        if key not in known:
            found = Found(self.patterns, options).inputs
            own = self.own_output(found) if self.own_output else ()
            known[key] = self.types_of([item for item in found if item not in own and not item.is_missing], options)
        types: Types = known[key]
        return types

    def types_of(self, found: Sequence[Input], options: Options) -> Types:
        """The types, for a caller that has found the source's files already."""
        from tfrtool.types.sidecars import types_beside

        return {} if self.payload == Payload.RAW else types_beside(found, options.reporter.note, options.skip_errors)

    def open(self, job: Job, repeated: bool, lossy: bool) -> FileReader:
        return FileReader(self, job, repeated)


def require_separable(plan: Plan, stages: Iterable[Stage], what: str) -> None:
    """Refuse a plan whose files can't be processed one by one, for `what`, which is Ray or `--skip-existing`."""
    if not plan.source.is_separable:
        raise UsageError(f"{what} needs record files, read in their order, and can't do `{plan.source.label}`")
    for stage in stages:
        if not stage.is_per_file:
            raise UsageError(f"{what} can't run `{stage.label}`, which carries state from file to file")


def within(part: range, events: Generator[Chunk | Damage], is_at_end: bool) -> Generator[Chunk | Damage]:
    """A file's records with the numbers in `part`, and any damage up to the last of them.

    Reading stops there, unless that `is_at_end` of the file, where the file's count is checked.
    """
    with closing(events):
        for event in events:
            if isinstance(event, Damage):
                yield event
                continue
            first = event.source(0)[0] % (1 << RECORD_BITS)
            if rows := range(max(part.start - first, 0), min(part.stop - first, len(event))):
                yield event.slice(rows.start, rows.stop)
            if first + len(event) >= part.stop and not is_at_end:
                return


def _require_same_classes(inputs: Sequence[Input], options: Options) -> None:
    """Compare the inputs' classes once in a run, since for remote files that takes requests for each."""
    from tfrtool.types.sidecars import require_same_classes_beside

    known = options.searching_once().searches
    assert known is not None
    if (key := "\0".join(["classes", *(item.name for item in inputs)])) not in known:
        require_same_classes_beside(inputs)
        known[key] = True


class FileReader(SourceReader):
    """Reads record files into chunks, several files ahead, and stops at damage or skips it.

    Inputs are numbered from 0. `numbers` lists those to read, and input 0 is `job.paths[first_number]`.
    """

    def __init__(self, source: Files, job: Job, repeated: bool, given: Mapping[int, Input] | None = None) -> None:
        """Find the source's files. A Ray task passes its share of them as `given`, by their numbers in the job."""
        self.source, self.job, self.repeated = source, job, repeated
        self._found = None if given else self._find_inputs()
        self.inputs: list[Input] = self._found.inputs if self._found else list((given or {}).values())
        self.by_number = dict(given or enumerate(self.inputs))
        self.numbers, self.first_number = list(self.by_number), 0 if given else len(job.paths)
        if not given:
            job.paths.extend(item.path for item in self.inputs)
        self.is_cheap_to_replay = all(item.size is not None for item in self.inputs)
        job.has_one_shot_input |= not self.is_cheap_to_replay
        self.on_damage: Callable[[int, Damage], None] = self._skip  # Called with the input's number.
        self._replays: dict[int, Replay] = {}
        self._reported_damage: set[tuple[int, Location]] = set()  # So that a second pass doesn't count it again.

    def _find_inputs(self) -> Found:
        options = self.job.options
        found = resolve(self.source.patterns, options, self.source.own_output)
        if options.input_rule is InputRule.ONE_SPLIT:
            if options.schema is None and len({types_path(item.name) for item in found.inputs}) > 1:
                _require_same_classes(found.inputs, options)
            if note := pooling_note(found):
                self.job.note(note)
        return found

    @property
    def _checks_counts(self) -> bool:
        return self.job.options.input_rule is not InputRule.ANY

    def conclude(self) -> None:
        checks_totals = self._checks_counts and not self.job.options.skip_errors
        if self._found and checks_totals and (fault := next(wrong_totals(self._found), None)):
            raise Error(fault)

    def chunks(self, epoch: int) -> Generator[Chunk]:
        order = list(self.numbers)
        if self.source.shuffled:
            from tfrtool.engine.sources.file_order import shuffled_files

            order = shuffled_files(order, self.source.seed, self.job.options.seed, epoch)
        if not self.source.interleave:
            return self.each(lambda chunk: chunk, 2, order)
        from tfrtool.engine.sources.interleave import interleave

        self._expect()
        return interleave(map(self.one, order), *self.source.interleave, self.job)

    def one(self, index: int, is_whole: bool = False) -> Generator[Chunk]:
        """The chunks of one input. With `is_whole`, they include the records that its slice leaves out."""
        return self._without_damage(index, self._events(index, is_whole=is_whole))

    def shard(self, index: int, pool: FilePool) -> Shard:
        """One input's whole file, to be read by record number for as long as the job runs."""
        from tfrtool.containers.shards import Shard

        number, from_start = self.first_number + index, partial(self.one, index, is_whole=True)
        return Shard(self.by_number[index], number, self.job, pool, self.source.payload, from_start)

    def each(
        self,
        make: Callable[[Chunk], T],
        depth: int,
        order: Sequence[int] = (),
        tally: Callable[[int, int], None] | None = None,
    ) -> Generator[T]:
        """Yield `make(chunk)` for every chunk, in order. `make` runs on the thread that read the chunk.

        Up to `depth` results wait in memory for each file that is read ahead. For `tally`, see `Tally`. Here it
        gets the input's position in `job.paths` first.
        """
        order = order or self.numbers

        def read(position: int) -> Generator[T | Damage]:
            with closing(self._events(order[position], tally)) as events:
                yield from (event if isinstance(event, Damage) else make(event) for event in events)

        self._expect()
        with closing(prefetch_files([self.by_number[index] for index in order], read, self.job, depth)) as files:
            for index, (_, events) in zip(order, files, strict=True):
                yield from self._without_damage(index, events)

    def _expect(self) -> None:
        self.job.options.reporter.expect(inputs.total_size([self.by_number[number] for number in self.numbers]))

    def _events(
        self, index: int, tally: Callable[[int, int], None] | None = None, is_whole: bool = False
    ) -> Generator[Chunk | Damage]:
        """One input's chunks and damage. A pipe that will be read again is copied to a temporary file on the way."""
        number, item = self.first_number + index, self.by_number[index]
        if item.part and not is_whole:
            return within(item.part, self._counted(item, number, None), item.part.stop == item.stated_records)
        events = self._counted(item, number, tally and partial(tally, number))
        if not self.repeated or item.size is not None:
            return events
        from tfrtool.chunks.spool import Replay

        if index not in self._replays:
            self._replays[index] = Replay(self._without_damage(index, events), self.job)
        return self._replays[index].read()

    def _counted(self, item: Input, number: int, tally: Tally | None) -> Generator[Chunk | Damage]:
        """Scan an input. If it is intact, but its metadata states another number of records, end with a Damage."""
        records, is_intact = 0, True

        def add(count: int) -> None:
            nonlocal records
            records += count
            if tally:
                tally(count)

        with closing(scan(item, number, self.job, self.source.payload, tally and add)) as events:
            for event in events:
                if isinstance(event, Damage):
                    is_intact = False
                else:
                    records += len(event)
                yield event
                del event  # It may be huge, so it must not stay alive while the next one is read.
        item.records = records
        if is_intact and self._checks_counts and (damage := miscount(item, records)):
            yield damage

    def _without_damage(self, index: int, events: Iterable[T | Damage]) -> Generator[T]:
        """Pass on the chunks. At damage, fail, or with `skip_errors` report it to `on_damage` and go on."""
        damage = None  # Its size is known only when the next event comes.
        for event in events:
            self._count(index, damage)
            damage = event if isinstance(event, Damage) else None
            if not isinstance(event, Damage):
                yield event
            elif not self.job.options.skip_errors:
                raise event.error()
        self._count(index, damage)

    def _count(self, index: int, damage: Damage | None) -> None:
        if damage and (index, damage.location) not in self._reported_damage:
            self._reported_damage.add((index, damage.location))
            self.on_damage(index, damage)

    def _skip(self, index: int, damage: Damage) -> None:
        if damage.size or damage.cause != "mixed-compression":  # Nothing is lost where two files were concatenated.
            self.job.skip(str(damage.error()), damage.records, damage.size)

    def names(self, enough: Collection[str] = ()) -> set[str]:
        """The feature names in the first records. If `enough` has any, the search ends once all those are found."""
        from tfrtool.types.schema_stats import names_in

        names: set[str] = set()
        left = NAME_SEARCH_BYTES
        with suppress(Error):
            for chunk in self._chunks_for_names():
                names |= names_in(chunk)
                if (left := left - chunk.frames.size) < 0 or (enough and names.issuperset(enough)):
                    break
        return names

    def _chunks_for_names(self) -> Iterator[Chunk]:
        """The chunks of the inputs that can be read again, ignoring any damage."""
        for index, item in enumerate(self.inputs):
            if item.size is not None:
                events = scan(
                    Input(item.name, info=item.info), self.first_number + index, self.job, self.source.payload
                )
                yield from (event for event in events if isinstance(event, Chunk))
