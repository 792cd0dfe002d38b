"""The source that reads a folder of images, which may have a subfolder for each class."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tfrtool.chunks.chunk import NO_OFFSET, RECORD_BITS, Chunk, ContiguousOrigin, coalesce, concat
from tfrtool.engine.plan import Source, SourceReader
from tfrtool.engine.sources.importer import remember_types, types_found_by
from tfrtool.engine.stage import StreamProperties
from tfrtool.errors import Error, FileError, Location, UsageError, file_errors
from tfrtool.features.columns import frame_of
from tfrtool.images.class_numbers import are_splits, matching, ordered_classes
from tfrtool.images.decodable import format_of, size_of, tensorflow_warning
from tfrtool.images.pixels import pillow
from tfrtool.images.record_types import RGB_IMAGE, class_names, deep_image_type, label_type, name_type
from tfrtool.job import Job, Options
from tfrtool.kernel.values import MAX_RECORD, Payload, Rows
from tfrtool.redaction import redacted
from tfrtool.storage import inputs, urls
from tfrtool.storage.inputs import Input
from tfrtool.storage.names import extension, with_slashes
from tfrtool.storage.stores import file_info, is_url, storage_for
from tfrtool.types import image_layout
from tfrtool.types.feature_type import NO_TYPES, FeatureType, Types
from tfrtool.types.given_types import DTYPES, as_given, given_values, parse_type, require_known
from tfrtool.types.sidecars.label_map import labels_in, unlisted_class
from tfrtool.wording import counted, listed

_READABLE = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff")
# The others are images too, so they must fail to be read, and not be passed over like a README.
SUFFIXES = (*_READABLE, ".avif", ".heic", ".heif", ".jp2", ".jxl", ".pbm", ".pgm", ".ppm")
_HEAD_BYTES = 64  # Enough for a PNG file's header.


def _class_of(item: Input) -> str:
    return item.relative.split(os.sep)[0]


def _classes_in(folder: str) -> set[str]:
    """The names of the subfolders that hold an image. One that can't be listed does not count."""
    classes = set()
    for subfolder in matching(folder, "*/"):
        with suppress(OSError):
            if any(extension(path) in SUFFIXES for path, _ in storage_for(subfolder).walk(subfolder)):
                classes.add(os.path.basename(subfolder.rstrip("/" + os.sep)))
    return classes


def _are_sets_of_classes(images: Sequence[Input]) -> bool:
    """Whether all images lie two or more folders deep, and the top folders have several subfolders in common."""
    paths = [item.relative.split(os.sep) for item in images]
    if any(len(path) < 3 for path in paths):
        return False
    parents = Counter(inner for _, inner in {(path[0], path[1]) for path in paths})
    return sum(count > 1 for count in parents.values()) > 1


def _is_pipe(path: str) -> bool:
    return path == "-" or bool((info := file_info(path)) and info.size is None and not info.is_folder)


class ImageSource(Source):
    """The base of the sources of images. `types` is the value of --types."""

    is_foreign, properties = True, StreamProperties(by_file=False)

    def __init__(self, types: Mapping[str, str], side_files: Sequence[str | None]) -> None:
        self.given = {name: parse_type(text, allows_times=False) for name, text in types.items()}
        self._side_files = side_files

    def open(self, job: Job, repeated: bool, lossy: bool) -> ImageReader:
        reader = self.reader(job)
        types = reader.feature_types()
        require_known(self.given, types, "feature")
        if "image/encoded" in self.given:
            raise UsageError("'image/encoded' holds images, which --types can't convert")
        for name, given in self.given.items():
            # The numbers of a list are stored together if they are float64, and not one by one.
            type_ = types[name]._replace(sequence_axes=0) if given == "float64" else types[name]
            types[name] = as_given(type_, given)
        reader.given, reader.types = self.given, types
        remember_types(types, self, job.options)
        return reader

    def reader(self, job: Job) -> ImageReader:
        raise NotImplementedError

    def types(self, options: Options) -> Types:
        def study(job: Job) -> Types:
            if any(map(_is_pipe, filter(None, self._side_files))):  # It can be read only once, which the records need.
                return {}
            return self.open(job, repeated=False, lossy=True).types

        return types_found_by(study, self, options)


class ImageFolder(ImageSource):
    def __init__(self, folder: str, label_map: str | None, types: Mapping[str, str]) -> None:
        super().__init__(types, [label_map])
        self.folder, self.label_map, self.label = folder, label_map, redacted(f"read images {folder}")

    def reader(self, job: Job) -> ImageReader:
        found, folder = files_in(self.folder), redacted(self.folder)
        images = [item for item in found if extension(item.path) in SUFFIXES]
        if not images:
            raise Error(f"there are no images in {folder}; their names must end in {', '.join(_READABLE)}")
        if others := [item.relative for item in found if extension(item.path) not in SUFFIXES]:
            job.note(f"left out {counted(len(others), 'file')} not named as images: {listed(others)}")
        in_classes = [item for item in images if os.sep in item.relative]
        if not in_classes:
            if self.label_map is not None:
                raise UsageError(f"a label map needs annotations or a subfolder for each class, and {folder} has none")
            return ImageReader(images, job)
        if loose := [item.path for item in images if os.sep not in item.relative]:
            problem = f"{loose[0]} has no class, unlike the images in subfolders such as {_class_of(in_classes[0])}"
            if not job.options.skip_errors:
                raise Error(f"{problem}; --skip-errors leaves out such images")
            job.skip(problem, len(loose))
        reader = _ClassReader(in_classes, self._labels(in_classes), job)
        if self.label_map is not None:  # No output may replace it.
            reader.inputs = [*in_classes, Input(self.label_map)]
        return reader

    def _labels(self, images: Sequence[Input]) -> Mapping[str, int]:
        names = sorted(set(map(_class_of, images)))
        if self.label_map is not None:
            labels = labels_in(self.label_map, has_background=False)
            if unlisted := [name for name in names if name not in labels]:
                raise Error(f"{redacted(self.folder)}: {unlisted_class(unlisted[0], labels, self.label_map)}")
            return labels
        if are_splits(names) or _are_sets_of_classes(images):
            raise UsageError(
                f"the subfolders of {redacted(self.folder)} ({listed(names)}) look like splits, not classes; convert "
                "each by itself, or, if they are the classes, list them in a file for --label-map"
            )
        return {name: label for label, name in enumerate(ordered_classes(self.folder, names, _classes_in))}


def files_in(folder: str) -> list[Input]:
    """The files at any depth in a folder of images, in order."""
    pillow()
    if not is_url(folder) and (info := file_info(folder)) and not info.is_folder:
        raise FileError(f"{folder} is not a folder; name the folder that holds the images")
    found = inputs.expand([urls.join(folder, "")], suffixes=(), keeps_all=True)
    inputs.require_all([item for item in found if not item.found])  # That is the folder itself, if it is missing.
    return found


def _head_of(item: Input) -> bytes:
    """As much of an image file as has its header, which in a TIFF file can be anywhere."""
    with file_errors("read", item.path), item.open() as file:
        head: bytes = file.read(_HEAD_BYTES)
        return head + file.read() if format_of(head) == "TIFF" else head


class ImageFile(NamedTuple):
    data: bytes
    format: str
    width: int
    height: int


class ImageReader(SourceReader):
    """Makes a record of each image file, on the job's threads. A subclass adds what it knows about each image."""

    given: Mapping[str, str] = {}  # The parsed value of --types.
    types: Types = NO_TYPES  # The features' types, with those of --types.

    def __init__(self, images: Sequence[Input], job: Job) -> None:
        self.images = self.inputs = images
        self.job, self.first_number = job, len(job.paths)
        job.paths.extend(item.path for item in images)

    def feature_types(self) -> dict[str, FeatureType]:
        """The type of each feature, before --types."""
        return {
            "image/encoded": deep_image_type(map(_head_of, self.images)) or RGB_IMAGE,
            "image/filename": name_type(item.relative for item in self.images),
            "image/format": FeatureType("text"),
            "image/height": FeatureType("int64"),
            "image/width": FeatureType("int64"),
        }

    def _stored(self, name: str, value: Any) -> Any:
        """A feature's value, converted as --types asks. Raises a ValueError if it doesn't fit."""
        given = self.given.get(name)
        if given is None:
            return value.astype(np.float32) if getattr(value, "dtype", None) == np.float64 else value
        values = given_values(name, np.atleast_1d(value).tolist(), given)
        return (
            values if given in DTYPES else np.array(values, {"bytes": bytes, "float": np.float32}.get(given, np.int64))
        )

    def features(self, index: int, file: ImageFile) -> dict[str, Any]:
        """More features for the image at `index`, by their names under `image/`.

        It raises an Error if the image can't be used.
        """
        return {}

    def _record(self, index: int) -> tuple[Chunk, dict[str, str]] | Error:
        item = self.images[index]
        with file_errors("read", item.path), item.open() as opened:
            data = opened.read() if (item.size or 0) <= MAX_RECORD else b""
        self.job.options.reporter.advance(len(data))
        format_ = format_of(data) or "unknown"
        try:
            file = ImageFile(data, format_.lower(), *size_of(format_, data))
        except Exception:  # Pillow's decoders raise all sorts.
            return Error(f"{item.path} is no image that can be read; --skip-errors leaves it out")
        if image_layout.is_cut_short(format_, data):
            return Error(f"{item.path} is an image that is cut short or damaged; --skip-errors leaves it out")
        features = {
            "encoded": data,
            "format": file.format,
            "height": file.height,
            "width": file.width,
            "filename": os.fsencode(with_slashes(item.relative)),
        }
        warnings: dict[str, str] = {}
        if warning := tensorflow_warning(format_, data):
            warnings[warning] = f"{item.path} {warning}"
        try:
            features |= self.features(index, file)
            record = {f"image/{key}": self._stored(f"image/{key}", value) for key, value in features.items()}
        except Error as error:
            return error
        except (ValueError, OverflowError) as problem:
            return Error(f"{item.path}: {problem}")
        frame = frame_of(record, Location(item.path, 0))
        origin = ContiguousOrigin(self.first_number + index << RECORD_BITS, NO_OFFSET)
        return Chunk(Rows.of([frame]), origin, self.job.paths, Payload.LIKELY_EXAMPLE), warnings

    def _records(self) -> Generator[Chunk]:
        for found in self.job.threads.map(self._record, range(len(self.images))):
            if not isinstance(found, Error):
                chunk, warnings = found
                for topic, message in warnings.items():
                    self.job.warn(message, topic)
                yield chunk
            elif self.job.options.skip_errors:
                self.job.skip(str(found))
            else:
                raise found

    def chunks(self, epoch: int) -> Generator[Chunk]:
        self.job.options.reporter.expect(inputs.total_size(self.inputs))
        yield from map(
            concat, coalesce(self._records(), lambda count, size: count >= 256 or size >= self.job.chunk_bytes)
        )


class _ClassReader(ImageReader):
    """Gives each image the class that its top subfolder is named after."""

    def __init__(self, images: Sequence[Input], labels: Mapping[str, int], job: Job) -> None:
        super().__init__(images, job)
        self.labels = labels

    def feature_types(self) -> dict[str, FeatureType]:
        used = {_class_of(item) for item in self.images}
        names = class_names(self.labels, used)
        return super().feature_types() | {"image/class/label": label_type(names), "image/class/text": name_type(used)}

    def features(self, index: int, file: ImageFile) -> dict[str, Any]:
        name = _class_of(self.images[index])
        return {"class/label": self.labels[name], "class/text": os.fsencode(name)}
