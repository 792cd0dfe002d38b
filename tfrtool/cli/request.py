"""`Request`, through which a command reads its inputs and writes its results as the shared options ask."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from tfrtool.api import sources
from tfrtool.api.dataset import Dataset
from tfrtool.api.dataset.writing import write_plan
from tfrtool.cli.stage_options import StageUse, lookup_files
from tfrtool.cli.terminal import TerminalReporter, has_colour, report, screen_width
from tfrtool.engine.plan import Plan
from tfrtool.engine.sources.files import Files
from tfrtool.engine.sources.named import not_record_files, source_for
from tfrtool.errors import UsageError
from tfrtool.format_table import JSON
from tfrtool.job import Options
from tfrtool.storage.devices import is_terminal
from tfrtool.storage.names import format_named
from tfrtool.storage.staging import identity_of, is_direct
from tfrtool.storage.urls import split_reference

if TYPE_CHECKING:
    from tfrtool.catalog.wholeness import OwnOutput
    from tfrtool.run.output.format import OutputFormat

# The options that `Dataset.options` takes under the same names.
_SETTINGS = ("jobs", "memory", "tmp_dir", "seed", "skip_errors", "optimize", "engine", "address", "partial", "float32")


class Request:
    """The inputs and shared options of one command line, with methods that act on them.

    A command's function gets a Request as its first argument. It calls `data` to get a Dataset. Then it either gives
    that to `show`, which outputs records, or calls a function of the Python API inside `running`, and prints or saves
    the result. `values` has every parsed option by name, and `format` is the value of --format, or "json" for --json.
    """

    def __init__(self, values: dict[str, Any], stage_uses: Sequence[StageUse]) -> None:
        self.values = values
        self.reporter = TerminalReporter(values["quiet"], values.get("explain", False))
        self.stage_uses = stage_uses
        if values.get("json") and values["format"] not in (None, "json", "jsonl"):
            raise UsageError("give either --json or --format")
        self.format: str | None = "json" if values.get("json") else values.get("format")
        self.output: str | None = values.get("output")
        if self.output and self.output.startswith(("=", "--")):  # The user typed `-o=x`, or forgot the path.
            raise UsageError(f"the output would be named {self.output!r}; write -o PATH, or ./{self.output} if meant")
        self.sync: bool = values.get("sync", False)
        self.force: bool = values.get("force", False)
        self.stored: bool = values.get("stored", False)
        self._options = Options().searching_once()  # The whole command searches for each input once.
        self._earlier_report: OwnOutput | None = None
        self._protect_option_files()

    def _protect_option_files(self) -> None:
        """Refuse an output that would replace a file that an option reads, such as the --schema or a --map script."""
        values = self.values
        named = [*values.get("map_feature", ()), *values.get("decode", ())]
        recipes = [values.get("proto"), *values.get("map", ()), *(recipe for _, recipe in named)]
        read = [
            values.get("schema"),
            values.get("types_file"),
            *(split_reference(recipe)[0] for recipe in recipes if recipe),
            *lookup_files(values),
        ]
        identities = {identity_of(path) for path in read if path} - {None}
        for path in map(values.get, ("output", "junit", "rejects", "manifest", "save_schema")):
            if identities and path and identity_of(path) in identities:
                raise UsageError(f"{path} is read by one of the options, so it can't be an output too")

    @property
    def inputs(self) -> list[str]:
        """The INPUT arguments. With none, this is `-` for standard input, or an error if that is a terminal."""
        if not self.values["inputs"] and is_terminal(0):
            raise click.UsageError("name an input, or pipe one in", click.get_current_context())
        return list(self.values["inputs"]) or ["-"]

    def read(self, *inputs: str) -> Dataset:
        """Return a Dataset that reads the given files, or by default the command's inputs, with no stages yet."""
        patterns = inputs or self.inputs
        if proto := self.values.get("proto"):
            data = sources.read(patterns, proto=proto)
        else:
            data = Dataset(Plan(source_for(patterns, sources.PAYLOADS.get(self.values.get("type", "")), self._options)))
        if self._earlier_report and isinstance(source := data.plan.source, Files):
            return Dataset(data.plan._replace(source=source.replace(own_output=self._earlier_report)))
        return data

    def read_record_files(self, command: str) -> Dataset:
        """Like `read`, for a command that makes no sense for other formats."""
        if (data := self.read()).plan.source.is_foreign:
            raise not_record_files(data.plan.source, f"{command} works only on record files")
        return data

    def data(self, source: Dataset | None = None) -> Dataset:
        """Return a Dataset of the inputs, or of `source`, with the stage options and settings such as -j applied."""
        given = {name: self.values.get(name) for name in _SETTINGS} | {"schema": self.values.get("types_file")}
        plan = (source or self.read()).options(verify=not self.values.get("no_verify"), **given).plan
        options = plan.options._replace(reporter=self.reporter, searches=self._options.searches)
        data = Dataset(plan._replace(options=options))
        for use in self.stage_uses:
            data = use.option.add(data, *use.arguments, **use.keywords)
        return data

    def running(self, path: str | None = None) -> TerminalReporter:
        """Return a context manager that shows progress. `path` is where the job writes while it runs, if anywhere."""
        return self.reporter.watch(prints_data=bool(path and is_direct(path)))

    @property
    def destination(self) -> str:
        """The -o path, or `-` for standard output."""
        return "-" if self.output is None else self.output

    @property
    def is_on_screen(self) -> bool:
        return self.destination == "-" and is_terminal(1)

    @property
    def width(self) -> int | None:
        """The number of columns that the result should fit in, or None if it does not go to a terminal."""
        return screen_width() if self.is_on_screen else None

    @property
    def output_options(self) -> Any:
        """The values of the command's options such as --shards, as keyword arguments for `Dataset.write`."""
        from tfrtool.run.output.options import OutputOptions

        return {name: self.values[name] for name in OutputOptions.__annotations__ if name in self.values}

    @staticmethod
    def check_name(path: str | None, format_name: str) -> None:
        """Refuse a name for a report that stands for another format, or for compression."""
        from tfrtool.run.output.format import check_name

        check_name(path, format_name, can_compress=False)

    def admit_report(self, path: str | None) -> None:
        """Refuse, before the work starts, a path that `save` would refuse whatever the report says."""
        if path and not is_direct(path) and identity_of(path):
            from tfrtool.run.output.own_output import earlier_report
            from tfrtool.run.saving import admit_text

            admit_text(path, self.inputs, self.force, self._options)
            self._earlier_report = partial(earlier_report, path)

    def save(self, path: str | None, text: str, also_read: Sequence[str] = ()) -> None:
        """Write a text report to `path` atomically, or print it if `path` is None or `-`.

        It is an error if `path` is one of the command's inputs, or one of the inputs in `also_read`.
        """
        from tfrtool.run.saving import save_text

        if path is None or path == "-":
            report(text.removesuffix("\n"))
        else:
            save_text(path, text, [*self.inputs, *also_read], self.sync, self.force, self._options)

    def show(
        self, data: Dataset, proto: str | None = None, first: int | None = None, key: Sequence[str] | None = None
    ) -> None:
        """Print the Dataset's records as --format asks, or write them to the -o path if there is one.

        `proto` is the value of --proto, and `first` limits the number of records. Give `key` if each record sums up
        one value of those features, as with `group --count`: a terminal then gets a table by default.
        """
        data = data if first is None else data.take(first)
        key_names = None if key is None else tuple(dict.fromkeys(key))
        if self.format == "csv":
            from tfrtool.formats.csv.write import csv_format

            if self.values["unwrap"] or self.values["typed"] or proto:
                raise UsageError("--format csv can't be used with --unwrap, --typed or --proto")
            data = data.records("CSV")
            format_: OutputFormat | None = csv_format(data.plan.stages, self.destination, first_columns=key_names or ())
        else:
            format_ = self._text_format(data, proto, key_names)
        with self.running(self.destination):
            write_plan(data.plan, self.destination, self.output_options, format_)

    def _text_format(self, data: Dataset, proto: str | None, key: tuple[str, ...] | None) -> OutputFormat | None:
        """The format that the printing options ask for, or None to leave the choice to the output's name."""
        from tfrtool.formats.text.write import Style

        unwrap, full, typed = self.values["unwrap"], self.values["full"], self.values["typed"]
        name: Any = "jsonl" if self.format == "json" else self.format
        if not name:
            is_named_as_json = format_named(self.destination) is JSON
            if self.output is not None and not (unwrap or typed or (proto and is_named_as_json)):
                return None
            if self.destination != "-" and not is_named_as_json:
                raise UsageError(f"{self.output} would hold JSON; name it .jsonl, or give --format")
            name = "jsonl"
            if self.is_on_screen and not (unwrap or typed) and data.plan.properties.depth < 2:
                name = "pretty" if key is None else "table"
        colour = self.is_on_screen and has_colour(1)
        return Style(name, unwrap, full, self.width or 100, colour, proto, key, typed).output_format()
