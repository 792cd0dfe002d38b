"""A command with the shared options."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from enum import Flag, auto
from typing import TYPE_CHECKING, Any

import click

from tfrtool.cli import options
from tfrtool.cli.request import Request
from tfrtool.cli.stage_options import STAGES
from tfrtool.errors import UsageError

if TYPE_CHECKING:
    pass


class Takes(Flag):
    """Which shared options a command has, beyond those for reading."""

    NOTHING = 0
    STAGES = auto()
    OUTPUT = auto()
    SHARDS = auto()
    FORMATS = auto()
    REMAINDER = auto()  # It has a use of its own for --drop-remainder.
    FOREIGN = auto()  # Its inputs are not record files.
    CLUSTER = auto()
    WRITING = STAGES | OUTPUT | SHARDS
    PRINTING = WRITING | FORMATS
    IMPORTING = PRINTING | FOREIGN


class _WithoutPandas:
    """Arrow imports pandas wherever it is installed, which takes longer than most jobs. Nothing here needs it."""

    def find_spec(self, name: str, *where: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


class Command(click.Command):
    """Its function takes a Request, then its own options."""

    def __init__(self, *arguments: Any, takes: Takes, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.takes, self._own_names = takes, [param.name for param in self.params]
        taken = {flag for param in self.params for flag in param.opts}
        sections: dict[str, list[Any]] = {
            "Options": self.params,
            "Printing": [*options.PRINTING] * (Takes.FORMATS in takes),
            "Output": [options.OUTPUT, *options.ENCODING] * (Takes.OUTPUT in takes)
            + [*options.SHARDING] * (Takes.SHARDS in takes),
            "Stages, in the order typed": [o.without(taken) for o in STAGES] * (Takes.STAGES in takes),
            "Running": [
                *options.READING,
                *options.RUNNING * (Takes.STAGES in takes),
                *options.CLUSTER * (Takes.CLUSTER in takes),
            ],
        }
        left_out = [*self._own_names, *["type", "no_verify"] * (Takes.FOREIGN in takes)]
        self.sections = {
            title: [param for param in params if title == "Options" or param.name not in left_out]
            for title, params in sections.items()
        }
        inputs = click.Argument(["inputs"], nargs=-1, type=click.Path(readable=False), metavar="[INPUT]...")
        everything = click.Option(
            ["--help-all"], is_flag=True, expose_value=False, is_eager=True, callback=self._help_all, hidden=True
        )
        self.params = [inputs, *(param for params in self.sections.values() for param in params), everything]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Click keeps each option's values apart. Its parser alone knows their order among each other.
        ctx.meta["order"] = [] if ctx.resilient_parsing else self.make_parser(ctx).parse_args(list(args))[2]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        for param, uses in Counter(ctx.meta["order"]).items():  # Click would keep the last without a word.
            if uses > 1 and not param.multiple and param.type in (options.FEATURE, options.NAMES):
                advice = "separate the names with commas" if param.type is options.NAMES else "it takes one feature"
                raise UsageError(f"{param.opts[-1]} is given twice; {advice}")
        request = Request(ctx.params, ctx.meta["order"])
        if request.drop_remainder and Takes.REMAINDER not in self.takes:
            raise UsageError("--drop-remainder needs --batch, --padded-batch or --window before it")
        if ctx.params.get("engine") != "ray" and not ctx.params.get("address"):
            sys.meta_path.insert(0, _WithoutPandas())
        return self.callback(request, **{name: ctx.params[name] for name in self._own_names if name})

    def _help_all(self, ctx: click.Context, _: click.Parameter, asked: bool) -> None:
        if asked and not ctx.resilient_parsing:
            ctx.meta["in full"] = True
            click.echo(ctx.get_help())
            ctx.exit()

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The command's own options in full, and the shared ones by name."""
        is_brief = False
        for title, params in self.sections.items():
            if params:
                with formatter.section(title):
                    if title == "Options" or ctx.meta.get("in full") or len(params) <= 3:
                        formatter.write_dl([record for param in params if (record := param.get_help_record(ctx))])
                    else:
                        is_brief = True
                        names = " ".join("/".join(param.opts).replace("-", "\0") for param in params)
                        wrapped = click.wrap_text(names, formatter.width, "  ", "  ")
                        formatter.write(wrapped.replace("\0", "-") + "\n")
        if is_brief:
            formatter.write("\n--help-all describes every option.\n")


def command(takes: Takes) -> Callable[[Callable[..., int | None]], Command]:
    """The function's result is the exit code."""
    return click.command(cls=Command, takes=takes, options_metavar="[OPTIONS]")
