"""The options that several commands share, apart from the stage options, and the parsers for option values."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import click

from tfrtool.api.sources import PAYLOADS
from tfrtool.errors import UsageError
from tfrtool.wording import parse_size


class Parsed(click.ParamType):  # type: ignore[type-arg]  # It is not generic in click 8.2.
    """A click type that converts an option's text with the function `parse`.

    `name` shows the expected form, such as `OLD=NEW`, in help and in errors. If `parse` raises ValueError, the user is
    told that the text is not of that form. If it raises UsageError, the user gets that error's message.
    """

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            if isinstance(value, str):
                value.encode()  # Fails if the argument is not valid UTF-8, which a feature's name must be.
                return self._parse(value)
            return value
        except UsageError as error:
            self.fail(str(error), param, ctx)
        except ValueError:
            self.fail(
                f"{value!r} is not {'a whole number' if self.name == 'N' else 'of the form ' + self.name}", param, ctx
            )


def choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


def split_outside_quotes(text: str, separator: str) -> list[str]:
    """Split the text at each separator that is not inside a quoted name.

    A name is quoted with backticks, as in an expression. The pieces keep their quotes, for `unquoted` to remove.
    """
    masked = re.sub("`[^`]+`", lambda quoted: "`" * len(quoted[0]), text) if "`" in text else text
    cuts = [at for at, letter in enumerate(masked) if letter == separator]
    return [text[before + 1 : after] for before, after in pairwise([-1, *cuts, len(text)])]


def unquoted(text: str) -> str:
    """Return the name that the text spells: exactly what is between its backticks, or else the text without spaces
    around it."""
    text = text.strip()
    is_quoted = len(text) > 2 and text[0] == text[-1] == "`" and "`" not in text[1:-1]
    return text[1:-1] if is_quoted else text


def split_list(text: str) -> list[str]:
    """Split a list at its commas. Every option that takes names goes through here, so they all mean the same."""
    if not (items := [item.strip() for item in split_outside_quotes(text, ",") if item.strip()]):
        raise ValueError
    return items


def split_names(text: str) -> list[str]:
    return [unquoted(item) for item in split_list(text)]


def split_patterns(text: str) -> list[str]:
    """Parse a list of names and globs. A quoted name is never a glob, so its `*`, `?` and `[` are escaped."""
    return [
        item if unquoted(item) == item else re.sub(r"[*?[]", r"[\g<0>]", unquoted(item)) for item in split_list(text)
    ]


def _only_one(names: list[str]) -> str:
    if len(names) > 1:
        raise UsageError(
            f"this takes one feature, not {len(names)}; put a name that has a comma in backticks, as in '`a,b`', or "
            """combine several features with --set 'key = str(a) + "/" + str(b)'"""
        )
    return names[0]


def one_name(text: str) -> str:
    return _only_one(split_names(text))


def pairs(text: str) -> dict[str, str]:
    """Parse `A=1,B=2` into a dict of strings."""
    found: dict[str, str] = {}
    for item in split_list(text):
        *before, after = split_outside_quotes(item, "=")
        name, value = unquoted("=".join(before)), unquoted(after)
        if not (name and value):
            raise ValueError
        if name in found:
            raise UsageError(f"{text!r} has a name twice")
        found[name] = value
    return found


def name_and_rest(text: str) -> tuple[str, str]:
    """Split text such as `NAME=VALUE` at the first `=`, unless that is in the query of a URL."""
    name, *later = split_outside_quotes(text, "=")
    rest = "=".join(later)
    if not rest or ("://" in name and "?" in name):
        raise ValueError
    return one_name(name), rest


def fraction(text: str) -> float:
    """Parse a number such as `0.1`, or a percentage such as `10%`."""
    return float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)


def whole(text: str) -> int:
    """Parse an integer, which may be written as `10000`, `10_000`, `10,000` or `1e4`."""
    digits = text.strip().lower()
    if all(len(group) == 3 for group in digits.split(",")[1:]):
        digits = digits.replace(",", "")
    mantissa, e, exponent = digits.partition("e")
    if e and not 0 <= int(exponent) < 20:
        raise ValueError
    return int(mantissa) * int(10 ** int(exponent or 0))


def count(text: str) -> int:
    """Parse an integer that is not negative. A huge one is lowered to `sys.maxsize`."""
    if (number := whole(text)) < 0:
        raise UsageError(f"{number} is negative")
    return min(number, sys.maxsize)


N = Parsed("N", whole)
COUNT = Parsed("N", count)
FEATURE = Parsed("FEATURE", one_name)
PATTERN = Parsed("FEATURE", lambda text: _only_one(split_patterns(text)))
NAMES = Parsed("A,B", split_names)
PATTERNS = Parsed("A,B", split_patterns)
KEY = Parsed("A[,B]", split_names)
SIZE = Parsed("SIZE", parse_size)
REPORT_PATH = click.Path(dir_okay=False, readable=False, allow_dash=True)


def option(*names: str, **settings: Any) -> click.Option:
    return click.Option(names, **settings)


def joined(_context: click.Context, _option: click.Parameter, lists: Sequence[Sequence[str]]) -> list[str]:
    """The callback of a repeatable option that takes a list. The command gets the names of all uses as one list."""
    return [name for names in lists for name in names]


def with_options(options: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    """Combine several `click.option` decorators into one."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for add in reversed(options):
            function = add(function)
        return function

    return decorate


def format_options(
    json_help: str,
    formats: Sequence[str] = ("text",),
    format_help: str = "How to print the result: text (the default), or json, which is the same as --json.",
) -> Callable[..., Any]:
    """Decorate a command with --format, which takes `formats` and json, and with --json, which is short for the last.

    The command's function gets no argument for them. It reads `request.format`.
    """
    return with_options(
        [
            click.option("--format", type=choice(*formats, "json"), metavar="FORMAT", help=format_help),
            click.option("--json", is_flag=True, help=json_help),
        ]
    )


READING: tuple[click.Option, ...] = (
    option(
        "--type",
        type=choice(*PAYLOADS),
        help="Read every record as an Example, as a SequenceExample or as raw bytes. By default, the type is detected "
        "from the data.",
    ),
    option(
        "--partial",
        is_flag=True,
        help="Allow shards of a set to be missing. The counts of those that are there are still checked.",
    ),
    option("-j", "--jobs", type=N, help="Use N threads or worker processes. Default: the number of available cores."),
    option("-q", "--quiet", is_flag=True, help="Hide the progress bar and notes. Warnings and errors are still shown."),
)

TYPES_FILE = option(
    "--schema",
    "types_file",
    type=click.Path(),
    help="Take the features' types (dtype, shape, encoding and class names) from this file, instead of from one "
    "beside the data.",
)

RUNNING: tuple[click.Option, ...] = (
    option(
        "--skip-errors",
        is_flag=True,
        help="Skip damaged or invalid records instead of failing, and report how many were skipped.",
    ),
    option(
        "--no-verify",
        is_flag=True,
        help="Don't check the checksum (CRC) of each record's data, so damage there can go unnoticed.",
    ),
    option(
        "--memory",
        type=SIZE,
        help="How much data to keep in memory when sorting, shuffling, grouping or finding duplicates. The rest goes "
        "to temporary files. Default: 1GB.",
    ),
    option(
        "--tmp-dir",
        type=click.Path(exists=True, file_okay=False),
        metavar="DIR",
        help="The directory for temporary files. Default: $TMPDIR.",
    ),
    option(
        "--explain",
        is_flag=True,
        help="Print the stages that would run, before and after optimisation, and exit without running them.",
    ),
)

# These matter only to stages, so --help-all lists them together with the stage options.
STAGE_SETTINGS: tuple[click.Option, ...] = (
    option(
        "--seed",
        type=N,
        help="Seed for shuffling, sampling and random splits. The same seed and inputs give the same output. Default: "
        "0, except in the shuffle command, which picks a seed at random.",
    ),
    option(
        "--float32",
        type=PATTERNS,
        help="Round the values that are computed for these features to float32, even if that changes one by 0.5 or "
        "more. Globs work.",
    ),
    option(
        "--optimize",
        metavar="RULES",
        help="Which rules may rearrange the stages to save work: default (all of them), none, or a comma-separated "
        "list from drop-noops, narrow, push-filters, push-limits and fuse.",
    ),
)

CLUSTER: tuple[click.Option, ...] = (
    option(
        "--engine",
        type=choice("local", "ray"),
        help="Run on this machine (local, the default) or on a Ray cluster. With ray, every node must be able to "
        "reach the inputs and outputs.",
    ),
    option(
        "--address",
        metavar="ADDRESS",
        help="Run on the Ray cluster at this address. Without it, --engine ray starts Ray on this machine.",
    ),
)

# For commands that mix the records of different inputs, and so can't write one file for each input.
OUTPUT_FILE_HELP = (
    "Write the records to this TFRecord file, or with - to standard output. A name that ends in .gz, .zz or .zlib "
    "compresses the file."
)
OUTPUT_HELP = f"{OUTPUT_FILE_HELP} DIR/ writes one file for each input."


def output_options(output_help: str) -> list[click.Option]:
    """Return -o, with this description, and the options for compression."""
    from tfrtool.run.output.options import COMPRESSIONS

    return [
        option("-o", "--output", type=click.Path(readable=False), metavar="PATH", help=output_help),
        option(
            "--compression", type=choice(*COMPRESSIONS), help="Compress the output this way, whatever its name ends in."
        ),
        option("--level", type=N, help="The compression level, from 1 (fastest) to 9 (smallest). Default: 4."),
    ]


FORCE = option(
    "-f",
    "--force",
    is_flag=True,
    help="Replace an output that doesn't look like an earlier result of this job: a file of another format, a "
    "read-only file, or a set of files with other names, of which those left over are deleted.",
)

SYNC = option(
    "--sync",
    is_flag=True,
    help="Flush the written files and their folders to disk before reporting success, so that a power cut can't lose "
    "them.",
)

STORED = option(
    "--stored",
    is_flag=True,
    help="Write the features as they are stored, without their types. Records then get no file of types beside them.",
)

SHARDING: tuple[click.Option, ...] = (
    option("--shards", type=N, help="Divide the output among N files (shards), with names like train-00000-of-00008."),
    option("--shard-records", type=N, help="Start a new output file after every N records."),
    option(
        "--shard-size",
        type=SIZE,
        help="Start a new output file before the current one would exceed this size, such as 200MB, measured before "
        "compression.",
    ),
    option(
        "--manifest",
        type=REPORT_PATH,
        help="Also write a JSON file that lists the output files and their record counts. It appears only when they "
        "are all complete.",
    ),
    option(
        "--skip-existing",
        is_flag=True,
        help="With -o DIR/, skip each input whose output an earlier run made from the same file with the same "
        "options. Each output is saved as soon as it is complete, so an interrupted job can be resumed.",
    ),
)

PRINTING: tuple[click.Option, ...] = (
    option(
        "--format",
        type=choice("jsonl", "json", "proto-json", "pretty", "table", "csv", "text", "raw"),
        metavar="FORMAT",
        help="How to print records: pretty (the default on a terminal), jsonl (a JSON object on each line; the "
        "default in a pipe), table, csv, proto-json (protobuf's JSON), text (protobuf's text format) or raw (each "
        "record's bytes and a newline).",
    ),
    option("--json", is_flag=True, help="Print a JSON object on each line, like --format json or jsonl."),
    option("--full", is_flag=True, help="Don't shorten long values in the pretty and table formats."),
    option("--unwrap", is_flag=True, help="In JSON, print a list of one value as just that value: 5 instead of [5]."),
    option(
        "--typed",
        is_flag=True,
        help="Print JSON in which each feature that has a known type is in that type: arrays in their shape, "
        "scalars without a list, booleans and class names.",
    ),
)

FIRST = click.option(
    "-n", "first", type=COUNT, help="Stop after N results. To limit the number of input records instead, use --take."
)

DRIFT_FEATURES = click.option(
    "--drift-features",
    multiple=True,
    type=PATTERNS,
    callback=joined,
    help="Measure the drift of only these features: names or globs, separated by commas. "
    "Default: all except ids and timestamps.",
)

SLICE_BY = click.option(
    "--slice-by",
    metavar="FEATURE",
    help="Also give the figures, and any drift, for the records with each value of this feature: up to 300 slices.",
)

TEXT_ENCODING = click.option(
    "--encoding", metavar="NAME", help="The input's text encoding, such as cp1252 or utf-16. Default: UTF-8."
)
