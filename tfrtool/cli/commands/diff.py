from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from tfrtool.api import describing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import COUNT, format_options
from tfrtool.cli.request import Request
from tfrtool.cli.terminal import report, report_json
from tfrtool.errors import UsageError
from tfrtool.redaction import redacted
from tfrtool.wording import abbreviated, counted, listed, one_line

if TYPE_CHECKING:
    from tfrtool.compare.comparing import Comparison

_MAX_VALUE_WIDTH = 72


def _text(value: Any) -> str:
    """Format a value as JSON. None is shown as `missing`."""
    return json.dumps(value, ensure_ascii=False) if value is not None else "missing"


def _brief(text: str) -> str:
    return one_line(abbreviated(text, _MAX_VALUE_WIDTH))


def _first_difference(a: Sequence[Any], b: Sequence[Any]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _contrast(a: Any, b: Any, removed: int) -> tuple[str, list[str]]:
    """Format a feature's values in A and in B. Long ones start where they differ, and a note says where that is."""
    note = ""
    if isinstance(a, list) and isinstance(b, list) and a != b and max(len(str(a)), len(str(b))) > _MAX_VALUE_WIDTH:
        at = _first_difference(a, b)
        a, b, note = a[at:], b[at:], f", from value {removed + at} on" if at else ""
    texts = [_text(a), _text(b)]
    if texts[0] != texts[1] and _brief(texts[0]) == _brief(texts[1]):
        start = _first_difference(*texts) - _MAX_VALUE_WIDTH // 4
        texts = ["…" + text[start:] for text in texts]
    return note, [_brief(text) for text in texts]


def _lines(found: Comparison, names: list[str]) -> Iterator[str]:
    """Yield the text report: the first differences, then the totals. `names` are the two inputs as typed."""
    from tfrtool.compare.difference import json_features

    for instance in found.instances:
        locations = [
            one_line(f"{(p := record.location(0)).path}: record {p.record}") for record in instance[:2] if record
        ]
        if len(locations) == 1 and (record := instance.a or instance.b):
            yield f"only in {'A' if instance.a else 'B'}, {locations[0]}"
            yield f"  {_brief(_text(next(iter(json_features(record).values()))))}"
            continue
        yield " and ".join(locations)
        kinds = instance.kinds()
        for name, (a, b) in instance.values().items():
            note, shown = _contrast(a, b, instance.removed.get(name, 0))
            if name in kinds:
                shown = [f"{text} ({kind})" for text, kind in zip(shown, kinds[name], strict=True)]
            elif shown[0] == shown[1]:
                note += " (they differ in their encoding, or in the bits of a NaN)"
            yield f"  {one_line(name)}{note}\n    - {shown[0]}\n    + {shown[1]}"
    if found.is_equal:
        yield f"same: {counted(found.records[0], 'record')}"
        return
    counts = [f"{count:,} only in {side}" for count, side in zip(found.only, "AB", strict=True) if count]
    shown = [one_line(redacted(name)) for name in names]
    sizes = ", ".join(f"{side} ({name}) has {n:,}" for side, name, n in zip("AB", shown, found.records, strict=True))
    changed = [f"{counted(found.differing, 'record')} changed"] if found.differing else []
    yield f"different: {', '.join(changed + counts)}; {sizes}"
    if found.features:
        yield "by feature: " + listed(
            (f"{one_line(name)} {count:,}" for name, count in found.features.most_common()), 20
        )
    if found.is_reordered:
        yield "only the order differs: both have the same records; --ignore-order accepts that"


@command(Takes.STAGES, shared_in_help="--select --drop --where --sort-by", topics="inputs stages")
@click.option(
    "--ignore-order",
    is_flag=True,
    help="Check only that both inputs have the same records the same number of times, in any order.",
)
@click.option(
    "--tolerance",
    type=float,
    default=0.0,
    metavar="X",
    help="Treat two floats as equal if they differ by at most X. For inputs in different orders, add --sort-by, "
    "since this can't be combined with --ignore-order.",
)
@click.option("--show", type=COUNT, default=5, help="Show the first N records that differ. Default: 5.")
@format_options("Print the totals and the first differences as JSON.")
def diff(request: Request, ignore_order: bool, tolerance: float, show: int) -> int:
    """Compare two data sets, and exit with 1 if they differ.

    Give exactly two INPUTs. Each may be a file, a directory or a quoted glob. The first records of both are compared,
    then the second ones, and so on. Only content counts: not compression, where one file ends and the next begins, or
    the order of the features inside a record. Options such as --select apply to both inputs.

    Memory use does not grow with the size of the inputs, except with --ignore-order or --sort-by. Those hold up to
    --memory, and put the rest in temporary files.

    \b
    Example:
      tfrtool diff train.tfrecord 'train-*' --ignore-order
    """
    if len(request.inputs) != 2 or request.inputs == ["-", "-"]:
        raise UsageError("diff needs two inputs; put quotes around a glob, so that it counts as one input")
    a, b = (request.data(request.read(pattern)) for pattern in request.inputs)
    with request.running():
        found = describing.comparison(a, b, ignore_order, tolerance, show, whole_values=request.format == "json")
    with suppress(BrokenPipeError):
        if request.format == "json":
            report_json(found.as_json())
        else:
            report("\n".join(_lines(found, request.inputs)))
    return int(not found.is_equal)
