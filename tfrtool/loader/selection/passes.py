"""The counting passes, which run a stage on a whole sequence to see which of its examples come out.

A pass runs the real stage in the engine, so the loader can't disagree with the plain dataset. On the way in, each
example's index takes the place of the byte offset in its origin, which every stage passes on.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tfrtool import __version__
from tfrtool.chunks.chunk import NO_OFFSET, Chunk
from tfrtool.engine.limits import Take
from tfrtool.engine.plan import Plan, Source, SourceReader
from tfrtool.engine.runner import results
from tfrtool.engine.stage import Stage
from tfrtool.job import Job, Options
from tfrtool.kernel.values import Payload, Rows
from tfrtool.loader.selection.editing import Step
from tfrtool.loader.selection.examples import Examples, digest, in_steps, in_stored_order
from tfrtool.loader.selection.seeds import is_random
from tfrtool.storage.cache import Cache, CacheTooSmall


def _reads_no_record(stage: Stage) -> bool:
    """Whether the stage picks elements by their random IDs alone."""
    return is_random(stage) and stage.only_picks and stage.reads == frozenset()


class _Numbered(Source, SourceReader):
    """Gives a sequence's examples with their indices. If they are `blank`, each is one byte, and no file is read."""

    is_cheap_to_replay = True

    def __init__(self, examples: Examples, blank: bool, names: set[str], fetches_ahead: bool) -> None:
        self._examples, self._blank, self._names, self._fetches_ahead = examples, blank, names, fetches_ahead

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        job.paths.extend(self._examples.backing.paths)
        return self

    def names(self) -> set[str]:
        return self._names

    def chunks(self, epoch: int) -> Generator[Chunk]:
        start, examples = 0, self._examples
        for chunk in blank_chunks(examples) if self._blank else examples.chunks({} if self._fetches_ahead else None):
            origins = chunk.element_origins().array(np.int64).reshape(-1, 3).copy()
            origins[:, 2] = NO_OFFSET + np.arange(start, start + len(chunk))
            start += len(chunk)
            yield chunk.replace(origins=Rows(origins, 24))


def blank_chunks(examples: Examples, start: int = 0) -> Generator[Chunk]:
    """Chunks that stand for a sequence's examples. They have the examples' IDs, and their indices plus `start`."""
    for indices in in_steps(len(examples)):
        origins = np.column_stack([*examples.ids(indices), NO_OFFSET + start + indices])
        yield Chunk(Rows(bytes(len(indices)), 1), Rows(origins, 24), examples.backing.paths, Payload.RAW)


def indices_in(chunk: Chunk) -> Any:
    return chunk.element_origins().array(np.int64)[2::3] - NO_OFFSET


def joined(arrays: Iterable[Any]) -> Any:
    return np.concatenate([np.empty(0, np.int64), *arrays])


class Passes:
    """Runs counting passes. A result is remembered while it is in use, and shared through the cache if files were read.

    In each method, `names` has features that are known to be in the data, though these examples may lack them.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._found: WeakValueDictionary[str, Any] = WeakValueDictionary()

    def kept(self, examples: Examples, step: Step, options: Options, names: set[str], most: int | None = None) -> Any:
        """The indices of the examples that come out of a stage that gives at most one for each, in their new order.

        The pass ends once it has found the `most` that are needed.
        """

        def run() -> Any:
            if most is not None or not step.stage.is_by_record:
                return joined(map(indices_in, self._outputs(examples, step, options, names, most)))
            ordered, order = _for_reading(examples, step)
            found = joined(map(indices_in, self._outputs(ordered, step, options, names)))
            return found if order is None else np.sort(order[found])

        return self._once(f"kept {most}", examples, step, run)

    def totals(self, examples: Examples, step: Step, options: Options, names: set[str]) -> Any:
        """Two rows: how many rows the stage gives for each example, and their bytes."""

        def run() -> Any:
            ordered, order = _for_reading(examples, step)
            totals = np.zeros((2, len(examples)), np.int64)
            for chunk in self._outputs(ordered, step, options, names):
                indices = indices_in(chunk) if order is None else order[indices_in(chunk)]
                np.add.at(totals[0], indices, 1)
                np.add.at(totals[1], indices, np.diff(chunk.frames.offsets))
            return totals

        totals = self._once("totals", examples, step, run)
        return totals.reshape(2, len(examples))

    def _outputs(
        self, examples: Examples, step: Step, options: Options, names: set[str], most: int | None = None
    ) -> Iterator[Chunk]:
        # With too little room, going on lets the loader name the size that the whole epoch needs.
        fetches_ahead = examples.backing.is_cached and examples.room() <= self._cache.limit()
        source = _Numbered(examples, _reads_no_record(step.stage), names, fetches_ahead)
        return results(Plan(source, (step.stage, Take(-1 if most is None else most)), options))

    def _once(self, purpose: str, examples: Examples, step: Step, run: Callable[[], Any]) -> Any:
        stage, parts = step.stage, [purpose, __version__, examples.key, step.key]
        if is_random(stage):
            parts += [digest(stage.settings.salt, examples.ids(indices)[0]) for indices in in_steps(len(examples))]
        key = digest(*parts)
        if (found := self._found.get(key)) is None:
            if _reads_no_record(stage) or stage.runs_python or examples.backing.is_private:
                found = run()
            else:
                result = functools.cache(run)
                try:
                    lease = self._cache.file([key], lambda file: file.write(result().tobytes()))
                    found = np.fromfile(lease.path, np.int64)
                except CacheTooSmall:  # Going on lets the loader name the size that the whole epoch needs.
                    found = result().ravel()
            self._found[key] = found
        return found


def _for_reading(examples: Examples, step: Step) -> tuple[Examples, Any]:
    """As `in_stored_order`, where that order saves fetching a shard or exploding a record again."""
    is_costly = examples.backing.is_cached or examples.backing.held_bytes
    return in_stored_order(examples) if is_costly and not _reads_no_record(step.stage) else (examples, None)
