"""What an output file holds: TFRecord frames, or the records encoded as another format."""

from __future__ import annotations

from typing import NamedTuple

from tfrtool.stages.base import Stage


class OutputFormat(NamedTuple):
    """One format that records can be written in.

    The `encoder` is the last stage of the plan, so that encoding runs on the job's threads. It replaces each record's
    frame with the bytes to write, and also gives any header and footer. The sink then writes those bytes as they come.
    """

    name: str  # For messages.
    suffix: str  # For files that are named after their inputs.
    encoder: Stage | None = None  # None means that the records are written as they are.
    is_binary: bool = False  # Binary output is never sent to a terminal.
    can_shard: bool = True  # False if a header or footer describes all the records, so they must be in one file.
    is_terminal_safe: bool = False  # True if the encoder escapes control characters itself, and may add colour.


TFRECORD = OutputFormat("TFRecord", ".tfrecord", is_binary=True)
