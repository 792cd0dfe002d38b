"""The options that commands share, and how their values are read."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import click

from tfrtool.engine.outputs.output import COMPRESSIONS
from tfrtool.errors import UsageError
from tfrtool.sources import PAYLOADS
from tfrtool.wording import parse_size


class Parsed(click.ParamType):  # type: ignore[type-arg]  # It is not generic in click 8.2.
    """A value that a function reads. A ValueError means that it is not of the form that `name` shows."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            if isinstance(value, str):
                value.encode()  # Bytes of another encoding can't be part of a feature's name.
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


def split_names(text: str) -> list[str]:
    """Comma-separated, with `\\,` for a comma in a name."""
    names = [name.replace("\0", ",").strip() for name in text.replace("\\,", "\0").split(",")]
    if not any(names):
        raise ValueError
    return list(filter(None, names))


def pairs(text: str) -> dict[str, str]:
    items = [item.rpartition("=")[::2] for item in split_names(text)]
    found = {name.strip(): value.strip() for name, value in items}
    if not all((*found, *found.values())):
        raise ValueError
    if len(found) < len(items):
        raise UsageError(f"{text!r} has a name twice")
    return found


def fraction(text: str) -> float:
    return float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)


def whole(text: str) -> int:
    """`10_000`, `10,000` and `1e4` too."""
    digits = text.strip().lower()
    head, *groups = digits.split(",")
    mantissa, e, exponent = (head + "".join(groups) if all(len(g) == 3 for g in groups) else digits).partition("e")
    if e and not 0 <= int(exponent) < 20:
        raise ValueError
    return int(mantissa) * int(10 ** int(exponent or 0))


def count(text: str) -> int:
    if (number := whole(text)) < 0:
        raise UsageError(f"{number} is negative")
    return min(number, sys.maxsize)


N = Parsed("N", whole)
COUNT = Parsed("N", count)
FEATURE = Parsed("FEATURE", str)
NAMES = Parsed("A,B", split_names)
SIZE = Parsed("SIZE", parse_size)
REPORT_PATH = click.Path(dir_okay=False, readable=False, allow_dash=True)


def option(*names: str, **settings: Any) -> click.Option:
    return click.Option(names, **settings)


READING: tuple[click.Option, ...] = (
    option("--type", type=choice(*PAYLOADS), help="What the records are. By default it is told from the data."),
    option("-j", "--jobs", type=N, help="Threads and worker processes. By default, the usable cores."),
    option("-q", "--quiet", is_flag=True, help="Show no progress and no notes. Warnings stay."),
)

RUNNING: tuple[click.Option, ...] = (
    option("--skip-errors", is_flag=True, help="Go on past bad records, and say how many there were."),
    option("--no-verify", is_flag=True, help="Don't check the CRC of each record's data."),
    option("--seed", type=N, help="Fixes every random choice. The default is 0, but for `shuffle`."),
    option("--memory", type=SIZE, help="How much to hold before spilling to disk. The default is 1GB."),
    option("--tmp-dir", type=click.Path(exists=True, file_okay=False), help="Where to spill. By default, $TMPDIR."),
    option("--optimize", metavar="RULES", help="default, none, or the names of the optimiser's rules to use."),
    option("--explain", is_flag=True, help="Print the plan before and after the optimiser, and run nothing."),
)

CLUSTER: tuple[click.Option, ...] = (
    option(
        "--engine", type=choice("local", "ray"), help="Run here, or as Ray tasks over storage that every node reaches."
    ),
    option("--address", metavar="ADDRESS", help="The Ray cluster. Without one, a local Ray is started."),
)

OUTPUT = option(
    "-o",
    "--output",
    type=click.Path(readable=False),
    metavar="PATH",
    help="A file (.gz, .zz and .zlib compress it), DIR/ for a file for each input, or - for standard output.",
)

ENCODING: tuple[click.Option, ...] = (
    option("--compression", type=choice(*COMPRESSIONS), help="Overrides what the output's name says."),
    option("--level", type=N, help="From 1, the fastest, to 9. The default is 4."),
)

SHARDING: tuple[click.Option, ...] = (
    option("--shards", type=N, help="Write so many files, named as in train-00000-of-00008."),
    option("--shard-records", type=N, help="Start a new file after so many records."),
    option("--shard-size", type=SIZE, help="Keep each file within this size before compression, such as 200MB."),
    option("--manifest", type=REPORT_PATH, help="List the outputs and their counts in this JSON file, written last."),
    option(
        "--skip-existing",
        is_flag=True,
        help="With -o DIR/: keep outputs that are newer than their inputs, and commit file by file.",
    ),
    option("-f", "--force", is_flag=True, help="Remove older outputs of the same name, once the job has succeeded."),
)

PRINTING: tuple[click.Option, ...] = (
    option(
        "--format",
        type=choice("jsonl", "json", "proto-json", "pretty", "table", "text", "raw"),
        metavar="FORMAT",
        help="jsonl (the default in a pipe), pretty (on a terminal), table, proto-json, "
        "text (protobuf's), or raw (a payload a line).",
    ),
    option("--json", "as_jsonl", is_flag=True, help="The same as --format jsonl."),
    option("--full", is_flag=True, help="Cut nothing short in pretty and table."),
    option("--unwrap", is_flag=True, help="Print a list of one as its value in jsonl."),
)

FIRST = click.option("-n", "first", type=COUNT, help="Give only the first N results. --take limits what is read.")

TEXT_ENCODING = click.option("--encoding", metavar="NAME", help="Such as cp1252 or utf-16. The default is UTF-8.")

PROTO = click.option(
    "--proto",
    metavar="SET.desc:NAME",
    help="Show payloads as this message, from a descriptor set or as module_pb2:Message.",
)
