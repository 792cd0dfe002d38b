"""Which features a stream of records has, and of what kind and size."""

from __future__ import annotations

from tfrtool import kernel
from tfrtool.errors import DataError, Place
from tfrtool.features.refusals import kind_clash, refusals
from tfrtool.kernel.values import NONE, Tally
from tfrtool.records.chunk import Chunk

MAX_NAMES = 100_000

Key = tuple[str, bool]  # A name, and whether it is that of a feature list.


class Survey:
    """Partial surveys are merged in the order of their records."""

    def __init__(self, chunk: Chunk | None = None, found: tuple[list[Tally], int] | None = None) -> None:
        """`found` is the kernel's survey of the chunk, for a caller that has it."""
        self.records = self.sequences = 0
        self.features: dict[Key, dict[int, tuple[Tally, Place]]] = {}  # By kind, with the first record of it.
        if chunk is not None:
            with refusals(chunk):
                tallies, self.sequences = found or kernel.survey(chunk.frames, chunk.payload)
            self.records = len(chunk.frames)
            places = {row: chunk.place(row) for row in {tally.first for tally in tallies}}
            for tally in tallies:
                self.features.setdefault((tally.name, tally.is_list), {})[tally.kind] = (tally, places[tally.first])
                self._check_width(places[tally.first])

    def merge(self, later: Survey) -> None:
        self.records += later.records
        self.sequences += later.sequences
        for key, kinds in later.features.items():
            known = self.features.setdefault(key, {})
            for kind, (tally, place) in kinds.items():
                known[kind] = (_sum(known[kind][0], tally), known[kind][1]) if kind in known else (tally, place)
                self._check_width(place)

    def _check_width(self, place: Place) -> None:
        if len(self.features) > MAX_NAMES:
            raise DataError(place, f"over the limit of {MAX_NAMES:,} feature names; --select fewer")

    def part(self) -> Survey:
        return Survey()

    absorb = merge

    def title(self, key: Key) -> str:
        """Its column's name. A context feature that a feature list hides gets a prefix."""
        return f"context/{key[0]}" if not key[1] and (key[0], True) in self.features else key[0]

    def column(self, key: Key) -> Tally:
        """The feature's tally, for a caller that needs it to have one kind."""
        found = [entry for kind, entry in self.features[key].items() if kind != NONE]
        if len(found) > 1:
            (earlier, earlier_place), (tally, place) = found[:2]
            raise DataError(place, kind_clash(key[0], tally.kind, earlier.kind, earlier_place))
        return (found[0] if found else self.features[key][NONE])[0]


def _sum(a: Tally, b: Tally) -> Tally:
    return Tally(
        *(a.name, a.is_list, a.kind, a.first, a.records + b.records, a.values + b.values, a.size + b.size),
        *(min(a.least, b.least), max(a.most, b.most)),
        *(min(a.least_steps, b.least_steps), max(a.most_steps, b.most_steps), a.contents | b.contents),
    )


def names_in(chunk: Chunk) -> set[str]:
    with refusals(chunk):
        return {tally.name for tally in kernel.survey(chunk.frames, chunk.payload)[0]}
