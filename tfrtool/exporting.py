"""The function that writes several datasets as the splits of one TensorFlow Datasets folder."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from tfrtool.arguments import wrong_type
from tfrtool.dataset import Dataset, Path
from tfrtool.engine.outputs.output import output_of

if TYPE_CHECKING:
    from tfrtool.catalog.manifest import Written


def to_tfds(
    splits: Mapping[str, Dataset],
    folder: Path,
    *,
    name: str | None = None,
    container: Literal["tfrecord", "array-record"] = "tfrecord",
    shards: int | None = None,
    shard_records: int | None = None,
    shard_size: int | str | None = None,
    force: bool = False,
    sync: bool = False,
) -> list[Written]:
    """Write datasets, given as `{split: dataset}`, as a folder that `tfds.builder_from_directory` loads.

    Every record is checked against the features' types, and a feature without one gets a type that fits all splits. The
    options are those of `tfrtool to-tfds`. Returns the shards, each with `path`, `records` and, in `part`, its split.
    """
    from tfrtool.engine.actions.tfds_writing import write_tfds

    if not isinstance(splits, Mapping) or not all(isinstance(data, Dataset) for data in splits.values()):
        raise wrong_type("the splits", 'a dict of datasets, such as {"train": data}', splits)
    plans = {split: data.records("to-tfds").plan for split, data in splits.items()}
    output = output_of(
        folder,
        {"shards": shards, "shard_records": shard_records, "shard_size": shard_size, "force": force, "sync": sync},
    )
    return write_tfds(plans, output, name, container)
