"""CSV in two passes: the first finds the columns, the second writes the rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from tfrtool import kernel
from tfrtool.features.patterns import is_glob
from tfrtool.features.refusals import refusals
from tfrtool.formats.csv import Layout, lay_out, parse_delimiter
from tfrtool.job import Job
from tfrtool.kernel.values import Payload, Rows
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Feed, Log, Mode, Stage
from tfrtool.stages.schema_stats import survey_of
from tfrtool.stages.select import Rename, Select
from tfrtool.wording import counted, listed


class _Rows(Stage):
    def __init__(self, layout: Layout, delimiter: bytes, guard: bool) -> None:
        self.layout, self.delimiter, self.guard = layout, delimiter, guard
        self.most_elements = max(1, (1 << 22) // len(layout.header))

    def apply(self, chunk: Chunk, log: Log) -> Chunk:
        number = int.from_bytes(chunk.keys[0], "little") if chunk.keys else -1
        with refusals(chunk):
            lines, guarded = kernel.to_csv(
                chunk.frames, chunk.payload, self.layout.fields, self.delimiter, self.guard, number
            )
        log.count += guarded
        return chunk.with_frames(lines, keys=None)


def _numbered(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The numbers travel as keys, which stay right when a chunk is sliced."""
    import numpy as np

    start = 0
    for chunk in chunks:
        yield chunk.but(keys=Rows(np.arange(start, start := start + len(chunk)), 8))


def _selected(stages: Sequence[Stage]) -> tuple[list[str], set[str]]:
    """The patterns of the last `select`, and the names among them that later stages leave alone."""
    patterns, expected = list[str](), set[str]()
    for stage in stages:
        expected = stage.names_after(expected)
        if isinstance(stage, Select) and stage.keep:
            patterns = list(stage.patterns.patterns)
            expected = {pattern for pattern in patterns if not is_glob(pattern)}
        elif isinstance(stage, Rename):
            patterns = [stage.renames.get(pattern, pattern) for pattern in patterns]
    return patterns, expected


class ToCsv(Stage):
    mode, label, reads, suffix = Mode.EXCHANGE, "print csv", None, ".csv"
    liked_chunk_bytes = 1 << 21

    def __init__(self, earlier: Sequence[Stage], delimiter: str, header: bool, spread: bool, exact: bool) -> None:
        self.columns, self.delimiter = _selected(earlier), parse_delimiter(delimiter)
        self.header, self.spread, self.guard = header, spread, not exact

    def stream(self, feed: Feed) -> Iterator[Chunk]:
        first, second = feed.twice()
        survey = survey_of(first, feed)
        layout = lay_out(survey, *self.columns, self.spread)
        if not layout.header:
            if survey.records:
                feed.job.warn("the records have no features, so there are no columns")
            return
        if binary := [repr(field.name) for field in layout.fields if field.base64]:
            feed.job.note(f"written as base64, being not UTF-8: {listed(binary)}")
        if self.header:
            line, guarded = kernel.csv_line(layout.header, self.delimiter, self.guard)
            feed.log.count += guarded
            yield Chunk(Rows(line, len(line)), None, (), Payload.RAW)
        chunks = _numbered(second) if layout.numbered else (chunk.but(keys=None) for chunk in second)
        yield from feed.through(_Rows(layout, self.delimiter, self.guard), chunks, quiet=True)

    def conclude(self, log: Log, other_names: Callable[[], set[str]], job: Job) -> None:
        if log.count:
            cells = counted(log.count, "cell")
            job.note(
                f"put an apostrophe before {cells} that a spreadsheet would run as a formula; --exact turns this off"
            )
