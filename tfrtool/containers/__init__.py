"""The ways in which records can be laid out in a file: TFRecord and ArrayRecord.

A `Container` reads its files' records into chunks of TFRecord frames, so the rest of tfrtool never sees the difference.
Writing goes the other way: the container takes frames and stores their payloads in its own layout. The table of formats
lists the containers. An input's is told from its first bytes, and an output's from its name.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing

from tfrtool import format_table
from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.base import Container
from tfrtool.containers.tfrecord.container import TFRecord
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.containers.tfrecord.inflate import Segment, claimed_length, detect
from tfrtool.containers.tfrecord.scanner import Tally
from tfrtool.errors import FileError, NetworkError
from tfrtool.format_table import ARRAY_RECORD, FORMATS, Format
from tfrtool.job import Job
from tfrtool.kernel.values import HEADER, Payload
from tfrtool.storage.inputs import Input
from tfrtool.storage.names import format_named, is_array_record, template_of, without_shard_place
from tfrtool.storage.reader import Reader

TFRECORD = TFRecord()
HEAD_BYTES = 512  # Enough to tell any format from the others.


def format_of(head: bytes, among: Iterable[Format] = FORMATS) -> Format | None:
    """The format of data that starts with these bytes, or None if it is unknown. A TFRecord header always wins."""
    if claimed_length(head) is not None:
        return format_table.TFRECORD
    return next((format_ for format_ in among if format_.starts(head[:HEAD_BYTES])), None)


def format_to_import(path: str) -> Format | None:
    """The format that a file is named as, if that is read by name and is no container. A shard's numbers may follow."""
    named = format_named(without_shard_place(template_of(path) or path))
    return named if named and named.module and not named.is_container else None


def head_of(item: Input) -> bytes | None:
    """A file's first bytes, decompressed. None if it can't be read."""
    try:
        with Reader.for_looking(item) as reader:
            segment, head = Segment(reader, detect(reader.peek(HEADER))), memoryview(bytearray(HEAD_BYTES))
            size = 0
            while size < HEAD_BYTES and (count := segment.readinto(head[size:])):
                size += count
            return None if segment.fault and not size else bytes(head[:size])
    except NetworkError:
        raise
    except FileError:
        return None


def _container(format_: Format | None) -> Container:
    if format_ is None or format_ is format_table.TFRECORD:
        return TFRECORD
    container: Container = format_.offered(format_.name)()
    return container


def _detect(reader: Reader) -> Container:
    """An unknown file counts as TFRecord, whose scanner says what it is."""
    containers = [format_ for format_ in FORMATS if format_.is_container]
    container = _container(format_of(reader.peek(HEADER), containers))
    reader.input.container = container.name
    return container


def container_of(item: Input) -> Container:
    """Tell a file's container from its first bytes. Don't call this on a pipe, which would lose them."""
    with Reader.for_looking(item) as reader:
        return _detect(reader)


def container_and_compression(item: Input) -> tuple[str, str]:
    """The names of a file's container and of the compression around it, from one look at its first bytes."""
    with Reader.for_looking(item) as reader:
        container = _detect(reader)
        return container.name, detect(reader.peek(HEADER)) if container is TFRECORD else "none"


def recognised_container(item: Input) -> str | None:
    """The name of a file's container, or None if its first bytes are of neither, as a damaged file's may be."""
    with Reader.for_looking(item) as reader:
        container, head = _detect(reader), reader.peek(HEADER)
    is_known = container is not TFRECORD or claimed_length(head) is not None or detect(head) in ("gzip", "zlib")
    return container.name if is_known else None


def container_for(path: str) -> Container:
    """The container in which to write records to a file of this name."""
    return _container(ARRAY_RECORD if is_array_record(path) else None)


def scan(
    item: Input, number: int, job: Job, payload: Payload | None = None, tally: Tally | None = None
) -> Generator[Chunk | Damage]:
    """Read one input of any container, as `Container.scan` describes. The input is opened only once."""
    with closing(Reader(item, job.options.reporter.advance)) as reader:
        yield from _detect(reader).scan(reader, number, job, payload, tally)
