"""Sources that make records from Python objects: an iterable of dicts, NumPy arrays, or a range of numbers."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from tfrtool import kernel
from tfrtool.chunks.chunk import NO_OFFSET, RECORD_BITS, Chunk, ContiguousOrigin
from tfrtool.engine.plan import Source, SourceReader
from tfrtool.errors import DataError, Location, UsageError
from tfrtool.features.columns import RecordEncoder, frames_of
from tfrtool.features.narrowing import BY_DTYPE, NumberError, Rounding
from tfrtool.job import Job, Options
from tfrtool.kernel.values import INT64, Column, Payload, Rows, ints
from tfrtool.types.feature_type import DTYPES, NO_TYPES, FeatureType, Types

PATIENCE_SECONDS = 0.05  # Records from a slow iterable are passed on after this long, without a full chunk.


class Generated(Source):
    """A source whose frames come from a function. `make(job)` yields them, about one chunk at a time.

    `is_once` says that `make` reads an iterator, and so can be called only once.
    """

    second_run_error = "the iterator has been read; for several passes, give a list or a generator function"

    def __init__(
        self, label: str, make: Callable[[Job], Iterator[Rows]], is_once: bool = False, types: Types = NO_TYPES
    ) -> None:
        self.label, self.make, self.is_once, self.is_used, self._types = label, make, is_once, False, types

    def types(self, options: Options) -> Types:
        return self._types

    def __getstate__(self) -> dict[str, Any]:
        if self.is_once:
            raise UsageError(
                "a dataset over an iterator can't be pickled, because an iterator can be read only once; "
                "give from_iterable a list or a generator function"
            )
        return vars(self)

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        if self.is_once and self.is_used:
            raise UsageError(self.second_run_error)
        self.is_used = True
        job.has_one_shot_input |= self.is_once
        return _GeneratedReader(self, job, repeated)


class _GeneratedReader(SourceReader):
    def __init__(self, source: Generated, job: Job, repeated: bool) -> None:
        self.source, self.job, self.number = source, job, len(job.paths)
        job.paths.append(source.label)
        self._replay = None
        if repeated and source.is_once:
            from tfrtool.chunks.spool import Replay

            self._replay = Replay(self._made(), job)

    def chunks(self, epoch: int) -> Generator[Chunk]:
        return self._replay.read() if self._replay else self._made()

    def _made(self) -> Generator[Chunk]:
        record_id = self.number << RECORD_BITS
        for frames in filter(len, self.source.make(self.job)):
            yield Chunk(frames, ContiguousOrigin(record_id, NO_OFFSET), self.job.paths, Payload.LIKELY_EXAMPLE)
            record_id += len(frames)


def from_iterable(records: Iterable[Any] | Callable[[], Iterable[Any]]) -> Source:
    def make(job: Job) -> Iterator[Rows]:
        frames: list[bytes] = []
        encoder, held, since = RecordEncoder(job.options.float32), 0, time.monotonic()
        try:
            for number, record in enumerate(records() if callable(records) else records):
                frames.append(encoder.frame(record, Location("iterable", number)))
                held += len(frames[-1])
                if held >= job.chunk_bytes or time.monotonic() - since > PATIENCE_SECONDS:
                    ready, frames, held = Rows.of(frames), [], 0
                    yield ready
                    since = time.monotonic()
        except Exception:
            yield Rows.of(frames)  # What came before the failure still counts.
            raise
        yield Rows.of(frames)

    return Generated("iterable", make, is_once=isinstance(records, Iterator))


def _as_array(given: Any) -> Any:
    """Convert one argument of `from_arrays` to a plain NumPy array, if that changes no value.

    Otherwise return something that can be indexed by row, and gives None or a masked value where a value is missing.
    NumPy's own conversion would show the values behind a mask, and would turn integers into floats to make room for
    NaN or for an integer too large for int64.
    """
    import numpy as np

    if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        return given
    if (
        hasattr(given, "null_count")
        and hasattr(given, "type")
        and (given.null_count or hasattr(given.type, "value_type"))
    ):
        return given.to_pylist()  # An Arrow array with nulls, or with lists that may hold some.
    if hasattr(getattr(given, "dtype", None), "na_value") and given.isna().any():
        return given.to_numpy(object, na_value=None)  # One of the nullable types of pandas.
    if hasattr(given, "__array__"):
        return np.asarray(given)
    if not all(isinstance(item, float | int) for item in given):
        return given
    array = np.asarray(given)
    return given if array.dtype.kind == "f" and not any(isinstance(item, float) for item in given) else array


def _is_numeric(array: Any) -> bool:
    """Whether a result of `_as_array` holds only numbers that features can hold, so that it can be encoded whole."""
    import numpy as np

    if type(array) is not np.ndarray:
        return False
    return array.dtype.kind in "fib" or (array.dtype.kind == "u" and array.max(initial=0) < 2**63)


def _as_row(row: Any) -> Any:
    """Make an array of a row that is given as nested lists, so that it is flattened if it has a shape."""
    import numpy as np

    if isinstance(row, list | tuple) and row and all(type(item) in (list, tuple, np.ndarray) for item in row):
        with suppress(ValueError):  # Lists that differ in shape are refused when they are encoded.
            return np.array(row, object)
    return row


def _types_of(arrays: Mapping[str, Any]) -> Types:
    """The types of the arrays' rows, or none if the stored values say as much. Wider floats are stored as float32."""
    types = {}
    for name, array in arrays.items():
        is_wide = array.dtype.name == "float64" or array.dtype.name not in DTYPES
        types[name] = FeatureType("float32" if is_wide else array.dtype.name, array.shape[1:])
    is_plain = all(len(type_.shape) <= 1 and type_.dtype in ("int64", "float32") for type_ in types.values())
    return NO_TYPES if is_plain else types


def from_arrays(arrays: Mapping[str, Any]) -> Source:
    """A record for each row of the arrays. Numbers are encoded a column at a time, and other values one by one."""
    import numpy as np

    from tfrtool.types.number_columns import number_column

    if len(lengths := {len(array) for array in arrays.values()}) != 1:
        raise UsageError(f"the arrays must have one length along their first axis, not {sorted(lengths)}")
    (count,) = lengths
    converted = {name: _as_array(given) for name, given in arrays.items()}
    numeric = {name: array for name, array in converted.items() if _is_numeric(array)}
    rest = {name: array for name, array in converted.items() if name not in numeric}

    def make(job: Job) -> Iterator[Rows]:
        encoder, rounding = RecordEncoder(job.options.float32), Rounding(job.options.float32, BY_DTYPE)
        start, step = 0, 1
        while start < count:
            stop = min(start + step, count)
            records = ((row, {name: _as_row(array[row]) for name, array in rest.items()}) for row in range(start, stop))
            if rest:
                frames = Rows.of(encoder.frame(record, Location("arrays", row)) for row, record in records)
            else:
                frames = frames_of([], stop - start)
            rows = np.arange(stop - start + 1)
            try:
                columns = [
                    number_column(name, array[start:stop].reshape(-1), rows[:-1], rows * array[0].size, rounding)
                    for name, array in numeric.items()
                ]
            except NumberError as error:
                raise DataError(Location("arrays", start + error.row), error.message) from None
            yield (frames := kernel.encode(frames, Payload.LIKELY_EXAMPLE, {}, True, columns, False)[0])
            start, step = stop, max(1, min(8 * step, job.chunk_bytes * len(frames) // frames.size))

    return Generated("arrays", make, types=_types_of(numeric))


def from_range(numbers: range, name: str) -> Source:
    def make(job: Job) -> Iterator[Rows]:
        step = job.chunk_bytes // 48 + 1
        for start in range(0, len(numbers), step):
            count = len(piece := numbers[start : start + step])
            column = Column(name, INT64, ints(range(count)), ints(range(count + 1)), ints(piece))
            yield frames_of([column], count)

    return Generated(f"range {numbers.start}:{numbers.stop}:{numbers.step}", make)
