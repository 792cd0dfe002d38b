"""The functions that start a dataset from another format. Their options are those of the commands of the same names."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from tfrtool.api.dataset import Dataset, Inputs, Path, patterns_of
from tfrtool.engine.plan import Plan
from tfrtool.errors import UsageError
from tfrtool.job import Reporter

if TYPE_CHECKING:
    from tfrtool.engine.sources.importer import Importer


def _imported(format_: str, inputs: Inputs, make: Callable[[], Importer]) -> Dataset:
    from tfrtool.engine.sources.imported import Imported

    return Dataset(Plan(Imported(format_, patterns_of([inputs]), make)))


def from_csv(
    inputs: Inputs,
    *,
    types: Mapping[str, str] | None = None,
    schema: Path | None = None,
    split: Mapping[str, str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_lines: int = 0,
    names: Sequence[str] | None = None,
    header: bool = True,
    exact: bool = False,
    date_format: str | None = None,
) -> Dataset:
    """A dataset with an Example for each row of CSV files. Each column's kind is inferred from all of its cells."""
    from tfrtool.formats.csv.files import CsvOptions
    from tfrtool.formats.csv.read import CsvImporter
    from tfrtool.types.sidecars import schema_or_types_in

    stated = None if schema is None else schema_or_types_in(os.fspath(schema), Reporter().note)
    options = CsvOptions(
        types or {}, stated, split or {}, delimiter, decimal, encoding, skip_lines, names, header, exact, date_format
    )
    return _imported("csv", inputs, lambda: CsvImporter(options))


def from_json(inputs: Inputs, *, types: Mapping[str, str] | None = None, encoding: str | None = None) -> Dataset:
    """A dataset with a record for each object in JSON Lines files, or in files that hold one JSON array."""
    from tfrtool.formats.json.read import JsonImporter

    return _imported("json", inputs, lambda: JsonImporter(encoding, types or {}))


def from_parquet(
    inputs: Inputs, *, columns: Sequence[str] | None = None, types: Mapping[str, str] | None = None
) -> Dataset:
    """A dataset with a record for each row of Parquet files."""
    from tfrtool.formats.parquet.read import ParquetImporter

    return _imported("parquet", inputs, lambda: ParquetImporter(columns, types or {}))


def from_lines(
    inputs: Inputs,
    *,
    feature: str | None = None,
    skip_lines: int = 0,
    encoding: str | None = None,
    types: Mapping[str, str] | None = None,
) -> Dataset:
    """A dataset with a record for each line of text: the line's bytes, or with `feature` an Example that holds them."""
    from tfrtool.formats.lines import LinesImporter

    return _imported("lines", inputs, lambda: LinesImporter(feature, skip_lines, encoding, types or {}))


def from_binary(
    inputs: Inputs,
    record_bytes: int | None = None,
    *,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    feature: str | None = None,
    fields: Sequence[str] | None = None,
    types: Mapping[str, str] | None = None,
) -> Dataset:
    """A dataset from files of fixed-size binary records.

    Each becomes a raw record, or an Example with its bytes in `feature`, or an Example cut into `fields` such as
    `label:uint8` and `image:bytes:3072`.
    """
    from tfrtool.formats.binary import BinaryImporter

    return _imported(
        "binary",
        inputs,
        lambda: BinaryImporter(record_bytes, header_bytes, footer_bytes, feature, fields or (), types or {}),
    )


def from_images(
    folder: Path,
    *,
    annotations: Path | None = None,
    label_map: Path | None = None,
    clip_boxes: bool = False,
    boxes_on: str | None = None,
    boxes_only: bool = False,
    types: Mapping[str, str] | None = None,
) -> Dataset:
    """A dataset with an Example for each image in a folder. If it has subfolders, each holds the images of one class.

    With `annotations`, a COCO JSON file or a folder of Pascal VOC XML files, each image that they name gets its boxes,
    in the features of TensorFlow's Object Detection API. `label_map` numbers the classes: it is a `.pbtxt` file, or has
    a name on each line. `clip_boxes` cuts boxes to fit their images. `boxes_on` says how images with an EXIF
    orientation were labelled: as "displayed" or as "stored". `boxes_only` leaves out COCO's masks and keypoints.
    """
    map_path = None if label_map is None else os.fspath(label_map)
    if annotations is None:
        from tfrtool.images.image_files import Images
        from tfrtool.images.media_folder import MediaFolder

        if clip_boxes or boxes_only or boxes_on is not None:
            raise UsageError("--clip-boxes, --boxes-on and --boxes-only apply to boxes, so they need --annotations")
        return Dataset(Plan(MediaFolder(Images(), os.fspath(folder), map_path, types or {})))
    from tfrtool.images.annotated_images import AnnotatedImages

    paths = os.fspath(folder), os.fspath(annotations), map_path
    return Dataset(Plan(AnnotatedImages(*paths, clip_boxes, boxes_on, boxes_only, types or {})))


def from_audio(folder: Path, *, label_map: Path | None = None, types: Mapping[str, str] | None = None) -> Dataset:
    """A dataset with an Example for each audio file in a folder. If it has subfolders, each holds one class.

    `label_map` numbers the classes: it has a name on each line, or is a `.pbtxt` file.
    """
    from tfrtool.formats.audio_folder import AudioFiles
    from tfrtool.images.media_folder import MediaFolder

    map_path = None if label_map is None else os.fspath(label_map)
    return Dataset(Plan(MediaFolder(AudioFiles(), os.fspath(folder), map_path, types or {})))
