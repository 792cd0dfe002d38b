"""What a feature means to its user: its dtype, shape, encoding and class names.

On disk a feature is a flat list of int64, float or bytes. A `FeatureType` says how to get from that list to, say, a
(10, 7) array of float64, a uint16 image or the class "dog". `sidecars` finds the types, each stage says what becomes of
them, and `Decoder` applies them.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

# Every dtype, with TensorFlow's number for it. TensorFlow has one string type for text and bytes.
TENSORFLOW_NUMBERS = {
    "bool": 10, "int8": 6, "int16": 5, "int32": 3, "int64": 9, "uint8": 4, "uint16": 17, "uint32": 22, "uint64": 23,
    "float16": 19, "bfloat16": 14, "float32": 1, "float64": 2, "complex64": 8, "complex128": 18, "text": 7, "bytes": 7,
}  # fmt: skip
DTYPES = tuple(TENSORFLOW_NUMBERS)
DTYPES_BY_NUMBER = {number: name for name, number in TENSORFLOW_NUMBERS.items() if name != "text"}
NUMBER_DTYPES = tuple(name for name in DTYPES if name not in ("text", "bytes"))
PLAIN_DTYPES = {"int64": "int64", "float": "float32", "bytes": "bytes"}  # The dtype of each kind's stored values.
ENCODINGS = ("raw", "zlib", "tensor", "image", "audio")


def shape_text(shape: tuple[int | str | None, ...]) -> str:
    """A shape as Python writes it, with `?` for a size that varies: `(?, 7)` or `(height, width, 3)`."""
    sizes = ", ".join("?" if size is None else str(size) for size in shape)
    return f"({sizes},)" if len(shape) == 1 else f"({sizes})"


def size_of(shape: tuple[int | None, ...]) -> int | None:
    """How many values an array of this shape holds, or None if a size varies."""
    return None if None in shape else math.prod(size or 0 for size in shape)


class FeatureType(NamedTuple):
    """The type of one feature.

    The first `sequence_axes` axes of `shape` count *items*, such as the steps of an episode, and the rest are the shape
    of one item. With an `encoding`, each item is stored as one bytes value: the array's own little-endian bytes
    (`raw`), those compressed (`zlib`), the output of `tf.io.serialize_tensor` (`tensor`), or an `image` or `audio`
    file. Without one, the items' numbers are stored end to end, in row-major order.
    """

    dtype: str  # One of DTYPES.
    shape: tuple[int | None, ...] = ()  # None is a size that varies from record to record.
    encoding: str | None = None
    classes: tuple[str | None, ...] = ()  # The name of each class, by its number. None is a number without a name.
    sequence_axes: int = 0
    is_feature_list: bool = False  # True if the first axis is the steps of a SequenceExample's feature list.
    is_optional: bool = False  # True if a record may lack the feature.
    class_count: int | None = None  # For a class label, whether or not its names are known.
    file_format: str | None = None  # Of an image or audio file, such as "png".
    sample_rate: int | None = None  # Set for audio, even if it is stored as plain numbers.
    box_format: str | None = None  # Set for a bounding box, as in "REL_YXYX".
    # True for an audio file that is decoded as TFDS does it: a float dtype holds the file's integers, not scaled, and
    # the channels are mixed or copied to fit the shape.
    is_tfds_audio: bool = False
    dataset: str | None = None  # The RLDS Dataset, such as "steps", whose steps the first axis counts.
    # For the last axes of an item, the int64 feature that holds each one's size, or None. `shape` has None for such a
    # size. That feature has one value for the whole record, or one for each item. `with_shape` sets this.
    size_features: tuple[str | None, ...] = ()
    # Where the feature lay in a column of Hugging Face `datasets`, as JSON text. See `formats/parquet/hugging_face.py`.
    hugging_face: str | None = None

    @property
    def named_shape(self) -> tuple[int | str | None, ...]:
        """The shape as a user states it, with the name of a feature for each size that one holds."""
        names = (None,) * (len(self.shape) - len(self.size_features)) + self.size_features
        return tuple(size if name is None else name for size, name in zip(self.shape, names, strict=True))

    def with_shape(self, shape: Sequence[int | str | None]) -> "FeatureType":
        """The same type with another shape, in which a size may be the name of the feature that holds it."""
        names = [size if isinstance(size, str) else None for size in shape]
        first_named = next((axis for axis, name in enumerate(names) if name is not None), len(names))
        sizes = tuple(None if isinstance(size, str) else size for size in shape)
        return self._replace(shape=sizes, size_features=tuple(names[first_named:]))

    @property
    def unknown_sizes(self) -> int:
        """How many sizes of an item neither the type nor another feature gives."""
        return self.named_shape[self.sequence_axes :].count(None)

    @property
    def item_shape(self) -> tuple[int | None, ...]:
        return self.shape[self.sequence_axes :]

    @property
    def kind(self) -> str:
        """The kind of the stored values: `int64`, `float` or `bytes`."""
        if self.encoding or self.dtype in ("text", "bytes"):
            return "bytes"
        return "float" if "float" in self.dtype else "int64"

    @property
    def is_ragged(self) -> bool:
        """Whether it is a sequence of sequences, which is stored as flat values and the lengths at each level."""
        return self.sequence_axes > 1

    @property
    def has_stored_shape(self) -> bool:
        """Whether each item's shape is stored beside it, as TFDS does where the byte count can't tell the shape."""
        return self.encoding in ("raw", "zlib") and self.unknown_sizes > 1

    @property
    def values_per_item(self) -> int | None:
        """How many stored values one position of the first axis takes.

        None if that varies, or there is no such axis.
        """
        if self.is_ragged or not self.shape or (self.encoding and not self.sequence_axes):
            return None
        if self.encoding:
            return 1
        return size_of(self.shape[1:])

    def item_type(self) -> "FeatureType":
        """The type of one position of the first axis."""
        axes = max(0, self.sequence_axes - 1)
        return self.with_shape(self.named_shape[1:])._replace(sequence_axes=axes, is_feature_list=False, dataset=None)

    def stored_names(self, name: str) -> list[str]:
        """The names of the stored features that together hold a feature of this type. Its values are in the first."""
        parts = [f"{name}/value", f"{name}/shape"] if self.has_stored_shape else [name]
        if not self.is_ragged:
            return parts
        levels = ["ragged_flat_values", *(f"ragged_row_lengths_{level}" for level in range(self.sequence_axes - 1))]
        return [f"{part}/{level}" for part in parts for level in levels]

    def __str__(self) -> str:
        """As people see it: `float32 (?, 7)` or `uint8 (8, 8, 3) png`."""
        shape = shape_text(self.named_shape) if self.shape else ""
        return " ".join(filter(None, [self.dtype, shape, self.encoding and (self.file_format or self.encoding)]))


def stored_form(kind: str, is_list: bool) -> FeatureType:
    """The type that any feature of a kind fits: a list of its stored values, or such a list for each step."""
    type_ = FeatureType(PLAIN_DTYPES[kind], (None,), is_optional=True)
    return type_._replace(shape=(None, None), sequence_axes=1, is_feature_list=True) if is_list else type_


Types = Mapping[str, FeatureType]  # By feature name. A feature that is not in it has no known type.
NO_TYPES: Types = {}


def stored_names_of(types: Types) -> frozenset[str]:
    """The names of all the stored features that hold the typed ones."""
    return frozenset(stored for name, type_ in types.items() for stored in type_.stored_names(name))


def names_to_decode(types: Types) -> frozenset[str]:
    """The names of all the stored features that decoding reads: those that hold the typed ones, and their sizes."""
    sizes = (name for type_ in types.values() for name in type_.size_features if name is not None)
    return stored_names_of(types).union(sizes)


def with_size_features(types: Types, new_name: Callable[[str], str | None]) -> Types:
    """The types after a stage that may have renamed, changed or dropped the features that their shapes name.

    `new_name` gives such a feature's name after the stage, or None if its values are no longer there. The size is then
    unknown, and a type that can't be decoded without it is left out.
    """
    kept = dict(types)
    for name, type_ in types.items():
        if type_.size_features:
            after = type_.with_shape([new_name(size) if isinstance(size, str) else size for size in type_.named_shape])
            states_own_shape = type_.encoding in ("tensor", "image", "audio") or type_.has_stored_shape
            if states_own_shape or after.unknown_sizes <= 1:
                kept[name] = after
            else:
                del kept[name]
    return kept
