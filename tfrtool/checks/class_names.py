"""The check that class numbers and class names agree in all records, which two joined data sets often break.

One name may have two numbers if there is a `class/synset` too, as in ImageNet. With `--images` or `--parse`, the check
of this name also fails if the inputs' types list different classes for one feature.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

import numpy as np

from tfrtool import kernel
from tfrtool.checks.check import Check, Findings
from tfrtool.checks.parsed import Parsed
from tfrtool.checks.report import Report, Result, skipping_advice
from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import Location
from tfrtool.kernel.values import BYTES, INT64, Column, Rows, int64s
from tfrtool.wording import abbreviated

_LABEL, _TEXT, _SYNSET = "class/label", "class/text", "class/synset"

Pairs = dict[tuple[int, bytes], Location]  # Each class number with a name, and the first record that has the two.


def _pairs(chunk: Chunk, labels: Column, texts: Column) -> Pairs:
    """The different pairs in the records that have as many labels as names, in the order in which they first occur."""
    rows, in_labels, in_texts = np.intersect1d(labels.row_array, texts.row_array, return_indices=True)
    label_bounds, text_bounds = labels.record_offsets, texts.record_offsets
    counts = np.diff(label_bounds)[in_labels]
    counts = np.where(counts == np.diff(text_bounds)[in_texts], counts, 0)
    first_of_record = np.repeat(np.cumsum(counts) - counts, counts)
    place_in_record = np.arange(counts.sum()) - first_of_record
    numbers = labels.value_array[np.repeat(label_bounds[in_labels], counts) + place_in_record]
    text_at = np.repeat(text_bounds[in_texts], counts) + place_in_record
    names, owners = Rows(texts.values, texts.ends), np.repeat(rows, counts)
    name_codes = int64s(kernel.distinct(names)[0])[text_at]
    _, firsts = np.unique(np.column_stack([numbers, name_codes]), axis=0, return_index=True)
    return {
        (int(numbers[at]), name): chunk.location(int(owners[at]))
        for at in np.sort(firsts)
        if (name := names[int(text_at[at])])
    }


def _shown(name: bytes) -> str:
    return repr(abbreviated(name.decode(errors="replace"), 60))


def _clashes(pairs: Pairs, names_may_repeat: bool) -> Iterator[str]:
    """Describe each pair whose number had another name before, or whose name had another number."""
    first_name: dict[int, bytes] = {}
    first_number: dict[bytes, int] = {}
    for (number, name), place in pairs.items():
        old_name, old_number = first_name.setdefault(number, name), first_number.setdefault(name, number)
        if old_name != name:
            yield f"label {number} is {_shown(old_name)} in {pairs[number, old_name]}, and {_shown(name)} in {place}"
        elif old_number != number and not names_may_repeat:
            yield f"{_shown(name)} is label {old_number} in {pairs[old_number, name]}, and label {number} in {place}"


class ClassNames(Check):
    """Compares each feature that ends in `class/label` with the `class/text` beside it."""

    name, blames_records = "class-names", False

    def start(self) -> None:
        self.pairs: dict[str, Pairs] = {}  # By the prefix of the two features, such as `image/object/`.

    def examine(self, records: Parsed) -> Findings:
        wanted = {stats.name for stats in records.feature_stats if stats.name.endswith((_LABEL, _TEXT))}
        columns = {(column.name, column.kind): column for column in records.columns(wanted)}
        found = {}
        for prefix in (name.removesuffix(_LABEL) for name in sorted(wanted) if name.endswith(_LABEL)):
            labels, texts = columns.get((prefix + _LABEL, INT64)), columns.get((prefix + _TEXT, BYTES))
            if labels and texts:
                found[prefix] = _pairs(records.chunk, labels, texts)
        return Findings(summary=found)

    def add(self, summary: dict[str, Pairs]) -> None:
        for prefix, pairs in summary.items():
            known = self.pairs.setdefault(prefix, {})
            for pair, place in pairs.items():
                known.setdefault(pair, place)

    def absorb(self, later: Self) -> None:
        self.add(later.pairs)

    def results(self, report: Report) -> Iterator[Result]:
        for prefix, pairs in sorted(self.pairs.items()):
            # ImageNet has two classes named "crane", and tells them apart by their synsets.
            clashes = list(_clashes(pairs, names_may_repeat=prefix + _SYNSET in report.kinds.names))
            details = clashes[0] + skipping_advice("class-names") if clashes else ""
            yield Result.of_count("class-names", prefix + _LABEL, len(clashes), details)
