"""The functions that start a dataset from record files, Python objects or other datasets."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, Literal

from tfrtool.api.dataset import Dataset, Inputs, patterns_of
from tfrtool.arguments import items_of, optional_integer, wrong_type
from tfrtool.engine.plan import Plan
from tfrtool.engine.sources.files import Files
from tfrtool.errors import Error, UsageError
from tfrtool.kernel.values import Payload

if TYPE_CHECKING:
    from tfrtool.run.listing import Listing as Listing

PAYLOADS = {"example": Payload.EXAMPLE, "sequence": Payload.SEQUENCE, "raw": Payload.RAW}


def read(
    *inputs: Inputs, type: Literal["example", "sequence", "raw"] | None = None, proto: Any = None, **options: Any
) -> Dataset:
    """A dataset of the records in TFRecord or ArrayRecord files.

    Each input is a path, a glob, a folder, `name@N` for a set of N shards, `DIR:SPLIT` for a split of a TensorFlow
    Datasets folder, `DIR:train[:90%]` for a slice of one, `DIR:all` for all its splits, or a manifest. `type` says what
    the records are, instead of detecting it. `options` are those of `Dataset.options`, such as `partial=True` for a set
    that lacks shards.

    `proto` names the protobuf message that each record holds, in the forms that `Dataset.flatten_proto` takes. Steps
    that only choose or order records, such as `where` and `sort_by`, then see its fields and leave the records as they
    are. TensorBoard events and TF-Ranking lists need no `proto` for that.

    Files of one other format, such as `.parquet`, `.csv`, `.jsonl` or `.tar`, may be named in the same ways. They are
    imported as by `from_csv` and its like, with the default options. To tell the format, this call looks for the files.
    """
    from tfrtool.engine.sources.named import source_for

    if type not in (None, *PAYLOADS):
        raise UsageError(f"the type must be example, sequence or raw, not {type!r}")
    if proto is None:
        return Dataset(Plan(source_for(patterns_of(inputs), PAYLOADS[type] if type else None))).options(**options)
    from tfrtool.protos.proto_types import PortableType

    plan = read(*inputs, type="raw", **options).plan
    return Dataset(plan._replace(options=plan.options._replace(proto=PortableType.of(proto))))


def ls(
    *inputs: Dataset | Inputs, count: bool = False, on_error: Callable[[Error], None] | None = None
) -> list[Listing]:
    """List the data sets in folders or files, as `tfrtool ls` does: each TFDS split, set of shards or lone file.

    Each entry has `input`, which `read` accepts, and `split`, `shards`, `expected_shards`, `container`, `compression`,
    `type`, `records` and `bytes`. An unknown value is None. With `count`, every file is read to count its records.
    A missing path or bad metadata raises an error or, with `on_error`, is passed to that function while the rest is
    listed. To set options such as `jobs`, pass `tfrtool.read(inputs, jobs=2)` as the only input.
    """
    from tfrtool.run.listing import list_datasets

    def fail(error: Error) -> None:
        raise error

    plan = inputs[0].plan if len(inputs) == 1 and isinstance(inputs[0], Dataset) else Plan(Files(patterns_of(inputs)))
    if plan.stages or not plan.source.patterns:
        raise UsageError("ls lists files, so it takes paths or a `read` with no further steps")
    return list_datasets(plan.source.patterns, count, plan.options, on_error or fail)


def from_iterable(records: Iterable[Any] | Callable[[], Iterable[Any]]) -> Dataset:
    """A dataset with a record for each item, which is a dict of features, or bytes for a raw record.

    An iterator can be read only once. For several passes, give a list, or a function that returns a new iterator.
    The values follow the rules of `Writer.write`.
    """
    from tfrtool.engine.sources import objects

    return Dataset(Plan(objects.from_iterable(records)))


def from_arrays(arrays: Mapping[str, Any]) -> Dataset:
    """A dataset with a record for each row of the arrays, and a feature for each name.

    All arrays must have the same length. A row with several dimensions is flattened in row-major order. If a
    row is null, or all its values are masked, its record lacks that feature. A partly masked row is an error.
    """
    from tfrtool.engine.sources import objects

    return Dataset(Plan(objects.from_arrays(arrays)))


def from_arrow(table: Any, *, columns: Sequence[str] | None = None, types: Mapping[str, str] | None = None) -> Dataset:
    """A dataset with a record for each row of an Arrow table, a pandas or Polars DataFrame, or a DuckDB relation.

    `table` may be anything that has Arrow's stream interface, `__arrow_c_stream__`. Its columns become typed features
    as in `from_parquet`, which has the same options. A source that has no length, such as a
    `pyarrow.RecordBatchReader`, can be read only once. Any other is read anew by each job.

    Every type is optional, since any value may be null. A table from `Dataset.arrow` keeps its features' types, and
    pandas' index becomes a feature only if it has a name. DuckDB runs one query at a time on a connection, so to `zip`
    two relations, or to query while you iterate, give each its own `cursor()`. After `execute`, pass
    `connection.to_arrow_reader()`.
    """
    from tfrtool.formats.parquet.from_arrow import ArrowSource

    if not hasattr(table, "__arrow_c_stream__"):
        expected = "something with an Arrow stream, such as a pyarrow Table, a DataFrame or a result of duckdb.sql"
        raise wrong_type("the table", expected, table)
    return Dataset(Plan(ArrowSource(table, columns, types or {})))


def range(start: int, stop: int | None = None, step: int = 1, *, name: str = "value") -> Dataset:
    """A dataset with a record for each number of Python's `range`, stored in the feature `name`."""
    from tfrtool.engine.sources import objects

    if not step:
        raise UsageError("the step of a range can't be 0")
    numbers = builtins.range(0, start, step) if stop is None else builtins.range(start, stop, step)
    return Dataset(Plan(objects.from_range(numbers, name)))


def zip(
    *datasets: Dataset | Iterable[Dataset], prefixes: Sequence[str] | None = None, shortest: bool = False
) -> Dataset:
    """Merge datasets by position: record i has the features of record i of each of them.

    They must have the same length, apart from any that repeat for ever, unless `shortest` says to stop where the
    shortest ends. `prefixes` go before each dataset's feature names, to keep them apart. Options are as for `concat`.
    """
    from tfrtool.engine.sources.combined import shared_options
    from tfrtool.engine.sources.zipped import Zipped

    plans = [data.records("zip").plan for data in _datasets_in(datasets, "zip")]
    return Dataset(Plan(Zipped(plans, prefixes, shortest), options=shared_options(plans, "zip")))


def concat(*datasets: Dataset | Iterable[Dataset]) -> Dataset:
    """A dataset with all elements of the first dataset, then all of the second, and so on.

    A feature keeps its type if all datasets agree on it. They run as one job, with the first dataset's options, so they
    must not differ in `seed`, `epoch`, `verify`, `skip_errors` or `engine`. Each keeps its own `schema` and `partial`.
    """
    from tfrtool.engine.sources.combined import Combined, shared_options

    source = Combined([data.plan for data in _datasets_in(datasets, "concat")])
    return Dataset(Plan(source, options=shared_options(source.plans, "concat")))


def mix(datasets: Iterable[Dataset], weights: Iterable[float] | None = None, *, seed: int | None = None) -> Dataset:
    """A dataset that takes each element from one of `datasets`, chosen at random in proportion to `weights`.

    The weights are equal by default, and need not add up to 1. Each dataset's elements keep their order. The mix ends
    as soon as the chosen dataset has no more; call `repeat()` on those that should not end it. Types and options are as
    for `concat`.
    """
    from tfrtool.engine.sources.combined import shared_options
    from tfrtool.engine.sources.mixed import Mixed

    if isinstance(weights, Dataset | Mapping | Set):
        raise wrong_type("the weights", "a list of numbers, as in mix([a, b], [0.7, 0.3])", weights)
    plans = [data.plan for data in _datasets_in([datasets], "mix")]
    source = Mixed(
        plans, [1] * len(plans) if weights is None else items_of(weights), optional_integer("the seed", seed)
    )
    return Dataset(Plan(source, options=shared_options(plans, "mix")))


def _datasets_in(arguments: Iterable[Dataset | Iterable[Dataset]], function: str) -> list[Dataset]:
    datasets = [data for given in arguments for data in ([given] if isinstance(given, Dataset) else items_of(given))]
    for data in datasets:
        if not isinstance(data, Dataset):
            raise wrong_type(f"each thing to {function}", "a dataset", data)
    return datasets
