"""The source that takes each element from one of several plans, chosen at random by weight."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from itertools import accumulate
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import is_number, wrong_type
from tfrtool.chunks.chunk import PART_SHIFT, Chunk, gather
from tfrtool.chunks.cursor import Cursor
from tfrtool.engine.flow import Flows
from tfrtool.engine.plan import Plan, Source, SourceReader
from tfrtool.engine.sources.combined import Combined, CombinedReader
from tfrtool.errors import UsageError
from tfrtool.job import Job, salt_of
from tfrtool.kernel.values import Rows
from tfrtool.wording import counted

MIN_CHOICES = 1024  # How many choices to compute at a time, at least.


class Mixed(Combined):
    """Chooses the plan for each position by a hash of the position and the seed, and ends when that plan has ended.

    Each plan's elements keep their order. A plan whose weight is 0 is never chosen.
    """

    name = "mix"
    is_random = True

    def __init__(self, plans: Sequence[Plan], weights: Sequence[Any], seed: int | None) -> None:
        super().__init__(plans)
        weights = _checked(weights, len(plans))
        self.seed, self.has_own_seed = seed, seed is not None  # A loader may set `seed` on a copy.
        self.ordinal = sum(_mixes_in(plan.source) for plan in plans)  # Keeps its choices apart from an inner mix's.
        self.used = [number for number, weight in enumerate(weights) if weight]
        self.weights = [weights[number] for number in self.used]
        # A draw below the first bound chooses the first used plan, and so on. Fractions keep the bounds exact.
        *sums, total = accumulate(Fraction(weights[number]) for number in self.used)
        self.bounds = [int(partial_sum / total * 2**64) for partial_sum in sums]
        self.label = "mix " + ", ".join(f"{w:g} of ({plan.label})" for w, plan in zip(weights, plans, strict=True))
        self.properties = self.properties._replace(endless=all(plans[n].properties.endless for n in self.used))

    def describe(self) -> list[object]:
        return ["mix", self.seed, self.used, self.bounds]

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        return _MixReader(self, job, repeated, lossy)

    def salt(self, job_seed: int, epoch: int) -> int:
        return salt_of(job_seed if self.seed is None else self.seed, "mix", self.ordinal, epoch)

    def choices(self, salt: int, start: int, count: int) -> Any:
        """For `count` positions from `start`, the index of the chosen plan among the used ones."""
        draws = kernel.scramble(Rows(np.arange(start, start + count, dtype=np.int64), 8), salt)
        return np.array(self.bounds, np.uint64).searchsorted(draws.array(np.uint64), "right")


def _checked(weights: Sequence[Any], count: int) -> list[float]:
    if len(weights) != count:
        raise UsageError(f"give one weight for each input, not {counted(len(weights), 'weight')} for {count}")
    for weight in weights:
        if isinstance(weight, str | bytes) or not is_number(weight) or not 0 <= weight < math.inf:
            raise wrong_type("a weight", "a finite number, 0 or more", weight)
    if not any(weights):
        raise UsageError("at least one weight must be more than 0")
    return [float(weight) for weight in weights]


def _mixes_in(source: Source) -> int:
    if not isinstance(source, Combined):
        return 0
    return isinstance(source, Mixed) + sum(_mixes_in(plan.source) for plan in source.plans)


class _MixReader(CombinedReader):
    def __init__(self, source: Mixed, job: Job, repeated: bool, lossy: bool) -> None:
        super().__init__(source.plans, job, repeated, lossy)
        self.source = source
        job.why_not_in_place = "a mix"  # It leaves out the rest of the longer inputs.

    def flow(self, flow_of: Flows) -> None:
        """Each choice of a plan depends on those before it, so a mix can't be divided."""

    def chunks(self, epoch: int) -> Generator[Chunk]:
        salt, position = self.source.salt(self.job.options.seed, epoch), 0
        ahead = MIN_CHOICES
        with ExitStack() as stack:
            cursors = [Cursor(stack.enter_context(closing(self.chunks_of(n, epoch)))) for n in self.source.used]
            # Reading a plan only when its element is next keeps its errors at the same place for any chunk size.
            while cursors[chosen := int(self.source.choices(salt, position, 1)[0])].fill():
                chunk = take_in_order(cursors, self.source.choices(salt, position, ahead))
                position += len(chunk)
                ahead = max(MIN_CHOICES, 2 * len(chunk))  # Choices past the end of a buffered chunk are wasted.
                yield chunk
        self._note_end(self.source.used[chosen], position)

    def _note_end(self, ended: int, total: int) -> None:
        """Say where the mix ended, if another plan with an end may have been cut short."""
        plans = self.source.plans
        if any(number != ended and not plans[number].properties.endless for number in self.source.used):
            amount = counted(total, "group" if self.source.properties.depth else "record")
            name = plans[ended].source.label.removeprefix("read ")
            self.job.note(f"mix stops after {amount}, where this input ends: {name}", (self.source, "end"))


def take_in_order(cursors: Sequence[Cursor], choices: Any) -> Chunk:
    """Take an element from the cursor that each choice names, up to the first choice whose cursor has run out."""
    places = [np.flatnonzero(choices == index) for index in range(len(cursors))]
    pairs = list(zip(cursors, places, strict=True))
    end = min((at[cursor.ready()] for cursor, at in pairs if len(at) > cursor.ready()), default=len(choices))
    parts: list[Chunk] = []
    indexes = np.empty(end, np.int64)
    for cursor, at in pairs:
        if count := int(at.searchsorted(end)):
            indexes[at[:count]] = len(parts) << PART_SHIFT | np.arange(count)
            parts.append(cursor.take(count))
    return gather(parts, indexes).replace(stalled=any(part.stalled for part in parts))
