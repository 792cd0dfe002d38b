"""`tfrtool.open` and the `RecordSource` that it returns, which gives records by number as NumPy values."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

import numpy as np

from tfrtool.api.dataset import Inputs, Path, patterns_of
from tfrtool.arguments import wrong_type
from tfrtool.containers.shard_set import ShardSet
from tfrtool.containers.shards import FilePool, LastingJob
from tfrtool.engine.plan import Plan
from tfrtool.engine.runner import running
from tfrtool.engine.sources.files import FileReader, Files
from tfrtool.engine.sources.named import source_for
from tfrtool.errors import UsageError
from tfrtool.job import Job, Options, salt_of
from tfrtool.stages.spec_names import CheckSpecNames
from tfrtool.storage.cache import Cache, CacheWriter, Lease
from tfrtool.types.arrays import Parser
from tfrtool.types.single_record import SingleRecordParser, is_simple
from tfrtool.types.spec import Readings, Spec, defaults_in, features_among, readings_of, with_defaults
from tfrtool.wording import counted, listed

MAX_OPEN_FILES = 64  # For each source, in each process.


def open(
    *inputs: Inputs,
    spec: Spec | None = None,
    schema: Path | None = None,
    partial: bool = False,
    cache: Path | None = None,
    cache_size: int | str | None = None,
) -> RecordSource:
    """Open files of records for random access, and return a `RecordSource`.

    The inputs and `partial` are those of `read`. Records are converted by `spec`, as in `Dataset.numpy`. Without one,
    they are converted by their types, which come from the file `schema` or from a file beside the data. A feature that
    has no type is an array of its stored values, or the array that a serialized tensor holds.

    Compressed files and remote ArrayRecord files are read from plain copies in a cache. So are other formats, such as
    Parquet, which are converted at once. The cache is a temporary folder, or else the folder `cache`, and holds up to
    `cache_size` bytes, as for a `Loader`. Let it hold all of the data. A pipe is refused.
    """
    options = Options(jobs=1, partial=partial, schema=None if schema is None else os.fspath(schema))
    searching, copies = options.searching_once(), Cache(cache, cache_size)
    plan = Plan(source_for(patterns_of(inputs), None, searching), options=searching)
    copy = None if isinstance(plan.source, Files) else copies.file(None, lambda file: _write_frames(plan, file))
    files = Files([copy.path]) if copy else plan.source
    assert isinstance(files, Files)
    readings = {} if spec is None else readings_of(spec)
    with Job(plan.options) as job:
        reader = FileReader(files, job, repeated=False)
        lasting, pool = LastingJob(options, job.paths), FilePool(MAX_OPEN_FILES)
        shards = ShardSet(reader.inputs, lasting, copies, pool, is_direct=True)
        name_check = CheckSpecNames(features_among(readings), readings)
        if name_check.may_lack and (names := reader.names(enough=name_check.may_lack)):
            name_check.check_start(names)
    if spec is None:
        readings = with_defaults(plan.types(), defaults_in(options.schema))
    return RecordSource(listed(plan.source.patterns), shards, readings, spec is not None, copy)


def _write_frames(plan: Plan, file: CacheWriter) -> None:
    """Write a plan's records as an uncompressed TFRecord file."""
    with running(plan) as execution:
        for chunk in execution.chunks():
            file.write(chunk.frames.joined)


class RecordSource:
    """The records of some files, numbered from 0 in the order of the files. `tfrtool.open` makes one.

    `len(source)` is their number, and `source[i]` is one of them, as a dict of NumPy values. An index may be negative
    or a NumPy integer, and one that is out of range raises IndexError. A single value is a NumPy scalar or `bytes`.
    Each read checks the record's CRCs. A bad record raises a `DataError`, and the others can still be read, unless a
    damaged header keeps the file's records from being numbered.

    A file's offsets take 8 bytes a record. They come from an index file, or else from the records' headers, for which
    all of a remote file may be read. Where a TFDS folder or a manifest states the counts, a shard is opened only when
    it is needed. Each remote record takes one range request, and a batch makes those in parallel. `source[i]` is
    fastest if the spec has only plain int64, float and bytes features, with no padding, and the record has them all.

    A source can be shared by threads, used after a fork, and pickled with the offsets found so far. It keeps up to 64
    files open, and closes them when it is no longer referenced. A file that has changed since `open` is refused.
    """

    def __init__(self, label: str, shards: ShardSet, readings: Readings, has_spec: bool, copy: Lease | None) -> None:
        self._label, self._shards = label, shards
        self._copy = copy  # If the inputs are of another format, this keeps their records in the cache.
        self._length = len(shards)
        self._parser = Parser(readings if has_spec else None, readings)
        is_simple_spec = has_spec and all(map(is_simple, readings.values()))
        self._single_parser = SingleRecordParser(self._parser.types) if is_simple_spec else None
        # glibc keeps freed blocks for reuse only up to the largest size that the program has freed so far. Without
        # this, each batch's arrays would go back to the system, and faulting them in again takes a third of the time.
        np.empty(8 << 20, np.uint8)

    def __repr__(self) -> str:
        """The same in every process for the same files. Grain compares it before it restores a checkpoint."""
        inputs = self._shards.inputs
        part_starts = [item.part.start for item in inputs if item.part]
        names = [] if self._copy else [os.path.basename(item.path) for item in inputs]
        fingerprint = salt_of(*names, *self._shards.firsts.tolist(), *part_starts)
        return f"<RecordSource: {counted(len(self), 'record')} in {self._label}, fingerprint {fingerprint:016x}>"

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        position = self._position(index)
        if self._single_parser and (record := self._single_parser(*self._shards.frame(position))):
            return record
        return self._records(np.array([position]))[0]

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[dict[str, Any]]:
        """The records at these indices, as a list. PyTorch's `DataLoader` calls this for each batch."""
        positions = self._positions(indices)
        return self._records(positions) if len(positions) else []

    _getitems = __getitems__  # This is Grain's name for it.

    def batch(self, indices: Iterable[SupportsIndex]) -> dict[str, Any]:
        """The records at these indices as one dict of stacked arrays, like a batch from `Dataset.numpy`."""
        if not len(positions := self._positions(indices)):
            raise UsageError("a batch needs at least one index")
        return self._parser(self._shards.take(positions).grouped(np.array([0, len(positions)])))[0]

    def _position(self, index: SupportsIndex) -> int:
        """Check an index, and count it from the start."""
        position, total = index if type(index) is int else _integer(index), self._length
        if not -total <= position < total:
            raise IndexError(f"there is no record {position}: the source has {counted(total, 'record')}")
        return position % total

    def _positions(self, indices: Iterable[SupportsIndex]) -> Any:
        """Like `_position`, for a collection of indices. Returns an array."""
        if not isinstance(indices, Iterable) or getattr(indices, "ndim", 1) != 1:
            raise TypeError(str(wrong_type("the indices", "a list of integers", indices)))
        given: Any = indices if hasattr(indices, "__array__") else list(indices)
        if isinstance(given, list) and set(map(type, given)) != {int}:  # NumPy would take True among integers for 1.
            given = list(map(_integer, given))
        array, total = np.asarray(given), len(self)
        is_integers = array.ndim == 1 and array.dtype.kind in "iu" and len(array)
        if is_integers and -total <= (least := int(array.min())) and int(array.max()) < total:
            return array.astype(np.int64) % total if least < 0 else array.astype(np.int64)
        return np.array([self._position(index) for index in given], np.int64)

    def _records(self, positions: Any) -> list[dict[str, Any]]:
        # PyTorch can collate bytes, but not an array that holds them. And a record must not gain a key from the
        # records that were read with it.
        types = self._parser.types
        return [
            {name: _scalar_if_0d(value) for name, value in record.items() if value is not None or name in types}
            for record in self._parser(self._shards.take(positions))
        ]


def _integer(index: Any) -> int:
    """Convert an index of any integer type. A truth value is refused, because a mask would fetch records 0 and 1."""
    if isinstance(index, bool | np.bool_) or not hasattr(index, "__index__") or getattr(index, "ndim", 0) > 0:
        problem = wrong_type("a record's index", "an integer", index)
        raise TypeError(f"{problem}; for several records, give source.batch() a list of integers")
    return operator.index(index)


def _scalar_if_0d(value: Any) -> Any:
    return value[()] if getattr(value, "ndim", None) == 0 else value
