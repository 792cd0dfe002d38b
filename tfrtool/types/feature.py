"""The `Feature` class, with which a user states a feature's type, and adds a default and padding to it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tfrtool.errors import UsageError
from tfrtool.kernel.values import KIND_NAMES
from tfrtool.types.feature_type import ENCODINGS, NUMBER_DTYPES, PLAIN_DTYPES, FeatureType, shape_text
from tfrtool.wording import choices

_KIND_ALIASES = {"float32": "float", "int": "int64", "string": "bytes", "str": "bytes"}

_FIXED_STRINGS = re.compile(r"\|?S([1-9][0-9]{0,8})")  # As NumPy names their dtypes.

_DTYPES_BY_ENCODING = {
    "raw": NUMBER_DTYPES,
    "zlib": NUMBER_DTYPES,
    "tensor": (*NUMBER_DTYPES, "bytes"),
    "image": ("uint8", "uint16", "float32"),
    "audio": ("int16", "int32", "int64", "float32", "float64"),
}


def kind_named(name: Any) -> str:
    """Return "int64", "float" or "bytes" for a kind as a user may give it: a name, or a type such as `np.int64`."""
    name = str(getattr(name, "__name__", name))
    kind = _KIND_ALIASES.get(name.strip().lower(), name.strip().lower())
    if kind not in KIND_NAMES[1:]:
        raise UsageError(f"a kind must be int64, float or bytes, not {name!r}")
    return kind


def _kind_or_dtype_named(name: Any) -> str:
    name = str(getattr(name, "__name__", name))
    if strings := _FIXED_STRINGS.fullmatch(name):
        return f"S{strings[1]}"
    if re.fullmatch(r"[|<]?[SsUu][0-9]*", name):
        raise UsageError(f'there is no kind or dtype {name!r}; for strings of up to 8 bytes, give "S8"')
    plain = name.strip().lower()
    found = "bytes" if plain == "text" else _KIND_ALIASES.get(plain, plain)
    known = dict.fromkeys([*KIND_NAMES[1:], *NUMBER_DTYPES])
    if found not in known:
        raise UsageError(f"there is no kind or dtype {name!r}{choices(name, known)}")
    return found


def check_encoding(type_: FeatureType) -> None:
    """Raise `UsageError` unless the type's encoding can hold an item of its dtype and number of axes."""
    encoding, axes = str(type_.encoding), len(type_.item_shape)
    if encoding not in ENCODINGS:
        raise UsageError(f"there is no encoding {encoding!r}{choices(encoding, ENCODINGS)}")
    dtypes = _DTYPES_BY_ENCODING[encoding]
    if ("bytes" if type_.dtype == "text" else type_.dtype) not in dtypes:
        raise UsageError(f"the encoding {encoding!r} can't hold {type_.dtype}; give one of {', '.join(dtypes)}")
    if encoding == "image" and axes not in (2, 3):
        raise UsageError("an image needs a shape of [height, width] or [height, width, channels]")
    if encoding == "audio" and axes not in (1, 2):
        raise UsageError("audio needs a shape of [samples] or [samples, channels], such as [None]")


def check_size_features(type_: FeatureType) -> None:
    """Raise `UsageError` if the type's shape names features, and its values can't be decoded with their help."""
    if not type_.size_features:
        return
    shape = shape_text(type_.named_shape[type_.sequence_axes :])
    if type_.sequence_axes and not type_.encoding:
        raise UsageError(f"the shape {shape} names a feature, so a sequence of such arrays needs an encoding")
    if type_.encoding in (None, "raw", "zlib") and type_.unknown_sizes > 1:
        raise UsageError(f"the values can tell only one unknown size of {shape}")


@dataclass(frozen=True)
class Feature:
    """Describes how to read or write one feature as a NumPy array. A spec maps feature names to these.

    kind        "int64", "float" or "bytes". A feature of another kind is an error; values are never cast.
                Or the dtype of the array, such as "uint8", "bool" or "bfloat16". Without an encoding, integers and
                booleans are then stored as int64, and one that doesn't fit is an error. Floats are stored as float.
                "S8" gives strings of up to 8 bytes in a NumPy array of that dtype, which is much faster than "bytes".
                A longer string is an error, and so is one that ends in a zero byte, since NumPy would drop that.
    shape       The shape of one record's values, which fill it in row-major order. With None first, as in
                `[None, 300]`, a record may have any number of rows, and a batch is padded to its longest record.
                `shape=None` reads a list of any length without padding, and a batch of those is a `Ragged`.
                A size may be the name of an int64 feature that holds it, as in `["height", "width", 3]`. It then
                varies as None does. That feature need not be in the spec, and a `Writer` fills it in. For a sequence,
                which must be encoded, it has one value for the record or one for each step.
    default     With a fixed shape, the values to use when a record lacks the feature; they must fill the shape.
                With padding, the one value to pad with. A feature list that has a shape may be missing from a
                record only if it has a default. An empty list is not missing, so it fails a fixed shape. A feature
                with a default may be absent from all records, unless the data has a similar name.
    max_length  Pad or clip every record to exactly this many rows or steps.
    sequence    True to read a feature list of a SequenceExample. `shape` is then the shape of one step.
    encoding    How the array, or each step, is stored as one bytes value: "raw" (its little-endian bytes), "zlib"
                (those compressed), "tensor" (as by `tf.io.serialize_tensor`), "image" or "audio" (a file). Any size
                may then be None, as in `[None, None, 3]`. Only the first axis of a record is padded, so arrays that
                can differ in another axis are batched in an object array, and take no default. "raw" and "zlib" allow
                one None. An image's shape of four sizes, such as `[None, 224, 224, 3]`, stands for a list of files.
                An image is uint8, uint16, or float32 with one channel, and is converted to the shape's channels. A PNG
                file is also converted to the dtype's depth. A JPEG's pixels may differ by rounding from TensorFlow's.
                Audio is int16, int32 or int64 for the file's own integers (times 256 if they have 24 bits), or float32
                or float64 for samples from -1 to 1. A file that is cut short is an error.
    sample_rate Samples per second, which a `Writer` needs to store an array as audio. Another rate is an error.
    crop        For an image, the region to resize to the shape. "center" is the largest one in the middle that has the
                shape's proportions, with no margin. "random" has 8% to 100% of the area, and 3/4 to 4/3 of those
                proportions, as in torchvision's `RandomResizedCrop`. The filter is bilinear, as in Pillow.
    flip        True to swap an image's left and right in half of the examples. All images of an example get the same
                random choices, which depend only on the record and on the loader's or dataset's seed and epoch.
    """

    kind: str
    shape: Sequence[int | str | None] | None = ()
    default: Any = None
    max_length: int | None = None
    sequence: bool = False
    encoding: str | None = None
    sample_rate: int | None = None
    crop: str | None = None
    flip: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", _kind_or_dtype_named(self.kind))
        if isinstance(self.shape, str):
            raise UsageError(f"a shape must be a list of sizes, such as [{self.shape!r}], not {self.shape!r}")
        if self.string_size and (self.encoding or self.has_varying_items):
            raise UsageError(f'{self.kind} takes no encoding, and only its first size may vary; give "bytes"')
        if self.encoding is not None:
            self._check_encoding(self.encoding)
        elif self.kind.startswith("complex"):
            raise UsageError(f'{self.kind} needs an encoding, such as encoding="raw"')
        self._check_crop_and_flip()
        check_size_features(self.type)
        if self.has_varying_items and self.default is not None:
            raise UsageError(f"the shape {self.shape} takes no default, since its sizes vary")
        if self.sample_rate is not None and not (isinstance(self.sample_rate, int) and self.sample_rate > 0):
            raise UsageError(f"sample_rate must be a positive integer, not {self.sample_rate!r}")
        sizes = (
            [size for size in self.item_type.shape if size is not None] if self.has_varying_items else self.row_shape
        )
        if not all(isinstance(size, int) and size > 0 for size in sizes):
            raise UsageError(
                f"{self.shape} is not a valid shape: sizes must be positive integers, and only the first may be None"
            )
        if self.max_length is not None and (not self.is_padded or self.max_length < 0):
            raise UsageError("max_length needs a sequence, or a shape that starts with None, and can't be negative")

    def _check_crop_and_flip(self) -> None:
        if self.crop not in (None, "random", "center"):
            raise UsageError(f'crop must be "random" or "center", not {self.crop!r}')
        if self.flip not in (True, False):
            raise UsageError(f"flip must be True or False, not {self.flip!r}")
        if (self.crop or self.flip) and self.encoding != "image":
            raise UsageError('crop and flip are for images, as in Feature("uint8", [224, 224, 3], encoding="image")')
        if self.crop and None in self.item_type.item_shape:
            raise UsageError(f"a crop is resized to the shape, so give one such as [224, 224, 3], not {self.shape}")

    def _check_encoding(self, encoding: str) -> None:
        check_encoding(self.item_type)
        shape = self.item_type.shape
        if self.has_frames and (self.sequence or None in shape[1:] or self.item_type.size_features):
            raise UsageError("a list of images needs a shape such as [None, 224, 224, 3], and can't be a sequence")
        if not all(size is None or (isinstance(size, int) and size > 0) for size in shape):
            raise UsageError(f"{self.shape} is not a valid shape: sizes must be positive integers or None")
        if encoding in ("raw", "zlib") and self.item_type.unknown_sizes > 1:
            raise UsageError(
                f"{encoding} bytes can tell only one unknown size of {self.shape}; name the features that hold the "
                'sizes, as in ["height", "width", 3], or use encoding="tensor"'
            )

    @property
    def dtype(self) -> str:
        """The name of the array's dtype, or "bytes" for any strings."""
        return "bytes" if self.string_size else PLAIN_DTYPES.get(self.kind, self.kind)

    @property
    def string_size(self) -> int | None:
        """For strings of a fixed width, such as "S8", that width in bytes."""
        return int(self.kind[1:]) if self.kind.startswith("S") else None

    @cached_property
    def item_type(self) -> FeatureType:
        """The type of one record's array, or of one step's if the feature is a sequence."""
        shape = (None,) if self.shape is None else tuple(self.shape)
        type_ = FeatureType(self.dtype, encoding=self.encoding, sample_rate=self.sample_rate)
        return type_._replace(sequence_axes=int(self.has_frames)).with_shape(shape)

    @property
    def has_frames(self) -> bool:
        """Whether a record holds a list of image files, such as the frames of an episode in a TFDS data set."""
        return self.encoding == "image" and self.shape is not None and len(self.shape) == 4

    @property
    def type(self) -> FeatureType:
        """The type that records are decoded by, before the default and the padding are applied."""
        has_any_length = self.shape is None or (self.is_padded and not self.sequence)
        type_ = self.item_type._replace(is_optional=has_any_length or self.default is not None)
        if self.sequence:
            return type_._replace(shape=(None, *type_.shape), sequence_axes=1, is_feature_list=True)
        return type_

    @property
    def is_fixed(self) -> bool:
        """Whether each record holds exactly one array of the shape, which is neither padded nor a list."""
        return self.shape is not None and not self.is_padded

    @property
    def has_varying_items(self) -> bool:
        """Whether arrays can differ in a size that is not padded, and so are kept in an object array."""
        type_ = self.item_type
        knows_sizes = self.shape is not None and bool(self.encoding or type_.size_features)
        return knows_sizes and None in (type_.shape if self.sequence else type_.shape[1:])

    @property
    def is_padded(self) -> bool:
        """Whether records may differ in their number of rows or steps, and are padded to a common number."""
        if self.has_varying_items:
            return self.sequence
        return self.shape is not None and (self.sequence or self.item_type.shape[:1] == (None,))

    @property
    def row_shape(self) -> tuple[Any, ...]:
        """The part of the shape that is the same in every record: all of it except a leading None."""
        shape = () if self.has_varying_items or self.shape is None else self.item_type.shape
        return shape[1:] if self.is_padded and not self.sequence else shape
