"""What an output file holds: TFRecord frames, or the records encoded as another format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Stage
from tfrtool.errors import UsageError
from tfrtool.format_table import BY_NAME, JSON, MARKDOWN, RAW, TEXT, YAML, Format
from tfrtool.kernel.values import Payload, Rows
from tfrtool.storage.names import format_named, is_array_record, split_compression


class OutputFormat(NamedTuple):
    """One format that records can be written in.

    The `encoder` is the last stage of the plan, so that encoding runs on the job's threads. It replaces each record's
    frame with the bytes to write, and also gives any header and footer. The sink then writes those bytes as they come.
    """

    name: str  # As in the table of formats.
    suffix: str  # For files that are named after their inputs.
    encoder: Stage | None = None  # None means that the records are written as they are.
    is_binary: bool = False  # Binary output is never sent to a terminal.
    can_shard: bool = True  # False if a header or footer describes all the records, so they must be in one file.
    is_terminal_safe: bool = False  # True if the encoder escapes control characters itself, and may add colour.
    # True if the encoder itself divides the records among `--shards N`. It then has the attribute `sharding`, and each
    # of its chunks has a `FilePiece`. For any other division, `sharding` is None, and it must give an `EachFile`.
    makes_shards: bool = False
    compresses_itself: bool = False  # True if other programs could not read the file with gzip around it.
    footer: bytes = b""  # The end of every file.


class EachFile(NamedTuple):
    """The `result` of an encoder's first chunk, which holds no record, but says how the sink must make every file."""

    header: bytes = b""
    # If the encoder passes on frames: turns all those of one file into its bytes, in chunks that have a `FilePiece`.
    encode: Callable[[Iterable[Chunk]], Iterable[Chunk]] | None = None
    last_stage: Stage | None = None  # On Ray, this takes the place of `encode`, in the task that writes the file.
    # Makes a check for one file. That is given each of the file's chunks, and raises an Error to refuse it.
    watch: Callable[[], Callable[[Chunk], None]] | None = None
    # Says how many records an encoded chunk is read back as, which is what a manifest must state.
    count_rows: Callable[[Chunk], int] = len

    def chunk(self) -> Chunk:
        return Chunk(Rows.of([b""]), None, (), Payload.RAW, result=self)


class StartAgain(Exception):
    """Raised by an encoder that chose its columns from the first records, if later ones call for others."""


class FilePiece(NamedTuple):
    """The `result` of an encoder's chunk that holds a shard's next bytes in place of records."""

    shard: int
    records: int  # How many records those bytes encode.
    is_last: bool = False


class RestOfRecord(NamedTuple):
    """The `result` of an encoder's chunk of one record, if the record's text is too long to hold in memory.

    The chunk holds the start of the text, and `pieces` makes the rest as it is read.
    """

    pieces: Iterator[bytes]


TFRECORD = OutputFormat("TFRecord", ".tfrecord", is_binary=True)


class Content(NamedTuple):
    """What a sink must know about the chunks that it is given, and about the job that made them."""

    format: OutputFormat = TFRECORD
    is_imported: bool = False  # The inputs are of another format, such as CSV.
    is_shuffled: bool = False  # The records reach the shards straight from a shuffle. See `sharding`.
    patterns: Sequence[str] = ()  # The inputs as they were typed, if the job reads those files one after another.
    recipe: str = ""  # Equal for two runs of the same command.
    is_random: bool = False  # A stage makes random choices.
    hasty_encoder: Stage | None = None  # To try first, in place of the plan's last stage. It may raise `StartAgain`.

    @property
    def is_encoded(self) -> bool:
        """Whether the chunks hold the bytes of another format, in place of frames."""
        return self.format.encoder is not None

    @property
    def is_conversion(self) -> bool:
        """Whether the output's format differs from the input's."""
        return self.is_encoded or self.is_imported


NO_TYPES_WARNING = "no feature has a known type here, so --typed changes nothing; --schema FILE can give the types"


def check_name(path: str | None, format_name: str, can_compress: bool = True) -> None:
    """Refuse to write a format to a file whose name plainly means another one, such as records to `data.npz`."""
    if not path or format_name == RAW.name:  # Those can be of any format.
        return
    if not can_compress and split_compression(path)[1] != "none":
        raise UsageError(f"{path} would hold {format_name} without compression, which is not what its name says")
    if is_array_record(path) and format_name != "TFRecord":
        raise UsageError(f"{path} would hold {format_name}, which is not what its name says; ArrayRecord holds records")
    if (named := format_named(path)) and not _may_hold(named, BY_NAME[format_name]):
        advice = named.advice or (named.module and f"`tfrtool cat -o` writes records as {named.name}")
        hint = advice if advice and can_compress else "give it another name"
        raise UsageError(f"{path} would hold {format_name}, which is not what its name says; {hint}")


def _may_hold(named: Format, content: Format) -> bool:
    """Whether a file with the suffix of one format may hold the other."""
    if named in (TEXT, MARKDOWN):
        return content.is_text
    if named.is_container:  # The sink chooses the container by the name.
        return content.is_container
    return content is named or (named is YAML and content is JSON)  # JSON is valid YAML.
