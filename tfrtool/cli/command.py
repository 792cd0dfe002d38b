"""A command with the shared options, and what its function gets in their place."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from enum import Flag, auto
from typing import TYPE_CHECKING, Any

import click

from tfrtool import sources
from tfrtool.cli import options
from tfrtool.cli.stage_options import STAGES, steps_of, with_steps
from tfrtool.cli.terminal import TerminalReporter, has_colour, report, screen_width
from tfrtool.dataset import Dataset
from tfrtool.engine.optimiser import explain
from tfrtool.engine.output import Output, OutputOptions, output_of
from tfrtool.engine.plan import Plan
from tfrtool.errors import UsageError
from tfrtool.records.names import extension

if TYPE_CHECKING:
    from tfrtool.engine.sink import Written
    from tfrtool.stages.base import Stage
    from tfrtool.stages.parts import Parts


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


class Request:
    """What the shared options ask for."""

    def __init__(self, values: dict[str, Any], order: Sequence[click.Parameter]) -> None:
        self.values = values
        self.reporter = TerminalReporter(values["quiet"])
        self.steps, self.drop_remainder = steps_of(order, values) if "where" in values else ([], False)
        self.output: str | None = values.get("output")
        if self.output and self.output.startswith(("=", "--")):  # From `-o=x`, or an -o without its value.
            raise UsageError(f"the output would be named {self.output!r}; write -o PATH, or ./{self.output} if meant")

    @property
    def inputs(self) -> list[str]:
        if not self.values["inputs"] and os.isatty(0):
            raise click.UsageError("name an input, or pipe one in", click.get_current_context())
        return list(self.values["inputs"]) or ["-"]

    def read(self, *inputs: str) -> Dataset:
        return sources.read(inputs or self.inputs, type="raw" if self.values.get("proto") else self.values["type"])

    def data(self, source: Dataset | None = None) -> Dataset:
        """The inputs, or another source, after the stages that were typed."""
        given = {
            name: self.values.get(name)
            for name in ("jobs", "memory", "tmp_dir", "seed", "skip_errors", "optimize", "engine", "address")
        }
        plan = (source or self.read()).options(verify=not self.values.get("no_verify"), **given).plan
        return with_steps(Dataset(plan._replace(options=plan.options._replace(reporter=self.reporter))), self.steps)

    def explain(self, plan: Plan) -> None:
        """Ends the command, if that is all that was asked for."""
        if self.values["explain"]:
            report(explain(plan).rstrip())
            raise click.exceptions.Exit

    def running(self, plan: Plan, prints_data: bool = False) -> TerminalReporter:
        """A context to run the plan in, which shows its progress."""
        self.explain(plan)
        return self.reporter.watch(prints_data)

    def output_at(self, path: str | None, **changes: Any) -> Output:
        given: Any = {name: self.values[name] for name in OutputOptions.__annotations__ if name in self.values}
        return output_of(path, given | changes)

    def save(self, path: str | None, text: str, also_read: Sequence[str] = ()) -> None:
        """Write a report as any output is written, or with no path print it."""
        from tfrtool.records.inputs import expand
        from tfrtool.records.staging import Staging

        if path in (None, "-"):
            return report(text.removesuffix("\n"))
        with Staging() as staging:
            staging.protect([item.identity for item in expand([*self.inputs, *also_read])], "a report")
            target = staging.create(path or "")
            target.write(text.encode(errors="backslashreplace"))
            target.close()
            return staging.commit()

    def write(
        self, data: Dataset, path: str | None, last: Stage | None = None, parts: Parts | None = None, **changes: Any
    ) -> list[Written]:
        from tfrtool.engine import writing
        from tfrtool.records.staging import is_direct

        job = writing.prepare(data.plan, self.output_at(path, **changes), last, parts)
        with self.running(job.plan, prints_data=bool(path and is_direct(path))):
            return writing.write(job)

    def show(self, data: Dataset, proto: str | None = None, first: int | None = None, key: str | None = None) -> None:
        """Print it, or with -o write it. With a `key`, it is a summary, which a screen gets as a table."""
        from tfrtool.stages.render import Style

        data = data if first is None else data.take(first)
        format_: Any = self.values["format"]
        if self.values["as_jsonl"] and format_ not in (None, "json", "jsonl"):
            raise UsageError("give either --json or --format")
        format_ = "jsonl" if self.values["as_jsonl"] or format_ == "json" else format_
        unwrap, full = self.values["unwrap"], self.values["full"]
        is_screen = self.output in (None, "-") and os.isatty(1)
        if self.output is not None and not (format_ or unwrap or proto):
            self.write(data, self.output)
            return
        if self.output not in (None, "-") and not format_ and extension(self.output or "") not in (".json", ".jsonl"):
            raise UsageError(f"{self.output} would hold JSON; name it .jsonl, or give --format")
        is_for_reading = is_screen and not unwrap and data.plan.shape.depth < 2
        format_ = format_ or (("pretty" if key is None else "table") if is_for_reading else "jsonl")
        width, colour = (screen_width(), has_colour(1)) if is_screen else (100, False)
        style = Style(format_, unwrap, full, width, colour, proto, key)
        self.write(data, "-" if self.output is None else self.output, style.stage())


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
