"""The input files of a loader's plan: what identifies them, and whether they have changed."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tfrtool.engine.plan import Plan
from tfrtool.errors import FileError
from tfrtool.job import InputRule, Job, salt_of
from tfrtool.storage.inputs import Input
from tfrtool.storage.reader import Reader

HEAD_BYTES = 256


def head_of(item: Input) -> bytes:
    """A file's first bytes, which tell it from another file of the same name and size."""
    with Reader.for_looking(item) as reader:
        return reader.peek(HEAD_BYTES)


def fingerprint(plan: Plan, files: Sequence[Input], heads: Sequence[bytes]) -> str:
    """A hash of the plan and of its files' names, sizes and first bytes. It stays the same if their folder moves."""
    parts = plan.describe()
    for item, head in zip(files, heads, strict=True):
        parts += [os.path.basename(item.path), item.size, head.hex()]
        if item.part is not None:
            parts.append(item.part)
    return f"{salt_of(*map(str, parts)):016x}"


def _versions_of(inputs: Sequence[Input]) -> set[tuple[str, int, float, object]]:
    """A server's times are whole seconds, so they alone would miss a quick replacement."""
    files = (item for item in inputs if item.size is not None)
    return {(item.path, item.size or 0, item.modified, item.is_remote and item.info.version) for item in files}


class InputFiles:
    """A plan's files as they were when the loader was made."""

    def __init__(self, plan: Plan) -> None:
        with Job(plan.options) as job:
            inputs = plan.source.named_inputs(job)
            files = [item for item in inputs if item.size is not None or not item.exists]
            self.fingerprint = fingerprint(plan, files, list(job.threads.map(head_of, files)))
        self.has_pipe = len(files) < len(inputs)
        self._versions = _versions_of(inputs)

    def check_unchanged(self, plan: Plan) -> None:
        """Fail if a file is no longer the one that the loader's length and states are for."""
        options = plan.options._replace(searches=None)
        if options.input_rule is InputRule.ONE_SPLIT:  # That was checked when the loader was made.
            options = options._replace(input_rule=InputRule.WHOLE)
        with Job(options) as job:
            if changed := self._versions - _versions_of(plan.source.named_inputs(job)):
                path = min(path for path, *_ in changed)
                raise FileError(f"{path} has changed since the loader was made; make a new loader to read it as it is")
