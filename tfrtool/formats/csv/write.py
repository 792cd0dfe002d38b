"""The CSV encoder. A survey finds the columns, and then each record becomes a row."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.flow import Flow, Partition
from tfrtool.engine.stage import Resources, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.features.patterns import is_glob
from tfrtool.formats.columns import Survey, TableEncoder
from tfrtool.formats.csv.columns import (
    NUMBER_CELL,
    Layout,
    differs_when_typed,
    is_settled_column,
    lay_out,
    parse_delimiter,
)
from tfrtool.formats.csv.lookalikes import Lookalikes
from tfrtool.job import Job
from tfrtool.kernel.values import Cell, Rows
from tfrtool.run.output.format import EachFile, OutputFormat
from tfrtool.stages.select import Rename, Select
from tfrtool.storage.names import extension
from tfrtool.types.feature_type import Types, size_of
from tfrtool.types.numerals import NUMERAL, exact_names
from tfrtool.wording import counted, listed

if TYPE_CHECKING:
    from tfrtool.formats.csv.typed import AsCells


class _Rows(Stage):
    """Encodes each record as CSV lines. With `guard`, text that a spreadsheet would run as a formula gets an
    apostrophe.
    """

    def __init__(self, layout: Layout, delimiter: bytes, guard: bool) -> None:
        self.layout, self.delimiter, self.guard = layout, delimiter, guard
        self.resources = Resources(max_elements=max(1, (1 << 22) // len(layout.header)))

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        number, keys = _taken_apart(chunk.keys) if self.layout.numbered and chunk.keys else (-1, chunk.keys)
        with kernel_errors(chunk):
            lines, guarded = kernel.to_csv(
                chunk.frames, chunk.payload, self.layout.fields, self.delimiter, self.guard, number
            )
        stats.count += guarded
        if self.layout.blank_row:
            import numpy as np

            is_blank = np.diff(lines.offsets) == len(self.layout.header)  # Only delimiters and a newline.
            blank = Rows.of([self.delimiter.join(self.layout.blank_row) + b"\n"])
            lines = kernel.gather([lines, blank], np.where(is_blank, 1 << 32, np.arange(len(lines))))
        return chunk.with_frames(lines, keys=keys)


def _header_line(titles: list[str], delimiter: bytes, guard: bool) -> tuple[bytes, int]:
    """Do `kernel.csv_line`, and quote the titles that are numbers, so that the line isn't taken for data."""
    cells, guarded = [], 0
    has_words = not all(re.fullmatch(NUMBER_CELL, title) for title in titles)
    for title in titles:
        line, count = kernel.csv_line([title], delimiter, guard)
        cell, guarded = bytes(line[:-1]), guarded + count
        cells.append(b'"%s"' % cell if has_words and re.fullmatch(NUMBER_CELL.encode(), cell) else cell)
    return delimiter.join(cells) + b"\n", guarded


def _numbered(chunks: Iterator[Chunk], partition: Partition) -> Iterator[Chunk]:
    """Put each record's position in the stream before its key, for the `record` column of a SequenceExample's rows.

    The key that a record already has says to which part of a split it goes.
    """
    import numpy as np

    start = partition.start or 0
    for chunk in chunks:
        numbers, keys = np.arange(start, start := start + len(chunk)), chunk.keys
        offsets = np.asarray(keys.offsets) - keys.offsets[0] if keys else np.zeros(len(chunk) + 1, np.int64)
        data = np.frombuffer(keys.joined if keys else b"", np.uint8)
        data = np.insert(data, offsets[:-1].repeat(8), numbers.view(np.uint8))
        yield chunk.replace(keys=Rows(data, offsets + 8 * np.arange(len(offsets))))


def _taken_apart(keys: Rows) -> tuple[int, Rows]:
    """The first record's position, and the keys as they were before `_numbered`."""
    import numpy as np

    offsets = np.asarray(keys.offsets) - keys.offsets[0]
    data = np.delete(np.frombuffer(keys.joined, np.uint8), (offsets[:-1, None] + np.arange(8)).ravel())
    return int.from_bytes(keys[0][:8], "little"), Rows(data, offsets - 8 * np.arange(len(offsets)))


def _count_rows(lines: Chunk) -> int:
    """Count the line ends that are outside quotes. A SequenceExample has a row for each step."""
    import numpy as np

    data = np.frombuffer(lines.frames.joined, np.uint8)
    is_quoted = np.logical_xor.accumulate(data == ord('"'))
    return int(np.count_nonzero(data[~is_quoted] == ord("\n")))


def _selected(stages: Sequence[Stage]) -> tuple[list[str], set[str]]:
    """The patterns of the last `select`, which order the columns, and the plain names among them that must be columns.

    A name that a later stage changes or removes is left out of the second.
    """
    patterns, expected = list[str](), set[str]()
    for stage in stages:
        expected = stage.names_after(expected)
        if isinstance(stage, Select) and stage.keep:
            patterns = list(stage.patterns.patterns)
            expected = {pattern for pattern in patterns if not is_glob(pattern)}
        elif isinstance(stage, Rename):
            patterns = [stage.renames.get(pattern, pattern) for pattern in patterns]
    return patterns, expected


class _CsvSurvey(Survey):
    def __init__(self, exact: list[str], typed: Iterable[str]) -> None:
        super().__init__()
        self.exact, self.lookalikes = exact, Lookalikes([*exact, *typed])

    def see(self, chunk: Chunk) -> None:
        super().see(chunk)
        self.lookalikes.see(chunk)

    def merge(self, later: Self) -> None:
        super().merge(later)
        self.lookalikes.merge(later.lookalikes)


class ToCsv(TableEncoder):
    label = "print csv"
    resources = Resources(preferred_chunk_bytes=1 << 22)

    def __init__(
        self, columns: tuple[list[str], set[str]], delimiter: str, header: bool, spread: bool, exact: bool
    ) -> None:
        self.columns, self.delimiter = columns, parse_delimiter(delimiter)
        self.header, self.spread, self.guard = header, spread, not exact

    @property
    def types(self) -> Types:
        return {name: type_ for name, type_ in self.settings.types.items() if type_ == NUMERAL or not self.is_stored}

    def _as_cells(self) -> "AsCells | None":
        """The stage for the features whose typed cells are other than those of their stored values, if any are."""
        if not (typed := {name: type_ for name, type_ in self.types.items() if differs_when_typed(type_)}):
            return None
        from tfrtool.formats.csv.typed import AsCells

        return AsCells(typed, self.spread, self.settings.lossy)

    def new_survey(self) -> Survey:
        as_cells = self._as_cells()
        exact = exact_names(self.types)
        if not as_cells:
            return _CsvSurvey(exact, ())
        return _CsvSurvey([name for name in exact if name not in as_cells.types] + as_cells.numbers, as_cells.types)

    def prepared(self, records: Flow, quiet: bool) -> Flow:
        return records.through(as_cells, quiet) if (as_cells := self._as_cells()) else records

    def outline(self, survey: Survey) -> tuple[Layout, list[str]]:
        """The columns, and the features whose single texts are written as JSON arrays."""
        assert isinstance(survey, _CsvSurvey)
        lookalikes = survey.lookalikes
        cells = dict.fromkeys(lookalikes.to_quote(), Cell.QUOTED) | dict.fromkeys(survey.exact, Cell.EXACT)
        wrapped = lookalikes.to_wrap() | (lookalikes.totals_labels() if survey.is_whole else set())
        arrays = sorted(wrapped) if self.guard and not self.spread else []
        return lay_out(survey.schema_stats, *self.columns, self.spread, cells, arrays), arrays

    def is_settled(self, survey: Survey) -> bool:
        assert isinstance(survey, _CsvSurvey)
        for name, type_ in self.types.items():
            if (key := (name, type_.is_feature_list)) not in survey.schema_stats.features:
                return False
            if not is_settled_column(type_, survey.schema_stats.column(key), self.spread):
                return False
            if type_.dtype == "text" and name not in survey.lookalikes.settled:
                return False
        has_blank_row = self.outline(survey)[0].blank_row is not None
        return has_blank_row or any(not type_.is_optional and size_of(type_.shape) for type_ in self.types.values())

    def encoded(self, survey: Survey, records: Flow) -> tuple[EachFile, Flow]:
        layout, arrays = self.outline(survey)
        if not layout.header:
            if survey.schema_stats.records:
                raise Error("the records have no features, so a CSV file can't hold them")
            return EachFile(), records
        records.stats.sightings.update(arrays)
        each_file = EachFile()
        if self.header:
            line, guarded = _header_line(layout.header, self.delimiter, self.guard)
            records.stats.count += guarded
            each_file = EachFile(header=bytes(line), count_rows=_count_rows if layout.numbered else len)
        records = records.each(_numbered, positions=True) if layout.numbered else records
        return each_file, records.through(_Rows(layout, self.delimiter, self.guard), quiet=True)

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        if stats.sightings:
            job.note(
                f"wrote {listed(map(repr, sorted(map(str, stats.sightings))))} as JSON arrays of one string, because "
                "the text looks like lists, numbers or a row of totals; to-csv --exact turns this off"
            )
        if stats.count:
            cells = counted(stats.count, "cell")
            job.note(
                f"put an apostrophe before {cells} that a spreadsheet would run as a formula; "
                "to-csv --exact turns this off"
            )


def csv_format(
    earlier: Sequence[Stage],
    path: str,
    delimiter: str | None = None,
    header: bool = True,
    spread: bool = False,
    exact: bool = False,
    first_columns: Sequence[str] = (),
) -> OutputFormat:
    """CSV output to `path`. `first_columns`, and then a `select` among the `earlier` stages, order the columns.

    With `spread`, a list gets a column for each value. With `exact`, text that looks like a formula is left as it is.
    """
    if delimiter is None:
        delimiter = "\t" if extension(path) == ".tsv" else ","
    order, expected = _selected(earlier)
    encoder = ToCsv(([*first_columns, *order], expected), delimiter, header, spread, exact)
    return OutputFormat("CSV", ".csv", encoder)
