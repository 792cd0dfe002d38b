"""Resizes the images of one record, and changes the features that describe them to match."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.images.boxes import Size
from tfrtool.images.resize import coordinates, names
from tfrtool.images.resize.pixels import Target, file_size, resized_array, resized_file
from tfrtool.types.codecs import decode_item, reshaped
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.storing import encode_item
from tfrtool.types.tensor_headers import tensor_type

Values = dict[str, Any]  # A record's features that are not empty. Each is a list of bytes, or an array of numbers.


def height_axis(type_: FeatureType) -> int | None:
    """The axis of an image's height in a type's shape, with the width after it. None if the type is no image's."""
    shape, is_file = type_.item_shape, type_.encoding == "image"
    has_channels = len(shape) == 3 and (is_file or shape[2] in range(1, 5) or isinstance(type_.named_shape[-1], str))
    is_pixels = type_.dtype not in ("text", "bytes") and type_.encoding != "audio" and not type_.box_format
    return type_.sequence_axes if is_pixels and (len(shape) == 2 or has_channels) else None


def stated_sides(type_: FeatureType) -> tuple[Any, ...]:
    """The width and height that a type states. Each is a number, the name of the feature that holds it, or None."""
    axis = height_axis(type_)
    return (None, None) if axis is None else type_.named_shape[axis : axis + 2][::-1]


def is_array(type_: FeatureType | None) -> bool:
    """Whether a type says that its feature holds plain pixels, of a size that is known before and after resizing."""
    if type_ is None or type_.encoding == "image" or height_axis(type_) is None or type_.has_stored_shape:
        return False
    return type_.encoding == "tensor" or {type(side) for side in stated_sides(type_)} in ({int}, {str})


@contextmanager
def _about(name: str) -> Iterator[None]:
    """Put a feature's name before the text of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name!r} {error}") from None


class ResizedRecord:
    """Works out the `changes` to one record's `values`. `types` are by the name under which the values are stored.

    `units` says for each group of coordinates whether it was taken as pixels. What can't follow raises a ValueError.
    """

    def __init__(self, values: Values, types: Types, target: Target) -> None:
        self._values, self._types, self._target = values, types, target
        self.changes: Values = {}
        self.units: dict[str, bool] = {}

    def resize(self, asked: str, typed_images: Collection[str]) -> None:
        """Resize the feature that was `asked` for, the `typed_images` that go with it, and what else follows."""
        values = self._values
        image = asked if asked in values else next((name for name in values if names.stem(name) == asked), None)
        sizes = self._resize_images(image) if image else []
        for name in typed_images:
            if name != image and name in values:
                self._resize_images(name)
        if image is None:
            return
        files = [name for name in values if isinstance(values[name], list) and image_format(values[name][0])]
        arrays = [name for name in values if is_array(self._types.get(name)) and len(self._types[name].item_shape) == 3]
        self._images = [name for name in dict.fromkeys([image, *files, *arrays]) if names.is_picture(name)] or [image]
        owned = [name for name in values if name != image and image in names.owners(name, self._images)]
        masks = [name for name in owned if names.is_mask(name) and name not in typed_images]
        for name in masks:
            if name in files and not (name in self._types and self._types[name].encoding):
                self._resize_images(name)
        if image not in self.changes:
            return
        self._restate_size(image, sizes, owned)
        for name in masks:
            if name not in files and len(set(sizes)) == 1:
                with _about(name):
                    self._resize_flat_mask(name, sizes[0])
        self._move_coordinates([name for name in owned if name not in self.changes and name not in typed_images], sizes)

    def _resize_images(self, name: str) -> list[Size]:
        """Resize a feature's files or arrays, and return their old sizes."""
        type_ = self._types.get(name)
        holds_floats = type_ is not None and (type_.encoding, type_.dtype) == ("image", "float32")  # As four bytes.
        is_labels = type_ is not None and (type_.dtype == "bool" or bool(type_.class_count))
        is_nearest = names.is_mask(name) or names.is_depth(name) or holds_floats or is_labels
        with _about(name):
            if type_ and is_array(type_):
                sizes = self._resize_arrays(name, type_, is_nearest)
            else:
                sizes = self._resize_files(name, is_nearest)
        if name in self.changes:
            self._rehash(name)
            self._restate_size(name, sizes, [other for other in self._values if other.startswith(names.stem(name))])
            new_sides = np.transpose([self._target.size_for(size) for size in sizes])
            for side, new in zip(stated_sides(type_) if type_ else (), new_sides, strict=False):
                if side in self._values:
                    self.changes[side] = np.resize(new, len(self._values[side]))
        return sizes

    def _resize_files(self, name: str, is_nearest: bool) -> list[Size]:
        if not isinstance(stored := self._values[name], list):
            raise ValueError("holds numbers, not image files; if they are pixels, give their shape with --schema")
        sizes = [file_size(data) for data in stored]
        new_sizes = [self._target.size_for(size) for size in sizes]
        if new_sizes != sizes:
            self.changes[name] = [
                data if new == old else resized_file(data, new, is_nearest)
                for data, old, new in zip(stored, sizes, new_sizes, strict=True)
            ]
        return sizes

    def _item_shape(self, type_: FeatureType, item: int) -> tuple[int | None, ...]:
        """The shape of one of a feature's arrays, with the sizes that other features hold."""

        def size_in(name: str) -> int:
            sizes = self._values.get(name, ())
            if isinstance(sizes, list) or len(sizes) <= (at := 0 if len(sizes) == 1 else item) or sizes[at] < 1:
                raise ValueError(f"has a size that {name!r} should hold, but doesn't")
            return int(sizes[at])

        return tuple(
            size_in(size) if isinstance(size, str) else size for size in type_.named_shape[type_.sequence_axes :]
        )

    def _resize_arrays(self, name: str, type_: FeatureType, is_nearest: bool) -> list[Size]:
        stored = self._values[name]
        if isinstance(stored, list) != bool(type_.encoding):
            raise ValueError(f"is not stored as its type {type_} says")
        if type_.encoding:
            arrays = [decode_item(data, type_, self._item_shape(type_, at)) for at, data in enumerate(stored)]
        else:
            arrays = list(reshaped(stored, (None, *self._item_shape(type_, 0))))
        if not all(array.size for array in arrays):
            raise ValueError("has an image with no pixels")
        sizes = [(array.shape[1], array.shape[0]) for array in arrays]
        new_sizes = [self._target.size_for(size) for size in sizes]
        if new_sizes == sizes:
            return sizes
        resized = [
            resized_array(np.atleast_3d(array), size, is_nearest).reshape(*size[::-1], *array.shape[2:])
            for array, size in zip(arrays, new_sizes, strict=True)
        ]
        self.changes[name] = [encode_item(array, type_) for array in resized] if type_.encoding else np.ravel(resized)
        return sizes

    def _resize_flat_mask(self, name: str, old: Size) -> None:
        """Resize a mask whose type gives no shape, if it has a number or a byte for each pixel of the image."""
        stored, type_, area = self._values[name], self._types.get(name), old[0] * old[1]
        is_bytes = isinstance(stored, list)
        pixels = np.frombuffer(b"".join(stored), np.uint8) if is_bytes else stored
        if is_bytes and type_ is None:
            type_ = tensor_type(stored[0])
        has_shape = type_ is not None and (type_.encoding is not None or type_.shape not in ((), (None,)))
        has_same_sides = type_ is not None and old[::-1] in pairwise(type_.shape)
        if not has_same_sides and (not len(pixels) or len(pixels) % area):
            return
        is_one_each = {len(data) for data in stored} == {area} if is_bytes else len(pixels) == area
        if has_shape or not (is_one_each or (name.endswith("object/mask") and not is_bytes)):
            raise ValueError(
                "looks like a mask of the image, but its type doesn't say so; give both their shapes with --schema, "
                "or --resize it by itself first"
            )
        planes = pixels.reshape(-1, old[1], old[0]).transpose(1, 2, 0)
        planes = resized_array(planes, self._target.size_for(old), is_nearest=True).transpose(2, 0, 1)
        self.changes[name] = [plane.tobytes() for plane in planes] if is_bytes else planes.reshape(-1)

    def _rehash(self, image: str) -> None:
        """Renew each hash that was right for a feature's old bytes, as text or as bytes."""
        hashes = [name for name, values in self._values.items() if names.is_hash(name) and isinstance(values, list)]
        if not hashes or not isinstance(self._values[image], list):
            return
        renewed: dict[bytes, bytes] = {}
        for files in zip(self._values[image], self.changes[image], strict=True):
            for method in ("sha256", "sha1", "md5"):
                old, new = (hashlib.new(method, data, usedforsecurity=False).digest() for data in files)
                renewed |= {old: new, old.hex().encode(): new.hex().encode()}
        for name in hashes:
            if not renewed.keys().isdisjoint(self._values[name]):
                self.changes[name] = [renewed.get(value, value) for value in (self._values | self.changes)[name]]

    def _restate_size(self, image: str, sizes: list[Size], candidates: list[str]) -> None:
        """Change the widths, heights and shapes among the `candidates` that were right for a feature's old images."""
        old, new = np.array(sizes), np.array([self._target.size_for(size) for size in sizes])
        numbers = {name: self._values[name] for name in candidates if not isinstance(self._values[name], list)}
        for prefix in names.size_prefixes(image):
            sides = {name: axis for axis, side in enumerate(("width", "height")) if (name := prefix + side) in numbers}
            is_for_each = all(len(numbers[name]) == len(old) for name in sides)
            is_for_all = all(len(numbers[name]) == 1 for name in sides) and len(set(sizes)) == 1
            if (is_for_each or is_for_all) and all((numbers[name] == old[:, at]).all() for name, at in sides.items()):
                self.changes |= {name: new[: len(numbers[name]), axis] for name, axis in sides.items()}
            shape = numbers.get(prefix + "shape", ())
            if len(shape) in (2, 3) and (shape[1::-1] == old).all():
                self.changes[prefix + "shape"] = np.array([*new[0, ::-1], *shape[2:]])

    def _move_coordinates(self, candidates: list[str], sizes: list[Size]) -> None:
        """Scale the boxes, keypoints and areas among the `candidates` that are in pixels."""
        old, new = sizes[0], self._target.size_for(sizes[0])
        groups: dict[str, Values] = {}
        for name in candidates:
            values, type_ = self._values[name], self._types.get(name)
            if isinstance(values, list):
                if type_ and type_.box_format and coordinates.in_pixels(values, type_):
                    raise ValueError(f"{name!r} has boxes that are stored as bytes; --decode it first, or --drop it")
            elif role := names.coordinate(name):
                groups.setdefault(role[0] + "*", {})[name] = values
            elif (names.is_packed(name) and len(values) > 1) or (type_ and type_.box_format):
                groups[name] = {name: values}
        for group, lists in groups.items():
            type_ = self._types.get(group)
            if (in_pixels := coordinates.in_pixels(np.concatenate(list(lists.values())), type_)) is not None:
                self.units[group] = in_pixels
            if in_pixels:
                with _about(group):
                    self._require_one_image(group, sizes)
                    if group in lists:
                        self.changes[group] = coordinates.moved_packed(group, lists[group], type_, old, new)
                    else:
                        self.changes |= coordinates.moved_lists(lists, old, new)
        for name in filter(names.is_area, candidates):
            areas, folder = self._values[name], names.stem(name).rpartition("/")[0]
            if not isinstance(areas, list) and areas.max() > 1 and any(group.startswith(folder) for group in groups):
                with _about(name):
                    self._require_one_image(name, sizes)
                scaled = coordinates.scaled(areas, new[0] * new[1] / (old[0] * old[1]))
                self.changes[name] = np.where((areas > 0) & (scaled == 0), 1, scaled)

    def _require_one_image(self, name: str, sizes: list[Size]) -> None:
        if len(set(sizes)) > 1:
            raise ValueError("is in pixels, but the record's images differ in size; --explode them first")
        if len(owners := names.owners(name, self._images)) > 1:
            raise ValueError(
                f"is in pixels, and may belong to {owners[0]!r} or to {owners[1]!r}; --rename it to start with its "
                "image's name"
            )
