"""Writes the values that `freq` has counted as a vocabulary: a text file with one value on each line."""

from __future__ import annotations

import codecs
from collections.abc import Iterator

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.plan import Plan
from tfrtool.engine.stage import Mode, Stage, StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.features.columns import columns_of
from tfrtool.kernel.values import BYTES, INT64, Rows, int64s, uint8s
from tfrtool.run.output.format import OutputFormat
from tfrtool.stages.frequencies import Frequencies
from tfrtool.stages.raw_numbers import as_numbers, from_numbers
from tfrtool.types.unsigned import is_uint64, raw_key_dtype


def vocabulary_format(plan: Plan) -> OutputFormat | None:
    """The format for a .txt file if the plan gives the values of a `freq`, and otherwise None."""
    for at, stage in reversed(list(enumerate(plan.stages))):
        if isinstance(stage, Frequencies):
            is_changed = plan.properties.depth or any(later.changes(stage.name) for later in plan.stages[at + 1 :])
            return None if is_changed else OutputFormat("text", ".txt", ValueLines(stage.name))
    return None


class ValueLines(Stage):
    """Encodes each record as the one value of its feature `name`, and a newline. Bytes are written as they are.

    If the first value starts like a byte order mark, a real one goes in front, for the reader to remove instead.
    """

    mode, wants_types = Mode.SEQUENTIAL, True

    def __init__(self, name: str) -> None:
        self.name, self.reads, self.label = name, frozenset([name]), f"print {name}, a value on each line"

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        chunks = context.through(self, context.upstream)
        if first := next(chunks, None):
            if bytes(first.frames[0]).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                ends = np.asarray(first.frames.offsets)[1:] + len(codecs.BOM_UTF8)
                first = first.with_frames(Rows(codecs.BOM_UTF8 + bytes(first.frames.joined), np.append(0, ends)))
            yield first
        yield from chunks

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        columns = columns_of(chunk, [self.name])
        one_each = np.arange(len(chunk) + 1)
        if raw_dtype := raw_key_dtype(self.settings.types, self.name):
            columns = [as_numbers(column, raw_dtype, chunk) for column in columns]
        if len(columns) != 1 or not np.array_equal(columns[0].offset_array, one_each):
            raise chunk.error(0, f"a vocabulary needs one value of {self.name!r} in each record")
        data, ends = columns[0].values, columns[0].ends
        if columns[0].kind != BYTES:
            import pyarrow as pa

            from tfrtool.features.arrow import values_of

            numbers = values_of(columns[0])
            if raw_dtype in ("float64", "uint64"):
                numbers = pa.array(from_numbers(columns[0].value_array, raw_dtype))
            elif columns[0].kind == INT64 and is_uint64(self.settings.types, self.name):
                numbers = numbers.view(pa.uint64())
            _, ends, data = numbers.cast(pa.large_string()).buffers()
        ends = int64s(ends)[: len(chunk) + 1]
        text = uint8s(data)[: ends[-1]]
        if len(breaks := np.flatnonzero((text == ord("\n")) | (text == ord("\r")))):
            row = int(ends.searchsorted(breaks[0], "right")) - 1
            value = text[ends[row] : ends[row + 1]][:60].tobytes().decode(errors="replace")
            raise chunk.error(
                row,
                f"the value {value!r} of {self.name!r} holds a line break, so it can't be a line of a vocabulary; "
                "remove it with --set and replace()",
            )
        return chunk.with_frames(Rows(np.insert(text, ends[1:], ord("\n")), ends + one_each))
