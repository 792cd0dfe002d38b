"""The options that say where a job writes, and the file names that follow from them."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

from tfrtool.arguments import integer
from tfrtool.errors import UsageError
from tfrtool.run.output.format import check_name
from tfrtool.run.output.sharding import Sharding
from tfrtool.storage import names, urls
from tfrtool.storage.inputs import Input
from tfrtool.storage.staging import is_direct
from tfrtool.storage.stores import is_url
from tfrtool.wording import parse_size

COMPRESSIONS = ("none", "gzip", "zlib")


class Output(NamedTuple):
    """Where and how to write: what `-o`, `--compression`, `--shards` and the like ask for."""

    path: str | None = "-"  # None puts each input's result beside it.
    compression: str | None = None
    level: int | None = None
    shards: int | None = None
    shard_records: int | None = None
    shard_size: int | None = None
    manifest: str | None = None
    force: bool = False
    skip_existing: bool = False
    sync: bool = False
    stored: bool = False  # True if the features' types are to be left out.
    anchor: str = ""  # The folder that `anchored` put in front of a relative `path`.

    def anchored(self) -> "Output":
        """The same output with absolute paths, so that a later change of the working folder does not affect it."""

        def absolute(path: str | None) -> str | None:
            return path if not path or path == "-" or is_url(path) else os.path.join(os.getcwd(), path)

        anchor = "" if absolute(self.path) == self.path else os.path.join(os.getcwd(), "")
        return self._replace(path=absolute(self.path), manifest=absolute(self.manifest), anchor=anchor)

    @property
    def is_per_input(self) -> bool:
        """Whether each input gets an output file of its own, as with `-o DIR/`."""
        return self.path is None or self.path.endswith(("/", os.sep))

    @property
    def is_sharded(self) -> bool:
        return bool(self.shards or self.shard_records or self.shard_size)

    def sharding(self, is_shuffled: bool) -> Sharding:
        return Sharding(self.shards, self.shard_records, self.shard_size, is_shuffled)

    def check(self, has_parts: bool) -> None:
        """Refuse options that contradict each other. `has_parts` says that the job is a split into named parts."""
        sizes = [size for size in (self.shards, self.shard_records, self.shard_size) if size is not None]
        if len(sizes) > 1:
            raise UsageError("give only one of --shards, --shard-records and --shard-size")
        if sizes and sizes[0] < 1:
            raise UsageError("the number or size of shards must be at least 1")
        if (self.shards or 0) > names.MAX_FILES:
            raise UsageError(f"{self.shards:,} shards are over the limit of {names.MAX_FILES:,} files")
        if self.compression not in (None, *COMPRESSIONS):
            raise UsageError(f"the compression must be none, gzip or zlib, not {self.compression!r}")
        if self.level is not None and not 0 <= self.level <= 9:
            raise UsageError(f"the level must be from 0 to 9, not {self.level}")
        if self.skip_existing and (sizes or has_parts or not self.is_per_input):
            raise UsageError("--skip-existing needs one file for each input, as with -o DIR/")
        check_name(self.manifest, "JSON", can_compress=False)
        if self.path == "":
            raise UsageError("the output's name is empty")
        if (sizes or has_parts) and self.path and is_direct(self.path):
            raise UsageError("several files need a name to be made from; give one, as in -o out/data.tfrecord")

    def compression_for(self, path: str, inherited: str | None = None) -> str | None:
        """The compression of one output: what was asked for, or its input's, or what its name says.

        For ArrayRecord, which compresses each record by itself, None means the container's default.
        """
        named = names.split_compression(names.without_shard_place(path))[1]
        if not names.is_array_record(path):
            return self.compression or inherited or named
        if named != "none" or self.compression not in (None, "none"):
            raise UsageError(
                f"{path} would be an ArrayRecord file, which compresses each record itself and can't use gzip or zlib; "
                "--level chooses a stronger compression"
            )
        return self.compression

    def paths_for(self, inputs: Sequence[Input], suffix: str | None, is_imported: bool) -> list[str]:
        """The output path for each input, for `-o DIR/`. `suffix` is that of the new format, if the job converts."""
        paths: dict[str, Input] = {}
        for item in inputs:
            if item.size is None:
                raise UsageError(f"{item.path} is a pipe, and has no name to give an output; use -o FILE")
            if self.path is None and item.part:
                raise UsageError(f"the slice takes only part of {item.path}, so give the result a name with -o")
            path = item.name if self.path is None else urls.join(self.path, item.relative)
            if is_imported:
                path = names.split_suffixes(path)[0] + (suffix or "")
            elif suffix:
                path = names.split_compression(path)[0] + suffix
            path = names.with_compression(path, self.compression) if self.compression else path
            if paths.setdefault(path, item) is not item:
                raise UsageError(f"{paths[path].path} and {item.path} would both be written to {path}")
            if self.path is None and path == item.name:
                raise UsageError(f"the result for {path} would have the same name; give it another with -o")
        return list(paths)


class OutputOptions(TypedDict, total=False):
    compression: str | None
    level: int | None
    shards: int | None
    shard_records: int | None
    shard_size: int | str | None
    manifest: str | os.PathLike[str] | None
    force: bool
    skip_existing: bool
    sync: bool
    stored: bool


def output_of(path: str | os.PathLike[str] | None, options: OutputOptions) -> Output:
    """An Output from the keyword options of `Dataset.write`."""
    given: dict[str, Any] = dict(options)
    for name, convert in (("shard_size", parse_size), ("manifest", os.fspath)):
        given[name] = None if given.get(name) is None else convert(given[name])
    for name in ("level", "shards", "shard_records"):
        if given.get(name) is not None:
            given[name] = integer(name, given[name])
    output = Output(None if path is None else os.fspath(path), **given)
    if names.SHARD_PLACE not in (output.path or ""):
        return output
    if (output.path or "").count(names.SHARD_PLACE) > 1 or names.SHARD_PLACE in os.path.dirname(output.path or ""):
        raise UsageError("{shard} may appear only once, and only in the file's name, as in -o 'out/x.tfrecord-{shard}'")
    has_no_size = output.shards is None and output.shard_records is None and output.shard_size is None
    return output._replace(shards=1) if has_no_size else output


def part_path(path: str, part: str) -> str:
    """The name of one part of a split. The part's name goes before the suffixes, and before any `{shard}`."""
    head = re.split(r"[-_.]?" + re.escape(names.SHARD_PLACE), path)[0]
    if not os.path.basename(head):
        return f"{head}{part}-{path[len(head) :]}"
    stem = re.sub(r"(?i)\.array_record$", "", names.split_suffixes(head)[0])
    return f"{stem}-{part}{path[len(stem) :]}"


def shard_path(path: str, number: int, total: int) -> str:
    return names.shard_template(path).replace(names.SHARD_PLACE, f"{number:05}-of-{total:05}")
