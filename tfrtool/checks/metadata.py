"""Compares a data set's files with what its `dataset_info.json` or manifest states."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tfrtool.catalog.finding import Found, shortage, with_another_total
from tfrtool.catalog.stated import StatedSet
from tfrtool.catalog.tfds import INFO_NAME
from tfrtool.checks.report import FileReport, Problem
from tfrtool.records import urls
from tfrtool.records.inputs import Input
from tfrtool.records.names import normal
from tfrtool.wording import counted, redacted


class MetadataCheck:
    """Call `check_file` on each file once it has been read, and then `set_problems`."""

    def __init__(self, found: Found) -> None:
        self._found = found
        self._statements: dict[str, list[tuple[StatedSet, int | None]]] = {}
        for stated in found.stated:
            for path, records in stated.files.items():
                self._statements.setdefault(normal(path), []).append((stated, records))
        self._counts: dict[str, int] = {}

    def check_file(self, item: Input, report: FileReport) -> None:
        self._counts[normal(item.name)] = report.records
        for stated, records in self._statements.get(normal(item.name), ()):
            if records is not None and records != report.records and report.container:
                has = f"{report.records:,} sound ones" if report.problems else f"{report.records:,}"
                message = f"{stated.subject} states {counted(records, 'record')} for this file, but it has {has}"
                report.add(Problem("metadata", message))
            if stated.container and item.size and report.container not in (None, stated.container):
                report.add(
                    Problem("metadata", f"{stated.subject} states {stated.container}, but this is {report.container}")
                )

            elif stated.container and report.records and report.compression != "none":
                message = f"{stated.subject} lists this file, but TFDS can't read it with {report.compression}"
                report.add(Problem("metadata", message))

    def set_problems(self, present: Sequence[Input], allow_missing: bool) -> list[Problem]:
        messages = [*map(str, self._found.bad_metadata), *self._unstated_splits(present)]
        for stated in self._found.stated:
            if message := shortage(stated, (item.name for item in present)):
                if not allow_missing or with_another_total(stated, next(iter(stated.files))):
                    messages.append(message)
            elif stated.records is not None and None in stated.files.values():  # Only the total is stated.
                total = sum(self._counts[normal(path)] for path in stated.files)
                if total != stated.records:
                    messages.append(f"{stated.subject} states {counted(stated.records, 'record')}, but has {total:,}")
        return [Problem("metadata", message) for message in messages]

    def _unstated_splits(self, present: Sequence[Input]) -> Iterator[str]:
        """Shards that are named as part of a TFDS data set, though its metadata has no shards for their split."""
        unstated = [item.name for item in present if normal(item.name) not in self._statements]
        for folder in self._found.folders:
            matches = filter(None, (re.fullmatch(folder.any_split_pattern, path) for path in unstated))
            for split, shards in Counter(match[1] for match in matches).items():
                if split not in folder.splits or not folder.splits[split].files:
                    info = redacted(urls.join(folder.path, INFO_NAME))
                    yield f"{info} states 0 shards for the split {split!r}, but the folder has {shards:,}"
