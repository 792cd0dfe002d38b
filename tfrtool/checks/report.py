"""Holds the results of `verify`, and formats them as text, JSON and JUnit XML."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from tfrtool.errors import Location
from tfrtool.wording import counted, one_line

MAX_PROBLEMS = 100


class Problem(NamedTuple):
    """One thing that `verify` found wrong. `kind` is a short code such as "bad-payload", not a feature's kind."""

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

    def text(self, path: str | None) -> str:
        """Format the problem as one line. `path` is None for a problem of the whole data set."""
        parts = []
        if path is not None:
            parts.append(path if self.record is None else str(Location(path, self.record, self.offset)))
        parts.append(self.kind)
        if self.feature is not None:
            parts.append(repr(self.feature))
        line = ": ".join([*parts, self.message])
        if self.records and self.records > 1:
            line += f" ({counted(self.records, 'record')}, of which this is the first)"
        return one_line(line)


class FileReport:
    """What `verify` found in one file.

    `records` counts the records that were read without damage. `problem_count` counts all problems, but `problems`
    keeps only the first `MAX_PROBLEMS`.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.container: str | None = None  # None if the file could not be opened.
        self.compression: str | None = None
        self.records = self.images = self.problem_count = 0
        self.problems: list[Problem] = []
        self.warnings: dict[str, str] = {}  # One message for each topic.
        self._positions: dict[Hashable, int] = {}  # For each topic, the index of its problem.

    def add(self, problem: Problem, topic: Hashable = None) -> None:
        """Record a problem. If an earlier problem has the same `topic`, only add to that problem's count of records."""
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

    def as_json(self) -> dict[str, Any]:
        facts = {"path": self.path, "compression": self.compression, "records": self.records}
        return facts | {
            "problems": [problem.as_json() for problem in self.problems],
            "problem_count": self.problem_count,
        }


class Report:
    """What `verify` found in a whole data set: a report for each file, warnings, and problems of no single file.

    If `strict` is true, any warning makes the check fail.
    """

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.missing_shards = 0  # The full count. `files` has at most MAX_PROBLEMS missing shards of each set.
        self.files: list[FileReport] = []
        self.problems: list[Problem] = []
        self.warnings: list[str] = []

    @property
    def records(self) -> int:
        return sum(file.records for file in self.files)

    @property
    def images(self) -> int:
        return sum(file.images for file in self.files)

    @property
    def ok(self) -> bool:
        return not (self.problems or any(file.problems for file in self.files) or (self.strict and self.warnings))

    def set_lines(self) -> list[str]:
        """Return a line for each failure of the data set as a whole, including the warnings in strict mode."""
        failed = [f"strict: {one_line(warning)}" for warning in self.warnings] if self.strict else []
        return [problem.text(None) for problem in self.problems] + failed

    def summary(self) -> str:
        present = [file for file in self.files if not file.problems or file.problems[0].kind != "missing-shard"]
        files, bad = counted(len(present), "file"), sum(bool(file.problems) for file in present)
        if bad:
            facts = [f"{bad:,} of {files} bad", counted(self.records, "sound record")]
        else:
            facts = [f"{counted(self.records, 'record')} in {files}"]
        if self.missing_shards:
            facts.append(f"{counted(self.missing_shards, 'shard')} missing")
        if self.images:
            facts.append(f"{counted(self.images, 'image')} checked")
        return f"{'ok' if self.ok else 'failed'}: {', '.join(facts)}"

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "records": self.records,
            "files": [file.as_json() for file in self.files],
            "problems": [problem.as_json() for problem in self.problems],
            "warnings": self.warnings,
        }

    def as_junit(self) -> str:
        """Format the results as JUnit XML: a test case for each file, and one for the whole data set if that fails."""
        from xml.etree import ElementTree

        def xml_safe(text: str) -> str:
            return re.sub("[\ufffe\uffff]", "?", one_line(text))

        cases = [(file.path, list(file.lines())) for file in self.files]
        if lines := self.set_lines():
            cases.append(("the set", lines))
        counts = {"tests": str(len(cases)), "failures": str(sum(bool(lines) for _, lines in cases)), "errors": "0"}
        root = ElementTree.Element("testsuites", counts)
        suite = ElementTree.SubElement(root, "testsuite", counts, name="tfrtool verify")
        for name, lines in cases:
            case = ElementTree.SubElement(suite, "testcase", classname="tfrtool.verify", name=xml_safe(name))
            if lines:
                ElementTree.SubElement(case, "failure", message=xml_safe(lines[0])).text = "\n".join(
                    map(xml_safe, lines)
                )
        ElementTree.indent(root)
        return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
