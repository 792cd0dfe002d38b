"""What a feature must look like to become an array, by the rules of `tf.io.parse_example`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from tfrtool.errors import UsageError
from tfrtool.kernel.values import KIND_NAMES
from tfrtool.wording import choices

_SPELLINGS = {"float32": "float", "int": "int64", "string": "bytes", "str": "bytes"}


def kind_named(name: Any) -> str:
    """A type such as `np.int64` or `float` goes by its name."""
    name = str(getattr(name, "__name__", name))
    kind = _SPELLINGS.get(name.strip().lower(), name.strip().lower())
    if kind not in KIND_NAMES[1:]:
        raise UsageError(f"a kind must be int64, float or bytes, not {name!r}")
    return kind


@dataclass(frozen=True)
class Feature:
    """One entry of a spec.

    kind        "int64", "float" or "bytes". Nothing is cast.
    shape       Filled in row-major order. With None first, as in `[None, 300]`, records have any number of rows
                and a batch is padded to its longest. None alone is a list of any length, given as a `Ragged`.
    default     For a record that lacks a feature of fixed shape: exactly that many values. Otherwise, the one
                value to pad with. A feature list may be missing only if it has a default.
    max_length  Pads or clips the rows or steps to exactly this many.
    sequence    It is a feature list of a SequenceExample, and `shape` is that of one step.
    """

    kind: str
    shape: Sequence[int | None] | None = ()
    default: Any = None
    max_length: int | None = None
    sequence: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", kind_named(self.kind))
        if not all(isinstance(size, int) and size > 0 for size in self.row_shape):
            raise UsageError(f"{self.shape} is no shape: sizes are positive, and only the first may be None")
        if self.max_length is not None and (not self.is_padded or self.max_length < 0):
            raise UsageError("max_length needs a sequence, or a shape that starts with None, and can't be negative")

    @property
    def is_padded(self) -> bool:
        return self.shape is not None and (self.sequence or tuple(self.shape[:1]) == (None,))

    @property
    def row_shape(self) -> tuple[Any, ...]:
        """The part of the shape that is the same in every record."""
        return tuple(self.shape or ())[self.is_padded and not self.sequence :]


Spec = Mapping[str, Any] | str | os.PathLike[str]


def features_of(spec: Spec) -> dict[str, Feature]:
    """An entry may also be a dict of Feature's arguments, or a kind alone. The whole may be a schema, or its path."""
    if not isinstance(spec, Mapping) or isinstance(spec.get("version"), int):
        from tfrtool.features.schema import file

        return dict((file.from_json(spec) if isinstance(spec, Mapping) else file.read(os.fspath(spec))).features())
    features, known = {}, [field.name for field in fields(Feature)]
    for name, entry in spec.items():
        arguments = entry if isinstance(entry, Mapping | Feature) else {"kind": entry}
        if not isinstance(arguments, Feature):
            for key in {*arguments, "kind"} - (arguments.keys() & known):
                problem = "has no kind" if key == "kind" else f"has an unknown key {key!r}{choices(key, known)}"
                raise UsageError(f"the spec of {name!r} {problem}")
        features[name] = arguments if isinstance(arguments, Feature) else Feature(**arguments)
    return features
