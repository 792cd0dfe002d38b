"""The source that reads images with their boxes, and gives the features of TensorFlow's Object Detection API."""

from __future__ import annotations

import hashlib
import os
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrtool.engine.plan import Source, SourceReader
from tfrtool.engine.sources.image_folder import SUFFIXES, ImageFile, ImageReader, files_in
from tfrtool.errors import Error, UsageError
from tfrtool.features.sidecars import label_map
from tfrtool.formats.annotations import AnnotatedImage, Annotations, coco, voc
from tfrtool.job import Job
from tfrtool.records import inputs
from tfrtool.records.inputs import Input
from tfrtool.records.names import extension, natural_order
from tfrtool.records.streams import Stream
from tfrtool.stages.base import StreamProperties
from tfrtool.wording import counted, listed, nearest, redacted

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class AnnotatedImages(Source):
    is_foreign, properties = True, StreamProperties(by_file=False)

    def __init__(self, folder: str, annotations: str, label_map: str | None) -> None:
        self.folder, self.annotations, self.label_map = folder, annotations, label_map
        self.label = redacted(f"read images {folder} with annotations {annotations}")

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        return _AnnotatedReader(self, job)


def _stem(path: str) -> str:
    """A path without its extension, if that is an image's or `.xml`."""
    return os.path.splitext(path)[0] if extension(path) in (*SUFFIXES, ".xml") else path


class _Folder:
    """Finds the images that annotations name, among the files of one folder. No name can lead out of the folder."""

    def __init__(self, path: str, job: Job) -> None:
        self.path, self.job = redacted(path), job
        self.files = {item.relative.replace(os.sep, "/"): item for item in files_in(path)}
        self.images = [item for item in self.files.values() if extension(item.path) in SUFFIXES]
        self._by_stem: dict[str, list[Input]] = {}
        for item in self.images:
            self._by_stem.setdefault(_stem(item.relative).replace(os.sep, "/"), []).append(item)

    def named(self, name: str) -> Input | None:
        return self.files.get(posixpath.normpath(name.replace("\\", "/")))

    def described_by(self, xml: Input, name: str) -> Input | None:
        """The image of a VOC file. It is looked for first in the subfolder that matches the XML file's.

        Labelling tools often leave out the extension, or keep one that the image has since lost, so that may differ.
        """
        xml_path = xml.relative.replace(os.sep, "/")
        name = name.replace("\\", "/")
        paths = [posixpath.join(posixpath.dirname(xml_path), posixpath.basename(name)), name]
        matches = [item for item in map(self.named, paths) if item]
        matches = matches[:1] or self._by_stem.get(_stem(paths[0])) or self._by_stem.get(_stem(name), [])
        if len(matches) > 1:
            raise Error(f"{xml.path}: {name!r} could be any of {listed(item.path for item in matches)}")
        namesakes = self._by_stem.get(_stem(xml_path))
        if matches and namesakes and matches[0] not in namesakes:
            message = f"{xml.path} is named like {namesakes[0].path}, but its boxes go to its <filename>, {name}"
            self.job.warn(message, "another image's name")
        return matches[0] if matches else None

    def missing_error(self, images: Sequence[AnnotatedImage]) -> Error:
        first = images[0]
        message = f"{first.stated_in} names the image {first.file_name}, which is not in {self.path}"
        if len(images) > 1:
            message += f" (likewise for {counted(len(images) - 1, 'more image')})"
        name = posixpath.basename(first.file_name.replace("\\", "/")).lower()
        if others := [item.path for item in self.images if os.path.basename(item.path).lower() == name]:
            return Error(f"{message}; there is {others[0]}, but names must be exact, and relative to the folder")
        own_name = _stem(os.path.basename(first.stated_in))
        if namesakes := [item.path for item in self.images if _stem(os.path.basename(item.path)) == own_name]:
            return Error(f"{message}; if it has been renamed to {namesakes[0]}, correct the name in the annotations")
        return Error(f"{message}; --skip-errors leaves out missing images")


def _labels(images: Sequence[AnnotatedImage], map_path: str | None, job: Job) -> Mapping[str, int]:
    """The label of each class, by name. It is empty if the annotations' own labels are to be kept."""
    objects = [(found, image) for image in images for found in image.objects]
    if map_path is not None:
        labels = label_map.labels_in(map_path)
        for found, image in objects:
            if found.name not in labels:
                raise Error(
                    f"{image.stated_in}: the class {found.name!r} is not in {redacted(map_path)}"
                    + nearest(found.name, labels)
                )
        return labels
    if zero := next((found.name for found, _ in objects if found.label == 0 and found.name != "background"), None):
        job.warn(
            f"{zero!r} has the id 0, which the Object Detection API keeps for the background; "
            "--label-map can number the classes anew"
        )
    names = sorted({found.name for found, _ in objects if found.label is None}, key=natural_order)
    labels = {name: label for label, name in enumerate(names, 1)}
    if labels:
        job.note(f"numbered the classes: {listed((f'{label} {name}' for name, label in labels.items()), 20)}")
    return labels


class _AnnotatedReader(ImageReader):
    def __init__(self, source: AnnotatedImages, job: Job) -> None:
        self.job, folder = job, _Folder(source.folder, job)
        files = inputs.expand([source.annotations], suffixes=(".xml",), keeps_all=True)
        inputs.require_all(files)
        job.has_one_shot_input |= any(item.size is None for item in files)
        annotations, items = self._read(files, folder)
        self.labels, self.details = _labels(annotations.images, source.label_map, job), annotations.details
        if not any(image.objects for image in annotations.images):
            job.warn(f"no image has a box in {redacted(source.annotations)}")

        pairs = list(zip(annotations.images, items, strict=True))
        if missing := [image for image, item in pairs if item is None]:
            if not job.options.skip_errors:
                raise folder.missing_error(missing)
            job.skip(str(folder.missing_error(missing[:1])), len(missing))
        self.annotated = [image for image, item in pairs if item]
        super().__init__([item for item in items if item], job)
        # No output may replace an annotation file either.
        self.inputs = [*self.images, *files, *([Input(source.label_map)] if source.label_map else [])]
        self._tell_of_unused_and_repeated(folder)

    def _read(self, files: Sequence[Input], folder: _Folder) -> tuple[Annotations, list[Input | None]]:
        """The annotations, and the file of each image in them, or None if it is missing."""
        streams = [Stream(item, self.job, rereads=False) for item in files]
        if all(extension(item.path) == ".xml" for item in files):
            annotations = voc.read(streams)
            pairs = zip(files, annotations.images, strict=True)
            return annotations, [folder.described_by(xml, image.file_name) for xml, image in pairs]
        if len(files) > 1:
            raise UsageError(
                f"annotations are one COCO file or Pascal VOC .xml files, not {listed(s.path for s in streams)}"
            )
        annotations = coco.read(streams[0], self.job.note)
        return annotations, [folder.named(image.file_name) for image in annotations.images]

    def _tell_of_unused_and_repeated(self, folder: _Folder) -> None:
        used: set[Input] = set()
        for item in self.images:
            if item in used:
                self.job.warn(f"{item.path} is annotated more than once, and gets a record each time", "repeated image")
            used.add(item)
        if unused := [item.relative for item in folder.images if item not in used]:
            self.job.note(f"left out {counted(len(unused), 'image')} that no annotation names: {listed(unused)}")

    def _check_size(self, index: int, file: ImageFile) -> None:
        stated = self.annotated[index]
        width = file.width if stated.width is None else stated.width
        height = file.height if stated.height is None else stated.height
        if (width, height) != (file.width, file.height):
            advice = "--skip-errors leaves it out"
            if (height, width) == (file.width, file.height):
                advice = "if it was labelled as its EXIF tag turns it, turn its pixels too, since TensorFlow does not"
            raise Error(
                f"{self.images[index].path} is {file.width}x{file.height}, "
                f"but {stated.stated_in} says {width}x{height}; {advice}"
            )

    def features(self, index: int, file: ImageFile, warnings: dict[str, str]) -> dict[str, Any]:
        self._check_size(index, file)
        image = self.annotated[index]
        objects = image.objects
        pixels = np.array([found.corners for found in objects], np.float64).reshape(-1, 4)
        corners = (pixels / [file.width, file.height, file.width, file.height]).astype(np.float32)
        faults = {
            "reaches outside the image": (corners < 0) | (corners > 1),
            "has no area, or its corners swapped": corners[:, :2] >= corners[:, 2:],
        }
        for fault in (fault for fault, is_faulty in faults.items() if is_faulty.any()):
            warnings[fault] = f"a box of {self.images[index].path} {fault}; all such boxes are kept as they are"
        # Arrays give a feature its kind even in an image that has no boxes.
        lists = {f"bbox/{corner}": corners[:, at].copy() for at, corner in enumerate(_CORNERS)}
        lists["class/text"] = np.array([found.name for found in objects], str)
        lists["class/label"] = np.array([self.labels.get(found.name, found.label) for found in objects], np.int64)
        for at, (name, dtype) in enumerate(self.details.items()):
            lists[name] = np.array([found.details[at] for found in objects], dtype)
        features = {"source_id": os.fsencode(image.source_id), "key/sha256": hashlib.sha256(file.data).hexdigest()}
        return features | {f"object/{name}": values for name, values in lists.items()}
