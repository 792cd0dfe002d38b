"""Moves keys between the parts of a split until each class is divided in the wanted shares. It does no I/O.

This is a local search that lowers a cost. It first moves one key at a time. For each class that is still too far off,
it then tries every way to place a few keys at once. Costs are integers, so that all machines make the same choices.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.features.ragged import offsets_of, positions_in
from tfrtool.kernel.values import Rows

TOLERANCE = 0.02 + 1e-9  # How far a part's share of a class may be from the part's fraction.
_CLOSE_ENOUGH = 0.0005  # No key is moved for the sake of a class that is this near.
_SWEEPS = 6  # How often each class gets a turn to move single keys.
_CANDIDATES = 256  # How many keys are compared for one move.
_FEW_KEYS = 10  # So many keys are tried in every way, if there are up to three parts.
_AT_ONCE = 8  # How many of a larger number of keys are placed together, in up to three parts.
_TURNS, _WORK = 5000, 2 * 10**8  # That is done until either is reached: so many times, or so many costs computed.
_MISS_COST, _MOST_MISS_COST, _EMPTY_COST, _COST_UNIT = 0.05, 100, 10**6, 2**36


class Keys(NamedTuple):
    """Some keys of a split, with an entry for each class that each key has. The entries of a key lie together.

    The label's classes are followed by helper classes that count records. The last of those counts every record.
    """

    draws: Any  # For each key, the random uint64 that stands for it.
    lengths: Any  # For each key, its number of entries.
    classes: Any  # For each entry, its class.
    counts: Any  # For each entry, how many examples of the class the key has.

    def take(self, picks: Any) -> Keys:
        entries = positions_in(offsets_of(self.lengths)[picks], self.lengths[picks])
        return Keys(self.draws[picks], self.lengths[picks], self.classes[entries], self.counts[entries])


def errors_of(counts: Any, fractions: Any) -> Any:
    """Given a row of counts for each class, return how far each part's share is above its fraction."""
    totals = counts.sum(axis=1, keepdims=True)
    return np.where(totals > 0, counts / np.maximum(totals, 1) - fractions, 0)


def may_fit(totals: Any, smallest: Any, largest: Any, fractions: Any) -> Any:
    """Return a mask without the classes that plainly can't get their shares, given their counts in single keys."""
    least = np.ceil(np.outer(totals, fractions - TOLERANCE)).clip(0)
    most = np.floor(np.outer(totals, fractions + TOLERANCE))
    has_room = ((least == 0) | (np.maximum(least, smallest[:, None]) <= most)).all(axis=1) & (largest <= most.max(1))
    return has_room & (least.sum(axis=1) <= totals) & (totals <= most.sum(axis=1))


@cache
def _placements(keys: int, parts: int) -> Any:
    """List every way to place the keys in the parts: a row for each part, of bit masks of the keys that it gets."""
    masks = np.zeros((parts, 1), np.int64)
    for key in range(keys):
        masks = (masks[:, :, None] + (np.eye(parts, dtype=np.int64) << key)[:, None, :]).reshape(parts, -1)
    return masks


class Search:
    """Changes `parts`, the part of each of `keys`, and `counts`, each class's examples in each part, in place.

    `counts` may include other keys, which stay where they are. Most important is that no part is empty. Next come the
    classes that are `hopeful`, then the helper classes from `first_helper` on, and last the other classes. Otherwise
    many tiny classes would all go to the largest part.
    """

    def __init__(self, keys: Keys, parts: Any, counts: Any, fractions: Any, hopeful: Any, first_helper: int) -> None:
        self._keys, self._parts, self._counts, self._fractions = keys, parts, counts, fractions
        self._totals, self._records = np.maximum(counts.sum(axis=1), 1), len(counts) - 1
        self._hopeful = hopeful & (np.arange(len(counts)) < first_helper)
        self._weights = np.where(hopeful, 1, 0.3 * self._totals / self._totals[:first_helper].sum())
        self._weights[first_helper:] /= 2
        self._tolerances = np.full(len(counts), TOLERANCE)
        self._weights[-1], self._tolerances[-1] = 1, TOLERANCE / 2
        self._miss_costs = np.zeros(len(counts))
        self._starts, self._calls, self._work = offsets_of(keys.lengths), 0, 0
        by_class = np.argsort(keys.classes, kind="stable")
        owners = np.repeat(np.arange(len(parts)), keys.lengths)[by_class]
        self._keys_with = np.split(owners, np.bincount(keys.classes, minlength=len(counts)).cumsum()[:-1])

    def run(self) -> None:
        self._sweep()
        if len(self._parts) <= _FEW_KEYS and len(self._fractions) <= 3:
            self._miss_costs[self._hopeful] = _MOST_MISS_COST
            self._rearrange(np.arange(len(self._parts)), np.arange(len(self._fractions)))
        else:
            self._insist()
            self._miss_costs[self._hopeful] = _MOST_MISS_COST
            self._improve(self._records)  # The parts' sizes may have given way too.

    def _missed(self) -> Any:
        """Return the hopeful classes that are too far from their shares."""
        self._work += self._counts.size
        return np.flatnonzero(self._hopeful & (abs(errors_of(self._counts, self._fractions)).max(axis=1) > TOLERANCE))

    def _insist(self) -> None:
        """Rearrange some keys of each missed class in turn, and end at the state that had the fewest such classes.

        Missing a class costs more after each of its turns, so that in the end other classes give way to it.
        """
        missed, self._work = self._missed(), 0
        best, fewest = self._parts.copy(), len(missed)
        self._miss_costs[self._hopeful] = _MISS_COST
        for turn in range(min(_TURNS, 40 * len(self._parts))):
            if not len(missed) or self._work > _WORK:
                break
            code = missed[turn % len(missed)]
            errors = self._counts[code] / self._totals[code] - self._fractions
            parts = np.unique([errors.argmax(), errors.argmin(), *self._some(np.arange(len(errors)), 1)])
            self._rearrange(self._neighbours(code, parts), parts)
            self._miss_costs[code] += _MISS_COST
            if len(missed := self._missed()) < fewest:
                best, fewest = self._parts.copy(), len(missed)
        for key in np.flatnonzero(best != self._parts).tolist():
            self._move(key, best[key])

    def _costs(self, classes: Any, counts: Any, parts: Any) -> Any:
        """The cost of these classes having these counts in these parts. The arguments are broadcast."""
        error = abs(counts / self._totals[classes] - self._fractions[parts])
        excess = np.maximum(error - self._tolerances[classes], 0)
        cost = self._weights[classes] * (error * error + excess) + self._miss_costs[classes] * (excess > 0)
        cost += _EMPTY_COST * ((classes == self._records) & (counts == 0))
        self._work += cost.size
        return (cost * _COST_UNIT).astype(np.int64)

    def _draws(self, count: int) -> Any:
        """Return pseudo-random numbers, new on each call. They need no seed, since it has ordered the keys."""
        self._calls += 1
        return kernel.scramble(Rows(np.arange(count), 8), self._calls).array(np.uint64)

    def _some(self, choices: Any, count: int) -> Any:
        """Pick up to `count` of the choices at random."""
        return choices if len(choices) <= count else choices[np.unique(self._draws(count) % np.uint64(len(choices)))]

    def _entries(self, picks: Any) -> tuple[Any, Any, Any]:
        """Return the lengths of these keys, and the classes and counts of their entries."""
        lengths = self._keys.lengths[picks]
        entries = positions_in(self._starts[picks], lengths)
        return lengths, self._keys.classes[entries], self._keys.counts[entries]

    def _move(self, key: int, part: int) -> None:
        entries = slice(self._starts[key], self._starts[key + 1])
        classes, counts = self._keys.classes[entries], self._keys.counts[entries]
        self._counts[classes, self._parts[key]] -= counts
        self._counts[classes, part] += counts
        self._parts[key] = part

    def _sweep(self) -> None:
        """For each class in turn, from the rarest, make the best single move until none helps."""
        for _ in range(_SWEEPS):
            before = self._parts.copy()
            for code in np.argsort(self._totals, kind="stable"):
                self._improve(code)
            if (before == self._parts).all():
                return

    def _improve(self, code: int) -> None:
        while self._is_off(code):
            if not self._move_best(self._some(self._keys_with[code], _CANDIDATES)):
                return

    def _is_off(self, code: int) -> bool:
        errors = abs(self._counts[code] / self._totals[code] - self._fractions)
        return len(self._keys_with[code]) > 0 and (errors.max() > _CLOSE_ENOUGH or not self._counts[code].all())

    def _gains(self, picks: Any) -> Any:
        """Return how much the cost would fall if each of these keys alone moved to each part."""
        lengths, classes, counts = self._entries(picks)
        homes, parts, now = self._parts[picks].repeat(lengths), np.arange(len(self._fractions)), self._counts[classes]
        at_home = self._counts[classes, homes]
        leaving = self._costs(classes, at_home, homes) - self._costs(classes, at_home - counts, homes)
        arriving = self._costs(classes[:, None], now, parts) - self._costs(
            classes[:, None], now + counts[:, None], parts
        )
        gains = np.add.reduceat(leaving[:, None] + arriving, offsets_of(lengths)[:-1])
        gains[np.arange(len(picks)), self._parts[picks]] = -(2**62)
        return gains

    def _move_best(self, picks: Any) -> bool:
        """Move the one of these keys that lowers the cost most. Return False if none lowers it."""
        gains = self._gains(picks)
        row, part = divmod(int(gains.argmax()), gains.shape[1])
        if gains[row, part] <= 0:
            return False
        self._move(picks[row], part)
        return True

    def _neighbours(self, code: int, parts: Any) -> Any:
        """Pick some keys of the class from each of these parts."""
        keys = self._some(self._keys_with[code], 4 * _CANDIDATES)
        keys = keys[self._draws(len(keys)).argsort()]
        picks = np.concatenate([keys[self._parts[keys] == part][: _AT_ONCE // 2] for part in parts])
        return picks[self._draws(len(picks)).argsort()][:_AT_ONCE]

    def _rearrange(self, picks: Any, parts: Any) -> None:
        """Place these keys, which are all in these parts, in the best of all possible ways."""
        lengths, entry_classes, entry_counts = self._entries(picks)
        classes, columns = np.unique(entry_classes, return_inverse=True)
        matrix = np.zeros((len(picks), len(classes)), np.int64)
        matrix[np.arange(len(picks)).repeat(lengths), columns] = entry_counts
        sums = np.zeros((1, len(classes)), np.int64)  # A row for each subset of the keys, by its bit mask.
        for row in matrix:
            sums = np.concatenate([sums, sums + row])
        placements = _placements(len(picks), len(parts))
        costs = np.zeros(placements.shape[1], np.int64)
        for part, masks in zip(parts, placements, strict=True):
            others = self._counts[classes, part] - matrix[self._parts[picks] == part].sum(axis=0)
            costs += self._costs(classes, others + sums, part).sum(axis=1)[masks]
        best = placements[:, costs.argmin()]
        for bit, key in enumerate(picks):
            self._move(key, parts[(best >> bit & 1).argmax()])
