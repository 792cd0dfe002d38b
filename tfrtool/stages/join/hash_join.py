"""The left side of a join by key: what becomes of each record, given its match on the right side or the lack of one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import PART_SHIFT, Chunk
from tfrtool.engine.stage import Resources, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import DataError, Error, UsageError
from tfrtool.features.columns import columns_of, with_columns
from tfrtool.job import Job
from tfrtool.kernel.values import BYTES, FLOAT, INT64, KIND_NAMES, Payload
from tfrtool.stages.join.padded_keys import first_hidden
from tfrtool.stages.join.table import NO_MATCH, JoinTable, RightSide, join_keys
from tfrtool.stages.keys import key_text
from tfrtool.wording import choices, counted

# Each kind of join, and what it does with the records that have no match.
OUTCOMES = {"inner": "left out; --left keeps them", "left": "kept as they are", "semi": "left out", "anti": "kept"}
ADDED_BYTES = 1 << 24  # A chunk is cut so short that its matches can't take more than this.


class KeyLeftSide(Stage):
    """Gives the left side's records their join keys, and checks the records against what the right side holds.

    The methods `joined` and `tell_unmatched` finish the join, whichever way the matches were found.
    """

    right = RightSide()

    def __init__(self, names: Sequence[str], how: str) -> None:
        if not names:
            raise UsageError("a join needs the name of a key feature")
        if not isinstance(how, str) or how not in OUTCOMES:
            raise UsageError(f"there is no join {how!r}{choices(str(how), OUTCOMES)}")
        self.needs, self.how, self.only_filters = tuple(dict.fromkeys(names)), how, how in ("semi", "anti")
        self.reads, self.label = frozenset(names), f"{how} join on {','.join(self.needs)}"

    def against(self, right: RightSide) -> Self:
        """The stage, ready to join records to this right side."""
        return self.replace(right=right, resources=Resources(max_elements=max(1, ADDED_BYTES // (right.largest + 1))))

    def names_after(self, names: set[str]) -> set[str]:
        return names | self.right.names

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        keys, _ = join_keys(chunk, self.needs, stats)
        for name, (right_kind, location) in self.right.kinds.items():
            if name in stats.kinds and (kind := stats.kinds[name][0]) != right_kind:
                row = kernel.keys(chunk.frames, chunk.payload, name, False)[1][kind]
                raise chunk.error(row, _other_kind(name, kind, right_kind, location.path))
        if self.right.names and (clashes := columns_of(chunk, self.right.names)):
            row, name = min((int(column.row_array[0]), column.name) for column in clashes)
            raise chunk.error(
                row,
                f"{name!r} is on both sides of the join; give the right one another name with --right-rename "
                f"{name}=NEW (in Python, .rename), or drop it from one side first",
            )
        return chunk.replace(keys=keys, total=None)

    def joined(self, chunk: Chunk, rows: Any, matches: Chunk | None, stats: StageStats) -> Chunk:
        """Return the join's output for a chunk in which only the records at `rows` have a match, and count those.

        `matches` holds the right side's record for each of those rows. It is None if there is nothing to add.
        """
        if len(self.right.trimmed) and (hidden := first_hidden(chunk, self.needs, rows, self.right.trimmed)):
            row, key = hidden
            raise Error(  # Not a DataError, since skipping the record would not give the join's result.
                f"{chunk.location(row)}: the right side has the key {key_text(key, self.needs)} only with spaces "
                "around it; remove them or, if they are meant, convert that side to records first with `tfrtool cat -o`"
            )
        result = self._output(chunk.replace(keys=None), rows, matches)
        stats.tallies.update(joined=len(chunk), unmatched=len(chunk) - len(rows))
        return result

    def _output(self, chunk: Chunk, rows: Any, matches: Chunk | None) -> Chunk:
        if self.how == "anti":
            return chunk.take(np.delete(np.arange(len(chunk)), rows))
        if matches is None and self.how == "left":
            return chunk
        matched = chunk if len(rows) == len(chunk) else chunk.take(rows)
        if matches is None:
            return matched
        columns = columns_of(matches, self.right.names)
        try:
            result = with_columns(matched, columns, (), self.settings.lossy)
        except DataError as error:
            error.element = int(rows[error.element])
            raise
        if self.how == "left" and len(rows) < len(chunk):
            indexes = np.arange(len(chunk))
            indexes[rows] = 1 << PART_SHIFT | np.arange(len(rows))
            result = chunk.with_frames(kernel.gather([chunk.frames, result.frames], indexes))
        if chunk.payload == Payload.EXAMPLE and any(column.steps is not None for column in columns):
            return result.replace(payload=Payload.LIKELY_EXAMPLE)
        return result

    def tell_unmatched(self, stats: StageStats, job: Job) -> None:
        """Say how many records had no match, if any."""
        if unmatched := stats.tallies["unmatched"]:
            total = counted(stats.tallies["joined"], "record")
            job.note(f"{unmatched:,} of {total} had no match on {','.join(self.needs)} ({OUTCOMES[self.how]})")


class HashJoin(KeyLeftSide):
    """Joins each record to its match in a hash table of the whole right side.

    `table` returns that table. It is a function so that a Ray task can fetch the table from the object store.
    """

    table: Callable[[], JoinTable] | None = None

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        chunk = super().apply(chunk, stats)
        assert chunk.keys is not None and self.table is not None
        table = self.table()
        found = table.find(chunk.keys)
        rows = np.flatnonzero(found != NO_MATCH)
        matches = table.records(found[rows]) if len(rows) and self.right.names else None
        return self.joined(chunk, rows, matches, stats)


def _other_kind(name: str, kind: int, right_kind: int, right_path: str) -> str:
    """The error for a key feature whose kind on the left side is not its kind on the right side."""
    function = "str" if BYTES in (kind, right_kind) else "int"
    operand = name if name.isidentifier() else f"`{name}`"
    # A float64 is stored as bytes, and a uint64 as int64.
    dtype = {(BYTES, FLOAT): "float64", (INT64, BYTES): "uint64"}.get((kind, right_kind))
    given = f"{name}={KIND_NAMES[kind]}" + (f" (or {name}={dtype}, if it has that type here)" if dtype else "")
    return (
        f"the key {name!r} is {KIND_NAMES[kind]} here but {KIND_NAMES[right_kind]} in {right_path}, so nothing could "
        f"match; if the right side is CSV, give --types {given}, or else convert one side "
        f"beforehand with `cat --set '{operand} = {function}({operand})'`"
    )
