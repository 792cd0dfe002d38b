"""The `Feature` class, which describes how to read one feature as an array, by the rules of `tf.io.parse_example`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfrtool.errors import UsageError
from tfrtool.kernel.values import KIND_NAMES

_KIND_ALIASES = {"float32": "float", "int": "int64", "string": "bytes", "str": "bytes"}


def kind_named(name: Any) -> str:
    """Return "int64", "float" or "bytes" for a kind as a user may give it: a name, or a type such as `np.int64`."""
    name = str(getattr(name, "__name__", name))
    kind = _KIND_ALIASES.get(name.strip().lower(), name.strip().lower())
    if kind not in KIND_NAMES[1:]:
        raise UsageError(f"a kind must be int64, float or bytes, not {name!r}")
    return kind


@dataclass(frozen=True)
class Feature:
    """Describes how to read one feature as a NumPy array. A spec maps feature names to these.

    kind        "int64", "float" or "bytes". A feature of another kind is an error; values are never cast.
    shape       The shape of one record's values, which fill it in row-major order. With None first, as in
                `[None, 300]`, a record may have any number of rows, and a batch is padded to its longest record.
                `shape=None` reads a list of any length without padding, and a batch of those is a `Ragged`.
    default     With a fixed shape, the values to use when a record lacks the feature; they must fill the shape.
                With padding, the one value to pad with. A feature list that has a shape may be missing from a
                record only if it has a default.
    max_length  Pad or clip every record to exactly this many rows or steps.
    sequence    True to read a feature list of a SequenceExample. `shape` is then the shape of one step.
    """

    kind: str
    shape: Sequence[int | None] | None = ()
    default: Any = None
    max_length: int | None = None
    sequence: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", kind_named(self.kind))
        if not all(isinstance(size, int) and size > 0 for size in self.row_shape):
            raise UsageError(
                f"{self.shape} is not a valid shape: sizes must be positive integers, and only the first may be None"
            )
        if self.max_length is not None and (not self.is_padded or self.max_length < 0):
            raise UsageError("max_length needs a sequence, or a shape that starts with None, and can't be negative")

    @property
    def is_padded(self) -> bool:
        """Whether records may differ in their number of rows or steps, and are padded to a common number."""
        return self.shape is not None and (self.sequence or tuple(self.shape[:1]) == (None,))

    @property
    def row_shape(self) -> tuple[Any, ...]:
        """The part of the shape that is the same in every record: all of it except a leading None."""
        shape = tuple(self.shape or ())
        return shape[1:] if self.is_padded and not self.sequence else shape
