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

    A feature without a type, or with `stored` any feature, becomes a scalar or `Text` if it has one value in every
    record, a `Tensor` if it has the same number in each, and otherwise a `Sequence`. Slashes in names give the nesting,
    up to 45 levels. Under one prefix, lists that always have one length share a `Sequence`.

    With `episodes="steps"`, every feature under `steps/` must have an item for each step. A flat list is divided among
    the steps, so 70 values in 10 steps become items of shape (7,). If no type gives the number of steps, it is the
    largest that divides all the lengths. One feature must then have a single value for each step, and be a text, an
    image, `is_first`, `is_last`, `is_terminal`, `reward` or `discount`. Otherwise, state a shape in a schema.

    The name has small letters, digits and `_`. The config is taken from a folder `NAME/CONFIG/VERSION`, or else from a
    TFDS input. The version is the folder's name, or that of the input, or 1.0.0. A single TFDS input also gives its
    descriptions, citation, home page, licence and, if those features remain, supervised keys. Its statistics and
    `metadata.json` are not kept.

    Where TFDS would fail on a feature or misread it, the same values are stored in another form:

    - A serialized tensor of numbers, or an array whose shape names other features, becomes a `Tensor`.
    - An image that is not PNG or JPEG, or whose channels TFDS doesn't convert, becomes a PNG file. One with two
      channels becomes a zlib `Tensor`, as in ArrayRecord does one of uint16 or with an unknown number of channels.
    - An image, box, class label, bfloat16 or encoded array that some records lack becomes a `Sequence` of one item or
      none, with a warning. Such a `Text` becomes an optional string `Tensor`. Where an optional feature is missing,
      `as_dataset` gives empty bytes or the dtype's lowest number, and `as_data_source` gives `None`.
    - An audio file that was not a TFDS `Audio`, and a serialized tensor of bytes, become bytes, with a warning.
    - A class without a name is named by its number. Two classes with one name are an error, as are classes on anything
      but single numbers and lists of them.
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

    - Pixels are uint8 or uint16 of the shape (..., height, width, 1, 3 or 4), or an encoded (height, width). Each image
      or frame becomes a PNG file.
    - Audio samples become WAV, or `.npy` with a warning if the sample rate is unknown or WAV can't hold them.
    - Other numbers become a `.npy` file for each record, with bfloat16 as float32. Lists of lists, and arrays whose
      shapes can differ, get a numbered file for each innermost one. Numbers without a type need `typed`.

    The boxes are those that `verify --images` reads. Each record must have one image and one set of boxes, so drop any
    others, such as predictions. With boxes drawn, a JPEG stays a JPEG, and any other image becomes a PNG.

    In the COCO file, an image's `id` is its `image/source_id` if that is a number which no earlier image has, and
    otherwise the lowest free number. Categories keep their labels as ids, and include all those in the labels' type.
    Masks, which may be stored as image files or as numbers, are written as compressed run-length encodings, and need
    the `coco` extra. Keypoints keep their names, but records hold no skeleton.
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
