"""The parts that make one stream of other parts' streams: mix, concat and repeat."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import accumulate, count
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.plan import Plan
from tfrtool.engine.sources.combined import ID_OFFSET
from tfrtool.engine.sources.mixed import MIN_CHOICES, Mixed, take_in_order
from tfrtool.errors import UsageError
from tfrtool.job import salt_of
from tfrtool.kernel.values import Rows
from tfrtool.loader.streams.reading import START, Items, Part, Place, Progress, Reader, Run, Settings, State
from tfrtool.types.feature_type import Types

# A stream is taken to be empty once it has read this many records with no result, and twice its share of the data.
PATIENCE = 20_000


def has_waited_enough(records: int, part: Part, run: Run) -> bool:
    """Whether a stream that has got nothing out of this many of the part's records should give up."""
    return records >= PATIENCE and records * run.settings.streams >= 2 * part.size()


def no_records_error(run: Run) -> UsageError:
    run.conclude()
    return UsageError(
        "the dataset gives no records, so the loader can't fill a batch; its steps drop all that they get"
    )


def _with_ids(items: Items, number: int) -> Items:
    """The items with IDs that other copies of the records don't have."""
    with closing(items):
        for item in items:
            yield item.with_derived_ids(number) if isinstance(item, Chunk) else item


def _with_numbered_marks(items: Items, number: int) -> Items:
    """The items with each mark in a pair, after `number`."""

    def state_after(progress: Progress, count: int) -> State:
        mark, skip = progress.state_after(count)
        return [[number, mark], skip]

    with closing(items):
        for item in items:
            yield Progress(partial(state_after, item)) if isinstance(item, Progress) else item


class Numbered(Part):
    """An input of a mix or concat. Its records get the IDs that they have in the plain dataset."""

    def __init__(self, part: Part, number: int) -> None:
        self.inputs, self.number, self.is_endless = [part], number, part.is_endless

    def items(self, place: Place, mark: Any) -> Items:
        return _with_ids(self.inputs[0].items(place, mark), ID_OFFSET + self.number)


class Concat(Part):
    """The inputs' streams, one after another. A mark is the number of an input, and a mark of that input."""

    def __init__(self, plan: Plan, inputs: Sequence[Part]) -> None:
        self.plan, self.is_endless = plan, plan.source.properties.endless
        self.inputs = [Numbered(part, number) for number, part in enumerate(inputs)]

    def items(self, place: Place, mark: Any) -> Items:
        first, inner = mark or (0, None)
        for number in range(first, len(self.inputs)):
            items = self.inputs[number].items(place, inner if number == first else None)
            yield from _with_numbered_marks(items, number)

    def types(self, misfits: dict[Part, Any]) -> Types:
        if self.plan.options.schema is not None:
            return self.plan.source_types()
        return self.plan.source.types_from([part.types(misfits) for part in self.inputs], self.plan.options)


def _draws(place: Place, salt: int, start: int, count: int) -> Any:
    """Random 64-bit numbers for some of a stream's records. A single stream gets those of the plain mix."""
    positions = np.arange(start, start + count, dtype=np.int64) * place.run.settings.streams + place.stream
    return kernel.scramble(Rows(positions, 8), salt).array(np.uint64)


class _Interleaved(Concat):
    """Takes each record from an input that is chosen at random.

    A mark is the number of records before it, and a pair for each input that is still in use: its number and its state.
    """

    ends_with_an_input: bool

    def _used(self) -> Sequence[int]:
        raise NotImplementedError

    def _chooser(self, place: Place, used: Sequence[int]) -> tuple[int, Any]:
        """The salt of the 64-bit draws, and the bounds between the draws that choose each of the used inputs."""
        raise NotImplementedError

    def items(self, place: Place, mark: Any) -> Items:
        given, states = mark or (0, [(number, START) for number in self._used()])
        with ExitStack() as stack:
            readers = {n: stack.enter_context(closing(Reader(self.inputs[n], place, state))) for n, state in states}
            salt, bounds = self._chooser(place, list(readers))
            while True:
                choices = bounds.searchsorted(_draws(place, salt, given, MIN_CHOICES), "right")
                chosen = list(readers)[choices[0]]
                if readers[chosen].fill():
                    yield _progress_through(readers, given, choices)
                    chunk = take_in_order(list(readers.values()), choices)
                    given += len(chunk)
                    yield chunk
                elif self.ends_with_an_input or len(readers) == 1:
                    return
                else:
                    del readers[chosen]
                    salt, bounds = self._chooser(place, list(readers))


def _progress_through(readers: Mapping[int, Reader], given: int, choices: Any) -> Progress:
    inputs = [(number, reader.states_ahead()) for number, reader in readers.items()]

    def state_after(count: int) -> State:
        taken = np.bincount(choices[:count], minlength=len(inputs)).tolist()
        return [[given + count, [[number, after(n)] for (number, after), n in zip(inputs, taken, strict=True)]], 0]

    return Progress(state_after)


class Mix(_Interleaved):
    """Chooses by the mix's weights, and ends when the chosen input has ended."""

    ends_with_an_input = True

    def _used(self) -> Sequence[int]:
        assert isinstance(self.plan.source, Mixed)
        return self.plan.source.used

    def _chooser(self, place: Place, used: Sequence[int]) -> tuple[int, Any]:
        source, options = place.varied(self.plan).source, self.plan.options
        assert isinstance(source, Mixed)
        salt = salt_of(options.seed if source.seed is None else source.seed, "mix", source.ordinal, options.epoch)
        return salt, np.array(source.bounds, np.uint64)

    def expected_records(self, settings: Settings) -> float:
        assert isinstance(self.plan.source, Mixed)
        shares = np.diff([0.0, *(bound / 2**64 for bound in self.plan.source.bounds), 1.0])
        inputs = zip((self.inputs[number] for number in self._used()), shares, strict=True)
        return float(min(part.expected_records(settings) / share for part, share in inputs if not part.is_endless))


class ShuffledConcat(_Interleaved):
    """Chooses by the inputs' expected sizes, among those that have not ended, so that every record comes once."""

    ends_with_an_input = False

    def _used(self) -> Sequence[int]:
        return range(len(self.inputs))

    def _chooser(self, place: Place, used: Sequence[int]) -> tuple[int, Any]:
        sizes = (self.inputs[number].expected_records(place.run.settings) for number in used)
        *sums, total = accumulate(max(1, round(size)) for size in sizes)
        return place.salt("concat"), np.array([(one << 64) // total for one in sums], np.uint64)


class Repeated(Part):
    """Several passes over a part, or endless ones. A mark is the number of a pass, and a mark of the part.

    In each pass a stream reads the next stream of the part, so none stays empty if there are few records. `ordinal`
    tells this repeat from the others of a plan. With `reshuffles`, each pass has other random choices.
    """

    def __init__(self, part: Part, passes: int | None, ordinal: int, reshuffles: bool) -> None:
        self.inputs, self.passes, self.ordinal, self.reshuffles = [part], passes, ordinal, reshuffles
        self.is_endless = passes != 0 and (passes is None or part.is_endless)

    def items(self, place: Place, mark: Any) -> Items:
        first, inner = mark or (0, None)
        empty_passes = 0
        for number in count(first) if self.passes is None else range(first, self.passes):
            items = self.inputs[0].items(self._place_of(place, number), inner if number == first else None)
            if number:
                items = _with_ids(items, self.ordinal << 48 | number)
            empty_passes += 1
            with closing(_with_numbered_marks(items, number)) as numbered:
                for item in numbered:
                    if isinstance(item, Chunk):
                        empty_passes = 0
                    yield item
            if self.passes is None and self._is_empty(empty_passes, place.run):
                raise no_records_error(place.run)

    def expected_records(self, settings: Settings) -> float:
        return self.passes * super().expected_records(settings) if self.passes else 0

    def _place_of(self, place: Place, number: int) -> Place:
        stream = (place.stream + number) % place.run.settings.streams
        if number and self.reshuffles:
            return place._replace(stream=stream, pass_number=salt_of(place.pass_number, self.ordinal, number) >> 1)
        return place._replace(stream=stream)

    def _is_empty(self, empty_passes: int, run: Run) -> bool:
        """Whether so many passes in a row have given a stream nothing that no later one can be expected to."""
        rounds = empty_passes // run.settings.streams  # In each, the stream has read as much as all the data.
        return rounds >= 64 or (rounds >= 2 and rounds * self.size() >= PATIENCE)
