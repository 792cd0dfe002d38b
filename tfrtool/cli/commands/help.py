import click

from tfrtool.cli.help_pages import TOPICS, topic_text, write_topics
from tfrtool.cli.terminal import report
from tfrtool.errors import UsageError
from tfrtool.wording import choices


def _program(ctx: click.Context) -> click.Group:
    program = ctx.find_root().command
    assert isinstance(program, click.Group)
    return program


def _names(ctx: click.Context) -> list[str]:
    """Return the name of every topic and command, each once."""
    return list(dict.fromkeys([*TOPICS, *_program(ctx).list_commands(ctx)]))


def _complete(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return [name for name in _names(ctx) if name.startswith(typed)]


@click.command()
@click.argument("name", required=False, metavar="[TOPIC|COMMAND]", shell_complete=_complete)
@click.pass_context
def help(ctx: click.Context, name: str | None) -> None:
    """Explain a topic or a command.

    With no argument, it lists the topics. `tfrtool help schema` prints the topic; for the command of that name, run
    `tfrtool schema --help`.

    \b
    Examples:
      tfrtool help expressions
      tfrtool help split
    """
    if name is None:
        formatter = ctx.make_formatter()
        write_topics(formatter)
        formatter.write_paragraph()
        formatter.write_text("`tfrtool --help` lists the commands, and `tfrtool help COMMAND` explains one.")
        report(formatter.getvalue().removesuffix("\n"))
    elif name in TOPICS:
        report(topic_text(name).removesuffix("\n"))
    elif name in _names(ctx):
        command = _program(ctx).get_command(ctx, name)
        assert command
        report(command.context_class(command, ctx.find_root(), name).get_help())
    else:
        raise UsageError(f"there is no topic or command {name!r}{choices(name, _names(ctx))}")
