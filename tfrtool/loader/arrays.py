"""`Batcher`, which turns the records that a loader has fetched into a batch of arrays."""

from __future__ import annotations

import pickle
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from tfrtool.api.dataset import Dataset
from tfrtool.arguments import wrong_type
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.plan import Plan
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import UsageError
from tfrtool.job import salt_of
from tfrtool.kernel.values import Payload, Rows
from tfrtool.loader import first_records
from tfrtool.loader.transforming import Example, Transform, transformed
from tfrtool.run.consuming import checked, window_levels
from tfrtool.stages.spec_names import CheckSpecNames
from tfrtool.storage.cache import hash_of
from tfrtool.types.arrays import Parser, Ragged, WrongGuess
from tfrtool.types.feature import Feature
from tfrtool.types.feature_type import Types
from tfrtool.types.schema_stats import names_in
from tfrtool.types.spec import Spec, defaults_in, readings_of, with_defaults


class Batcher:
    """Decodes, crops and transforms a chunk's elements on the calling thread, and gives them as rows of a batch.

    `plan` is the user's dataset. Without a spec, its first records are read at once, to learn the features' shapes.
    Random choices depend only on the seed, the epoch and each element's ID. A batcher can be shared by threads, and
    pickled. A record that doesn't fit, or on which the transform fails, raises a DataError that names it.
    """

    def __init__(self, plan: Plan, spec: Spec | None, transform: Transform | None = None, seed: int = 0) -> None:
        if transform is not None and not callable(transform):
            raise wrong_type("the transform", "a function of an example and a random generator", transform)
        self._data, self._transform, self._seed = Dataset(plan), transform, seed
        self._types: Types = {}
        self._guessed: dict[str, Feature] = {}
        self._single: frozenset[str] = frozenset()  # Names that are read as lists, though most records have one value.
        self._warned_of: set[str] = set()
        if spec is None:
            self._types, self._guessed = _types_and_guesses(plan.searching_once())
            self._parser = self._parser_without_spec()
        else:
            self._parser = Parser(readings_of(spec), window_levels=window_levels(plan))
        # The stored features that a batch needs. None means all of them.
        self.reads = None if spec is None else self._parser.stored_names
        self._name_check = None if spec is None else CheckSpecNames(self._parser.features, self._parser.types)

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle  # Unlike pickle, it can store a lambda.

        try:
            return vars(self) | {"_transform": cloudpickle.dumps(self._transform)}
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"the transform can't be pickled, because of an object that it uses: {error}") from None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _transform=pickle.loads(state["_transform"]))

    def _parser_without_spec(self) -> Parser:
        typed = with_defaults(self._types, defaults_in(self._data.plan.options.schema))
        return Parser(None, typed, guessed=self._guessed)

    def with_types(self, types: Types | None) -> Batcher:
        """For a batcher without a spec: one for records that have these types, as a map's results may."""
        if types is None or types == self._types:
            return self
        return self._changed(_types=types)

    def _changed(self, **attributes: Any) -> Batcher:
        batcher = object.__new__(Batcher)  # `copy` would pickle the transform.
        vars(batcher).update(vars(self), **attributes)
        batcher._parser = batcher._parser_without_spec()
        return batcher

    @cached_property
    def key(self) -> str | None:
        """A hash of all that decides a record's arrays. None unless those have fixed shapes and are never random."""
        parser = self._parser
        if not parser.is_fixed or not parser.types or self._transform or self._data.plan.options.skip_errors:
            return None
        features = [(f.kind, np.array(f.default, object).tolist()) for f in parser.features.values()]
        return hash_of([parser.types, list(parser.features), features])

    @property
    def has_checked_names(self) -> bool:
        """Whether the spec's names need no more comparing with those of the records."""
        return self._name_check is None or not self._name_check.may_lack

    def arrays_of(self, chunk: Chunk) -> Example:
        """For a batcher that has a `key`, the arrays of any stored records. Names are not checked."""
        return self._parser(chunk.grouped(np.array([0, len(chunk)])))[0]

    def empty(self) -> Example:
        """For a batcher that has a `key`, the arrays of no records."""
        return self.arrays_of(Chunk(Rows.of([]), Rows(b"", 24), [], Payload.LIKELY_EXAMPLE))

    def warn(self, message: str) -> None:
        self._data.plan.options.reporter.warn(message)

    def checked(self, plan: Plan) -> Plan:
        """With `skip_errors`, the plan with a stage that drops the records that can't be decoded."""
        return checked(plan, self._parser) if plan.options.skip_errors else plan

    def __call__(self, chunk: Chunk, epoch: int | tuple[int, ...]) -> Example:
        """The batch of all the chunk's elements."""
        return self.batches(chunk, np.array([0, len(chunk)]), epoch)[0]

    def batches(self, chunk: Chunk, bounds: Any, epoch: int | tuple[int, ...]) -> list[Example]:
        """Several batches, which start at the elements `bounds`. That ends with the number of elements."""
        self._check_names(chunk)
        salt = salt_of(self._seed, *(epoch if isinstance(epoch, tuple) else [epoch]))
        if self._transform is None:
            with suppress(WrongGuess):  # Then only the batches with a record that differs get another form.
                return self._parser(chunk.grouped(np.asarray(bounds, np.int64)), salt)
        return [self._batch(chunk.slice(int(start), int(stop)), salt) for start, stop in pairwise(bounds)]

    def _batch(self, chunk: Chunk, salt: int) -> Example:
        try:
            if self._transform is None:
                return self._parser(chunk.grouped(np.array([0, len(chunk)])), salt)[0]
            return self._transformed(chunk, salt)
        except WrongGuess as wrong:
            return self._without_guess(wrong)._batch(chunk, salt)

    def _without_guess(self, wrong: WrongGuess) -> Batcher:
        """A batcher that reads the feature as lists of its usual kind or, if this one already does, of any kind."""
        name, guessed = wrong.name, dict(self._guessed)
        if name not in self._warned_of:
            self._warned_of.add(name)
            self.warn(
                f"{wrong.place}: {name!r} has no type, and differs from the first records, so a batch with such a "
                "record holds it as a Ragged; give a spec to get one form in all batches"
            )
        guess = guessed.pop(name)
        if guess.shape is not None:
            guessed[name] = Feature(guess.kind, None)
        is_single = guess.shape is not None and len(guess.shape) == 0
        return self._changed(_guessed=guessed, _single=self._single | {name} if is_single else self._single)

    def _transformed(self, chunk: Chunk, salt: int) -> Example:
        assert self._transform is not None
        if len(chunk):
            return transformed(chunk, self._parser, self._transform, salt, self._single)
        # Only a call of the transform shows the keys and shapes that a batch of no rows must have.
        plan = self._data.plan
        if first_records.can_look_at(plan) and (sample := first_records.first_element(plan)):
            batch = transformed(sample, self._parser, self._transform, salt)
            return {name: rows.rows(0, 0) if isinstance(rows, Ragged) else rows[:0] for name, rows in batch.items()}
        return self._parser(chunk.grouped(np.zeros(2, np.int64)), salt)[0]

    def _check_names(self, chunk: Chunk) -> None:
        """Before the first batch, fail if a name that would get a default or padding is misspelt."""
        check, plan = self._name_check, self._data.plan
        if check is None or not check.may_lack or not len(chunk):
            return
        names = names_in(chunk)
        if not names.issuperset(check.may_lack):
            can_look = first_records.can_look_at(plan)
            check.check_start(names := names.union(first_records.start_of(plan).features if can_look else ()))
            if can_look and not names.issuperset(check.needs):
                stats = StageStats()
                stats.elements, stats.names = len(chunk), names | first_records.all_names(plan, {*check.needs} - names)
                check.check_names(stats, set)
        self._name_check = None


def _types_and_guesses(plan: Plan) -> tuple[Types, dict[str, Feature]]:
    start = (
        first_records.start_of(plan) if first_records.can_look_at(plan) else first_records.Start(plan.types(), 0, {})
    )
    return start.types, start.readings()
