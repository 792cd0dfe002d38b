"""The source that reads a folder of images, which may have a subfolder for each class."""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from tfrtool.checks.image_decoding import format_of, size_of, tensorflow_warning
from tfrtool.checks.images import pillow
from tfrtool.engine.plan import Source, SourceReader
from tfrtool.errors import Error, FileError, Location, file_errors
from tfrtool.features.coding import frame_of
from tfrtool.job import Job
from tfrtool.kernel.values import MAX_RECORD, Payload, Rows
from tfrtool.records import inputs, urls
from tfrtool.records.chunk import NO_OFFSET, RECORD_BITS, Chunk, ContiguousOrigin, coalesce, concat
from tfrtool.records.inputs import Input
from tfrtool.records.names import extension, natural_order, with_slashes
from tfrtool.records.storage import file_info, is_url
from tfrtool.stages.base import StreamProperties
from tfrtool.wording import counted, listed

SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff")


class ImageFolder(Source):
    is_foreign, properties = True, StreamProperties(by_file=False)

    def __init__(self, folder: str) -> None:
        self.folder, self.label = folder, f"read images {folder}"

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        found = files_in(self.folder)
        images = [item for item in found if extension(item.path) in SUFFIXES]
        if not images:
            raise Error(f"there are no images in {self.folder}; their names must end in {', '.join(SUFFIXES)}")
        in_classes = [item for item in images if os.sep in item.relative]
        if others := sorted({item.relative for item in found} - {item.relative for item in in_classes or images}):
            why = "outside a class or not named as images" if in_classes else "not named as images"
            job.note(f"left out {counted(len(others), 'file')} {why}: {listed(others)}")
        return _ClassReader(in_classes, job) if in_classes else ImageReader(images, job)


def files_in(folder: str) -> list[Input]:
    """The files at any depth in a folder of images, in order."""
    pillow()
    if not is_url(folder) and (info := file_info(folder)) and not info.is_folder:
        raise FileError(f"{folder} is not a folder; name the folder that holds the images")
    found = inputs.expand([urls.join(folder, "")], suffixes=(), keeps_all=True)
    inputs.require_all([item for item in found if not item.found])  # That is the folder itself, if it is missing.
    return found


class ImageFile(NamedTuple):
    data: bytes
    format: str
    width: int
    height: int


class ImageReader(SourceReader):
    """Makes a record of each image file, on the job's threads. A subclass adds what it knows about each image."""

    def __init__(self, images: Sequence[Input], job: Job) -> None:
        self.images = self.inputs = images
        self.job, self.first_number = job, len(job.paths)
        job.paths.extend(item.path for item in images)

    def features(self, index: int, file: ImageFile, warnings: dict[str, str]) -> dict[str, Any]:
        """More features for the image at `index`, by their names under `image/`.

        It may add `warnings` by topic, and raise an Error if the image can't be used.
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
            features |= self.features(index, file, warnings)
        except Error as error:
            return error
        record = {f"image/{key}": value for key, value in features.items()}
        frame = frame_of(record, Location(item.path, 0), self.job.warn)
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

    def __init__(self, images: Sequence[Input], job: Job) -> None:
        super().__init__(images, job)
        classes = sorted({item.relative.split(os.sep)[0] for item in images}, key=natural_order)
        self.labels = {name: label for label, name in enumerate(classes)}

    def features(self, index: int, file: ImageFile, warnings: dict[str, str]) -> dict[str, Any]:
        name = self.images[index].relative.split(os.sep)[0]
        return {"class/label": self.labels[name], "class/text": os.fsencode(name)}
