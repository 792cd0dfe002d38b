"""Makes the options of `verify` and `repair` from the table of checks."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from tfrtool.checks.table import Form, flag_of, options_in
from tfrtool.cli.options import COUNT, KEY, NAMES, PATTERNS, Parsed, choice, fraction, joined, with_options
from tfrtool.run.output.options import COMPRESSIONS


def _share(text: str) -> float | str:
    """A percentage stays text, which is how `verify` in Python tells 200% from a mistaken 2."""
    number = fraction(text)
    return text if text.endswith("%") else number


def _limit(text: str) -> tuple[str, float]:
    """Parse `label=0.05`, or `0.2`, which is for all other features and has the name `*`."""
    name, equals, score = text.rpartition("=")
    return name if equals else "*", fraction(score)


_CLICK_SETTINGS: dict[Form, dict[str, Any]] = {
    "flag": {"is_flag": True},
    "path": {"type": click.Path()},
    "name": {"metavar": "NAME"},
    "feature": {"metavar": "FEATURE"},
    "names": {"type": NAMES, "multiple": True, "callback": joined},
    "patterns": {"type": PATTERNS, "multiple": True, "callback": joined},
    "count": {"type": COUNT},
    "limits": {"type": Parsed("[NAME=]SCORE", _limit), "multiple": True, "callback": lambda _, __, pairs: dict(pairs)},
    "similarity": {"type": Parsed("SIMILARITY", fraction)},
    "share": {"type": Parsed("SHARE", _share)},
    "expressions": {"type": Parsed("EXPR", str), "multiple": True},
    "inputs": {"type": click.Path(), "multiple": True, "metavar": "INPUT"},
    "key": {"type": KEY},
    "keys": {"type": KEY, "multiple": True},
    "compression": {"type": choice(*COMPRESSIONS), "metavar": "NAME"},
}


def check_options(table: type) -> Callable[..., Any]:
    """Decorate a command with the options of a table. Its function passes their values to `as_keywords`."""
    return with_options(
        [
            click.option(flag_of(keyword), keyword, help=option.help, **_CLICK_SETTINGS[option.form])
            for keyword, option in options_in(table).items()
        ]
    )


def as_keywords(values: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments for the Python API. An option that may be repeated is left out if it was not given."""
    return {keyword: value for keyword, value in values.items() if value != ()}
