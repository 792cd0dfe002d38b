import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a script that sets up tab completion in your shell.

    \b
    Example, for ~/.bashrc:
      eval "$(tfrtool completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(ctx.find_root().command, {}, "tfrtool", "_TFRTOOL_COMPLETE").source())
