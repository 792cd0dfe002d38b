"""The methods of `Dataset` that run it and return Python objects."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from tfrtool.api.dataset.base import BaseDataset, Inputs, announced, plan_or_paths
from tfrtool.arguments import feature_names, key_name, wrong_type
from tfrtool.engine.optimiser import explain

if TYPE_CHECKING:
    from tfrtool.formats.parquet.arrow_stream import ArrowStreams
    from tfrtool.types.feature_type import FeatureType
    from tfrtool.types.spec import Spec

State = TypeVar("State")
Result = TypeVar("Result")


class Results(BaseDataset):
    def __iter__(self) -> Iterator[Any]:
        """Read the data, and give each record as a dict that maps feature names to lists of int, float or bytes."""
        from tfrtool.run import consuming

        return consuming.dicts(self.plan)

    @overload
    def numpy(self, spec: Spec | None = None, target: None = None) -> Iterator[dict[str, Any]]: ...
    @overload
    def numpy(self, spec: Spec | None = None, *, target: str) -> Iterator[tuple[dict[str, Any], Any]]: ...
    @overload
    def numpy(self, spec: Spec | None, target: str) -> Iterator[tuple[dict[str, Any], Any]]: ...
    def numpy(self, spec: Spec | None = None, target: str | None = None) -> Iterator[Any]:
        """Read the data, and give each element as a dict of NumPy arrays.

        `spec` maps each feature's name to a `Feature`, which gives its kind and shape. Each `batch` or `window` adds a
        leading axis. With `target`, give pairs of the other features and that one. The result is an iterator, so call
        this again for each pass. With `skip_errors`, a record that doesn't fit the spec is dropped before batching, or
        its whole batch is if a later step changes the features.

        Without a spec, each feature that has a known type (see `types`) is given in that type, with images decoded.
        Any other feature is an array of its stored values, or the array that a serialized tensor holds. Text is
        `bytes`, a class is its number, and a missing optional feature is None. In a batch, sequences and untyped lists
        are a `Ragged`, and arrays that differ in shape or are missing are kept in an array of objects. As in TFDS,
        its `Audio(lazy_decode=True)` gives a file's own integers in any dtype, with channels mixed or copied to fit.

        `spec` may also be the path of a schema file. That gives the features that it lists, in their types, and fills
        in or pads those that have a `default`.
        """
        from tfrtool.run import consuming

        return consuming.arrays(self.plan, spec, target)

    def types(self) -> dict[str, FeatureType]:
        """The features' types after all steps, by name: each one's `dtype`, `shape`, `encoding` and `classes`.

        They come from the `schema` option, or from a file beside the data, such as TFDS's `features.json`.
        After a `map`, they depend on the function's results, so this runs the steps.
        """
        from tfrtool.engine.runner import output_types

        return dict(output_types(self.plan))

    def arrow(self, *, stored: bool = False) -> Any:
        """Read all the data into a `pyarrow.Table`, with the columns that `to_parquet(stored=stored)` would write.

        A dataset also has `__arrow_c_stream__`, which streams these columns to DuckDB, Polars or PyArrow. Its errors
        may arrive as their exceptions. In both forms, float16 becomes float32.

        A stream starts at once if every feature in the first 4 MB has a type, and a later feature without one is then
        an error. Otherwise a first pass finds the columns, so the data must have an end. A dataset of record files
        with no `map` remembers that pass until the files change. A pipe or an iterator is saved to a temporary file,
        which only later streams of the same dataset object read.
        """
        from tfrtool.formats.parquet.arrow_stream import ArrowStreams

        streams = ArrowStreams(self.records("an Arrow stream").plan, is_stored=True) if stored else self._arrow_streams
        return streams.table()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """Stream the data to DuckDB, Polars or PyArrow, with the columns that `to_parquet` would write.

        Unless every feature has a known type, a first pass over the data finds the columns.
        """
        return self._arrow_streams.open().__arrow_c_stream__(requested_schema)

    @cached_property
    def _arrow_streams(self) -> ArrowStreams:
        from tfrtool.formats.parquet.arrow_stream import ArrowStreams

        return ArrowStreams(self.records("an Arrow stream").plan)

    @overload
    def count(self, *, per_file: Literal[False] = False) -> int: ...
    @overload
    def count(self, *, per_file: Literal[True]) -> dict[str, Any]: ...
    def count(self, *, per_file: bool = False) -> int | dict[str, Any]:
        """Read the data, and return the number of elements.

        With `per_file`, return the dict that `tfrtool count --json` prints. `records` is the total, and `files` has
        each input's `path`, `compression`, `records` and `bytes`.
        """
        from tfrtool.run.counting import count

        records, files = count(announced(self.plan))
        return {"records": records, "files": [file._asdict() for file in files]} if per_file else records

    @overload
    def stats(
        self,
        *,
        against: BaseDataset | Inputs | None = ...,
        drift_features: str | Iterable[str] = ...,
        slice_by: str | None = ...,
        same_steps: bool = ...,
        format: None = None,
        baseline: bool = ...,
    ) -> dict[str, Any]: ...
    @overload
    def stats(
        self,
        *,
        against: BaseDataset | Inputs | None = ...,
        drift_features: str | Iterable[str] = ...,
        slice_by: str | None = ...,
        same_steps: bool = ...,
        format: Literal["text"],
        width: int | None = ...,
    ) -> str: ...
    def stats(
        self,
        *,
        against: BaseDataset | Inputs | None = None,
        drift_features: str | Iterable[str] = (),
        slice_by: str | None = None,
        same_steps: bool = False,
        format: str | None = None,
        baseline: bool = True,
        width: int | None = None,
    ) -> dict[str, Any] | str:
        """Read the data, and return each feature's statistics as the dict that `tfrtool stats --json` prints.

        `against` is an older dataset, its files, or the path of a baseline: this dict saved as JSON. The key `drift`
        then maps each feature to a score from 0 to 1. `drift_features` are the names or globs of the features to
        compare, by default all except ids and timestamps. This dataset's steps apply to the files of `against` only
        with `same_steps`, which is what the command does. `slice_by` names a feature, and adds the key `slices`: a list
        with such a dict for the records that have each `value` of that feature.

        The dict holds no text that fewer than 5 records have, and no values of an id. `baseline=False` leaves out the
        long counts that only a baseline needs. With `format="text"`, return the command's tables instead, fitted to
        `width` columns if that is given.
        """
        from tfrtool.api.against import older_data
        from tfrtool.run.describing import statistics_document, statistics_tables

        if format not in (None, "text"):
            raise wrong_type("format", '"text" or None', format)
        plan, other, features = self.records("stats").plan, plan_or_paths(against), feature_names(drift_features)
        slice_by = None if slice_by is None else key_name("slice_by", slice_by)
        old = older_data(plan, other, features, same_steps, slice_by)
        if format is None:
            return statistics_document(announced(plan), old, features, baseline, slice_by)
        old_inputs = other if isinstance(other, list) else other.source.patterns
        return statistics_tables(announced(plan), old, old_inputs, features, width, slice_by)

    def reduce(
        self,
        by: str,
        init: Callable[[Any], State],
        step: Callable[[State, Any], State],
        finish: Callable[[State], Result] | None = None,
    ) -> dict[Any, Any]:
        """Fold the records into one result for each value of the feature `by`, and return them as a sorted dict.

        A value's state starts as `init(value)`. Each of its records updates it to `step(state, record)`, and its result
        is `finish(state)`, or the state itself.
        """
        from tfrtool.run import consuming

        by = key_name("reduce", by)
        return consuming.reduced(self.records("reduce()").plan, by, init, step, finish or (lambda state: state))

    def explain(self) -> str:
        """The plan as text, before and after the optimiser has rewritten it. No data is read."""
        return explain(self.plan)
