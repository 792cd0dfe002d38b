"""Turns the kernel's error codes into messages for users, with the file and number of the record at fault."""

from collections.abc import Iterator
from contextlib import contextmanager

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import DataError, Location
from tfrtool.features.narrowing import TOO_LARGE_FOR_INT64
from tfrtool.kernel.values import KIND_NAMES, KernelError, Payload

_REASONS = {
    "not-example": "not an Example or SequenceExample, so it has no features to work on; `tfrtool cat` shows it, "
    "and --flatten-proto makes features from another protobuf message",
    "not-sequence": "not a SequenceExample, so it has no steps to unbatch",
    "unknown-fields": "writing this record anew would lose fields that {type} doesn't define",
    "name-clash": "two features would be named {name!r}",
    "nested": "a window or batch of SequenceExamples can't be stored as one record; --unbatch them first, "
    "or use Python's .numpy()",
    "too-large": "the result would be over the limit of 2 GiB for a record",
    "changed": "{name!r} has more values than on the first pass; did the file change?",
    "bad-record": "a record must be a dict of features, or bytes",
    "bad-name": "a feature's name must be text",
    "bad-value": "{name!r} must hold integers, floats, bytes or text",
    "mixed-values": "{name!r} mixes numbers with bytes or text",
    "nested-values": "{name!r} has lists inside a list, and a feature is flat; give a NumPy array to flatten them, or "
    "put them under 'feature_lists' to keep them as steps",
    "missing-value": "{name!r} has a None or a masked value in a list, which a feature can't hold; fill it in or "
    "leave it out",
    "out-of-range": TOO_LARGE_FOR_INT64 + "; store it as text, as `from-json --types {name}=bytes` does",
}


def kind_clash(name: str, kind: int, earlier_kind: int, earlier: Location) -> str:
    """Return the error message for a feature whose kind differs from its kind in an earlier record."""
    return (
        f"{name!r} is {KIND_NAMES[kind]} here but {KIND_NAMES[earlier_kind]} in record {earlier.record} of "
        f"{earlier.path}, and one column can't hold both; --drop it, or convert it with --map-feature"
    )


def reason_for(kernel_error: KernelError, payload: Payload) -> str:
    """Return the message for a kernel error, without the record's location. `payload` is the expected record type."""
    if kernel_error.reason == "not-example" and payload in (Payload.EXAMPLE, Payload.SEQUENCE):
        return "does not parse as the --type that was asked for"
    message_type = "an Example (feature lists, say)" if payload == Payload.EXAMPLE else "its message type"
    return _REASONS[kernel_error.reason].format(name=kernel_error.name, type=message_type)


def _error(chunk: Chunk, kernel_error: KernelError) -> DataError:
    if kernel_error.reason == "kind-clash":
        kind, earlier_kind = (
            kernel.decode(chunk.frames.slice(row, row + 1), chunk.payload, [kernel_error.name])[0].kind
            for row in (kernel_error.row, kernel_error.other)
        )
        return chunk.error(
            kernel_error.row, kind_clash(kernel_error.name, kind, earlier_kind, chunk.location(kernel_error.other))
        )
    # --skip-errors may skip a payload that doesn't parse in a file of Examples. In a file of other messages it would
    # skip everything, so there the error can't be skipped.
    skippable = kernel_error.reason == "not-example" and chunk.payload not in (Payload.LIKELY_RAW, Payload.RAW)
    return chunk.error(kernel_error.row, reason_for(kernel_error, chunk.payload), skippable=skippable)


@contextmanager
def kernel_errors(chunk: Chunk) -> Iterator[None]:
    """Context manager that re-raises a `KernelError` as a `DataError` naming the chunk's record that caused it."""
    try:
        yield
    except KernelError as kernel_error:
        raise _error(chunk, kernel_error) from None
