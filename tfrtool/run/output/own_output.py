"""Keeps a job's earlier output from becoming its input, as it would when `cat 'out/*' -o out/all` runs twice."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tfrtool.catalog.finding import Found
from tfrtool.containers import head_of
from tfrtool.containers.tfrecord.index import SUFFIXES
from tfrtool.errors import UsageError
from tfrtool.job import Options
from tfrtool.run.output.neighbours import MirrorFolder, SplitParts
from tfrtool.run.output.options import Output, part_path
from tfrtool.run.output.recognising import ANY_TEXT, holds
from tfrtool.stages.parts import Parts
from tfrtool.storage import names, urls
from tfrtool.storage.attributes import can_have_mark, mark_of, path_hash
from tfrtool.storage.inputs import Input
from tfrtool.storage.local import local_path
from tfrtool.storage.staging import identity_of
from tfrtool.storage.stores import storage_for


def _located(path: str) -> str:
    """The path with its folder resolved, so that two spellings of it are equal."""
    path = local_path(path) or path
    folder, name = os.path.split(path)
    return urls.join(storage_for(path).resolved(folder or os.curdir), name)


def _places(inputs: Sequence[Input]) -> dict[Input, str]:
    """Each input's path as `_located` gives it. Each folder is resolved only once."""
    folders = {os.path.dirname(item.name) for item in inputs}
    resolved = {folder: _located(urls.join(folder, "")) for folder in folders}
    return {item: resolved[os.path.dirname(item.name)] + os.path.basename(item.name) for item in inputs}


def earlier_report(path: str, inputs: Sequence[Input]) -> set[Input]:
    """The input that a glob has found at a report's `path`, if it is text, and so can only be the earlier report."""
    identity = identity_of(path)
    found = (item for item in inputs if item.found and item.identity == identity and item.size is not None)
    return {item for item in found if holds(path, head_of(item), ANY_TEXT)}


def earlier_indexes(inputs: Sequence[Input]) -> set[Input]:
    """The inputs that are another input's index."""
    indexes = {item.name + SUFFIXES[0] for item in inputs}
    return {item for item in inputs if item.name in indexes}


class OwnOutput:
    """Picks out the inputs that an earlier run of the job wrote, for the source to leave out.

    If all the inputs have the output's name, the job rewrites them in place, and none is left out. Neither are the
    files of one of the `patterns` that matches nothing else, since the user must mean those.
    """

    def __init__(
        self, output: Output, parts: Parts | None, patterns: Sequence[str] = (), options: Options | None = None
    ) -> None:
        self._output, self._patterns, self._options = output, patterns, options
        self._part_names = None if parts is None else tuple(parts.names)

    def __getstate__(self) -> dict[str, object]:
        """What is sent to a Ray task with the source. The reporter has locks and a terminal, and stays behind."""
        options = self._options and self._options._replace(reporter=Options().reporter, searches=None)
        return vars(self) | {"_options": options}

    def _named_as_output(self, inputs: Sequence[Input]) -> list[Input]:
        """The inputs that have a name which the job could give to an output."""
        if (path := self._output.path) is None:
            return self._beside_others(inputs)
        places = _places(inputs)
        if self._output.is_per_input:
            return [item for item in inputs if item.found and places[item].startswith(_located(path))]
        if self._part_names == ():  # The data names the parts, so only their marks can tell.
            parts = SplitParts(path, is_by_value=True)
            return [item for item in inputs if parts.has_marked(item.name)]
        bases = [part_path(path, part) for part in self._part_names] if self._part_names else [path]
        if self._output.is_sharded:
            templates = {_located(names.shard_template(base)) for base in bases}
            return [item for item in inputs if names.template_of(places[item]) in templates]
        wanted = set(map(_located, bases))
        return [item for item in inputs if places[item] in wanted]

    def _beside_others(self, inputs: Sequence[Input]) -> list[Input]:
        """The inputs that are another input's output, as `x.gz` is for `compress x x.gz`."""
        compression = self._output.compression or "none"
        outputs = {out for item in inputs if (out := names.with_compression(item.name, compression)) != item.name}
        return [item for item in inputs if item.name in outputs]

    def __call__(self, inputs: Sequence[Input]) -> set[Input]:
        manifest = self._output.manifest and identity_of(self._output.manifest)
        left_out = {item for item in inputs if manifest and item.found and item.identity == manifest}
        files = [item for item in inputs if item.size is not None and item not in left_out]
        suspects = set(self._named_as_output(files))
        sources = [item for item in inputs if item not in suspects and item not in left_out]
        if not (suspects and sources):
            return left_out
        if self._output.path is None:  # The job's claim on each name decides whether the file may be replaced.
            return left_out | suspects
        meant = self._meant({item.name for item in suspects})
        by_hash = {path_hash(item.name): item for item in sources}
        folder = self._output.path if self._output.is_per_input else None
        mirrored = {_located(urls.join(folder, item.relative)): item for item in sources} if folder else {}
        newest = max(item.modified for item in sources)
        for item in files:
            if item in suspects and item.name not in meant:
                mark = mark_of(item.name)
                source = by_hash.get(mark.source) if mark else mirrored.get(_located(item.name))
                if self._is_own(item, source, len(sources), newest):
                    left_out.add(item)
        return left_out

    def _meant(self, suspects: set[str]) -> set[str]:
        """The files of each glob, folder or set of shards that gives only suspects."""
        if len(self._patterns) < 2:
            return set()
        found = (Found([pattern], self._options).inputs for pattern in self._patterns)
        groups = ({item.name for item in items if not item.is_named_alone} for items in found)
        return {name for group in groups if group <= suspects for name in group}

    def _is_own(self, item: Input, source: Input | None, sources: int, newest: float) -> bool:
        """Decide about an input that has the output's name. `source` is the other input that it was made from, if any.

        Leaving out a file that is not an earlier output would lose its records, so a doubt is an error.
        """
        if self._output.is_per_input:  # Any other file in that folder is an input that is rewritten in place.
            is_marked = MirrorFolder(self._output.path or "", ()).has_marked(item.name)
            return source is not None or is_marked or not can_have_mark(item.name)
        if item.found:
            is_likely = not can_have_mark(item.name) and item.modified >= newest
            if source or is_likely or self._output.force:
                return True
            raise UsageError(
                f"{item.path} is the output, and is also found among the inputs; --force leaves it out and replaces "
                "it, and naming each input reads it"
            )
        if not source:
            return False
        if sources > 1 and source.modified <= item.modified:  # The shell has expanded a glob, as in out/*.
            return True
        if self._output.force:
            return False
        raise UsageError(
            f"{item.path} is an input, and was made from {source.path}, so records could be doubled; leave it out of "
            "the inputs, or read both with --force"
        )
