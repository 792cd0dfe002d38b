"""The functions that work on files as they are stored, as the commands `verify`, `repair` and `index` do."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from tfrtool.api.dataset import Dataset, Inputs, Path, patterns_of, plan_of
from tfrtool.arguments import (
    FeatureKey,
    feature_names,
    integer,
    is_number,
    items_of,
    key_name,
    optional_key,
    wrong_type,
)
from tfrtool.checks import verifying
from tfrtool.checks.report import FileReport, Report
from tfrtool.checks.table import Form, RecordOptions, VerifyOptions, options_in
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.engine.sources.files import Files
from tfrtool.engine.sources.named import file_source, not_record_files
from tfrtool.errors import UsageError
from tfrtool.job import Options
from tfrtool.run.output.options import COMPRESSIONS, OutputOptions, output_of

if TYPE_CHECKING:
    from tfrtool.checks.repairing import Repair
    from tfrtool.engine.sources.imported import Imported


class RepairOptions(RecordOptions, OutputOptions, total=False):
    """The checks on single records, and the options of `Dataset.write`."""


def _files_of(data: Dataset | Inputs, function: str) -> tuple[Files | Imported, Options]:
    plan = plan_of(data)
    source = plan.source
    if plan.stages or not source.patterns or not (source.is_foreign or source.is_separable):
        raise UsageError(f"{function} works on files as they are, so it takes paths or a `read` with no further steps")
    return file_source(source, function), plan.options._replace(verify=True, skip_errors=False)


def _keys(value: Any) -> tuple[FeatureKey | None, ...]:
    """A name or a list of names is one key. A list that holds lists has a key for each of its items."""
    items = items_of(value)
    is_one_key = all(isinstance(item, str) for item in items)
    return tuple(map(optional_key, [items] if is_one_key else items))


def _plain_value(keyword: str, form: Form, value: Any) -> Any:
    """Convert the value of a check's option to the one type that the check expects."""
    match form:
        case "flag":
            return bool(value)
        case "path":
            return os.fspath(value)
        case "feature":
            return key_name(keyword, value)
        case "names" | "patterns":
            return tuple(feature_names(value))
        case "count":
            if (count := integer(keyword, value)) < 0:
                raise UsageError(f"{keyword} must be 0 or more, not {count}")
            return count
        case "expressions":
            return tuple(items_of(value))
        case "inputs":
            return tuple(patterns_of([value]))
        case "key":
            return optional_key(value)
        case "keys":
            return _keys(value)
        case "share" if isinstance(value, str) and re.fullmatch(r"\d*\.?\d+%", value):
            return float(value[:-1]) / 100
        case "share" if is_number(value) and value > 1:
            raise UsageError(f'write a change of {value:g} percent as "{value:g}%"')
        case "limits":
            limits = dict(value) if isinstance(value, Mapping) else {"*": value}
            if not all(isinstance(name, str) and is_number(limit) for name, limit in limits.items()):
                raise wrong_type(keyword, 'a number, such as 0.2, or a dict such as {"label": 0.05, "*": 0.2}', value)
            return limits or ()
        case "share" if not is_number(value):
            raise wrong_type(keyword, "a number, such as 0.2", value)
        case "compression" if value not in COMPRESSIONS:
            raise wrong_type(keyword, '"none", "gzip" or "zlib"', value)
    return value


def _chosen(function: str, table: type, given: Mapping[str, Any], schema_of_read: str | None) -> dict[str, Any]:
    """The options of a table that ask for something. A `schema` given to `read` counts too."""
    options, chosen = options_in(table), {}
    for keyword, value in given.items():
        if keyword not in options:
            raise TypeError(f"{function}() got an unexpected keyword argument {keyword!r}")
        if value is not None:
            plain = _plain_value(keyword, options[keyword].form, value)
            if plain is not False and plain != ():
                chosen[keyword] = plain
    if schema_of_read is not None and chosen.setdefault("schema", schema_of_read) != schema_of_read:
        raise UsageError("`read` was given another schema, and only one can be checked")
    return chosen


def _reading_by_schema(source: Files | Imported, options: Options, chosen: Mapping[str, Any]) -> Options:
    """The schema to check also says how to read a format such as CSV, whose cells have no types of their own."""
    return options._replace(schema=chosen.get("schema")) if source.is_foreign else options


def verify(
    data: Dataset | Inputs,
    *,
    partial: bool = False,
    strict: bool = False,
    on_file: Callable[[FileReport], None] | None = None,
    **checks: Unpack[VerifyOptions],
) -> Report:
    """Check files as `tfrtool verify` does, and return the report.

    The `checks` are the command's options, with underscores: `min_records=100` for `--min-records 100`. `--assert` is
    `assertions`. An option that may be repeated takes a list. `expect_unique=["user", "day"]` is one key of two
    features, and `expect_unique=[["id"], ["user", "day"]]` is two keys. `max_count_change` takes 0.2 or `"20%"`.
    `max_drift` takes 0.2, or `{"label": 0.05, "*": 0.2}`, where `"*"` stands for all other features.

    A failed check raises nothing: test the report, or its `ok`. Its `checks` each have a `name`, `feature`, `value`,
    `limit`, `ok` and `details`, and `as_json()` gives all that `--json` does. `on_file` is called with each of the
    report's `files` once that file has been read. `data` is one or several inputs. To set options such as `memory`,
    pass `tfrtool.read(inputs, memory="4GB")` instead.
    """
    source, options = _files_of(data, "verify")
    chosen = _chosen("verify", VerifyOptions, checks, options.schema)
    options = _reading_by_schema(source, options, chosen)._replace(partial=partial or options.partial)
    return verifying.verify(source, options, chosen, strict, on_file or (lambda file: None))


def repair(
    data: Dataset | Inputs,
    path: Path,
    *,
    rejects: Path | None = None,
    fix_bits: bool = False,
    on_loss: Callable[[Damage], None] | None = None,
    **options: Unpack[RepairOptions],
) -> Repair:
    """Copy the intact records to `path`, and those that fail a check to `rejects`, as `tfrtool repair` does.

    The result has `kept` and `corrected`, which count records, `rejected`, which counts them for each check, and
    `lost`, which lists the damaged ranges. `on_loss` is called for each range when it is found, with its `location`,
    `size`, `cause` and `message`. `data` and the checks are as for `verify`, and other options as for `write`.
    """
    from tfrtool.checks import repairing

    source, running = _files_of(data, "repair")
    checks: dict[str, Any] = dict(options)
    writing: Any = {name: checks.pop(name) for name in OutputOptions.__annotations__ if name in checks}
    chosen = _chosen("repair", RecordOptions, checks, running.schema)
    output = output_of(path, writing)
    aside = None if rejects is None else output_of(rejects, {"sync": output.sync, "force": output.force})
    running = _reading_by_schema(source, running, chosen)._replace(fix_bits=fix_bits)
    return repairing.repair(source, output, running, on_loss or (lambda damage: None), chosen, aside)


def index(data: Dataset | Inputs, path: Path | None = None, *, force: bool = False, sync: bool = False) -> None:
    """Write an index NAME.idx beside each input, as `tfrtool index` does, or that of a single input to `path`.

    `force` allows a file that is no index to be replaced. `data` is as for `verify`.
    """
    from tfrtool.run import indexing

    source, options = _files_of(data, "index")
    if not isinstance(source, Files):
        raise not_record_files(source, "index works only on TFRecord files")
    indexing.write_indexes(source, None if path is None else os.fspath(path), force, sync, options)
