"""Saves the text that a job produced, such as a schema or a report."""

from collections.abc import Sequence

from tfrtool.catalog.finding import Found
from tfrtool.records.staging import Staging


def save_text(path: str, text: str, inputs: Sequence[str], sync: bool) -> None:
    """Write `text` to `path` atomically. It is an error if `path` is one of the files that `inputs` name."""
    with Staging(sync) as staging:
        staging.protect(Found(inputs).identities(), "a report")
        target = staging.create(path)
        target.write(text.encode(errors="backslashreplace"))
        target.close()
        staging.commit()
