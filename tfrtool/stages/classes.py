"""Finds the classes in labels, for a stratified split. A label is a record's key, as `KeyByFeature` encodes it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.features.ragged import offsets_of, positions_in, ranks_in
from tfrtool.kernel.values import BYTES, FLOAT, Rows, int64s, ints
from tfrtool.stages.keys import MISSING, has_value, key_text, key_values

MAX_CLASSES = 10_000
_MAX_CLASS_BYTES = 1 << 24  # For all classes together. It stops a mistake such as stratifying by an image.


def items_of(labels: Rows) -> tuple[Rows, Any]:
    """Cut the labels of one feature into their values. Return the values, and the row of each one's label.

    A label without a value gives one item, MISSING.
    """
    data, offsets = labels.array(np.uint8), np.asarray(labels.offsets) - labels.offsets[0]
    is_start = np.zeros(len(data) + 1, bool)
    kind = data[offsets[:-1]].min()
    if kind == BYTES:  # Two zero bytes end a value, and occur nowhere inside it.
        is_start[2:-1] = (data[:-2] == 0) & (data[1:-1] == 0) & (data[2:] != 0)
    else:
        width = 5 if kind == FLOAT else 9
        is_start[positions_in(offsets[:-1], np.diff(offsets) // width, width)] = True
    is_start[offsets[:-1]] = True
    is_cut = is_start.copy()
    is_cut[offsets[1:][has_value(labels)] - 1] = is_cut[-1] = True  # The byte that ends a label is in no item.
    cuts = np.flatnonzero(is_cut)
    items = kernel.gather([Rows(data, cuts)], np.flatnonzero(is_start[cuts]))
    return items, offsets.searchsorted(np.flatnonzero(is_start), "right") - 1


class Classes:
    """The classes of a data set's labels. Call `add` with all the labels, then `finish`, and then `codes`.

    Each value in a list is one example of its class. But if all labels are equally long lists of 0 and 1, as one-hot
    labels are, each position is a class. With several features, each combination is a class. So is having no label.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._values = names, Rows.of([MISSING])
        self._lengths: set[int] = set()  # Of the shortest and the longest lists.
        self._ones: Any = None  # How many labels have a 1 at each position, and then how many have none.
        self._is_one: Any = None  # For each value, whether it is 1.
        self.has_repeats = False  # Whether some label has a class more than once.
        self.totals: Any = np.zeros(1, np.int64)  # The number of examples of each class.

    @property
    def are_too_many(self) -> bool:
        return len(self.totals) > MAX_CLASSES + 1 or self._values.size > _MAX_CLASS_BYTES

    def add(self, labels: Rows) -> None:
        self._values, rows, codes = self._coded(labels)
        earlier, self.totals = self.totals, np.bincount(codes, minlength=len(self._values))
        self.totals[: len(earlier)] += earlier
        if len(lengths := np.bincount(rows)[has_value(labels)]):
            self._lengths |= {int(lengths.min()), int(lengths.max())}
        if len(rows) > len(labels) and not self.has_repeats:
            self.has_repeats = len(np.unique(rows * len(self._values) + codes)) < len(rows)
        self._is_one = self._values_that_are_one()
        self._ones = None if self._is_one is None else self._count_ones(rows, codes, earlier.sum())

    def merge(self, later: "Classes") -> None:
        """Take in all that was added to another instance. Neither may be finished."""
        sides = [(side._ones, side.totals.sum()) for side in (self, later)]
        self._values, codes = self._with_values(later._values)
        self.totals = np.pad(self.totals, (0, len(self._values) - len(self.totals)))
        self.totals[codes] += later.totals
        self._lengths, self.has_repeats = self._lengths | later._lengths, self.has_repeats or later.has_repeats
        self._ones, self._is_one = None, self._values_that_are_one()
        if self._is_one is not None:
            self._ones = sum(ones for ones, _ in sides if ones is not None)
            self._ones[-1] += sum(items for ones, items in sides if ones is None)  # Such a side has no label at all.

    def _values_that_are_one(self) -> Any:
        """Return the new value of `_is_one`, which is None unless all labels so far are like one-hot labels."""
        if len(self._names) > 1 or len(self._lengths) != 1 or 1 in self._lengths or len(self._values) > 3:
            return None
        numbers = [key_values(value) for value in self._values]
        if any(number not in ([], [0], [1]) for number in numbers):
            return None
        return np.array([number == [1] for number in numbers])

    def _count_ones(self, rows: Any, codes: Any, earlier_items: int) -> Any:
        """Return the new value of `_ones`, for labels that are like one-hot labels."""
        ones = np.bincount(self._positions(rows, codes)[1], minlength=max(self._lengths) + 1)
        if self._ones is not None:
            return ones + self._ones
        ones[-1] += earlier_items  # No earlier record had a label.
        return ones

    def finish(self) -> None:
        """Number the classes in an order that doesn't depend on the order of the records."""
        order = int64s(kernel.sort([self._values]))
        self._values, self.totals = kernel.gather([self._values], order), self.totals[order]
        if self._ones is not None:
            self._is_one, self.totals, self.has_repeats = self._is_one[order], self._ones, False

    def codes(self, labels: Rows) -> tuple[Any, Any]:
        """Return the row and the class of each example in the labels."""
        _, rows, codes = self._coded(labels)
        return (rows, codes) if self._ones is None else self._positions(rows, codes)

    def text(self, code: int) -> str:
        """Name a class for a message."""
        if self._ones is None:
            return key_text(self._values[code] + MISSING * len(self._names), self._names)
        return f"{self._names[0]}[{code}]" if code < len(self.totals) - 1 else f"{self._names[0]} with no 1"

    def _coded(self, labels: Rows) -> tuple[Rows, Any, Any]:
        """Return the known values with the labels' new ones, and for each item its row and the index of its value."""
        items, rows = items_of(labels) if len(self._names) == 1 else (labels, np.arange(len(labels)))
        values, codes = self._with_values(items)
        return values, rows, codes

    def _with_values(self, items: Rows) -> tuple[Rows, Any]:
        """Return the known values with the new ones among the items, and the index of each item's value."""
        both = kernel.gather([self._values, items], kernel.all_indexes(ints([len(self._values), len(items)])))
        codes, firsts = kernel.distinct(both)
        return kernel.gather([both], firsts), int64s(codes)[len(self._values) :]

    def _positions(self, rows: Any, codes: Any) -> tuple[Any, Any]:
        """Return the row and the position of each 1. A label with none counts at the position after the last."""
        lengths, is_one = np.bincount(rows), self._is_one[codes]
        empty = np.flatnonzero(np.bincount(rows[is_one], minlength=len(lengths)) == 0)
        positions = ranks_in(offsets_of(lengths))[is_one]
        return np.append(rows[is_one], empty), np.append(positions, np.full(len(empty), max(self._lengths)))
