"""The functions that write datasets as a folder: of TensorFlow Datasets splits, or of a file for each value."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from tfrtool.api.dataset import Dataset, Path
from tfrtool.api.dataset.base import announced
from tfrtool.arguments import feature_name, integer, wrong_type
from tfrtool.errors import UsageError
from tfrtool.run.output.options import output_of
from tfrtool.storage import urls

if TYPE_CHECKING:
    from tfrtool.catalog.manifest import Written


def to_tfds(
    splits: Mapping[str, Dataset],
    folder: Path,
    *,
    name: str | None = None,
    container: Literal["tfrecord", "array-record"] = "tfrecord",
    episodes: str | None = None,
    stored: bool = False,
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
    from tfrtool.formats.tfds.write import write_tfds

    if not isinstance(splits, Mapping) or not all(isinstance(data, Dataset) for data in splits.values()):
        raise wrong_type("the splits", 'a dict of datasets, such as {"train": data}', splits)
    plans = {split: data.records("to-tfds").plan for split, data in splits.items()}
    output = output_of(
        folder,
        {"shards": shards, "shard_records": shard_records, "shard_size": shard_size, "force": force, "sync": sync},
    )._replace(stored=stored)
    if not isinstance(episodes, str | None):
        raise wrong_type("episodes", 'the name of a group of features, such as "steps"', episodes)
    if plans:
        announced(next(iter(plans.values())))
    return write_tfds(plans, output, name, container, episodes and episodes.removesuffix("/"))


def annotations_path(folder: str, name: str) -> str:
    """Where `extract` writes annotations. A name without a folder is put beside the images."""
    return name if name == "-" or os.path.dirname(name) else urls.join(folder, name)


def extract(
    data: Dataset,
    folder: Path,
    *,
    feature: str | None = None,
    name_by: str | None = None,
    folder_by: str | None = None,
    digits: int = 1,
    typed: bool = False,
    write_annotations: Path | None = None,
    draw_boxes: bool = False,
    stored: bool = False,
    force: bool = False,
    sync: bool = False,
) -> int:
    """Save each value of a feature, such as an image, as a file in a folder. Returns the number of values saved.

    The options are those of `tfrtool extract`. `write_annotations` names a COCO JSON file for the images' boxes, which
    goes in `folder` unless the name has a folder of its own. `draw_boxes` draws the boxes into the images. With either,
    `feature` is `image/encoded` by default. Without them or a `feature`, records that are bare files are saved
    whole. Known types decide the files' formats and names, unless `stored` is true.
    """
    from tfrtool.extraction import extracting

    if not isinstance(data, Dataset):
        raise wrong_type("the data", "a dataset", data)
    if not 1 <= (digits := integer("digits", digits)) <= 20:
        raise UsageError(f"digits must be from 1 to 20, not {digits}")
    feature, name_by, folder_by = (
        None if name is None else feature_name("extract", name) for name in (feature, name_by, folder_by)
    )
    annotations = (
        None if write_annotations is None else annotations_path(os.fspath(folder), os.fspath(write_annotations))
    )
    options = extracting.Extraction(
        os.fspath(folder), feature, name_by, folder_by, digits, typed, annotations, draw_boxes, stored
    )
    plan = extracting.prepare(data.records("extract").plan, options)
    return extracting.extract(announced(plan), options, sync, force)
