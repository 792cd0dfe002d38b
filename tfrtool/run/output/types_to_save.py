"""Gives each of an output's files the types that the commit saves beside it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tfrtool.errors import Error
from tfrtool.job import Job
from tfrtool.storage.inputs import Input
from tfrtool.storage.staging import Target
from tfrtool.types.feature_type import Types
from tfrtool.types.sidecars import Sidecars


class TypesToSave:
    """Finds the types of one job's output files. A broken sidecar of the input gives a warning, and no types."""

    def __init__(self, job: Job) -> None:
        self._job, self._sidecars = job, Sidecars(job.note, job.options.skip_errors)
        self._last_types: Types = {}  # Most files have the same types as the one before.
        self._last_schema: dict[str, Any] = {}

    def give(self, targets: Sequence[Target], find_types: Callable[[], Types], originals: Mapping[str, Input]) -> None:
        """Give each file the result of `find_types` or, if it is a copy of one of the `originals`, that one's types."""
        if originals and all(target.path in originals for target in targets):
            self._sidecars.read_ahead([originals[target.path] for target in targets])
            for target in targets:
                target.types = self._schema(partial(self._sidecars.types_of, originals[target.path]))
        else:
            schema = self._schema(find_types)
            for target in targets:
                target.types = schema

    def overrule_other_tools(self, targets: Sequence[Target]) -> None:
        """Save "no types" for each untyped file that another tool's sidecar, written for other data, would apply to."""
        sidecars = Sidecars(lambda _: None)
        for target in targets:
            with suppress(Error):  # A broken sidecar gives no reader wrong types.
                if not target.types and sidecars.from_other_tools(target.path):
                    from tfrtool.types.sidecars.saved import to_schema

                    target.types = to_schema({})

    def _schema(self, find_types: Callable[[], Types]) -> dict[str, Any]:
        """The JSON form of the types. It is empty if there are none."""
        try:
            if not (types := find_types()):
                return {}
            if types != self._last_types:
                from tfrtool.types.sidecars.saved import to_schema

                self._last_schema, self._last_types = to_schema(types), types
        except Error as error:
            if self._job.options.schema is not None:
                raise
            self._job.warn(f"{error}; writing the records without types")
            return {}
        return self._last_schema
