"""What a command's function gets in place of the shared options."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from tfrtool import sources
from tfrtool.cli.stage_options import steps_of, with_steps
from tfrtool.cli.terminal import TerminalReporter, has_colour, report, screen_width
from tfrtool.dataset import Dataset
from tfrtool.engine.optimiser import explain
from tfrtool.engine.outputs.output import Output, OutputOptions, output_of
from tfrtool.engine.plan import Plan
from tfrtool.errors import UsageError
from tfrtool.records.names import extension

if TYPE_CHECKING:
    from tfrtool.engine.outputs.format import OutputFormat
    from tfrtool.engine.outputs.sink import Written
    from tfrtool.stages.parts import Parts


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
        self,
        data: Dataset,
        path: str | None,
        format_: OutputFormat | None = None,
        parts: Parts | None = None,
        **changes: Any,
    ) -> list[Written]:
        from tfrtool.engine.actions import writing
        from tfrtool.engine.outputs.preparing import prepare
        from tfrtool.records.staging import is_direct

        job = prepare(data.plan, self.output_at(path, **changes), format_, parts)
        with self.running(job.plan, prints_data=bool(path and is_direct(path))):
            return writing.write(job)

    def show(self, data: Dataset, proto: str | None = None, first: int | None = None, key: str | None = None) -> None:
        """Print it, or with -o write it. With a `key`, it is a summary, which a screen gets as a table."""
        from tfrtool.engine.outputs.text import Style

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
        is_for_reading = is_screen and not unwrap and data.plan.properties.depth < 2
        format_ = format_ or (("pretty" if key is None else "table") if is_for_reading else "jsonl")
        width, colour = (screen_width(), has_colour(1)) if is_screen else (100, False)
        style = Style(format_, unwrap, full, width, colour, proto, key)
        self.write(data, "-" if self.output is None else self.output, style.output_format())
