"""The help topics, which are Markdown files in `topics/`, and the layout that all help pages share."""

from collections.abc import Iterable

import click

# The name of each topic, and the line that describes it in lists of topics.
TOPICS = {
    "inputs": "Naming inputs: globs, shards, directories, URLs, pipes.",
    "outputs": "Naming outputs, compressing them, and writing shards.",
    "stages": "Options that filter, change, sort and group records.",
    "expressions": "The syntax of --where and --set.",
    "schema": "Schema files, which say what features to expect.",
}

_NON_BREAKING_HYPHEN = "\u2011"


def topic_text(name: str) -> str:
    from importlib.resources import files

    return files("tfrtool.cli").joinpath(f"topics/{name}.md").read_text(encoding="utf-8")


def write_topics(formatter: click.HelpFormatter, names: Iterable[str] = TOPICS) -> None:
    """Add a section to a help page that lists these topics, each with its description."""
    with formatter.section("Help topics (read one with `tfrtool help TOPIC`)"):
        formatter.write_dl([(name, TOPICS[name]) for name in names])


class HelpFormatter(click.HelpFormatter):
    """Wraps help text at spaces only, so that a name such as --drop-remainder is never split across two lines."""

    def write_text(self, text: str) -> None:
        super().write_text(text.replace("-", _NON_BREAKING_HYPHEN))

    def write_dl(self, rows: Iterable[tuple[str, str]], col_max: int = 22, col_spacing: int = 2) -> None:
        """Write a list of terms and descriptions. A term that is wider than `col_max` gets a line to itself."""
        super().write_dl([(term, text.replace("-", _NON_BREAKING_HYPHEN)) for term, text in rows], col_max, col_spacing)

    def getvalue(self) -> str:
        return super().getvalue().replace(_NON_BREAKING_HYPHEN, "-")


class Context(click.Context):
    """A click context whose help is laid out by our HelpFormatter."""

    formatter_class = HelpFormatter
