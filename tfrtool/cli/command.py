"""The `command` decorator, which makes a function into a command that has the shared options and a help page."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from enum import Flag, auto
from typing import Any

import click

from tfrtool.cli import options
from tfrtool.cli.help_pages import Context, write_topics
from tfrtool.cli.request import Request
from tfrtool.cli.stage_options import STAGES, Modifier, StageOption, stage_uses
from tfrtool.errors import UsageError
from tfrtool.storage.names import without_types_files

_MAY_BE_OVERRIDDEN = ("jobs", "memory", "seed", "format", "format_")  # So that an alias can set a default.


class Takes(Flag):
    """Flags that choose which groups of shared options a command accepts. All have -j, -q and --partial."""

    NOTHING = 0
    STAGES = auto()  # --where, --select and the other stages, and options for running them, such as --memory.
    OUTPUT = auto()  # -o, --compression and --level.
    SHARDS = auto()  # --shards and the other options for writing several files.
    SHARD_COUNT = auto()  # Of those, only --shards and --manifest.
    FORMATS = auto()  # --format and the other options for printing records.
    FOREIGN = auto()  # The command reads no records, or other formats, so --type and --no-verify are left out.
    CLUSTER = auto()  # --engine and --address.
    MEMORY = auto()  # --memory and --tmp-dir, for a command that sorts but takes no stages.
    STORED = auto()  # --stored, which OUTPUT and SHARD_COUNT bring too.
    WRITING = STAGES | OUTPUT | SHARDS
    PRINTING = WRITING | FORMATS
    IMPORTING = PRINTING | FOREIGN


_STAGES_TITLE = "Stages, in the order typed"


class _PandasBlocker:
    """An import hook that makes `import pandas` fail.

    Arrow imports pandas if it is installed, which takes longer than most jobs do, and tfrtool does not need it.
    """

    def find_spec(self, name: str, *where: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


class _WithoutPrints:
    """Stands in for `sys.stdout`, and drops what is printed to it. Results are written as bytes, and pass through.

    Ray prints a message on standard output whenever it retries a task, which would end up among the data.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _shared_sections(takes: Takes, own: list[click.Parameter], output_help: str) -> dict[str, list[click.Parameter]]:
    """Return the shared options that `takes` asks for, under their headings in --help-all.

    If one of the command's `own` options has the same name as a shared option, the shared one is left out.
    """
    printing: list[click.Parameter] = []
    output: list[click.Parameter] = []
    stages: list[click.Parameter] = []
    running: list[click.Parameter] = [*options.READING]
    if Takes.FORMATS in takes:
        printing += options.PRINTING
    if Takes.OUTPUT in takes:
        output += options.output_options(output_help)
    if Takes.SHARDS in takes:
        output += options.SHARDING
    if Takes.SHARD_COUNT in takes:
        output += (param for param in options.SHARDING if param.name in ("shards", "manifest"))
    if takes & (Takes.OUTPUT | Takes.SHARD_COUNT | Takes.STORED):
        output.append(options.STORED)
    if Takes.OUTPUT in takes or any(param.name in ("output", "junit") for param in own):
        output += [options.FORCE, options.SYNC]
    if Takes.STAGES in takes:
        own_flags = {flag for param in own for flag in param.opts}
        stages += [stage.without(own_flags) if isinstance(stage, StageOption) else stage for stage in STAGES]
        stages += options.STAGE_SETTINGS
        running += options.RUNNING
        if "--schema" not in own_flags:
            running.append(options.TYPES_FILE)
    if Takes.MEMORY in takes:
        running += (param for param in options.RUNNING if param.name in ("memory", "tmp_dir"))
    if Takes.CLUSTER in takes:
        running += options.CLUSTER
    left_out = {param.name for param in own}
    if Takes.FOREIGN in takes:
        left_out |= {"type", "no_verify"}
    sections = {"Printing": printing, "Output": output, _STAGES_TITLE: stages, "Running": running}
    return {title: [param for param in params if param.name not in left_out] for title, params in sections.items()}


def _refuse_repeats(ctx: click.Context, typed: dict[click.Parameter, list[Any]]) -> None:
    """Refuse an option that takes one value and was given different ones, of which click would keep only the last."""
    for param, texts in typed.items():
        if len(texts) > 1 and param.name not in _MAY_BE_OVERRIDDEN:
            first, *later = (param.type_cast_value(ctx, text) for text in texts)
            if any(value != first for value in later):
                takes_list = "," in param.type.name
                advice = "separate the values with commas" if takes_list else "it takes one"
                if param.type is options.KEY:
                    advice = "it takes one key; with the key A,B, records match only if both A and B are equal"
                raise UsageError(f"{param.opts[-1]} is given twice, with different values; {advice}")


def _typed_values(command: click.Command, ctx: click.Context, args: list[str]) -> dict[click.Parameter, list[Any]]:
    """All the values that were typed for each option that takes a single value."""
    from copy import copy

    twins: dict[click.Parameter, click.Parameter] = {}
    for param in command.get_params(ctx):
        twins[param] = twin = copy(param)
        twin.multiple = param.multiple or (isinstance(param, click.Option) and not (param.is_flag or param.count))
    values = (
        click.Command(None, params=list(twins.values()), add_help_option=False).make_parser(ctx).parse_args(args)[0]
    )
    return {param: values.get(param.name or "", []) for param, twin in twins.items() if twin.multiple != param.multiple}


def _unset_value(param: click.Parameter) -> Any:
    """The value of a shared option that was not typed. None of them has a default."""
    if param.multiple:
        return ()
    return False if isinstance(param, click.Option) and param.is_flag else None


class Command(click.Command):
    """A click command that has the INPUT arguments and shared options in addition to its own options.

    Its function is called with a Request, which holds the inputs and the shared options, and then with its own
    options as keyword arguments. The `command` decorator describes the settings.
    """

    context_class = Context

    def __init__(
        self, *arguments: Any, takes: Takes, shared_in_help: str, topics: str, output_help: str, **settings: Any
    ) -> None:
        super().__init__(*arguments, **settings)
        self.takes = takes
        self.topics = topics.split()
        self.own_options = self.params
        self.shared_sections = _shared_sections(takes, self.own_options, output_help)
        shared = [param for params in self.shared_sections.values() for param in params]
        self.shared = set(shared)
        by_flag = {flag: param for param in shared for flag in param.opts}
        self.shared_in_help = [by_flag[flag] for flag in shared_in_help.split()]
        inputs = click.Argument(["inputs"], nargs=-1, type=click.Path(readable=False), metavar="[INPUT]...")
        help_all = click.Option(
            ["--help-all"],
            is_flag=True,
            expose_value=False,
            is_eager=True,
            callback=self._help_all,
            help="Also describe the options that this command shares with others.",
        )
        self.params = [inputs, *self.own_options, *shared, help_all]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """Once the typed options are known, leave out the other shared ones, since click is slow to process each."""
        params = super().get_params(ctx)
        if "order" not in ctx.meta or ctx.resilient_parsing:
            return params
        return [param for param in params if param not in self.shared or param in ctx.meta["order"]]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Stages run in the order typed. Click returns each option's values separately, so ask its parser for the order.
        has_options = not ctx.resilient_parsing and any(word.startswith("-") for word in args)
        ctx.meta["order"] = self.make_parser(ctx).parse_args(list(args))[2] if has_options else []
        if any(uses > 1 and not param.multiple for param, uses in Counter(ctx.meta["order"]).items()):
            _refuse_repeats(ctx, _typed_values(self, ctx, list(args)))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        ctx.params = {param.name: _unset_value(param) for param in self.shared if param.name} | ctx.params
        ctx.params["inputs"] = without_types_files(ctx.params["inputs"])
        uses, unused = stage_uses(ctx.meta["order"], ctx.params)
        for modifier in self.params:
            if isinstance(modifier, Modifier) and modifier in unused and modifier not in self.own_options:
                raise modifier.without_target()
        request = Request(ctx.params, uses)
        if ctx.params.get("engine") != "ray" and not ctx.params.get("address"):
            sys.meta_path.insert(0, _PandasBlocker())
        elif sys.stdout:
            sys.stdout = _WithoutPrints(sys.stdout)
        if not self.takes & (Takes.OUTPUT | Takes.SHARD_COUNT):  # What it writes is a report.
            for param in self.own_options:
                if param.type is options.REPORT_PATH:
                    request.admit_report(ctx.params[param.name or ""])
        own_values = {
            param.name: None if isinstance(param, Modifier) and param not in unused else ctx.params[param.name]
            for param in self.own_options
            if param.name and param.name not in ("format", "json")  # The Request has those two.
        }
        return self.callback(request, **own_values)

    def _help_all(self, ctx: click.Context, _: click.Parameter, asked: bool) -> None:
        if asked and not ctx.resilient_parsing:
            ctx.meta["help_all"] = True
            click.echo(ctx.get_help())
            ctx.exit()

    @property
    def lists_all_stages(self) -> bool:
        """Whether --help-all lists every stage option. Most of them suit only a command that gives records."""
        return Takes.OUTPUT in self.takes or Takes.STAGES not in self.takes

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Describe the command's own options, then the chosen shared ones or, for --help-all, all that suit it."""
        shared: dict[str, list[click.Parameter]] = {"Shared options": self.shared_in_help}
        if ctx.meta.get("help_all"):
            shared = dict(self.shared_sections)
            if not self.lists_all_stages:
                shared[_STAGES_TITLE] = [param for param in shared[_STAGES_TITLE] if param in self.shared_in_help]
        for title, params in {"Options": self.own_options, **shared}.items():
            if params:
                with formatter.section(title):
                    formatter.write_dl([record for param in params if (record := param.get_help_record(ctx))])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """End the help with pointers to the command's topics and to --help-all."""
        if self.topics:
            write_topics(formatter, self.topics)
        if not ctx.meta.get("help_all"):
            formatter.write_paragraph()
            formatter.write_text(f"`tfrtool {self.name} --help-all` describes more options.")
        elif not self.lists_all_stages:
            formatter.write_paragraph()
            formatter.write_text("It also takes the other stage options, which `tfrtool help stages` lists.")


def command(
    takes: Takes, *, shared_in_help: str = "", topics: str = "", output_help: str = options.OUTPUT_HELP
) -> Callable[[Callable[..., int | None]], Command]:
    """Return a decorator that makes a function into a command. The function returns the exit code, or None for 0.

    `takes` chooses the shared options that the command accepts. The other settings affect only its help:
    `shared_in_help` names the shared options that --help describes, and `topics` names the help topics that it points
    to, both separated by spaces. `output_help` is the description of the shared -o.
    """
    return click.command(
        cls=Command, takes=takes, shared_in_help=shared_in_help, topics=topics, output_help=output_help
    )
