"""Writes a job's chunks to its files, and commits them together."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tfrtool import kernel
from tfrtool.catalog.manifest import Written, manifest_json
from tfrtool.chunks.chunk import Chunk
from tfrtool.containers import container_for
from tfrtool.containers.tfrecord.writer import OutputBacklog
from tfrtool.errors import Error, UsageError
from tfrtool.job import Job
from tfrtool.kernel.values import HEADER, Rows
from tfrtool.run.output import routing
from tfrtool.run.output.format import Content, EachFile, FilePiece, RestOfRecord
from tfrtool.run.output.options import COMPRESSIONS, Output, part_path, shard_path
from tfrtool.run.output.routing import Destination
from tfrtool.storage.devices import has_room, is_terminal
from tfrtool.storage.inputs import Input
from tfrtool.storage.names import is_array_record, natural_order
from tfrtool.storage.staging import Staging, Target, is_direct
from tfrtool.storage.stores import storage_for
from tfrtool.types.feature_type import Types
from tfrtool.wording import printable

if TYPE_CHECKING:
    from tfrtool.chunks.spool import Spool
    from tfrtool.run.output.admitting import Admission
    from tfrtool.run.output.types_to_save import TypesToSave
    from tfrtool.stages.parts import Parts


class _File:
    """One output file, compressed if asked. With `provisional`, its final name is set once all shards are counted."""

    def __init__(
        self, sink: Sink, path: str, compression: str | None, part: int | None, provisional: bool = False
    ) -> None:
        self.target = sink.staging.create(path, provisional)
        sink.expect_types(self.target)
        self.part, self.records = part, 0
        self.extra_rows = 0
        file = self.target.file
        is_screen = bool(file and file.isatty() and is_terminal(file.fileno()))
        if is_screen and (compression != "none" or sink.content.format.is_binary):
            raise UsageError("binary output would garble the terminal; name a file with -o, or use a pipe")
        self._is_escaped = is_screen and not sink.content.format.is_terminal_safe
        self.writer = container_for(path).open_writer(
            self.target, compression, sink.output.level, sink.backlog, sink.job
        )
        self._sink = sink
        self._spooled: list[int] = []  # Where the records lie that are encoded when the file is closed.
        sink.files.append(self)
        self.start()

    def start(self) -> None:
        self._check = self._sink.each_file.watch() if self._sink.each_file.watch else None
        if header := self._sink.each_file.header:
            self._write_bytes(memoryview(header))

    def write(self, chunk: Chunk) -> None:
        if self._check:
            self._check(chunk)
        if self._sink.output.manifest:
            self.extra_rows += self._sink.each_file.count_rows(chunk) - len(chunk)
        if self._sink.each_file.encode:
            self._spooled.append(self._sink.spool.add(chunk.replace(keys=None)))
        else:
            self._write_chunk(chunk)

    def _write_chunk(self, chunk: Chunk) -> None:
        self.records += chunk.result.records if isinstance(chunk.result, FilePiece) else len(chunk)
        self._write_bytes(chunk.frames.joined)
        if isinstance(chunk.result, RestOfRecord):
            for piece in chunk.result.pieces:
                self._write_bytes(memoryview(piece))

    def _write_bytes(self, data: memoryview) -> None:
        self.writer.write(printable(str(data, "utf-8", "backslashreplace")).encode() if self._is_escaped else data)

    def close(self) -> None:
        if encode := self._sink.each_file.encode:
            for chunk in encode(map(self._sink.spool.take, self._spooled)):
                self._write_chunk(chunk)
                self._sink.backlog.send()
        if footer := self._sink.content.format.footer:
            self._write_bytes(memoryview(footer))
        self.writer.close()


class Sink:
    """Context manager that writes chunks to a job's output files.

    Call `admit` and `route` (or `open`, which does both), then `write` for each chunk, then `close`, `state_types`
    and `commit`. No file appears under its real name before `commit`, and leaving the context removes what was not
    committed. Only one thread may use a sink.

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
        self.each_file = EachFile()
        self.extra_rows: dict[str, int] = {}  # How many more records each file is read back as, for a manifest.
        self._awaiting_types: list[Target] = []
        self._types_to_save: TypesToSave | None = None
        self._originals: dict[str, Input] = {}  # For `-o DIR/`, the input of each output path.
        self._admission: Admission | None = None
        self._has_inputs = False  # Whether the job got as far as finding its inputs.
        self.on_file_done: Callable[[], None] = lambda: None  # Called between files, for `skip_existing`.
        self._uncounted: list[tuple[str, list[_File]]] = []  # Shards that are named once their total is known.

    @cached_property
    def spool(self) -> Spool[Chunk]:
        """Holds the records of the files that are encoded one at a time, as each is closed."""
        from tfrtool.chunks.spool import Spool

        spool = Spool[Chunk](self.job)
        self.job.cleanup.callback(spool.close)
        return spool

    def __enter__(self) -> Sink:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: Any) -> None:
        with self.staging:
            if failure and not issubclass(failure, BrokenPipeError):
                with suppress(OSError, Error):
                    self._break_stream(patient=issubclass(failure, Exception))

    def admit(self, inputs: Sequence[Input]) -> dict[int, str]:
        """Refuse an output that would harm the inputs, or replace something else than its earlier self.

        If each input gets its own output, return the paths still to be written, by input number. With `skip_existing`,
        that leaves out the outputs that are up to date.
        """
        self._has_inputs = True
        if self.output.path and is_direct(self.output.path) and not self.output.manifest:  # It replaces no file.
            self.staging.protect([item.identity for item in inputs], "")
            return {}
        from tfrtool.run.output.admitting import Admission

        self._admission = Admission(self.output, self.content, self.parts, self.job, self.staging, inputs)
        paths = self._admission.admit()
        self._originals = {path: inputs[number] for number, path in paths.items()}
        return paths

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

    def expect_types(self, target: Target) -> None:
        """If a file will hold records, have the commit replace its saved types, with none unless they are stated."""
        if target.temporary and not self.content.is_encoded:
            target.types = {}
            self._awaiting_types.append(target)

    def state_types(self, find_types: Callable[[], Types], is_copy: bool = False) -> None:
        """Give the types of the files written since the last call. The next commit saves them beside those files.

        `find_types` is called only if types are to be saved. `is_copy` says that no stage changes the records, so that
        each output of `-o DIR/` can have the types of its own input instead.
        """
        targets, self._awaiting_types = self._awaiting_types, []
        if targets:
            from tfrtool.run.output.types_to_save import TypesToSave

            self._types_to_save = self._types_to_save or TypesToSave(self.job)
            if not self.output.stored:
                self._types_to_save.give(targets, find_types, self._originals if is_copy else {})
            self._types_to_save.overrule_other_tools(targets)

    def commit_closed(self) -> None:
        """Give the files that are already complete their real names, so that `skip_existing` can resume after them."""
        assert self._admission and self._admission.resumption
        self.backlog.finish()
        self._admission.resumption.commit_so_far()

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
        if not output.is_sharded:
            return _File(self, path, compression, part)
        sharding = output.sharding(self.content.is_shuffled)
        if not (total := output.shards or 0):
            self._uncounted.append((path, files := []))

            def another(number: int) -> _File:
                files.append(_File(self, path, compression, part, provisional=True))
                return files[-1]

            return routing.Series(another, sharding)

        def shard(number: int) -> _File:
            return _File(self, shard_path(path, number, total), compression, part)

        if self.content.format.makes_shards:
            return routing.Addressed(shard)
        if sharding.takes_turns:
            width = storage_for(path).max_open_files
            return routing.Fanout(routing.Turns(sharding), lambda: total, shard, width, self.job)
        return routing.Series(shard, sharding)

    def write(self, chunk: Chunk) -> None:
        if isinstance(chunk.result, EachFile):
            self.each_file = chunk.result
            for file in self.files:
                file.start()
            return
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
        self.extra_rows |= {file.target.path: file.extra_rows for file in self.files}
        names = self.parts.names if self.parts else []
        files = sorted(self.files, key=lambda file: (file.part or 0, natural_order(file.target.path)))
        written = [Written(f.target.path, f.records, None if f.part is None else names[f.part]) for f in files]
        self.stake(written)
        return written

    def stake(self, written: list[Written]) -> None:
        """Claim the names of all the finished files for the next commit. `close` does this for its own files."""
        if self._admission:  # A stream has none. Nor has a Ray task, which leaves this to the driver.
            self._admission.stake(written)

    def commit(self, written: list[Written]) -> list[Written]:
        """Give all files their real names, the manifest last, and remove what is left of the earlier output."""
        if not self._admission:
            return written
        kept = []
        if resumption := self._admission.resumption:
            resumption.commit_so_far()
            kept = resumption.kept
        manifest = self.staging.create(self.output.manifest) if self.output.manifest else None
        if manifest:
            stated = [file._replace(records=file.records + self.extra_rows.get(file.path, 0)) for file in written]
            manifest.write(manifest_json(stated, kept, manifest.path, self.output.anchor).encode())
            manifest.close()
        self.staging.commit(last=manifest)
        return [file._replace(path=file.path.removeprefix(self.output.anchor)) for file in written]

    def _break_stream(self, patient: bool) -> None:
        """After a failure, end a piped stream of records with half a frame, so that the program reading it fails too.

        Unless `patient`, give up if the pipe is full, so that Ctrl-C does not wait for the reader.
        """
        path = self.output.path
        if not path or not is_direct(path):
            return
        if self.content.is_encoded or self.output.is_sharded or is_array_record(path):
            return
        if not self.files and not self._has_inputs and path == "-" and not stat.S_ISREG(os.fstat(1).st_mode):
            _File(self, path, self.output.compression_for(path), None)  # No input was opened, and none is this.
        from tfrtool.containers.tfrecord.diagnosis import BROKEN_OFF

        for file in self.files:
            if file.target.file and (patient or has_room(file.target.file, 0.2)):
                file.writer.write(kernel.frame(Rows.of([bytes(BROKEN_OFF)]))[0][:HEADER])
                if patient:
                    file.writer.flush()
