"""Makes random typed data sets, with a model of their content in NumPy. tfrtool has no part in either."""

import io
import json
import zlib
from typing import NamedTuple

import ml_dtypes
import numpy as np
from PIL import Image
from support import example, frame

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
CLASSES = ["cat", "dog", "sea lion"]
IMAGE_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class Kind(NamedTuple):
    """What the model knows of a feature."""

    dtype: str | None  # None once arithmetic has left it open.
    item_shape: tuple = ()
    encoding: str | None = None
    lists: int = 0  # How many levels of lists hold the items.
    classes: tuple = ()
    named_sizes: bool = False  # True if the features `height` and `width` hold the first two sizes.

    @property
    def is_in_parts(self):
        """Whether it is stored as several features."""
        has_stored_shape = self.encoding in ("raw", "zlib") and self.item_shape.count(None) > 1
        return self.lists > 1 or (has_stored_shape and not self.named_sizes)


class Model(NamedTuple):
    """A value is an array, or a list for each level of lists. The features `steps/...` are a Dataset until exploded."""

    kinds: dict
    records: list
    has_steps: bool = True


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_kind(rng, in_steps):
    lists = pick(rng, [1, 1, 1, 2] if in_steps else [0, 0, 0, 1, 1, 2])
    shape = tuple(int(size) for size in rng.integers(1, 4, rng.integers(3)))
    family = pick(rng, ["plain", "plain", "plain", "encoded", "encoded", "image", "class", "text", "named"])
    if family == "class":
        return Kind("int64", lists=lists, classes=tuple(CLASSES))
    if family == "text":
        return Kind(pick(rng, ["text", "bytes"]), lists=lists)
    if family == "image":
        size = pick(rng, [(2, 3), (None, None)])
        dtype, channels = pick(rng, [("uint8", 1), ("uint8", 2), ("uint8", 3), ("uint8", 4), ("uint16", 1)])
        return Kind(dtype, (*size, channels), "image", lists)
    dtype = pick(rng, [*INTEGERS, *FLOATS, "float32", "float32", "bool"])
    if family == "named" and not in_steps:
        return Kind(dtype, (None, None, *shape[:1]), pick(rng, [None, "raw"]), named_sizes=True)
    if family == "encoded":
        shape = tuple(None if rng.random() < 0.3 else size for size in shape)
        return Kind(pick(rng, [dtype] * 7 + ["complex64"]), shape, pick(rng, ["raw", "zlib", "tensor"]), lists)
    if shape and not lists and rng.random() < 0.4:
        varying = rng.integers(len(shape))
        shape = tuple(None if axis == varying else size for axis, size in enumerate(shape))
    return Kind(dtype, shape, None, lists)


def random_item(rng, kind, named_sizes):
    if kind.dtype in ("text", "bytes"):
        return np.array(pick(rng, [b"", b"a", "naïve".encode(), b"\xff\1" if kind.dtype == "bytes" else b"b"]), object)
    shape = [size or int(rng.integers(1, 4)) for size in kind.item_shape]
    if kind.named_sizes:
        shape[:2] = named_sizes
    numbers = rng.integers(0, len(CLASSES) if kind.classes else 2 if kind.dtype == "bool" else 12, shape)
    if kind.dtype in FLOATS:  # Every float dtype holds these, and their sums, exactly.
        numbers = numbers / 4 - 1
    return np.asarray(numbers).astype(ml_dtypes.bfloat16 if kind.dtype == "bfloat16" else kind.dtype)


def random_value(rng, kind, lists, named_sizes, length=None):
    if not lists:
        return random_item(rng, kind, named_sizes)
    return [
        random_value(rng, kind, lists - 1, named_sizes) for _ in range(rng.integers(4) if length is None else length)
    ]


def image_file(rng, pixels):
    """A lossless image file of these pixels, in a format that TensorFlow may or may not decode."""
    image, file = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels), io.BytesIO()
    formats = {"L": ["PNG", "BMP", "GIF", "TIFF"], "RGB": ["PNG", "BMP", "WEBP", "TIFF"]}.get(image.mode, ["PNG"])
    image.save(file, pick(rng, formats), lossless=True)
    return file.getvalue()


def stored_item(rng, kind, item):
    if kind.encoding == "tensor":
        import tensorflow as tf

        return [tf.io.serialize_tensor(item).numpy()]
    if kind.encoding == "image":
        return [image_file(rng, item)]
    if kind.encoding:
        return [zlib.compress(item.tobytes()) if kind.encoding == "zlib" else item.tobytes()]
    return item.astype(stored_class(kind) if item.dtype != object else object).ravel().tolist()


def stored_class(kind):
    return bytes if kind.encoding or kind.dtype in ("text", "bytes") else float if kind.dtype in FLOATS else int


def stored_features(rng, name, kind, value):
    """The stored features that hold a value, in TFDS's layout."""
    items = [value] if not kind.lists else value if kind.lists == 1 else [item for row in value for item in row]
    parts = {name: [stored for item in items for stored in stored_item(rng, kind, item)] or stored_class(kind)}
    if kind._replace(lists=0).is_in_parts:
        parts = {f"{name}/value": parts[name], f"{name}/shape": [size for item in items for size in item.shape] or int}
    if kind.lists < 2:
        return parts
    lengths = {f"{part}/ragged_row_lengths_0": list(map(len, value)) or int for part in parts}
    return {f"{part}/ragged_flat_values": values for part, values in parts.items()} | lengths


def schema_entry(name, kind):
    shape = ["height", "width", *kind.item_shape[2:]] if kind.named_sizes else kind.item_shape
    entry = {"dtype": kind.dtype, "shape": shape, "encoding": kind.encoding, "classes": kind.classes or None}
    entry |= {"repeated": [None] * kind.lists or None, "dataset": "steps" if name.startswith("steps/") else None}
    return {key: value for key, value in entry.items() if value is not None}


def random_data(rng, work):
    """Write records and a schema file. Return the model of the records, and both paths."""
    kinds = {"id": Kind("int64"), "height": Kind("int64"), "width": Kind("int64"), "steps/t": Kind("int64", lists=1)}
    for name in ("steps/a", "steps/seen/b", "steps/seen/c", "d", "group/e", "group/f"):
        kinds[name] = random_kind(rng, name.startswith("steps/"))
    records = []
    for number in range(5):
        steps, sizes = int(rng.integers(0 if number > 1 else 2, 4)), rng.integers(1, 4, 2)
        record = {
            name: random_value(rng, kind, kind.lists, sizes, steps if name.startswith("steps/") else None)
            for name, kind in kinds.items()
        }
        known = {"id": np.array(number), "height": np.array(sizes[0]), "width": np.array(sizes[1])}
        records.append(record | known | {"steps/t": list(map(np.array, range(steps)))})
    stored = [
        {
            part: values
            for name in kinds
            for part, values in stored_features(rng, name, kinds[name], record[name]).items()
        }
        for record in records
    ]
    schema = {"version": 2, "features": {name: schema_entry(name, kind) for name, kind in kinds.items()}}
    paths = work.put("in", b"".join(map(frame, map(example, stored)))), work.put("schema.json", json.dumps(schema))
    return Model(kinds, records), *paths
