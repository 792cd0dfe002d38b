"""The rule for a number that does not fit a feature, which holds only float32 or int64.

A float that float32 would change by 0.5 or more is called a loss, and is an error unless the user asked for float32.
Smaller rounding is silent. The kernel's `is_float32_loss` has the test. An integer outside the range of int64 is always
an error.
"""

from array import array
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tfrtool import kernel

TOO_LARGE_FOR_INT64 = "{name!r} has an integer too large for int64"

# How to ask for float32 in a stage, in an importer that has --types, and where Python code makes the values.
BY_OPTION = "to round it, give --float32 {name}; to keep it, store it as an integer or as text"
BY_TYPES = (
    "to round it, give --float32 {name}; to keep it, use the format's `from-` command with --types {name}=float64, "
    "or {name}=int64 if it is whole"
)
BY_DTYPE = "to round it, give it as a np.float32; to keep it, store it as an integer or as text"


class NumberError(Exception):
    """A number that a feature can't hold. The caller turns `row`, its place in a column, into a record's location."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(row, message)
        self.row, self.message = row, message


class Rounding(NamedTuple):
    """The features for which the user asked for float32, as names or globs, and how to ask for it for another."""

    asked: Iterable[str] = ()
    advice: str = BY_OPTION

    def check(self, losses: Mapping[str, float], row: int = 0) -> None:
        """Raise `NumberError` unless float32 was asked for. `losses` is what `kernel.from_dicts` gives."""
        from tfrtool.features.patterns import Patterns

        for name, value in losses.items():
            if not Patterns(self.asked).may_match(name):
                problem = f"{name!r} has the value {value}, which float32 would change to {array('f', [value])[0]}"
                raise NumberError(row, f"{problem}; {self.advice.format(name=name)}")

    def check_array(self, name: str, values: Any, *levels: Any) -> None:
        """Check a feature's values, which are a flat NumPy array of any number type.

        `levels` are the offsets of the lists that hold them, innermost first. The error's row is an outermost list.
        """
        if values.dtype.kind != "f" or values.itemsize <= 4:
            return
        at = kernel.first_float32_loss(values.astype("float64", order="C", copy=False))
        if at is not None:
            loss = {name: float(values[at])}
            for offsets in levels:
                at = int(offsets.searchsorted(at, "right")) - 1
            self.check(loss, at)
