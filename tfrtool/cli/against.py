"""What the commands that measure drift share: the option --drift-features, and reading a baseline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tfrtool.cli.options import NAMES
from tfrtool.cli.request import Request
from tfrtool.errors import UsageError

if TYPE_CHECKING:
    from tfrtool.checks.baseline import Profile

drift_features_option = click.option(
    "--drift-features",
    multiple=True,
    type=NAMES,
    help="Measure the drift of only these features: names or globs, separated by commas. "
    "Default: all except ids and timestamps.",
)


def drift_feature_names(given: Sequence[Sequence[str]], against: Sequence[str]) -> list[str]:
    """Return the names and globs in all uses of --drift-features."""
    if given and not against:
        raise UsageError("--drift-features needs --against, to name the data or baseline to compare with")
    return [name for names in given for name in names]


def saved_baseline(request: Request, against: Sequence[str]) -> Profile | None:
    """Read the baseline that --against names. Return None if it names data, or was not given."""
    from tfrtool.checks.baseline import baseline_among

    baseline = baseline_among(against)
    if baseline and request.stage_uses:
        request.reporter.note(
            "options such as --select and --where don't change a baseline; save it with the same ones"
        )
    return baseline
