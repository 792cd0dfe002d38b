"""The Python API's ways to start a dataset."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from tfrtool.dataset import Dataset, Inputs, patterns_of
from tfrtool.engine.plan import Plan
from tfrtool.engine.sources.files import Files
from tfrtool.errors import UsageError
from tfrtool.kernel.values import Payload

PAYLOADS = {"example": Payload.EXAMPLE, "sequence": Payload.SEQUENCE, "raw": Payload.RAW}


def read(*inputs: Inputs, type: Literal["example", "sequence", "raw"] | None = None, **options: Any) -> Dataset:
    """The records of files, globs, folders and `name@N` shard sets. `options` are those of `Dataset.options`."""
    if type not in (None, *PAYLOADS):
        raise UsageError(f"the type must be example, sequence or raw, not {type!r}")
    return Dataset(Plan(Files(patterns_of(inputs), PAYLOADS[type] if type else None))).options(**options)


def from_iterable(records: Iterable[Any] | Callable[[], Iterable[Any]]) -> Dataset:
    """Dicts of features, or bytes for raw records. A generator function is called anew for each pass."""
    from tfrtool.engine.sources import objects

    return Dataset(Plan(objects.from_iterable(records)))


def from_arrays(arrays: Mapping[str, Any]) -> Dataset:
    """A record for each slice along the first axis, with each array's values in row-major order."""
    from tfrtool.engine.sources import objects

    return Dataset(Plan(objects.from_arrays(arrays)))


def range(start: int, stop: int | None = None, step: int = 1, *, name: str = "value") -> Dataset:
    """A record for each number, as Python's `range` counts them."""
    from tfrtool.engine.sources import objects

    if not step:
        raise UsageError("the step of a range can't be 0")
    numbers = builtins.range(0, start, step) if stop is None else builtins.range(start, stop, step)
    return Dataset(Plan(objects.from_range(numbers, name)))


def zip(*datasets: Dataset, prefixes: Sequence[str] | None = None) -> Dataset:
    """The features of several datasets side by side, up to the shortest. The first one's options hold."""
    from tfrtool.engine.sources.zipped import Zipped

    plans = [data.records("zip").plan for data in datasets]
    return Dataset(Plan(Zipped(plans, prefixes), options=plans[0].options))
