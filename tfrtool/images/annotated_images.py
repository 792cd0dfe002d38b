"""The source that reads images with their boxes, and gives the features of TensorFlow's Object Detection API."""

from __future__ import annotations

import hashlib
import os
import posixpath
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.streams import Stream
from tfrtool.errors import Error, UsageError
from tfrtool.images import coco, voc
from tfrtool.images.annotations import AnnotatedImage, Annotations
from tfrtool.images.class_numbers import matching, ordered_classes
from tfrtool.images.image_files import Images
from tfrtool.images.media_folder import MediaReader, MediaSource, files_in
from tfrtool.images.object_shapes import ObjectShapes
from tfrtool.images.pixels import orientation
from tfrtool.images.placing import BoxPlacer
from tfrtool.images.record_types import class_names, label_type, name_type
from tfrtool.job import Job
from tfrtool.redaction import redacted
from tfrtool.storage import inputs
from tfrtool.storage.inputs import Input
from tfrtool.storage.names import extension
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.sidecars import label_map
from tfrtool.wording import counted, listed

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class AnnotatedImages(MediaSource):
    def __init__(
        self,
        folder: str,
        annotations: str,
        label_map: str | None,
        clip_boxes: bool,
        boxes_on: str | None,
        boxes_only: bool,
        types: Mapping[str, str],
    ) -> None:
        super().__init__(types, [annotations, label_map])
        self.folder, self.annotations, self.label_map = folder, annotations, label_map
        self.placer, self.boxes_only = BoxPlacer(clip_boxes, boxes_on), boxes_only
        self.label = redacted(f"read images {folder} with annotations {annotations}")

    def reader(self, job: Job) -> MediaReader:
        return _AnnotatedReader(self, job)


def _stem(path: str) -> str:
    """A path without its extension, if that is an image's or `.xml`."""
    return os.path.splitext(path)[0] if extension(path) in (*Images.suffixes, ".xml") else path


class _Folder:
    """Finds the images that annotations name, among the files of one folder. No name can lead out of the folder."""

    def __init__(self, path: str) -> None:
        self.path = redacted(path)
        self.files = {item.relative.replace(os.sep, "/"): item for item in files_in(Images(), path)}
        self.images = [item for item in self.files.values() if extension(item.path) in Images.suffixes]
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
        return matches[0] if matches else None

    def named_like(self, xml: Input) -> list[Input]:
        """The images whose path is a VOC file's, apart from the extension."""
        return self._by_stem.get(_stem(xml.relative.replace(os.sep, "/")), [])

    def missing_error(self, images: Sequence[AnnotatedImage], are_all_missing: bool = False) -> Error:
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
        if are_all_missing:
            return Error(f"{message}; name the folder that holds the images")
        return Error(f"{message}; --skip-errors leaves out missing images")


class _AnnotatedReader(MediaReader):
    def __init__(self, source: AnnotatedImages, job: Job) -> None:
        self.job, self.source, folder = job, source, _Folder(source.folder)
        files = inputs.expand([source.annotations], suffixes=(".xml",), keeps_all=True)
        inputs.require_all(files)
        job.has_one_shot_input |= any(item.size is None for item in files)
        self._faults: dict[int, str] = {}  # Why an annotation can't be used, by its index.
        self._clipped: dict[int, tuple[int, int]] = {}  # How many boxes were cut and left out, by the file's index.
        annotations, items = self._read(files, folder)
        self.labels, self.details = self._labels(annotations.images, files), annotations.details
        self._stated_classes, self._shapes = annotations.classes, ObjectShapes(annotations)
        if not any(image.objects for image in annotations.images):
            job.warn(f"no image has a box in {redacted(source.annotations)}")

        pairs = list(zip(annotations.images, items, strict=True))
        if missing := [image for image, item in pairs if item is None]:
            are_all_missing = len(missing) == len(pairs)  # Then the folder is the wrong one.
            if are_all_missing or not job.options.skip_errors:
                raise folder.missing_error(missing, are_all_missing)
            job.skip(str(folder.missing_error(missing[:1])), len(missing))
        self._find_repeated(pairs)
        for fault in self._faults.values():
            if not job.options.skip_errors:
                raise Error(fault)
            job.skip(fault)
        kept = [(image, item) for at, (image, item) in enumerate(pairs) if item and at not in self._faults]
        self.annotated = [image for image, _ in kept]
        super().__init__(Images(), [item for _, item in kept], job)
        # No output may replace an annotation file either.
        self.inputs = [*self.files, *files, *([Input(source.label_map)] if source.label_map else [])]
        named = set(items)
        if unused := [item.relative for item in folder.images if item not in named]:
            job.note(f"left out {counted(len(unused), 'image')} that no annotation names: {listed(unused)}")

    def _read(self, files: Sequence[Input], folder: _Folder) -> tuple[Annotations, list[Input | None]]:
        """The annotations, and the file of each image in them, or None if it is missing."""
        streams = [Stream(item, self.job, rereads=False) for item in files]
        if all(extension(item.path) == ".xml" for item in files):
            annotations, items = voc.read(streams), []
            for at, (xml, image) in enumerate(zip(files, annotations.images, strict=True)):
                item, namesakes = folder.described_by(xml, image.file_name), folder.named_like(xml)
                items.append(item)
                if item and namesakes and item not in namesakes:
                    self._faults[at] = (
                        f"{xml.path} is named like {namesakes[0].path}, but its <filename> is {image.file_name}; "
                        "correct the <filename> or the file's name, or leave it out with --skip-errors"
                    )
            return annotations, items
        if len(files) > 1:
            raise UsageError(
                f"annotations are one COCO file or Pascal VOC .xml files, not {listed(s.path for s in streams)}"
            )
        annotations = coco.read(streams[0], self.source.boxes_only)
        return annotations, [folder.named(image.file_name) for image in annotations.images]

    def _find_repeated(self, pairs: Sequence[tuple[AnnotatedImage, Input | None]]) -> None:
        """Note a fault for each annotation of an image that has several. Each record would lack the others' boxes."""
        usable = [(at, image, item) for at, (image, item) in enumerate(pairs) if item and at not in self._faults]
        counts = Counter(item for _, _, item in usable)
        for at, image, item in usable:
            if counts[item] > 1:
                self._faults[at] = (
                    f"{item.path} is annotated {counts[item]} times, as in {image.stated_in}; "
                    "merge its annotations, or leave it out with --skip-errors"
                )

    def _labels(self, images: Sequence[AnnotatedImage], files: Sequence[Input]) -> Mapping[str, int]:
        """The label of each class, by name. It is empty if the annotations' own labels are to be kept."""
        objects = [(found, image) for image in images for found in image.objects]
        map_path = self.source.label_map
        labels = {} if map_path is None else label_map.labels_in(map_path, has_background=True)
        for found, image in objects:
            if map_path is not None and found.name not in labels:
                raise Error(f"{image.stated_in}: {label_map.unlisted_class(found.name, labels, map_path)}")
            label = labels.get(found.name, found.label)
            if label is not None and label < 1 and (label, found.name) != (0, "background"):
                raise Error(
                    f"{image.stated_in}: {found.name!r} has the id {label}, but the Object Detection API keeps 0 for "
                    "the background; number the classes from 1 with --label-map, a text file with a name on each line"
                )
        if map_path is None and (names := {found.name for found, _ in objects if found.label is None}):
            labels = {name: label for label, name in enumerate(self._ordered_voc_classes(names, files), 1)}
            self.job.note(f"numbered the classes: {listed((f'{label} {name}' for name, label in labels.items()), 20)}")
        return labels

    def _ordered_voc_classes(self, names: set[str], files: Sequence[Input]) -> list[str]:
        """The classes in the order of their numbers. `names` are those in the VOC `files` that were given."""
        folder, depths = self.source.annotations, {item.relative.count(os.sep) for item in files}

        def classes_in(neighbour: str) -> set[str]:
            found: set[str] = set()
            for path in (path for depth in depths for path in matching(neighbour, "*/" * depth + "*.xml")):
                with suppress(Error):  # It is not a file that was given, and need not be Pascal VOC.
                    (image,) = voc.read([Stream(Input(path), self.job, rereads=False)]).images
                    found.update(thing.name for thing in image.objects)
            return found

        if not Input(folder).info.is_folder:  # Some files of a folder get the numbers that all of it would get.
            folder, depths = os.path.dirname(files[0].path) or ".", {0}
            names = names | classes_in(folder)
        return ordered_classes(folder, names, classes_in)

    def feature_types(self) -> dict[str, FeatureType]:
        used = {found.name for image in self.annotated for found in image.objects}
        of_a_box = {f"bbox/{corner}": FeatureType("float32") for corner in _CORNERS}
        of_a_box["class/text"] = FeatureType("text")
        of_a_box["class/label"] = label_type(class_names(self.labels, used) if self.labels else self._stated_classes)
        for name, dtype in self.details.items():
            of_a_box[name] = FeatureType({"str": "text", "float64": "float32"}.get(dtype, dtype))
        return super().feature_types() | {
            "image/source_id": name_type(image.source_id for image in self.annotated),
            "image/key/sha256": FeatureType("text"),
            **{
                f"image/object/{name}": item._replace(shape=(None, *item.shape), sequence_axes=1)
                for name, item in (of_a_box | self._shapes.types()).items()
            },
        }

    def features(self, index: int, file: Mapping[str, Any]) -> dict[str, Any]:
        image, size = self.annotated[index], (file["width"], file["height"])
        kept, corners, turn, cut = self.source.placer.place(
            image, self.files[index].path, size, orientation(file["encoded"])
        )
        objects = [image.objects[at] for at in kept]
        # Arrays give a feature its kind even in an image that has no boxes.
        lists = {f"bbox/{corner}": corners[:, at].copy() for at, corner in enumerate(_CORNERS)}
        lists["class/text"] = np.array([found.name for found in objects], str)
        lists["class/label"] = np.array([self.labels.get(found.name, found.label) for found in objects], np.int64)
        for at, (name, dtype) in enumerate(self.details.items()):
            lists[name] = np.array([found.details[at] for found in objects], dtype)
        try:
            lists |= self._shapes.features(objects, size, turn)
        except ValueError as error:
            raise Error(f"{image.stated_in}: {error}; --skip-errors leaves out {self.files[index].path}") from None
        if cut or len(objects) < len(image.objects):
            self._clipped[index] = cut, len(image.objects) - len(objects)
        features = {
            "source_id": os.fsencode(image.source_id),
            "key/sha256": hashlib.sha256(file["encoded"]).hexdigest(),
        }
        return features | {f"object/{name}": values for name, values in lists.items()}

    def chunks(self, epoch: int) -> Generator[Chunk]:
        yield from super().chunks(epoch)
        if self._clipped:
            cut, left_out = map(sum, zip(*self._clipped.values(), strict=True))
            self.job.note(
                f"--clip-boxes cut {cut:,} of the boxes to fit and left out {left_out:,}, in "
                f"{counted(len(self._clipped), 'image')}: {listed(self.files[at].path for at in sorted(self._clipped))}"
            )
