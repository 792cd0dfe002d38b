"""The order of a loader's examples, as pure functions of positions. Nothing here reads a file.

An epoch is one sequence of examples, and an example's *position* is its number in that sequence. Position `p` belongs
to *stream* `p % streams`. Positions come and go as arrays of int64, and any thread may call any function.

docs/specification.md states these rules, and saved states rely on them, so they must never change.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.features.ragged import offsets_of
from tfrtool.kernel.values import Rows, int64s

STREAMS = 8  # The default number of streams.
MOVING_SHARDS = 32  # About how many shards the streams' current windows hold together.


def _draws(numbers: Any, salt: int) -> Any:
    """A random uint64 for each number, which depends only on that number and the salt."""
    return kernel.scramble(Rows(np.ascontiguousarray(numbers), 8), salt).array("<u8")


def permuted(positions: Any, count: Any, salt: int, turn: Any = 0) -> Any:
    """The numbers at these positions in a random permutation of `range(count)`, which is never held in memory.

    Each `turn`, such as a round of a repeat, has another permutation. `count` and `turn` are numbers, or arrays with an
    entry for each position.
    """
    counts = np.array(count, np.int64, ndmin=1)
    heights, keys = np.ceil(np.sqrt(counts)).astype(np.int64), _draws(np.array(turn, np.int64, ndmin=1), salt)
    return int64s(kernel.feistel(np.ascontiguousarray(positions, np.int64), counts, heights, keys))


class Windows:
    """A random order of the examples in some *blocks*, such as shards, that needs only a few blocks at a time.

    The blocks are shuffled and laid end to end, and that line is cut into one part for each stream. A part is cut
    between blocks into *windows*, and the stream gives one window after another, each in a random order. Odd streams go
    through their windows backwards, so that two streams that share a block need it at the same time.

    `sizes` has each block's number of examples. The streams' current windows have about `limit` blocks together.
    Windows are numbered along the line.

    `within` has larger blocks of the same examples, such as the shards that hold exploded records. Each block then
    stays in the window of `within` that has its first example, so that few of the larger blocks are needed at a time.
    """

    def __init__(
        self, sizes: Any, streams: int, salt: int, limit: float = MOVING_SHARDS, within: Windows | None = None
    ) -> None:
        sizes = np.asarray(sizes, np.int64)
        self.streams, self._salt = streams, salt
        self._first_examples = offsets_of(sizes)
        blocks = np.argsort(_draws(np.arange(len(sizes), dtype=np.int64), salt), kind="stable")
        blocks = blocks[sizes[blocks] > 0]
        if within is not None:
            blocks = blocks[np.argsort(within._windows_holding(self._first_examples[blocks]), kind="stable")]
        self._blocks, self._block_bounds = blocks, offsets_of(sizes[blocks])
        self.count = int(self._block_bounds[-1])
        self._part_bounds = offsets_of((self.count - np.arange(streams) + streams - 1) // streams)
        share = max(1, int(limit) // streams)
        starts = [self._window_starts(stream, share) for stream in range(streams)]
        self._window_bounds = np.concatenate([*starts, [self.count]]).astype(np.int64)
        self._first_windows = offsets_of(np.array([len(found) for found in starts], np.int64))

    def _span(self, start: int, stop: int) -> slice:
        """Which of the shuffled blocks overlap this stretch of the line."""
        bounds = self._block_bounds
        return slice(int(bounds.searchsorted(start, "right")) - 1, int(bounds.searchsorted(stop)))

    def _window_starts(self, stream: int, share: int) -> Any:
        """Cut a stream's part into as few windows of about equally many blocks as have at most `share` each."""
        start, stop = self._part_bounds[stream : stream + 2]
        if start == stop:
            return np.empty(0, np.int64)
        block_starts = self._block_bounds[self._span(start, stop)]
        windows = -(-len(block_starts) // share)
        blocks_per_window = -(-len(block_starts) // windows)
        return np.maximum(start, block_starts[::blocks_per_window])

    def _windows_holding(self, examples: Any) -> Any:
        """The window of each example, given its number in the stored order."""
        shifts = np.zeros_like(self._first_examples)
        shifts[self._blocks] = self._block_bounds[:-1] - self._first_examples[self._blocks]
        places = examples + shifts[self._first_examples.searchsorted(examples, "right") - 1]
        return self._window_bounds.searchsorted(places, "right") - 1

    def _places(self, positions: Any) -> Any:
        """Where the positions lie on the line, before the windows are shuffled."""
        steps, streams = np.divmod(np.asarray(positions, np.int64), self.streams)
        return np.where(streams & 1, self._part_bounds[streams + 1] - 1 - steps, self._part_bounds[streams] + steps)

    def windows_of(self, positions: Any) -> Any:
        """The number of the window that holds each position."""
        return self._window_bounds.searchsorted(self._places(positions), "right") - 1

    def locate(self, positions: Any) -> tuple[Any, Any]:
        """For each position, the number of its block, and the number of its example within that block."""
        places = self._places(positions)
        windows = self._window_bounds.searchsorted(places, "right") - 1
        starts = self._window_bounds[windows]
        places = starts + permuted(places - starts, self._window_bounds[windows + 1] - starts, self._salt, windows)
        shuffled = self._block_bounds.searchsorted(places, "right") - 1
        return self._blocks[shuffled], places - self._block_bounds[shuffled]

    def __call__(self, positions: Any) -> Any:
        """For each position, the number of its example in the stored order."""
        blocks, offsets = self.locate(positions)
        return self._first_examples[blocks] + offsets

    def blocks_in(self, window: int) -> Any:
        """The numbers of the blocks that a window takes examples from."""
        return self._blocks[self._span(*self._window_bounds[window : window + 2])]

    def stream_of(self, window: int) -> int:
        return int(self._first_windows.searchsorted(window, "right")) - 1

    def windows_in(self, stream: int) -> range:
        """A stream's windows, in the order in which it gives them."""
        windows = range(*self._first_windows[stream : stream + 2])
        return windows[::-1] if stream % 2 else windows

    def following(self, window: int) -> int | None:
        """The window that the same stream gives next, or None after its last."""
        windows = self.windows_in(self.stream_of(window))
        return window + windows.step if window != windows[-1] else None


class Schedule:
    """Says which input of a mix each position comes from, so that any stretch of a stream follows the weights closely.

    The weights must be positive. A stream of the mix takes the examples of one whole stream of each input, in order,
    though not always of the stream with its own number. The schedule is not random, so a mix has the same length in
    every epoch. Its inputs are divided into two halves, and each half is divided again in the same way.
    """

    def __init__(self, weights: Sequence[float], streams: int) -> None:
        self.streams, self._middle = streams, len(weights) // 2
        if self._middle:
            halves = weights[: self._middle], weights[self._middle :]
            self._halves = [Schedule(half, streams) for half in halves]
            first, second = map(sum, halves)
            self._lighter, self._share = int(second < first), min(first, second) / (first + second)

    def _from_lighter(self, steps: Any, streams: Any) -> Any:
        """How many examples a stream takes from the lighter half in its first `steps`. The streams take turns at it."""
        return np.floor(steps * self._share + (self.streams - streams - 0.5) / self.streams).astype(np.int64)

    def locate(self, positions: Any) -> tuple[Any, Any]:
        """For each position, the number of its input, and its position in that input."""
        positions = np.asarray(positions, np.int64)
        inputs, inner = np.zeros_like(positions), positions.copy()
        if not self._middle or not len(positions):
            return inputs, inner
        steps, streams = np.divmod(positions, self.streams)
        taken = self._from_lighter(steps, streams)
        is_lighter = self._from_lighter(steps + 1, streams) > taken
        # The last stream is the first to need the heavier half, so it gets that half's first stream.
        in_heavier = (steps - taken) * self.streams + (self.streams - 1 - streams)
        in_half = np.where(is_lighter, taken * self.streams + streams, in_heavier)
        for number, half in enumerate(self._halves):
            chosen = np.flatnonzero(is_lighter == (number == self._lighter))
            found, inner[chosen] = half.locate(in_half[chosen])
            inputs[chosen] = found + number * self._middle
        return inputs, inner

    def count(self, sizes: Sequence[int | None]) -> int | None:
        """The first position whose input has ended, given the inputs' sizes. None stands for no end."""
        if not self._middle:
            return sizes[0]
        ends = [self._halves[0].count(sizes[: self._middle]), self._halves[1].count(sizes[self._middle :])]
        missing = (
            self._position_of(number, inner)
            for number, end in enumerate(ends)
            if end is not None
            for inner in range(end, end + self.streams)
        )
        return min(missing, default=None)

    def _position_of(self, half: int, inner: int) -> int:
        """The position of the mix that takes the position `inner` of one half."""
        before, stream = divmod(inner, self.streams)
        if half != self._lighter:
            stream = self.streams - 1 - stream

        def taken(steps: int) -> int:
            lighter = int(self._from_lighter(steps, stream))
            return lighter if half == self._lighter else steps - lighter

        return (bisect_left(range(1 << 52), before + 1, key=taken) - 1) * self.streams + stream
