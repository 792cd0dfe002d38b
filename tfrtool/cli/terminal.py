"""Prints a command's results on standard output, and its messages and progress bar on standard error."""

from __future__ import annotations

import io
import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import click

from tfrtool.engine.optimiser import explain
from tfrtool.engine.plan import Plan
from tfrtool.job import Reporter
from tfrtool.redaction import redacted
from tfrtool.storage import devices
from tfrtool.storage.devices import enable_colour, is_pipe, is_terminal
from tfrtool.wording import one_line, printable

PROGRESS_AFTER_SECONDS = 1.0

_COLOURS = {"error": "red", "warning": "yellow", "note": "blue"}


def set_up_streams() -> None:
    """On Windows, make help and messages behave as results do: UTF-8 with LF, and a quiet end on a closed pipe.

    Python would otherwise write them to a file or pipe in the system's code page, which lacks most characters.
    """
    if not devices.IS_WINDOWS:
        return
    if sys.stdout and not is_terminal(1):
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(devices.open_direct("-")), "utf-8", newline="\n")
    if isinstance(sys.stderr, io.TextIOWrapper) and not is_terminal(2):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


def has_colour(descriptor: int) -> bool:
    is_wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return is_wanted and is_terminal(descriptor) and enable_colour(descriptor)


def screen_width() -> int:
    from shutil import get_terminal_size

    return get_terminal_size().columns


def wrapped(text: str, descriptor: int) -> str:
    """Wrap the text between words if the file descriptor is a terminal. Otherwise return the text unchanged."""
    if not is_terminal(descriptor):
        return text
    from textwrap import TextWrapper

    width = os.get_terminal_size(descriptor).columns or screen_width()
    wrapper = TextWrapper(width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.split("\n")))


def say(level: str, message: str) -> None:
    """Print an error, warning or note on standard error, escaping control characters and removing URL credentials."""
    text, label = wrapped(f"tfrtool: {level}: {printable(redacted(message))}", 2), f"{level}:"
    text = text.replace(label, click.style(label, _COLOURS[level], bold=True), 1) if has_colour(2) else text
    if sys.stderr:
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)


def report_prose(text: str) -> None:
    """Print sentences on standard output, wrapped to the terminal's width if it is a terminal."""
    report(wrapped(text, 1))


def report(text: str) -> None:
    """Print text and a newline on standard output. On a terminal, control characters are escaped."""
    if not sys.stdout:
        raise OSError("standard output is closed")
    sys.stdout.buffer.write((printable(text) if is_terminal(1) else text).encode(errors="surrogateescape") + b"\n")
    sys.stdout.buffer.flush()


def report_json(value: object) -> None:
    import json

    report(json.dumps(value, indent=2 if is_terminal(1) else None))


def report_counts(counts: Iterable[tuple[str, int]], total: int) -> None:
    """Print a line for each name and its count, and one for the total, with the counts right-aligned, as `wc` does."""
    rows = [*counts, ("total", total)]
    width = max(len(str(count)) for _, count in rows)
    report("\n".join(f"{count:{width}}  {one_line(name)}" for name, count in rows))


class TerminalReporter(Reporter):
    """Shows a job's warnings, notes and progress bar on standard error.

    Run the job inside `with reporter.watch(...)`. A background thread draws the bar once the job has run for a
    second, and the bar is erased when the block ends. `quiet` hides the bar and the notes. With `explains`, the
    command prints its plan and ends, instead of running it.
    """

    def __init__(self, quiet: bool, explains: bool) -> None:
        self.quiet, self.explains = quiet, explains
        self._done = 0
        self._total: int | None = 0
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._bar: Any = None
        self._thread: threading.Thread | None = None

    def warn(self, message: str) -> None:
        self.aside(say, "warning", message)

    def note(self, message: str) -> None:
        if not self.quiet:
            self.aside(say, "note", message)

    def summarise(self, message: str) -> None:
        self.note(message)

    def before_run(self, plan: Plan) -> None:
        if self.explains:
            report(explain(plan).rstrip())
            raise click.exceptions.Exit

    def expect(self, size: int | None) -> None:
        self._total = None if size is None or self._total is None else self._total + size

    def advance(self, size: int) -> None:
        self._done += size

    def aside(self, show: Any, *arguments: str) -> None:
        """Call `show(*arguments)` with the progress bar hidden, so that the bar does not garble what `show` prints."""
        with self._lock:
            if self._bar:
                self._bar.stop()
            show(*arguments)
            if self._bar:
                self._bar.start()

    def watch(self, prints_data: bool = False) -> TerminalReporter:
        """Start the progress bar if standard error is a terminal, and return this reporter as a context manager.

        `prints_data` says that the job writes to standard output. If that is the terminal, or a pipe to a program
        that may use the terminal, there is no bar.
        """
        is_in_the_way = prints_data and (is_terminal(1) or is_pipe(1))
        if is_terminal(2) and not self.quiet and not is_in_the_way:
            self._thread = threading.Thread(target=self._draw, daemon=True)
            self._thread.start()
        return self

    def __enter__(self) -> TerminalReporter:
        return self

    def __exit__(self, *failure: object) -> None:
        self._ended.set()
        if self._thread:
            self._thread.join()

    def _draw(self) -> None:
        if self._ended.wait(PROGRESS_AFTER_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        columns = [
            progress.BarColumn(24),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
        ]
        bar = progress.Progress(
            "{task.description}",
            *columns,
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        task = bar.add_task("reading", total=self._total, completed=self._done)
        with self._lock:
            self._bar = bar
            bar.start()
        while not self._ended.wait(0.1):
            is_read = self._total is not None and self._done >= self._total
            with self._lock:
                bar.update(
                    task, description="finishing" if is_read else "reading", total=self._total, completed=self._done
                )
                bar.refresh()
        with self._lock:
            self._bar = None
            bar.stop()
