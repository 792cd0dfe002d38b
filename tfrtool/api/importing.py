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
    """A dataset with an Example for each row of CSV files. Each column's kind is inferred from all of its cells.

    The options are those of `tfrtool from-csv`. `types` and `split` come before `schema`.

    The layout of a file:

    - The delimiter is the one that fits the first 50 rows, or that a first line such as `sep=;` names. A byte-order
      mark, blank lines, and spaces around numbers and names or after a delimiter are ignored. A row may be up to 1 GiB.
    - Titles above the header are left out. So are rows of empty cells, and a last row that starts with a word such as
      `Total` and has the sum of a column.
    - A first column with no name is left out if it numbers the rows from 0 or 1. Otherwise it is the feature `index`.
    - A first row of numbers or dates is refused as a header, unless a word stands above a column of numbers. Several
      years, or 0, 1, 2 and so on, count as names.
    - Several files must have the same columns, in any order and letter case, except those that `types` or `schema`
      names.
    - Skipping errors drops the rows that have the wrong number of cells, or a cell that doesn't fit its given type. A
      second header and an unclosed quote are errors.

    The kind of a column:

    - Integers are int64, and decimals are float. Whole numbers like `123456789.0`, as pandas saves them, are int64 if
      float32 can't hold one of them. A JSON array in every cell gives lists.
    - A word, a number with leading zeros or an integer too large for int64 makes the column text.
    - Numbers that are all in quotes are text, and `""` among text is the empty text. Neither holds in a file that has
      needless quotes in its header or around words.
    - Among numbers, `NA`, `N/A`, `null`, `None`, `-`, `?` and errors such as `#DIV/0!` leave the feature out.

    Formatted numbers:

    - `1,300.25`, `1.300,25`, `1 300,25` and `1'300.25` are one number. A currency sign is dropped, and `12%` is 0.12.
      Two currencies in a column are an error, as are percentages among other numbers.
    - `2,5` is 2.5 in a file with semicolons. Elsewhere it could be a list, so it needs `decimal` or `split`.
    - For `1,234`, the decimal mark is the one that the column's other cells show, or else the other columns. If none
      does, give `decimal`. A column in which all numbers are like `1.125`, with no final zero, has a decimal point.

    Times, in a column whose type is `timestamp[s]`, `timestamp[ms]`, `timestamp[us]` or `timestamp[ns]`:

    - ISO 8601, `2024/03/25`, `25.03.2024`, `25 Mar 2024` and `March 25, 2024` are read, perhaps with a time such as
      `14:30` or `2:30:15 PM`. So are `20240325` and `20240325143000`.
    - `03/04/2024` is read in the order that another cell shows, as `25/03/2024` does. Otherwise give `date_format`.
    - A number from 10000 to 69999 needs the `date_format` `excel` (days) or `unix` (seconds). Any other is a Unix time:
      seconds below 1e11, milliseconds below 1e14, microseconds below 1e17, and otherwise nanoseconds.
    - `date_format` takes these codes of `strptime`, with English names: `%Y %y %m %b %B %d %a %A %H %I %M %S %f %p %z`.
      It applies to every timestamp column. Cells that don't have its shape are read as above.
    """
    from tfrtool.formats.csv.files import CsvOptions
    from tfrtool.formats.csv.read import CsvImporter
    from tfrtool.types.sidecars import schema_or_types_in

    stated = None if schema is None else schema_or_types_in(os.fspath(schema), Reporter().note)
    options = CsvOptions(
        types or {}, stated, split or {}, delimiter, decimal, encoding, skip_lines, names, header, exact, date_format
    )
    return _imported("csv", inputs, lambda: CsvImporter(options))


def from_json(inputs: Inputs, *, types: Mapping[str, str] | None = None, encoding: str | None = None) -> Dataset:
    """A dataset with a record for each object in JSON Lines files, or in files that hold one JSON array.

    - A list of objects gives features with names like `a/b`, as a nested object does. A list of lists is a feature
      list.
    - `"NaN"` and `"Infinity"` are floats, unless the feature also holds other text. With the type `bytes`, a number is
      stored as it is written. In protobuf's JSON form, a null field counts as unset.
    - `[]` has the kind that the feature has in other records, or else the kind that `cat` marked, or else none.
    - A file that is one object is read whole, and gives a record for each row if it is plainly a table. That is
      `{"data": [...]}`, the same with `rows`, `records`, `results` or `items`, or what pandas writes in any orient but
      `values`. Keys such as `meta` are left out. An index that does more than number the rows becomes `index`.
    - An object that could be a table or a record is an error in a `.json` file, and one record in a pipe. In a `.jsonl`
      file, an object is always one record.
    - It is an error if one file has `ID` in place of another's `id`, unless `types` names one of them.
    """
    from tfrtool.formats.json.read import JsonImporter

    return _imported("json", inputs, lambda: JsonImporter(encoding, types or {}))


def from_parquet(
    inputs: Inputs, *, columns: Sequence[str] | None = None, types: Mapping[str, str] | None = None
) -> Dataset:
    """A dataset with a record for each row of Parquet files.

    A file that tfrtool wrote gives back its types. For other files, they follow from the columns, and from the features
    that Hugging Face `datasets` lists. A feature on whose dtype the files disagree has no type.

    - Booleans, integers, float16, float32 and strings keep their dtype. float64 and decimals become float32, but
      decimals of scale 0 become int64. A value that an integer type or unit in `types` can't hold is an error.
    - Lists of a fixed size, tensors and `Array2D` to `Array5D` are arrays of that shape. Other lists are sequences.
      Lists nested more than two deep are stored as flat values and their lengths, under `NAME/`.
    - An `Image` is RGB, unless its `mode` is `L` or `RGBA`, or all the files are of 16 bits.
    - An `Audio` is read as float32. It has the sample rate that all the files share, if they do, and an axis for
      channels if any file has several. Finding that out takes a pass over the files.
    - The paths of those files go in `NAME_path`, if there are any. `from_arrow` always gives that feature.
    - Times become int64 in the column's unit, or in microseconds for INT96. If files differ in that, choose one with a
      type such as `timestamp[ms]`.
    - The keys of maps become features as the fields of structs do, and so do Hive-style folders named `key=value`.
    - A null inside a list is an error. So is a page that fails its checksum.

    Parquet output rebuilds the columns of a file from `datasets`: structs, lists, arrays, paths, an image's `mode` and
    a `sampling_rate`. A feature that was added, renamed or reshaped gets a column of its own. The fields of a list of
    structs must still have equal lengths, so rename one whose length you change. A struct whose fields are all null
    becomes null, and features such as `Video` and `Translation` come back as plain structs.
    """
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

    Images are stored unchanged, and decode as 8-bit RGB unless all are of 16 bits. A JPEG, PNG or GIF file that is cut
    short is an error, and a format that TensorFlow can't decode, such as TIFF, gets a warning. A class may match the
    `name` or the `display_name` in a label map, and one that is not there is an error.

    With `annotations`:

    - Records are in the order of the COCO file, or of the XML files' names. Each also has `image/key/sha256`, and in
      `image/source_id` COCO's image id or VOC's `<filename>`.
    - COCO's `file_name` must be the image's exact path in the folder. VOC's `<filename>` may lack the extension or have
      another. Without it, the image is the one named like the XML file. A stated size of 0 means that it is unknown.
    - VOC counts pixels from 1, but as in the API's converter, nothing is subtracted. `<part>` boxes are left out.
    - `is_crowd`, `difficult` and `truncated` are 0 by default, `area` is that of the box, and `view` is `Unspecified`.
    - The API keeps the id 0 for the background, so no box may have it. A list of names is numbered from 1.
    - A box that passes the edge by at most a pixel is cut to fit. `boxes_on` is not needed where the stated size fits
      only the stored image.
    - A mask may be a run-length encoding, or polygons with an outline of up to 1,000,000 pixels. An object without one
      gets a mask of zeros.
    - Every box has as many keypoints as the category with the most, and unused places hold zeros. `visibility` is 0 if
      a point is not labelled, 1 if it is hidden and 2 if it is visible, and `num` counts the labelled ones. `text` has
      their names, or numbers from 1 if the category has none. A point outside the image stays where it is.
    - Skipping errors leaves out an image that is missing, damaged, annotated twice, or at odds with its annotation. An
      annotation that can't be read, or that has an unlisted id or the wrong number of keypoints, stops the job.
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

    The files decode to float32 of the shape (samples,) if all have one channel, and otherwise (samples, channels). If
    their sample rates differ, there is a warning, and the type states no rate.
    """
    from tfrtool.formats.audio_folder import AudioFiles
    from tfrtool.images.media_folder import MediaFolder

    map_path = None if label_map is None else os.fspath(label_map)
    return Dataset(Plan(MediaFolder(AudioFiles(), os.fspath(folder), map_path, types or {})))
