"""Holds the results of `verify`: a row for each check, and for each file the problems that the rows count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tfrtool.checks.kinds import FeatureKinds
from tfrtool.errors import Location
from tfrtool.redaction import redacted
from tfrtool.wording import counted, one_line

MAX_PROBLEMS = 100
MAX_SLICE_LINES = 20  # A change in all the data would otherwise give a line for every slice and feature.
INTACT = "intact"  # The check for damage.

# How many records, or else files or damaged ranges, failed each check: in all under None, and for each feature.
Failures = Counter[tuple[str, str | None]]


def skipping_advice(check: str) -> str:
    """Text to append to a failure, which names the option that leaves its check out."""
    return f"; --skip-check {check} allows that"


class Result(NamedTuple):
    """A row of the report, for one check that was made: what was measured, its limit, and whether it passed.

    `value` is None if it could not be measured. `details` says more in words, unless the files' problems do.
    """

    name: str
    feature: str | None
    value: float | None
    limit: float | None  # None if the expression states it.
    ok: bool
    details: str = ""
    expression: str | None = None  # For `--assert` and `--expect`.
    values: tuple[tuple[str, float], ...] = ()  # All that `--expect` compared, by source text. `value` is the first.
    slice: str | None = None  # If it is about one slice: that, such as `country="FR"`.

    @classmethod
    def of_count(cls, name: str, feature: str | None, failures: int, details: str = "") -> Result:
        """A check that passes only if nothing failed it."""
        return cls(name, feature, failures, 0, not failures, details)

    @classmethod
    def not_made(cls, name: str, feature: str | None, why: str, limit: float | None = 0) -> Result:
        """A check that was asked for and could not be made. It fails, and has no value."""
        return cls(name, feature, None, limit, False, why)

    def cause(self) -> str:
        return self.details if self.feature is None else f"{self.feature!r}: {self.details}"

    def as_json(self) -> dict[str, Any]:
        facts = self._asdict() | {"values": dict(self.values)}
        return {name: value for name, value in facts.items() if value or name not in ("expression", "values", "slice")}


class Problem(NamedTuple):
    """One place where a file fails a check. `kind` is the check's name or, for damage, what is damaged."""

    kind: str
    message: str
    record: int | None = None
    offset: int | None = None
    cause: str = "unknown"
    feature: str | None = None
    records: int | None = None  # How many records have the problem, if it is reported once for all of them.

    @classmethod
    def at(cls, location: Location, kind: str, message: str, **more: Any) -> Problem:
        return cls(kind, message, location.record, location.offset, **more)

    def as_json(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("kind", "record", "offset", "message", "cause")}
        return facts | ({} if self.feature is None else {"feature": self.feature, "count": self.records or 1})

    def text(self, path: str) -> str:
        """Format the problem as one line."""
        place = path if self.record is None else str(Location(path, self.record, self.offset))
        line = f"{place}: {_line(self.kind, self.feature, self.message)}"
        if self.records and self.records > 1:
            line += f" ({counted(self.records, 'record')}, of which this is the first)"
        return one_line(line)


def _line(check: str, feature: str | None, message: str) -> str:
    return f"{check}: {message}" if feature is None else f"{check}: {feature!r}: {message}"


class FileReport:
    """What `verify` found in one file.

    `records` counts the records that were read without damage. `problem_count` counts all problems, but `problems`
    keeps only the first `MAX_PROBLEMS`.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.container: str | None = None  # None if the file could not be opened.
        self.compression: str | None = None
        self.records = self.problem_count = 0
        self.has_bytes = self.had_network_fault = False
        self.has_index = False  # True if an index file was compared with the records.
        self.failures = Failures()
        self.kinds = FeatureKinds()  # Filled in if the records are parsed.
        self.further_check = ""  # If the records are not parsed, advice on what could be checked in them.
        self.checks: list[Any] = []  # The file's copy of each check.
        self.problems: list[Problem] = []
        self.has_uncounted = False  # True if more values contradict their types than `problem_count` includes.
        self._positions: dict[Hashable, int] = {}  # For each topic, the index of its problem.

    def add(self, problem: Problem, check: str | None = None) -> None:
        """Record a problem that is not in a record's content. It fails `check`, or else the check of its own name."""
        self.failures[check or problem.kind, None] += 1
        self.list_problem(problem, None)

    def list_problem(self, problem: Problem, topic: Hashable) -> None:
        """Keep a problem. If an earlier problem has the same `topic`, only add to that problem's count of records."""
        if topic in self._positions:
            if (position := self._positions[topic]) < len(self.problems):
                first = self.problems[position]
                self.problems[position] = first._replace(records=(first.records or 0) + (problem.records or 0))
            return
        if topic is not None and len(self._positions) < 1000 * MAX_PROBLEMS:
            self._positions[topic] = self.problem_count
        self.problem_count += 1
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(problem)

    def lines(self) -> Iterator[str]:
        yield from (problem.text(self.path) for problem in self.problems)
        if more := self.problem_count - len(self.problems):
            yield f"{one_line(self.path)}: and {more:,} more, {counted(self.problem_count, 'problem')} in all"
        if self.has_uncounted:
            yield f"{one_line(self.path)}: and more values that contradict their types, which aren't counted"

    def as_json(self) -> dict[str, Any]:
        facts = {"path": self.path, "compression": self.compression, "records": self.records}
        return facts | {
            "problems": [problem.as_json() for problem in self.problems],
            "problem_count": self.problem_count,
        }


class Report:
    """What `verify` found in a whole data set. `ok` says whether it passed, and so does the report's truth value.

    `checks` has a row for each check, and `files` has each file's problems. `notes` say what was left out on purpose,
    such as the `skipped` checks.
    """

    def __init__(self, skipped: Sequence[str] = ()) -> None:
        self.skipped = frozenset(skipped)
        self.checks: list[Result] = []
        self.files: list[FileReport] = []
        self.warnings: list[str] = []
        self.notes = [f"--skip-check left out: {', '.join(sorted(self.skipped))}"] if skipped else []
        self.missing_shards = 0  # The full count. `files` has at most MAX_PROBLEMS missing shards of each set.
        self.records = self.images = self.boxes = 0
        self.failures, self.kinds = Failures(), FeatureKinds()
        self.others: dict[tuple[str, ...], Report] = {}  # For each data set that it is compared with, by its inputs.

    def add_file(self, file: FileReport) -> None:
        self.files.append(file)
        self.records += file.records
        self.failures.update(file.failures)
        self.kinds.merge(file.kinds)
        file.kinds = FeatureKinds()

    def count(self, check: str, feature: str | None = None) -> Result:
        """The row that counts the failures of a check in all files."""
        return Result.of_count(check, feature, self.failures[check, feature])

    def add(self, results: Iterable[Result]) -> None:
        self.checks += [result for result in results if result.name not in self.skipped]

    def warn(self, message: str) -> None:
        self.warnings.append(redacted(message))

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks) and not any(file.problems for file in self.files)

    def __bool__(self) -> bool:
        return self.ok

    def failure_lines(self) -> list[str]:
        """Return a line for each failed check that the files' problems don't explain, and for each `--expect`."""
        failed = [check for check in self.checks if (check.values or not check.ok) and check.details]
        lines = [_line(check.name, check.feature, check.details) for check in failed if not check.slice]
        in_slices = [check for check in failed if check.slice]
        for check in in_slices[:MAX_SLICE_LINES]:
            title = f"{check.name} in {check.slice}" if check.feature else f"{check.name} {check.slice}"
            lines.append(_line(title, check.feature, check.details))
        if (more := len(in_slices) - MAX_SLICE_LINES) > 0:
            lines.append(f"and {counted(more, 'more failure')} in slices, which --format table lists")
        return list(map(one_line, lines))

    def note_lines(self) -> list[str]:
        return [f"note: {one_line(note)}" for note in self.notes]

    def summary(self) -> str:
        present = [file for file in self.files if not file.problems or file.problems[0].kind != "missing-shard"]
        files, bad = counted(len(present), "file"), sum(bool(file.problems) for file in present)
        if bad:
            facts = [f"{bad:,} of {files} bad", counted(self.records, "sound record")]
        else:
            facts = [f"{counted(self.records, 'record')} in {files}"]
        if self.missing_shards:
            facts.append(f"{counted(self.missing_shards, 'shard')} missing")
        checked = [counted(self.images, "image")] if self.images else []
        checked += [f"{self.boxes:,} {'box' if self.boxes == 1 else 'boxes'}"] if self.boxes else []
        if checked:
            facts.append(f"{' and '.join(checked)} checked")
        return f"{'ok' if self.ok else 'failed'}: {', '.join(facts)}"

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "records": self.records,
            "files": [file.as_json() for file in self.files],
            "warnings": self.warnings,
            "checks": [check.as_json() for check in self.checks],
            "notes": self.notes,
        }
