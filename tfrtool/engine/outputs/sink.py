"""Writes a job's chunks to its files, and commits them together."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tfrtool import kernel
from tfrtool.catalog.manifest import Written, manifest_json
from tfrtool.catalog.tfds import INFO_NAME
from tfrtool.containers import container_for
from tfrtool.engine.outputs import routing
from tfrtool.engine.outputs.format import TFRECORD, FilePiece, OutputFormat, RestOfRecord
from tfrtool.engine.outputs.output import (
    COMPRESSIONS,
    Output,
    older_outputs,
    other_parts,
    own_outputs,
    part_path,
    shard_path,
)
from tfrtool.engine.outputs.routing import Destination
from tfrtool.errors import Error, UsageError, file_errors
from tfrtool.job import Job
from tfrtool.kernel.values import HEADER, Rows
from tfrtool.records import urls
from tfrtool.records.chunk import Chunk
from tfrtool.records.devices import has_room, is_terminal
from tfrtool.records.diagnosis import BROKEN_OFF
from tfrtool.records.inputs import Input
from tfrtool.records.names import SHARD_PLACE, is_array_record, natural_order
from tfrtool.records.staging import Staging, identity_of, is_direct
from tfrtool.records.storage import file_info, storage_for
from tfrtool.records.writer import OutputBacklog
from tfrtool.stages.parts import Parts
from tfrtool.wording import counted, listed, printable


class Content(NamedTuple):
    """What a sink must know about the chunks that it is given."""

    format: OutputFormat = TFRECORD
    is_imported: bool = False  # The inputs are of another format, such as CSV.
    is_shuffled: bool = False  # If so, each shard takes a consecutive part of the stream. Otherwise shards take turns.

    @property
    def is_encoded(self) -> bool:
        """Whether the chunks hold the bytes of another format, in place of frames."""
        return self.format.encoder is not None

    @property
    def is_conversion(self) -> bool:
        """Whether the output's format differs from the input's."""
        return self.is_encoded or self.is_imported


class _File:
    """One output file, compressed if asked. With `provisional`, its final name is set once all shards are counted."""

    def __init__(
        self, sink: Sink, path: str, compression: str | None, part: int | None, provisional: bool = False
    ) -> None:
        self.target = sink.staging.create(path, provisional)
        self.part, self.records = part, 0
        file = self.target.file
        is_screen = bool(file and file.isatty() and is_terminal(file.fileno()))
        if is_screen and (compression != "none" or sink.content.format.is_binary):
            raise UsageError("binary output would garble the terminal; name a file with -o, or use a pipe")
        self._is_escaped = is_screen and not sink.content.format.is_terminal_safe
        self.writer = container_for(path).open_writer(
            self.target, compression, sink.output.level, sink.backlog, sink.job
        )
        sink.files.append(self)

    def write(self, chunk: Chunk) -> None:
        self.records += chunk.result.records if isinstance(chunk.result, FilePiece) else len(chunk)
        self._write_bytes(chunk.frames.joined)
        if isinstance(chunk.result, RestOfRecord):
            for piece in chunk.result.pieces:
                self._write_bytes(memoryview(piece))

    def _write_bytes(self, data: memoryview) -> None:
        self.writer.write(printable(str(data, "utf-8", "backslashreplace")).encode() if self._is_escaped else data)

    def close(self) -> None:
        self.writer.close()


class Sink:
    """Context manager that writes chunks to a job's output files.

    Call `admit` and `route` (or `open`, which does both), then `write` for each chunk, then `close` and `commit`. No
    file appears under its real name before `commit`, and leaving the context removes what was not committed. Only one
    thread may use a sink.

    To commit the files of several jobs together, give their sinks one `staging`. Then enter and commit that in place of
    the sinks. Unless `in_background`, uncompressed files are written on the calling thread.
    """

    def __init__(
        self,
        output: Output,
        content: Content,
        parts: Parts | None,
        job: Job,
        staging: Staging | None = None,
        in_background: bool = True,
    ) -> None:
        output.check(parts is not None)
        self.output, self.content, self.parts, self.job = output, content, parts, job
        self.staging, self.backlog = staging or Staging(output.sync), OutputBacklog(job.threads, in_background)
        self.files: list[_File] = []
        self._inputs: Sequence[Input] | None = None
        self.bases: list[str] = []  # The outputs' names, before any shard number.
        self.on_file_done: Callable[[], None] = lambda: None  # Called between files, for `skip_existing`.
        self._kept: list[str] = []
        self._uncounted: list[tuple[str, list[_File]]] = []  # Shards that are named once their total is known.

    def __enter__(self) -> Sink:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: Any) -> None:
        with self.staging:
            if failure and not issubclass(failure, BrokenPipeError):
                with suppress(OSError, Error):
                    self._break_stream(patient=issubclass(failure, Exception))

    def admit(self, inputs: Sequence[Input]) -> dict[int, str]:
        """Refuse an output that would harm the inputs.

        If each input gets its own output, return the paths still to be written, by input number. With `skip_existing`,
        that leaves out the outputs that are newer than their inputs.
        """
        output, self._inputs = self.output, inputs
        reasons = {
            "a conversion": self.content.is_conversion,
            "a job that skips damage": self.job.options.skip_errors,
            "--skip-existing": output.skip_existing,
        }
        self.staging.protect([item.identity for item in inputs], next(filter(reasons.get, reasons), ""))
        if (
            output.manifest
            and (identity := identity_of(output.manifest))
            and any(i.identity == identity for i in inputs)
        ):
            raise UsageError(f"{output.manifest} is an input, which the manifest may not replace")
        metadata = {identity_of(path) for path in {item.stated_in for item in inputs} if path}
        if metadata and output.path and identity_of(output.path) in metadata:
            raise UsageError(f"{output.path} is an input, which lists the files to read; write to another name")
        if output.manifest and os.path.basename(output.manifest) == INFO_NAME:
            raise UsageError(f"a manifest may not be named {INFO_NAME}, which belongs to TensorFlow Datasets")
        if output.path and (own := own_outputs(inputs, output.path, self.parts.pattern if self.parts else None)):
            self.job.warn(f"the inputs take in this job's own earlier output, beside its sources: {listed(own)}")
        if output.path and not output.is_per_input:
            return {}
        suffix = self.content.format.suffix if self.content.is_conversion else None
        paths = output.paths_for(inputs, suffix, self.content.is_imported)
        list(storage_for(paths[0]).each(self.staging.check, paths))
        found = list(storage_for(paths[0]).each(file_info, paths)) if output.skip_existing else [None] * len(paths)
        pairs = enumerate(zip(found, inputs, strict=True))
        to_write = {
            number: paths[number] for number, (info, item) in pairs if not (info and info.modified > item.modified)
        }
        self._kept = [path for number, path in enumerate(paths) if number not in to_write]
        if undated := [item.path for n, item in enumerate(inputs) if n not in to_write and not item.modified]:
            self.job.warn(f"the server gives no date for {listed(undated)}, so an output that was kept may be stale")
        if self._kept:
            self.job.note(
                f"kept {counted(len(self._kept), 'output')} newer than their inputs; {len(to_write):,} to write. "
                "Only file times were compared: if other stages or options made the kept files, "
                "run again without --skip-existing"
            )
        return to_write

    def route(self, paths: Mapping[int, str], inputs: Mapping[int, Input] | Sequence[Input]) -> None:
        """Set up the destinations. `paths` is the result of `admit`."""
        output = self.output

        def open_one(number: int) -> Destination:
            if output.skip_existing:
                self.on_file_done()
            kept = inputs[number].compression if not self.content.is_conversion else None
            kept = kept if kept in COMPRESSIONS else None
            return self._divided(paths[number], output.compression_for(paths[number], kept))

        if output.path and not output.is_per_input:
            self._root = self._divided(output.path, output.compression_for(output.path))
        else:
            self._root = routing.InTurn(routing.file_runs, open_one, paths)

    def open(self, inputs: Sequence[Input]) -> None:
        self.route(self.admit(inputs), inputs)

    def commit_closed(self) -> None:
        """Give the files that are already complete their real names, so that `skip_existing` can resume after them."""
        self.backlog.finish()
        self.staging.commit()

    def _divided(self, path: str, compression: str | None) -> Destination:
        if not (parts := self.parts):
            return self._sharded(path, compression, None)
        return routing.Fanout(
            parts.codes,
            lambda: len(parts.names),
            lambda part: self._sharded(part_path(path, parts.names[part]), compression, part),
            max(1, storage_for(path).max_open_files // (self.output.shards or 1)),
            self.job,
        )

    def _sharded(self, path: str, compression: str | None, part: int | None) -> Destination:
        output = self.output
        if not is_direct(path):
            self.bases.append(path)
        if not output.is_sharded:
            return _File(self, path, compression, part)
        if not (total := output.shards or 0):
            self._uncounted.append((path, files := []))

            def another(number: int) -> _File:
                files.append(_File(self, path, compression, part, provisional=True))
                return files[-1]

            return routing.Series(another, self._room, 1)

        def shard(number: int) -> _File:
            return _File(self, shard_path(path, number, total), compression, part)

        if self.content.format.makes_shards:
            return routing.Addressed(shard)
        if self.content.is_shuffled and part is None:
            return routing.Series(shard, self._room, total)
        return routing.Fanout(
            routing.RoundRobin(total), lambda: total, shard, storage_for(path).max_open_files, self.job
        )

    def _room(self, chunk: Chunk, number: int, records: int, size: int) -> int:
        """How many more of the chunk's elements fit in shard `number`, which so far has these records and bytes."""
        if self.output.shards:
            share, spare = divmod(chunk.total or 0, self.output.shards)
            return share + (number < spare) - records
        if self.output.shard_records:
            return self.output.shard_records - records
        return max(chunk.frames.fitting((self.output.shard_size or 0) - size), 0 if records else 1)

    def write(self, chunk: Chunk) -> None:
        if isinstance(chunk.result, RestOfRecord) and (self.parts or self.output.is_sharded):
            # Routing measures records, and may hold them in an external sort, so it needs the whole text.
            chunk = chunk.with_frames(Rows.of([b"".join([chunk.frames[0], *chunk.result.pieces])]), result=None)
        self._root.write(chunk)
        self.backlog.send()

    def close(self) -> list[Written]:
        """Finish writing the files, and list them. They keep their temporary names until `commit`."""
        self._root.close()
        self.backlog.finish()
        for path, files in self._uncounted:
            for number, file in enumerate(files):
                file.target.path = shard_path(path, number, len(files))
        names = self.parts.names if self.parts else []
        files = sorted(self.files, key=lambda file: (file.part or 0, natural_order(file.target.path)))
        return [Written(f.target.path, f.records, None if f.part is None else names[f.part]) for f in files]

    def commit(self, written: list[Written]) -> list[Written]:
        """Give all files their real names, the manifest last. Then deal with outputs left by earlier runs."""
        if self.job.why_not_in_place:
            self.staging.protect([item.identity for item in self._inputs or ()], self.job.why_not_in_place)
        paths = [file.path for file in written]
        manifest = self.staging.create(self.output.manifest) if self.output.manifest else None
        if manifest:
            manifest.write(manifest_json(written, self._kept, manifest.path, self.output.anchor).encode())
            manifest.close()
        self.staging.commit(last=manifest)
        self._settle_older([*paths, self.output.manifest or ""])
        self.staging.sync_folders(paths)
        if not self.content.is_encoded:
            self._warn_of_stale_metadata(paths)
        return [file._replace(path=file.path.removeprefix(self.output.anchor)) for file in written]

    def _settle_older(self, written: list[str]) -> None:
        """Warn about files that earlier runs left under this job's output names. With `force`, remove older shards."""
        path = self.output.path
        if (
            self.parts
            and path
            and not self.output.is_per_input
            and (others := other_parts(path, self.bases, self._inputs or ()))
        ):
            self.job.warn(f"these are named as parts but were not written now; remove them if older: {listed(others)}")
        older = list(older_outputs(self.bases, written, self._inputs or ()))
        if alike := [old.path for old in older if not old.is_same_name and not old.is_input]:
            advice = f"to write shards with such names, put {SHARD_PLACE} in -o"
            self.job.warn(f"shards with a similar name are left as they were: {listed(alike, 2)}; {advice}")
        kept = []
        for old in older:
            if old.is_same_name and self.output.force and not old.is_input:
                with file_errors("remove", old.path):
                    storage_for(old.path).remove(old.path)
            elif old.is_same_name or old.is_input:
                kept.append(old)
        if kept:
            advice = (
                "they are inputs, so they are kept" if all(old.is_input for old in kept) else "--force removes them"
            )
            shown = listed((old.path for old in kept), 2)
            self.job.warn(f"{counted(len(kept), 'older output')} of the same name left: {shown}; {advice}")

    def _warn_of_stale_metadata(self, written: list[str]) -> None:
        for folder in sorted({os.path.dirname(path) for path in written if not is_direct(path)}):
            if file_info(info := urls.join(folder, INFO_NAME)):
                self.job.warn(
                    f"wrote into a TensorFlow Datasets folder, so {info} is now stale; "
                    "`tfrtool verify` on the folder shows where it disagrees with the files"
                )

    def _break_stream(self, patient: bool) -> None:
        """After a failure, end a piped stream of records with half a frame, so that the program reading it fails too.

        Unless `patient`, give up if the pipe is full, so that Ctrl-C does not wait for the reader.
        """
        path = self.output.path
        if (
            self.content.is_encoded
            or not path
            or not is_direct(path)
            or self.output.is_sharded
            or is_array_record(path)
        ):
            return
        if not self.files and self._inputs is None and path == "-" and not stat.S_ISREG(os.fstat(1).st_mode):
            _File(self, path, self.output.compression_for(path), None)  # No input was opened, and none is this.
        for file in self.files:
            if file.target.file and (patient or has_room(file.target.file, 0.2)):
                file.writer.write(kernel.frame(Rows.of([bytes(BROKEN_OFF)]))[0][:HEADER])
                if patient:
                    file.writer.flush()
