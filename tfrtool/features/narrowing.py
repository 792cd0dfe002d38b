"""What the user is told when a number does not fit a feature, which holds only float32 or int64.

A float that float32 changes too much is called a loss, and is stored with a warning. The kernel's `is_float32_loss` has
the rule. An integer outside the range of int64 is an error.
"""

import math
from array import array
from collections.abc import Callable
from typing import Any

from tfrtool import kernel

Losses = dict[str, float]  # By feature name, the first number that float32 changed too much.
Warn = Callable[[str, str], None]  # Takes a message and its topic, as `Job.warn` and `StageStats.warn` do.

TOO_LARGE_FOR_INT64 = "{name!r} has an integer too large for int64"
_ADVICE = "to keep it, store it as text or scale it to an integer"


def losses_in(name: str, values: Any) -> Losses:
    """Return the first loss among a feature's values, if there is one. `values` is a NumPy array of any number type."""
    if values.dtype.kind != "f" or values.itemsize <= 4:
        return {}
    loss = kernel.first_float32_loss(values.astype("float64", order="C", copy=False))
    return {} if loss is None else {name: loss}


def warn_of_losses(losses: Losses, warn: Warn, advice: str = _ADVICE) -> None:
    """Warn once for each feature in `losses`. Any `{name}` in `advice` stands for the feature's name."""
    for name, value in losses.items():
        stored = array("f", [value])[0]
        problem = "is too large for float32" if math.isinf(stored) else "loses digits as a float32"
        warn(f"{name!r} {problem}: {value} becomes {stored}; {advice.format(name=name)}", f"float32 {name}")
