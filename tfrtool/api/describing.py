"""The functions that describe or compare data, as the commands `schema`, `digest`, `diff` and `report` do.

Each takes a dataset, or the paths of one or several inputs.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, overload

from tfrtool.api.dataset import Dataset, Inputs, Path, plan_of
from tfrtool.api.dataset.base import announced, plan_or_paths
from tfrtool.api.sources import read
from tfrtool.arguments import feature_names, is_number, key_name, wrong_type
from tfrtool.engine.plan import Plan
from tfrtool.engine.stage import at_least
from tfrtool.run.output.format import check_name

if TYPE_CHECKING:
    from tfrtool.compare.comparing import Comparison


def _records(data: Dataset | Inputs, function: str) -> Plan:
    return (data if isinstance(data, Dataset) else read(data)).records(function).plan


@overload
def schema(
    data: Dataset | Inputs, *, format: None = None, stored: bool = ..., typed: bool = ..., bounds: bool = ...
) -> dict[str, Any]: ...
@overload
def schema(
    data: Dataset | Inputs,
    *,
    format: str,
    stored: bool = ...,
    typed: bool = ...,
    bounds: bool = ...,
    width: int | None = ...,
) -> str: ...
def schema(
    data: Dataset | Inputs,
    *,
    format: str | None = None,
    stored: bool = False,
    typed: bool = True,
    bounds: bool = False,
    width: int | None = None,
) -> dict[str, Any] | str:
    """Read the data, and return its schema as the dict that `tfrtool schema --json` prints.

    With a `format`, which is "json", "pbtxt" or "tf", return the text of that file instead. With "table", return the
    table that the command prints, fitted to `width` columns if that is given. `bounds` adds ranges and sets of values.

    The JSON states the features' known types, and those of any images, audio files and serialized tensors in the data.
    `stored=True` leaves the types out, and so does `typed=False`.
    """
    from tfrtool.run.describing import check_schema_format, schema_overview, schema_text

    if format not in (None, "json", "pbtxt", "tf", "table"):
        raise wrong_type("format", '"json", "pbtxt", "tf" or "table"', format)
    check_schema_format(format or "json", bounds)
    plan = announced(_records(data, "schema"))
    if format == "table":
        return schema_overview(plan, width)
    text = schema_text(plan, format or "json", stored or not typed, bounds)
    return text if format else dict(json.loads(text))


def digest(data: Dataset | Inputs, *, ignore_order: bool = False, format: str = "text") -> str:
    """Read the data, and return the fingerprint of its content that `tfrtool digest` prints.

    With `format="json"`, return the JSON text that also has the number of records.
    """
    from tfrtool.compare.digesting import digest_of

    if format not in ("text", "json"):
        raise wrong_type("format", '"text" or "json"', format)
    found = digest_of(announced(_records(data, "digest")), ignore_order)
    return json.dumps({"digest": str(found), "records": found.records}) if format == "json" else str(found)


def diff(
    a: Dataset | Inputs, b: Dataset | Inputs, *, ignore_order: bool = False, tolerance: float = 0.0, show: int = 5
) -> dict[str, Any]:
    """Compare two data sets, and return the dict that `tfrtool diff --json` prints.

    A difference raises nothing: test the key `same`. `first` has the first `show` records that differ. Each dataset
    keeps its own steps, and both run with the options of `a`.
    """
    return comparison(a, b, ignore_order, tolerance, show, whole_values=True).as_json()


def comparison(
    a: Dataset | Inputs, b: Dataset | Inputs, ignore_order: bool, tolerance: float, show: int, whole_values: bool
) -> Comparison:
    """What `diff` finds. Without `whole_values`, large records keep only the parts that a report for people shows."""
    from tfrtool.compare.comparing import compare
    from tfrtool.engine.sources.combined import shared_options, with_options

    if not is_number(tolerance):
        raise wrong_type("tolerance", "a number", tolerance)
    left, right = _records(a, "diff"), _records(b, "diff")
    right = with_options(right, shared_options([left, right], "diff") if isinstance(b, Dataset) else left.options)
    return compare(announced(left), right, ignore_order, float(tolerance), at_least(0, "show", show), whole_values)


def report(
    data: Dataset | Inputs,
    path: Path,
    *,
    against: Dataset | Inputs | None = None,
    drift_features: str | Iterable[str] = (),
    slice_by: str | None = None,
    same_steps: bool = False,
    samples: int = 6,
    force: bool = False,
    sync: bool = False,
) -> None:
    """Write an HTML page that describes a data set, as `tfrtool report` does. A dataset must start with `read`.

    `against`, `drift_features`, `slice_by` and `same_steps` are as in `Dataset.stats`. The page shows the first
    `samples` records. With 0, it also leaves out rare text and the values of ids.
    """
    from tfrtool.api.against import older_data
    from tfrtool.page.reporting import patterns_read, report_page
    from tfrtool.run.saving import save_text

    check_name(os.fspath(path), "HTML", can_compress=False)
    plan = Dataset(plan_of(data)).options(skip_errors=True).records("report").plan  # The page lists the damage.
    plan = plan.searching_once()
    other, features = plan_or_paths(against), feature_names(drift_features)
    slice_by = None if slice_by is None else key_name("slice_by", slice_by)
    old = older_data(plan, other, features, same_steps, slice_by)
    old_inputs = other if isinstance(other, list) else patterns_read(other)
    text = report_page(announced(plan), at_least(0, "samples", samples), old, old_inputs, features, slice_by)
    save_text(os.fspath(path), text, [*patterns_read(plan), *old_inputs], sync, force, plan.options)
