"""What `verify` found, as text, JSON and JUnit XML."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from tfrtool.errors import Location
from tfrtool.wording import counted, one_line

MOST_PROBLEMS = 100


class Problem(NamedTuple):
    kind: str
    message: str
    record: int | None = None
    offset: int | None = None
    cause: str = "unknown"
    feature: str | None = None
    records: int | None = None  # How many have it, for a problem that stands for several.

    @classmethod
    def at(cls, location: Location, kind: str, message: str, **more: Any) -> Problem:
        return cls(kind, message, location.record, location.offset, **more)

    def as_json(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("kind", "record", "offset", "message", "cause")}
        return facts | ({} if self.feature is None else {"feature": self.feature, "count": self.records or 1})

    def text(self, path: str | None) -> str:
        where = [] if path is None else [path if self.record is None else str(Location(path, self.record, self.offset))]
        more = (
            f" ({counted(self.records or 0, 'record')}, of which this is the first)" if (self.records or 0) > 1 else ""
        )
        return one_line(
            ": ".join([*where, self.kind, *[repr(self.feature)] * (self.feature is not None), self.message]) + more
        )


class FileReport:
    """`problems` holds the first MOST_PROBLEMS of `problem_count`. `records` counts the sound ones."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.compression: str | None = None
        self.records = self.images = self.problem_count = 0
        self.problems: list[Problem] = []
        self.warnings: dict[str, str] = {}  # By topic.
        self._positions: dict[Hashable, int] = {}

    def add(self, problem: Problem, topic: Hashable = None) -> None:
        """Problems of one topic become one, with their records added up."""
        if topic in self._positions:
            if (position := self._positions[topic]) < len(self.problems):
                first = self.problems[position]
                self.problems[position] = first._replace(records=(first.records or 0) + (problem.records or 0))
            return
        if topic is not None and len(self._positions) < 1000 * MOST_PROBLEMS:
            self._positions[topic] = self.problem_count
        self.problem_count += 1
        if len(self.problems) < MOST_PROBLEMS:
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
    """`problems` are those of the set as a whole. If `strict`, a warning is a failure."""

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.missing_shards = 0  # `files` lists only the first of each set.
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
        failed = [f"strict: {one_line(warning)}" for warning in self.warnings] if self.strict else []
        return [problem.text(None) for problem in self.problems] + failed

    def summary(self) -> str:
        present = [file for file in self.files if not file.problems or file.problems[0].kind != "missing-shard"]
        files, bad = counted(len(present), "file"), sum(bool(file.problems) for file in present)
        if bad:
            facts = [f"{bad:,} of {files} bad", counted(self.records, "sound record")]
        else:
            facts = [f"{counted(self.records, 'record')} in {files}"]
        facts += [f"{counted(self.missing_shards, 'shard')} missing"] if self.missing_shards else []
        facts += [f"{counted(self.images, 'image')} checked"] if self.images else []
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
        """A test case for each file, and one for the set where that fails."""
        from xml.etree import ElementTree

        def legal(text: str) -> str:
            return re.sub("[\ufffe\uffff]", "?", one_line(text))

        cases = [(file.path, list(file.lines())) for file in self.files]
        cases += [("the set", lines)] if (lines := self.set_lines()) else []
        counts = {"tests": str(len(cases)), "failures": str(sum(bool(lines) for _, lines in cases)), "errors": "0"}
        root = ElementTree.Element("testsuites", counts)
        suite = ElementTree.SubElement(root, "testsuite", counts, name="tfrtool verify")
        for name, lines in cases:
            case = ElementTree.SubElement(suite, "testcase", classname="tfrtool.verify", name=legal(name))
            if lines:
                ElementTree.SubElement(case, "failure", message=legal(lines[0])).text = "\n".join(map(legal, lines))
        ElementTree.indent(root)
        return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
