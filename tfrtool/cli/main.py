"""The program's entry point: finds and runs a command, and turns any error into a message and an exit code."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from tfrtool import __version__, kernel
from tfrtool.cli.help_pages import Context, write_topics
from tfrtool.cli.terminal import say, set_up_streams
from tfrtool.errors import Error, UsageError
from tfrtool.job import OUR_ENVIRONMENT
from tfrtool.job.signals import ENDING_SIGNALS
from tfrtool.storage.devices import is_terminal
from tfrtool.wording import choices

# Every command, under its heading in `tfrtool --help`.
COMMANDS = {
    "Look at records": ("ls", "head", "cat", "count", "schema", "stats", "report"),
    "Check and compare": ("verify", "repair", "digest", "diff"),
    "Reorganise files": ("split", "shuffle", "dedup", "compress", "zip", "join", "index"),
    "Group records": ("window", "batch", "group", "freq"),
    "Import": ("from-csv", "from-json", "from-parquet", "from-lines", "from-binary", "from-images", "from-audio"),
    "Export": ("to-csv", "to-parquet", "to-tfds", "to-lerobot", "extract"),
    "Help and setup": ("help", "completion"),
}


# Commands and options that people may try but that don't exist, and what to use instead.
_GUESSES = {
    "info describe inspect": "tfrtool schema",
    "show view print dump merge concat": "tfrtool cat",
    "to-json to-jsonl": "tfrtool cat -o FILE.jsonl",
    "filter grep": "tfrtool cat --where EXPR",
    "select --columns --features --fields": "--select A,B",
    "sort": "tfrtool cat --sort-by FEATURE",
    "sample": "tfrtool cat --sample-n N",
    "uniq unique dedupe deduplicate": "tfrtool dedup",
    "frequency frequencies value-counts vocab": "tfrtool freq --by FEATURE",
    "tail": "tfrtool cat --records=-10-",
    "check validate": "tfrtool verify",
    "decompress gunzip": "tfrtool compress -d",
    "--limit --max-records -1 -2 -3 -4 -5 -6 -7 -8 -9": "-n N",
    "--filter": "--where EXPR",
}


def _suggestion(guess: str) -> str:
    """Return advice to append to the error about an unknown command or option, or "" if there is none."""
    return next((f"; try `{ours}`" for guesses, ours in _GUESSES.items() if guess.lower() in guesses.split()), "")


class _Commands(click.Group):
    """The group of all commands. It imports a command's module only when asked for it, to keep start-up fast."""

    context_class = Context

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in COMMANDS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.list_commands(ctx):
            module = cmd_name.replace("-", "_")
            return getattr(import_module(f"tfrtool.cli.commands.{module}"), module)  # type: ignore[no-any-return]
        if ctx.resilient_parsing:
            return None
        hint = f"; to see a file, try `tfrtool head {cmd_name}`" if os.path.exists(cmd_name) else ""
        hint = hint or _suggestion(cmd_name) or choices(cmd_name, self.list_commands(ctx))
        raise UsageError(f"there is no command {cmd_name!r}{hint}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands in groups, each with the first line of its help, and then the help topics."""
        width = max(map(len, self.list_commands(ctx)))
        for title, names in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), self._summary(ctx, name)) for name in names])
        write_topics(formatter)
        formatter.write_paragraph()
        formatter.write_text("Start with `tfrtool head FILE`. `tfrtool COMMAND --help` explains a command.")

    def _summary(self, ctx: click.Context, name: str) -> str:
        command = self.get_command(ctx, name)
        assert command
        return (command.help or "").partition("\n")[0]


def _note_if_slow() -> None:
    if cause := kernel.why_not_native():
        say("note", f"jobs run much slower without the native kernel: {cause}")


def _show_version(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        click.echo(f"tfrtool {__version__} (kernel: {kernel.DESCRIPTION})")
        _note_if_slow()
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--version",
    is_flag=True,
    expose_value=False,
    is_eager=True,
    callback=_show_version,
    help="Show the version, and whether the fast C++ code is in use.",
)
def tfrtool() -> None:
    """Inspect and transform TFRecord files, without TensorFlow.

    A TFRecord file is a series of records. A record is usually an Example: a set of named features, each of which is a
    list of integers, floats or byte strings. A SequenceExample also has features with one such list for each step.
    """


class _Terminated(BaseException):
    """Raised on one of `ENDING_SIGNALS`, so that clean-up code removes temporary files before the program exits."""


def _terminate(number: int, frame: object) -> NoReturn:
    raise _Terminated(number)


def _run() -> int:
    """Parse the command line, run the command, and return its exit code.

    Click's own `main` is used only for shell completion, because it exits with 1 on a closed pipe and on Ctrl-C.
    """
    if "_TFRTOOL_COMPLETE" in os.environ:
        tfrtool.main(prog_name="tfrtool")
    try:
        with tfrtool.make_context("tfrtool", sys.argv[1:]) as ctx:
            code = tfrtool.invoke(ctx) or 0
    except click.exceptions.Exit as done:
        code = done.exit_code
    return code


def _usage_message(error: click.UsageError) -> str:
    """Return one line for a mistake that click found in the command line, ending with the help page to read."""
    message = " ".join(error.format_message().split()).removesuffix(".")
    help_flag = "--help"
    if isinstance(error, click.NoSuchOption) and error.ctx:
        hint = _suggestion(error.option_name)
        if not hint and error.possibilities:
            hint = f"; nearest: {', '.join(error.possibilities)}"
        message = f"there is no option {error.option_name}{hint}"
        if any("--help-all" in param.opts for param in error.ctx.command.params):
            help_flag = "--help-all"
    return f"{message} (see `{error.ctx.command_path} {help_flag}`)" if error.ctx else message


def _run_and_report_errors() -> int:
    """Run the command and return the exit code. An expected failure is printed as one message, with no traceback."""
    try:
        return _run()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        say("error", _usage_message(error))
        return 2
    except Error as error:
        say("error", str(error))
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        return 0
    except OSError as error:
        say("error", f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
        return 1
    except MemoryError:
        say("error", "out of memory; try a smaller --memory or -j")
        return 1
    except KeyboardInterrupt:
        say("error", "interrupted")
        return 130
    except _Terminated as request:
        say("error", f"ended by {signal.Signals(request.args[0]).name}")
        return 128 + int(request.args[0])


def _note_once_if_slow() -> None:
    """Tell a user at a terminal if the C++ kernel is missing. A file in their cache keeps it to once a version."""
    if kernel.why_not_native() and is_terminal(2) and "--version" not in sys.argv:  # That gives the note itself.
        folder = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tfrtool")
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            with open(os.path.join(folder, f"told-slow-{__version__}"), "x"):
                _note_if_slow()


def exit_code() -> int:
    """Set up the process, run the command in `sys.argv`, and return the code to exit with."""
    os.environ.update(OUR_ENVIRONMENT | dict(os.environ))
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:  # Leave an ignored signal alone, as under `nohup`.
            signal.signal(number, _terminate)
    set_up_streams()
    kernel.keep_freed_memory()
    _note_once_if_slow()
    code = _run_and_report_errors()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(OSError):  # Discard unwritten output, or Python would try to flush it at exit and fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return code
