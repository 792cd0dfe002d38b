"""The table of checks. The options of `verify` and `repair`, and their keywords in Python, all come from it."""

import os
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

from tfrtool.checks.check import Asked, Check
from tfrtool.checks.parsing import Parsing, TensorFlowReading
from tfrtool.errors import UsageError
from tfrtool.job import Job
from tfrtool.wording import choices

# What `--skip-check` takes, besides the name of anything in a schema that can't be checked.
SKIPPABLE = ("tensorflow", "stale-index", "boxes", "class-names", "min-fraction")

Form = Literal[
    "flag", "path", "name", "names", "patterns", "count", "limits", "share", "expressions", "inputs", "key", "keys",
    "compression", "feature", "similarity",
]  # fmt: skip
_Path = str | os.PathLike[str]
_Names = str | Iterable[str]


class Option(NamedTuple):
    """An option: the `form` of its value, its help, and the `check` that it turns on, as `module.Class`.

    An option without a check adjusts the one that it `needs`, or any of several with spaces between them. A check's
    module is imported only if it is asked for.
    """

    form: Form
    help: str
    check: str | None = None
    needs: str | None = None


# fmt: off
class RecordOptions(TypedDict, total=False):
    """The checks that each record passes or fails by itself, which `repair` takes too, in the order that they run."""

    parse: Annotated[bool, Option(
        "flag", "Check that every record parses as an Example or SequenceExample, and that its values fit the types "
        "stated beside the data, if any.", check="typed_values.TypedValues")]
    schema: Annotated[_Path | None, Option(
        "path", "Check every record's features against this schema: a JSON file from `tfrtool schema`, a TensorFlow "
        "Metadata schema.pbtxt or .pb, or any other file that states types.", check="schema.SchemaRules")]
    allow_extra: Annotated[bool, Option(
        "flag", "With --schema, accept features that the schema does not list.", needs="schema")]
    environment: Annotated[str | None, Option(
        "name", "With a schema.pbtxt, expect only the features of this environment, such as SERVING. Default: all.",
        needs="schema")]
    images: Annotated[bool, Option(
        "flag", "Decode every image, compare it with the format, width and height that its record states, and check "
        "its bounding boxes and their class names.", check="images.Images")]
    pixel_boxes: Annotated[bool, Option(
        "flag", "With --images, take the corners of boxes as pixels, and not as 0 to 1.", needs="images")]
    assertions: Annotated[_Names, Option(
        "expressions", "Check that an expression, such as 'price > 0', is true for every record. It may be repeated.",
        check="assertions.Assertion")]
    skip_check: Annotated[_Names, Option(
        "names", "Leave out these checks: tensorflow (that TensorFlow reads the data correctly), stale-index, boxes, "
        "class-names, min-fraction, or a schema's comparator or unchecked constraint, such as skew_comparator.")]


class VerifyOptions(RecordOptions, total=False):
    """Those, and the checks on files and on the data set as a whole, which only `verify` takes."""

    expect_compression: Annotated[str | None, Option(
        "compression", "Fail unless every file has this compression: none, gzip or zlib.",
        check="expected.Compression")]
    min_records: Annotated[int | None, Option(
        "count", "Fail unless the inputs have at least N records in total.", check="expected.MinRecords")]
    expect_records: Annotated[int | None, Option(
        "count", "Fail unless the inputs have exactly N records in total.", check="expected.ExactRecords")]
    expect: Annotated[_Names, Option(
        "expressions", "Check an expression about the whole data set, such as 'mean(label) > 0.02', and show its "
        "value. It may use count(), sum, mean, std, min and max, and may be repeated.",
        check="expectations.Expectation")]
    expect_unique: Annotated[str | Iterable[_Names] | None, Option(
        "keys", "Fail if two records have the same value of this feature, or of all these features. It may be "
        "repeated.", check="repeated_keys.Unique")]
    disjoint_from: Annotated[_Path | Iterable[_Path] | None, Option(
        "inputs", "Fail if a record is also in this other data set, such as the test split.",
        check="repeated_keys.Disjoint")]
    disjoint_by: Annotated[_Names | None, Option(
        "key", "With --disjoint-from, compare only this feature. With several, a record fails only if all of them "
        "match.", needs="disjoint_from")]
    near: Annotated[float | None, Option(
        "similarity", "With --expect-unique or --disjoint-from, texts also match if they have at least this "
        "similarity, such as 0.8, as in `tfrtool dedup`.", needs="expect_unique disjoint_from")]
    against: Annotated[_Path | Iterable[_Path] | None, Option(
        "inputs", "Compare with an earlier data set, or with the file that `tfrtool stats -o NAME.json` saved of it.",
        check="against.Against")]
    max_drift: Annotated[float | Mapping[str, float] | None, Option(
        "limits", "With --against, fail if a feature's drift, from 0 to 1, is over this and is more than sampling "
        "noise. NAME=SCORE sets one feature's limit, in place of a schema's thresholds. It may be repeated.",
        needs="against")]
    drift_features: Annotated[_Names, Option(
        "patterns", "Measure the drift of only these features: names or globs, separated by commas. Default: all "
        "except ids and timestamps.", needs="max_drift")]
    slice_by: Annotated[str | None, Option(
        "feature", "With --against, fail if the records with some value of this feature have vanished, and apply "
        "--max-drift within each such slice too. There may be up to 300 slices.", needs="against")]
    max_count_change: Annotated[float | str | None, Option(
        "share", "With --against, fail if the number of records has grown or shrunk by more than this, such as 20%.",
        needs="against")]
# fmt: on


def options_in(table: type) -> dict[str, Option]:
    """The options of `RecordOptions` or `VerifyOptions`, by their keywords."""
    return {keyword: annotation.__metadata__[0] for keyword, annotation in table.__annotations__.items()}


def flag_of(keyword: str) -> str:
    """How an option is written on the command line. Python can't have a keyword named `assert`."""
    return "--assert" if keyword == "assertions" else "--" + keyword.replace("_", "-")


def checks_for(options: Mapping[str, Any], job: Job, is_repair: bool = False) -> tuple[Asked, list[Check]]:
    """Make the checks that the given options ask for, in the order in which they run. This reads no record."""
    given = {keyword: option for keyword, option in options_in(VerifyOptions).items() if keyword in options}
    for keyword, option in given.items():
        if option.needs and given.keys().isdisjoint(option.needs.split()):
            raise UsageError(f"{flag_of(keyword)} needs {' or '.join(map(flag_of, option.needs.split()))}")
    asked = Asked(dict(options), job, is_repair)
    checks: list[Check] = []
    if "schema" in options:
        from tfrtool.checks.schema import with_schema

        asked, checks = with_schema(asked)
    comparators = [threshold.comparator for threshold in asked.schema.thresholds] if asked.schema else []
    skippable = list(dict.fromkeys([*SKIPPABLE, *comparators, *(check.name for check in checks)]))
    for name in options.get("skip_check", ()):
        if name not in skippable:
            raise UsageError(f"--skip-check can't leave out {name!r}{choices(name, skippable)}")
    for option in given.values():
        if option.check:
            module, name = option.check.split(".")
            checks += getattr(import_module(f"tfrtool.checks.{module}"), name).all_for(asked)
    if any(check.reads_records and check.needs_features for check in checks):
        checks = [Parsing(asked), TensorFlowReading(asked), *checks]
    return asked, checks
