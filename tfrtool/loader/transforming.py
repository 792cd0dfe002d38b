"""Calls a loader's `transform` on each example, and stacks the results into a batch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import DataError
from tfrtool.features.ragged import offsets_of
from tfrtool.storage.user_code import user_traceback
from tfrtool.types.arrays import Parser, Ragged
from tfrtool.types.decoding import object_array
from tfrtool.wording import listed

Example = dict[str, Any]
Transform = Callable[[Example, np.random.Generator], Mapping[str, Any]]


def transformed(chunk: Chunk, parser: Parser, transform: Transform, salt: int, single: Collection[str] = ()) -> Example:
    """The batch of a chunk's elements after the transform. The chunk must not be empty.

    The parser reads the names in `single` as lists. The transform still gets a list of one as a single value.
    """
    decoded = parser.decode_all(chunk, salt)
    examples = parser.elements(chunk, decoded)
    for name, example in product(single, examples):
        if getattr(example.get(name), "shape", None) == (1,):
            example[name] = example[name].reshape(())
    ids = chunk.element_origins().array("uint64")[::3].tolist()
    results: list[Mapping[str, Any]] = []
    for at, example in enumerate(examples):
        try:
            result = transform(dict(example), np.random.default_rng([salt, ids[at]]))
        except Exception as cause:
            raise _error(chunk, at, f"raised {user_traceback(cause)}") from cause
        if not isinstance(result, Mapping):
            raise _error(chunk, at, f"must return a dict of arrays, not {type(result).__name__}")
        if results and result.keys() != results[0].keys():
            differing = listed(sorted(map(repr, result.keys() ^ results[0].keys())))
            raise _error(chunk, at, f"must return the same keys for each example, but only some have {differing}")
        results.append(dict(result))  # The function may fill the same dict again.
    batch = {}
    for name in results[0]:
        values = [result[name] for result in results]
        is_kept = all(name in given and value is given[name] for value, given in zip(values, examples, strict=True))
        form = parser.batch_form(name, decoded, chunk) if is_kept else None
        try:
            batch[name] = _like(form, values) if _is_uneven(form) else _stacked(values, parser.padding_of(name))
        except (ValueError, TypeError) as cause:
            raise _error(chunk, 0, f"gave values of {name!r} that can't be stacked in this batch: {cause}") from cause
    return batch


def _error(chunk: Chunk, element: int, problem: str) -> DataError:
    return chunk.error(int(chunk.record_bounds()[element]) if chunk.groups else element, f"the transform {problem}")


def _is_uneven(form: Any) -> bool:
    return isinstance(form, Ragged) or (isinstance(form, np.ndarray) and form.dtype == object and form.ndim == 1)


def _like(form: Any, values: Sequence[Any]) -> Any:
    """Values that the transform passed on, as the Ragged or object array that they are without a transform."""
    if not isinstance(form, Ragged):
        return object_array([value[()] if getattr(value, "ndim", None) == 0 else value for value in values])
    if isinstance(form.values, Ragged) or form.values.dtype == object:
        return form
    lists = list(map(np.atleast_1d, values))  # The transform may have changed them in place.
    return Ragged(np.concatenate(lists), offsets_of(np.fromiter(map(len, lists), np.int64, len(lists))))


def _stacked(values: Sequence[Any], padding: Any) -> Any:
    """One array with a row for each value, or else an object array. With `padding`, the first axis may vary."""
    if any(value is None or isinstance(value, bytes | str | Ragged) for value in values):
        return object_array(values)  # NumPy's own strings would lose zero bytes at their ends.
    arrays = list(map(np.asarray, values))
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    if padding is None or len({(array.ndim, array.shape[1:]) for array in arrays}) > 1:
        return object_array(arrays)
    rows, lengths = np.concatenate(arrays), np.fromiter(map(len, arrays), np.int64, len(arrays))
    padded = np.full((len(arrays), lengths.max(), *rows.shape[1:]), padding, rows.dtype)
    padded[np.arange(lengths.max()) < lengths[:, None]] = rows
    return padded
