"""Remembers which outputs are up to date, for `--skip-existing`.

Each finished output gets a receipt: an empty, hidden file beside it, whose name is a hash of the job, the input and the
output. Being empty, it adds no records if another program's glob matches it.
"""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cloudpickle

from tfrtool.engine.optimiser import optimise
from tfrtool.engine.plan import Plan
from tfrtool.errors import Error, UsageError, file_errors
from tfrtool.run.output.format import Content
from tfrtool.run.output.neighbours import files_in
from tfrtool.run.output.options import Output
from tfrtool.run.output.replacing import Claim
from tfrtool.storage import urls
from tfrtool.storage.inputs import Input
from tfrtool.storage.staging import Staging
from tfrtool.storage.stores import file_info, storage_for

_START, _END = ".tfrtool.", ".done"


class _StablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Gives the same bytes in every process, in which the order of a set, and which strings are shared, may differ."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (set, frozenset):
            return _hash(sorted(map(repr, value))).encode()
        return value.encode(errors="surrogatepass").hex().encode() if type(value) is str else None


def _hash(*values: object) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=12).hexdigest()


def _state(item: Input) -> tuple[object, ...]:
    state = item.size, item.modified, item.info.version
    return (*state, item.part.start, item.part.stop) if item.part else state


def recipe_of(plan: Plan, output: Output) -> str:
    """A hash of all that decides an output's bytes, apart from its input: stages, their files, options and types."""
    stages, options = [stage.for_remote() for stage in optimise(plan).stages], plan.options
    side_files = [_state(Input(path)) for stage in stages for path in stage.side_files]
    settings = options.seed, options.epoch, options.verify, options.skip_errors, output.compression, output.level
    try:
        _StablePickler(pickled := io.BytesIO()).dump(stages)
    except Exception as error:  # A user's function may hold anything.
        raise UsageError(
            f"--skip-existing can't tell whether this job has changed since it last ran: {error}"
        ) from None
    recipe = _hash(pickled.getvalue(), side_files, settings, getattr(plan.source, "payload", None))
    if output.stored:
        return _hash(recipe, "stored")
    with suppress(Error):  # The job itself reports a sidecar that is broken.
        if types := plan.source_types():
            return _hash(recipe, sorted(types.items()))
    return recipe


class Resumption:
    """Divides a job's outputs into those that are `kept` and those `to_write`, and commits the latter one by one.

    `paths[n]` is made from `inputs[n]`, and `to_write` has the paths by those numbers. `stale` are the files of the
    earlier output that the `claim` found to be left over.
    """

    def __init__(
        self,
        paths: Sequence[str],
        inputs: Sequence[Input],
        content: Content,
        claim: Claim,
        staging: Staging,
        stale: Sequence[str],
    ) -> None:
        self._claim, self._staging, self._files = claim, staging, len(paths)
        self._receipts = _Receipts(paths, inputs, content.recipe, content.is_random)
        verdicts = storage_for(paths[0]).each(self._receipts.is_up_to_date, paths)
        self.to_write = {number: paths[number] for number, is_up_to_date in enumerate(verdicts) if not is_up_to_date}
        self.kept = [path for number, path in enumerate(paths) if number not in self.to_write]
        self._outdated = [*stale, *filter(file_info, self.to_write.values())]

    def commit_so_far(self) -> None:
        """Commit the finished files. The first of them displaces all outputs that are outdated."""
        finished = [target.path for target in self._staging.targets if not target.file]
        if finished or not self.to_write:
            self._claim.equip(finished, self._files)
            self._staging.claims.append(self._outdated.copy)
            self._staging.commit()
            self._outdated = []
        for path in finished:
            self._receipts.issue(path)


class _Receipts:
    """The receipts for one job's outputs, of which `paths[n]` is made from `inputs[n]` by the `recipe`.

    With `is_random`, the result also depends on the input's number, as the choices of `sample` do.
    """

    def __init__(self, paths: Sequence[str], inputs: Sequence[Input], recipe: str, is_random: bool) -> None:
        self._causes: dict[str, object] = {}  # All that decides each output.
        self._undated: set[str] = set()
        for number, (path, item) in enumerate(zip(paths, inputs, strict=True)):
            self._causes[path] = recipe, _state(item), number if is_random else None
            if not (item.modified or item.info.version):
                self._undated.add(path)
        self._earlier: dict[str, list[str]] = {}  # The receipts that exist, by their stems.
        for folder in set(map(os.path.dirname, paths)):
            for receipt in files_in(folder, _START):
                self._earlier.setdefault(receipt.rpartition("-")[0], []).append(receipt)

    def _stem(self, path: str) -> str:
        folder, name = os.path.split(path)
        return urls.join(folder, _START + _hash(name))

    def _receipt(self, path: str) -> str:
        return f"{self._stem(path)}-{_hash(self._causes[path], _state(Input(path)))}{_END}"

    def is_up_to_date(self, path: str) -> bool:
        """Whether the output is as the job left it. It never is if a server doesn't say when its input changed."""
        earlier = self._earlier.get(self._stem(path))
        return earlier is not None and path not in self._undated and self._receipt(path) in earlier

    def issue(self, path: str) -> None:
        """Record that the output has just been committed."""
        receipt = self._receipt(path)
        with Staging() as staging:
            staging.create(receipt).close()
            staging.commit()
        for earlier in set(self._earlier.pop(self._stem(path), ())) - {receipt}:
            with file_errors("remove", earlier):
                storage_for(earlier).remove(earlier)
