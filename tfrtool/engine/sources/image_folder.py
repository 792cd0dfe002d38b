"""The source that reads a folder of images, with a folder for each class."""

from __future__ import annotations

import io
import os
from collections.abc import Generator

from tfrtool.checks.images import pillow
from tfrtool.engine.plan import Source, SourceReader
from tfrtool.errors import Error, Location, file_errors
from tfrtool.features.coding import frame_of
from tfrtool.job import Job
from tfrtool.kernel.values import MAX_RECORD, Payload, Rows
from tfrtool.records import inputs
from tfrtool.records.chunk import NO_OFFSET, RECORD_BITS, Chunk, ContiguousOrigin, coalesce, concat
from tfrtool.records.foreign import IMAGES
from tfrtool.records.names import extension, natural_order
from tfrtool.stages.base import StreamProperties
from tfrtool.wording import counted, listed

SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff")


class ImageFolder(Source):
    is_foreign, properties = True, StreamProperties(by_file=False)

    def __init__(self, folder: str) -> None:
        self.folder, self.label = folder, f"read images {folder}"

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        return _ImageReader(self.folder, job)


class _ImageReader(SourceReader):
    def __init__(self, folder: str, job: Job) -> None:
        pillow()
        found = inputs.expand([os.path.join(folder, "")], suffixes=(), keeps_all=True)
        self.inputs = [item for item in found if extension(item.path) in SUFFIXES and os.sep in item.relative]
        if not self.inputs:
            raise Error(
                f"there are no images in folders inside {folder}; each class needs one, as in {folder}/cat/1.jpg"
            )
        if others := sorted({item.relative for item in found} - {item.relative for item in self.inputs}):
            job.note(
                f"left out {counted(len(others), 'file')} outside a class or not named as images: {listed(others)}"
            )
        classes = sorted({item.relative.split(os.sep)[0] for item in self.inputs}, key=natural_order)
        self.job, self.first_number = job, len(job.paths)
        self.labels = {name: label for label, name in enumerate(classes)}
        job.paths.extend(item.path for item in self.inputs)

    def _record(self, index: int) -> Chunk | Error:
        item = self.inputs[index]
        with file_errors("read", item.path), item.open() as file:
            data = file.read() if (item.size or 0) <= MAX_RECORD else b""
        self.job.options.reporter.advance(len(data))
        try:
            with pillow().open(io.BytesIO(data), formats=[name.upper() for name in IMAGES]) as image:
                (width, height), format_ = image.size, image.format.lower().replace("mpo", "jpeg")
        except Exception:  # Pillow's decoders raise all sorts.
            return Error(f"{item.path} is no image that can be read; --skip-errors leaves it out")
        name = item.relative.split(os.sep)[0]
        features = {
            "encoded": data,
            "format": format_,
            "height": height,
            "width": width,
            "filename": os.fsencode(item.relative),
        }
        features |= {"class/label": self.labels[name], "class/text": os.fsencode(name)}
        record = {f"image/{key}": value for key, value in features.items()}
        frame = frame_of(record, Location(item.path, 0), self.job.warn)
        return Chunk(
            Rows.of([frame]),
            ContiguousOrigin(self.first_number + index << RECORD_BITS, NO_OFFSET),
            self.job.paths,
            Payload.LIKELY_EXAMPLE,
        )

    def _records(self) -> Generator[Chunk]:
        for found in self.job.threads.map(self._record, range(len(self.inputs))):
            if isinstance(found, Chunk):
                yield found
            elif self.job.options.skip_errors:
                self.job.skip(str(found))
            else:
                raise found

    def chunks(self, epoch: int) -> Generator[Chunk]:
        self.job.options.reporter.expect(inputs.total_size(self.inputs))
        yield from map(
            concat, coalesce(self._records(), lambda count, size: count >= 256 or size >= self.job.chunk_bytes)
        )
