"""Reads the slices of TensorFlow Datasets (TFDS), such as the `[:90%]` in `DIR:train[:90%]`, and rounds as it does."""

import re

from tfrtool.catalog.stated import StatedSet
from tfrtool.errors import UsageError

_BOUND = r"(?:(-?[0-9][0-9_]{0,30}(?:\.[0-9]*)?|-?\.[0-9]+)(%|shard)?)?"
_EXAMPLES = "write one such as [:90%], [1000:2000], [-100:] or [2shard:4shard]"


def sliced(stated: StatedSet, selector: str) -> StatedSet:
    """The set with only the records that a slice takes. `selector` is the text between the brackets."""
    name = f"{stated.split}[{selector}]"
    lengths = [stated.records] if len(stated.files) == 1 else list(stated.files.values())
    if None in lengths:
        raise UsageError(f"{stated.subject} does not state each shard's number of records, which {name} needs")
    counts = [length or 0 for length in lengths]
    try:
        start, stop = _bounds(selector, counts)
    except ValueError as problem:
        raise UsageError(f"can't take the slice {name}: {problem}") from None
    parts, first = {}, 0
    for path, count in zip(stated.files, counts, strict=True):
        if part := range(max(start - first, 0), min(stop - first, count)):
            parts[path] = part if len(part) < count else None
        first += count
    return stated._replace(input=f"{stated.input}[{selector}]", parts=parts)


def _bounds(selector: str, counts: list[int]) -> tuple[int, int]:
    """The numbers of the slice's first record and of the one after its last. `counts` are those of the shards."""
    if one_shard := re.fullmatch(r"(-?[0-9]{1,18})shard", selector):
        selector = f"{one_shard[1]}shard:{int(one_shard[1]) + 1}shard"
    found = re.fullmatch(f"{_BOUND}:{_BOUND}", selector)
    if not found or selector == ":":
        raise ValueError(_EXAMPLES)
    first, first_unit, last, last_unit = found.groups()
    unit, total = first_unit or last_unit, sum(counts)
    if last_unit not in (None, unit):
        raise ValueError("its two ends must have the same unit")
    if not all(re.fullmatch(r"-?[0-9]+(_[0-9]+)*", end) for end in (first, last) if end and unit != "%"):
        raise ValueError("only a percentage may have a fraction")
    if unit == "shard":  # For TFDS, an end of 0 shards is the end of the split.
        return sum(counts[: int(first or 0)]), sum(counts[: int(last or 0) or None])
    return _record_number(first, unit, total) if first else 0, _record_number(last, unit, total) if last else total


def _record_number(bound: str, unit: str | None, total: int) -> int:
    if unit and abs(float(bound)) > 100:
        raise ValueError("a percentage must be from -100 to 100")
    # These are TFDS's operations in its order, so that halves and floats round to the same side.
    number = round(float(bound) * total / 100.0) if unit else int(bound)
    if abs(number) > total:
        raise ValueError(f"the split has only {total:,} records")
    return number + total if number < 0 else number
