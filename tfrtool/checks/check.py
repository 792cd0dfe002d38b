"""`Check`, the base of everything that a user can ask `verify` and `repair` to check."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tfrtool.checks.parsed import Parsed
from tfrtool.checks.report import FileReport, Report, Result
from tfrtool.job import Job
from tfrtool.types.feature_type import NO_TYPES, Types

if TYPE_CHECKING:
    from tfrtool.checks.key_sort import KeptRows
    from tfrtool.types.schema import Schema


class Asked(NamedTuple):
    """What checks are made from. `options` has the options that the user gave, by their keywords in `table`.

    `schema` and `types` are what the file of `--schema` states. `is_repair` is true if the records that pass are being
    written, so that a check must find every record that fails, and must raise an error as soon as it can't.
    """

    options: dict[str, Any]
    job: Job
    is_repair: bool = False
    schema: Schema | None = None
    types: Types = NO_TYPES


class Failure(NamedTuple):
    """Records that fail a check in one way. `rows` are their positions in the chunk, in ascending order.

    `verify` lists each of them with the `message`. Of a file's failures with the same `topic`, it lists only the first
    record and their number. Without a message, it leaves them to the check's `results`.
    """

    rows: Any
    message: str = ""
    feature: str | None = None
    topic: Hashable = None
    check: str | None = None  # The name to report it under, if that is not the check's own.


class Findings(NamedTuple):
    """What a check found in one chunk. A `summary` other than None is passed to `Check.add`."""

    failures: Sequence[Failure] = ()
    summary: Any = None


class Check:
    """Finds the records that break one rule. `verify` counts them, and `repair` removes them.

    A check on single records needs only a `name` and `examine`. A check on the data set as a whole also gathers a
    summary of each chunk, and judges their sum in `results`. Files are read in parallel, so `verify` makes a copy of
    the check for each with `for_file`, and later passes the copies to `absorb`, in the order of the files. `repair`
    uses one copy for all files. A check is pickled to run on Ray.
    """

    name: str  # Labels its problems and its row in the report.
    reads_records = True  # False if `examine` is not needed. If no check needs it, the records are only counted.
    needs_features = True  # False if raw records will do. Otherwise it sees only records that parse.
    decodes_all = False  # True if it uses `Parsed.all_columns`.
    wants_types = False  # True if it uses `types`, which are otherwise not looked for.
    blames_records = True  # False if it gives no failures. `repair` then shows it only the records that it keeps.
    sort: KeptRows | None = None  # Set by a check that sorts rows from all the files.
    types: Types = NO_TYPES  # Those of the file that is being checked.
    # For a comparison: the inputs of the other data set, and the check that is shown its records, if any.
    other_inputs: tuple[str, ...] = ()
    other: Check | None = None

    def __init__(self, asked: Asked) -> None:
        self.options = asked.options
        self.start()

    @classmethod
    def all_for(cls, asked: Asked) -> list[Check]:
        """The checks that the class's option stands for."""
        return [cls(asked)]

    @property
    def label(self) -> str:
        """What `repair` counts the records that fail under."""
        return self.name

    def skips(self, name: str) -> bool:
        return name in self.options.get("skip_check", ())

    def start(self) -> None:
        """Set the sum of the summaries to nothing."""

    def for_file(self, job: Job, types: Types) -> Self:
        part = copy.copy(self)
        part.types = types
        part.start()
        return part

    def examine(self, records: Parsed) -> Findings:
        """Check a chunk, which is never empty. This runs on any thread, so it must not change the check."""
        return Findings()

    def add(self, summary: Any) -> None:
        """Add a chunk's summary to the sum. The summaries come in the order of the records."""

    def close(self, file: FileReport) -> None:
        """Finish the work on a file that `verify` has read to its end."""

    def absorb(self, later: Self) -> None:
        """Add the sum of the next file."""

    def results(self, report: Report) -> Iterable[Result]:
        """The rows for the report, once all records have been seen. In `repair`, a row that fails is an error."""
        return [report.count(self.name)]
