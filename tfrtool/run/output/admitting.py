"""Decides whether a job may write its records where it was told to: first before the work, then at the commit."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from tfrtool.catalog.manifest import Written, manifests_among
from tfrtool.catalog.tfds import INFO_NAME
from tfrtool.chunks.chunk import Chunk
from tfrtool.containers import scan
from tfrtool.errors import UsageError
from tfrtool.format_table import MANIFEST
from tfrtool.job import Job
from tfrtool.redaction import redacted
from tfrtool.run.output.format import Content
from tfrtool.run.output.neighbours import BesideInputs, MirrorFolder, Scope, SplitParts, expected_names, files_in
from tfrtool.run.output.options import Output, part_path
from tfrtool.run.output.own_output import OwnOutput
from tfrtool.run.output.replacing import Claim
from tfrtool.stages.parts import Parts
from tfrtool.storage import names, urls
from tfrtool.storage.inputs import Input
from tfrtool.storage.staging import Staging, identity_of, is_direct
from tfrtool.storage.stores import file_info, storage_for
from tfrtool.wording import counted, listed

if TYPE_CHECKING:
    from tfrtool.run.output.resuming import Resumption


class Admission:
    """The checks on one sink's output. Call `admit` before anything is written, and `stake` before the commit.

    They protect the inputs and any metadata beside the output, and leave the output's earlier files to a `Claim`.
    """

    def __init__(
        self, output: Output, content: Content, parts: Parts | None, job: Job, staging: Staging, inputs: Sequence[Input]
    ) -> None:
        self._output, self._content, self._parts, self._job = output, content, parts, job
        self._staging, self._inputs = staging, inputs
        recipe = f"{content.recipe} {output.shard_records} {output.shard_size}" if not output.shards else ""
        self._claim = Claim(staging, content.format.name, output.force, inputs, self._scope(), recipe)
        self._manifest_claim = Claim(staging, MANIFEST.name, output.force, inputs)
        self.resumption: Resumption | None = None  # Set by `admit`, for `skip_existing`.

    def _scope(self) -> Scope:
        if (path := self._output.path) is None:
            return BesideInputs()
        if self._output.is_per_input:
            return MirrorFolder(path, self._content.patterns)
        return SplitParts(path, not self._parts.names) if self._parts else Scope()

    def admit(self) -> dict[int, str]:
        """Refuse what can be known to be wrong. If each input gets its own output, return those to write, by number."""
        output, content = self._output, self._content
        self._protect_inputs()
        if output.is_per_input:
            suffix = content.format.suffix if content.is_conversion else None
            paths = output.paths_for(self._inputs, suffix, content.is_imported)
            self._claim.copies({path: item.name for path, item in zip(paths, self._inputs, strict=True)})
        else:
            paths = [output.path or ""]
        list(storage_for(paths[0]).each(self._staging.check, paths))
        self._require_no_data_set(paths)
        bases = [part_path(path, part) for path in paths for part in self._parts.names] if self._parts else paths
        expected = expected_names(bases, output)
        stale = self._claim.check(expected) if expected else []
        if output.manifest:
            self._manifest_claim.check([output.manifest])
        if output.skip_existing:
            from tfrtool.run.output.resuming import Resumption

            self.resumption = Resumption(paths, self._inputs, content, self._claim, self._staging, stale)
            to_write, kept = self.resumption.to_write, self.resumption.kept
            if kept:
                self._job.note(f"kept {counted(len(kept), 'output')} from an earlier run; {len(to_write):,} to write")
            return to_write
        return dict(enumerate(paths)) if output.is_per_input else {}

    def _why_not_in_place(self) -> str:
        """What to call the job if it may not replace an input, even with `force`. Empty if it may."""
        if self._content.is_conversion:
            return "a conversion"
        if self._job.options.skip_errors:
            return "a job that skips damage"
        return "--skip-existing" if self._output.skip_existing else self._job.why_not_in_place

    def _protect_inputs(self) -> None:
        output, inputs = self._output, self._inputs
        self._staging.protect([item.identity for item in inputs], self._why_not_in_place())
        if output.manifest and identity_of(output.manifest) in {item.identity for item in inputs} - {None}:
            raise UsageError(f"{output.manifest} is an input, which the manifest may not replace")
        metadata = {identity_of(path) for path in {item.stated_in for item in inputs} if path} - {None}
        if metadata and output.path and identity_of(output.path) in metadata:
            raise UsageError(f"{output.path} is an input, which lists the files to read; write to another name")
        if output.manifest and os.path.basename(output.manifest) == INFO_NAME:
            raise UsageError(f"a manifest may not be named {INFO_NAME}, which belongs to TensorFlow Datasets")
        # A source that reads files directly has left these out. One that combines several datasets has not.
        is_combined = not self._content.patterns and output.path and not is_direct(output.path)
        if is_combined and (own := OwnOutput(output, self._parts)(inputs)):
            shown = listed(sorted(item.path for item in own))
            raise UsageError(f"the inputs take in this job's own earlier output ({shown}); write to another folder")

    def _require_no_data_set(self, paths: Iterable[str]) -> None:
        """Refuse to write records into a TensorFlow Datasets folder."""
        if self._content.is_encoded or self._output.force:
            return
        for folder in sorted({os.path.dirname(path) for path in paths if not is_direct(path)}):
            if file_info(info := urls.join(folder, INFO_NAME)):
                raise UsageError(
                    f"writing records into this TensorFlow Datasets folder would make {redacted(info)} stale; use "
                    "`tfrtool to-tfds` with another folder, or --force to write here all the same"
                )

    def stake(self, written: Sequence[Written]) -> None:
        """Have the next commit check the output again, now that its names and numbers of records are known."""
        if self._job.why_not_in_place:
            self._staging.protect([item.identity for item in self._inputs], self._job.why_not_in_place)
        if self._output.manifest:
            self._manifest_claim.stake([self._output.manifest])
        if not self._output.skip_existing:
            self._staging.claims.append(partial(self._settle, written))

    def _settle(self, written: Sequence[Written]) -> list[str]:
        """The checks that the commit makes. Returns the files that it must remove."""
        paths = [file.path for file in written if not is_direct(file.path)]
        stale = self._claim.settle(paths)
        if not (stale or any(map(file_info, paths))):
            return []
        if not self._output.force:
            self._require_no_loss_in_place([*paths, *stale], sum(file.records for file in written))
        return [*self._stale_manifests(written, stale), *stale]

    def _require_no_loss_in_place(self, paths: list[str], records: int) -> None:
        """Refuse to replace inputs with fewer records than were there."""
        if self._content.is_conversion or not self._inputs:
            return
        identities = {item.identity for item in self._inputs} - {None}
        replaced = [item for item in storage_for(paths[0]).each(Input, paths) if item.identity in identities]
        if not replaced:
            return
        identities -= {item.identity for item in replaced}
        others = [item for item in self._inputs if item.identity in identities and item.size is not None]
        # Where files are read one after another, the records of the others must not hide a loss.
        counted_too = others if self._content.patterns else []
        if records < (before := sum(map(self._records_in, [*replaced, *counted_too]))):
            raise UsageError(
                f"{replaced[0].path} is an input, and the output has only {records:,} of the "
                f"{counted(before, 'record')} that were there; write to another name, or replace it with --force"
            )

    def _records_in(self, item: Input) -> int:
        if item.records is not None:
            return item.records
        with closing(scan(Input(item.name), 0, self._job)) as events:
            return sum(len(event) if isinstance(event, Chunk) else event.records for event in events)

    def _stale_manifests(self, written: Sequence[Written], stale: list[str]) -> list[str]:
        """The manifests beside the output that the job would make wrong. They are part of the earlier output."""
        counts: dict[str, int | None] = {_absolute(names.normal(file.path)): file.records for file in written}
        counts |= dict.fromkeys(map(_absolute, stale))  # None is for a file that will be removed.
        own = self._output.manifest and _absolute(self._output.manifest)
        folders = {os.path.dirname(file.path) for file in written}
        nearby = [path for folder in folders for path in files_in(folder) if _absolute(path) != own]
        wrong = {
            stated.source
            for sets in manifests_among([path for path in nearby if path.lower().endswith(".json")])
            for stated in sets
            for path, count in stated.files.items()
            if count is not None and counts.get(_absolute(path), count) != count
        }
        if wrong and not self._output.force:
            raise UsageError(
                f"{redacted(min(wrong))} lists files that this job changes, and would be stale; write it again with "
                "--manifest, or remove it with --force"
            )
        return sorted(wrong)


def _absolute(path: str) -> str:
    return path if urls.is_url(path) else os.path.abspath(path)
