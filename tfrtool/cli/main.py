"""The list of commands, and the one place where errors become messages and exit codes."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from tfrtool import __version__, kernel
from tfrtool.cli.terminal import say
from tfrtool.errors import Error, UsageError
from tfrtool.job import OUR_ENVIRONMENT
from tfrtool.wording import choices

COMMANDS = {
    "Look": ("head", "cat", "count", "schema", "stats", "report"),
    "Check": ("verify", "repair", "digest", "diff"),
    "Reorganise": ("split", "shuffle", "compress", "zip", "index"),
    "Group": ("window", "batch", "group"),
    "Import tables": ("from-csv", "from-json", "from-parquet"),
    "Import files": ("from-lines", "from-binary", "from-images"),
    "Export": ("to-csv", "to-parquet", "extract"),
    "Set up": ("completion",),
}


# What people guess, and what does that here.
_GUESSES = {
    "info describe inspect": "tfrtool schema",
    "show view print dump merge concat": "tfrtool cat",
    "to-json to-jsonl": "tfrtool cat -o FILE.jsonl",
    "filter grep": "tfrtool cat --where EXPR",
    "select --columns --features --fields": "--select A,B",
    "sort": "tfrtool cat --sort-by FEATURE",
    "sample": "tfrtool cat --sample-n N",
    "uniq unique dedup": "tfrtool cat --unique",
    "tail": "tfrtool cat --records=-10-",
    "check validate": "tfrtool verify",
    "decompress gunzip": "tfrtool compress -d",
    "help": "tfrtool COMMAND --help",
    "--limit --max-records -1 -2 -3 -4 -5 -6 -7 -8 -9": "-n N",
    "--filter": "--where EXPR",
}


def _instead(guess: str) -> str:
    return next((f"; try `{ours}`" for guesses, ours in _GUESSES.items() if guess.lower() in guesses.split()), "")


class _Commands(click.Group):
    """Loads only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in COMMANDS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.list_commands(ctx):
            module = cmd_name.replace("-", "_")
            return getattr(import_module(f"tfrtool.cli.commands.{module}"), module)  # type: ignore[no-any-return]
        if ctx.resilient_parsing:
            return None
        hint = f"; to see a file, try `tfrtool head {cmd_name}`" if os.path.exists(cmd_name) else ""
        hint = hint or _instead(cmd_name) or choices(cmd_name, self.list_commands(ctx))
        raise UsageError(f"there is no command {cmd_name!r}{hint}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(title, " ".join(names)) for title, names in COMMANDS.items()])
        formatter.write("\nStart with `tfrtool head FILE`. `cat` also filters, sorts, samples and merges.\n")
        formatter.write("Each command has --help, with an example.\n")


def _show_version(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        click.echo(f"tfrtool {__version__} (kernel: {kernel.DESCRIPTION})")
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--version",
    is_flag=True,
    expose_value=False,
    is_eager=True,
    callback=_show_version,
    help="Show the version and the kernel in use.",
)
def tfrtool() -> None:
    """Inspect and transform TFRecord files, without TensorFlow."""


class _Terminated(BaseException):
    """A signal that asks us to end, as an exception, so that temporary files are removed on the way out."""


def _terminate(number: int, frame: object) -> NoReturn:
    raise _Terminated(number)


def _run() -> int:
    """Click's own `main` is not used: it has other ideas about closed pipes and Ctrl-C."""
    if "_TFRTOOL_COMPLETE" in os.environ:
        tfrtool.main(prog_name="tfrtool")
    try:
        with tfrtool.make_context("tfrtool", sys.argv[1:]) as ctx:
            code = tfrtool.invoke(ctx) or 0
    except click.exceptions.Exit as done:
        code = done.exit_code
    return code


def _outcome() -> int:
    try:
        return _run()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        advice = f" (see `{error.ctx.command_path} --help`)" if error.ctx else ""
        message = " ".join(error.format_message().split()).removesuffix(".")
        if isinstance(error, click.NoSuchOption) and (hint := _instead(error.option_name)):
            message = f"there is no option {error.option_name}{hint}"
        say("error", message + advice)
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


def _tell_once_if_slow() -> None:
    """A file in the user's cache remembers that it was said."""
    if kernel.DESCRIPTION == "python" and os.isatty(2) and not os.environ.get("TFRTOOL_KERNEL"):
        folder = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tfrtool")
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            with open(os.path.join(folder, f"told-slow-{__version__}"), "x"):
                say("note", "the native kernel was not built, so jobs run much slower; reinstall with a C++17 compiler")


def exit_code() -> int:
    os.environ.update(OUR_ENVIRONMENT | dict(os.environ))
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) == signal.SIG_DFL:  # Not under `nohup`.
            signal.signal(number, _terminate)
    kernel.keep_freed_memory()
    _tell_once_if_slow()
    code = _outcome()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(OSError):  # What could not be written is not tried again on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return code
