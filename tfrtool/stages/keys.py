"""Stages that give each element a key, for what orders or divides them next."""

import struct

from tfrtool import kernel
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.kernel.values import BYTES, FLOAT, INT64, NONE, Payload, Rows
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Stage, StreamProperties
from tfrtool.stages.stacking import require_flat, stacked
from tfrtool.stages.stats import StageStats

MISSING = b"\xff"


class KeyByFeature(Stage):
    """Keys that sort as the feature's values do. Records without a value share the key MISSING."""

    def __init__(self, name: str, descending: bool = False) -> None:
        self.name, self.descending = name, descending
        self.label, self.reads, self.needs = f"by {name}", frozenset([name]), (name,)

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        require_flat(before, self.label)
        return before

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        records = stacked(chunk)
        with kernel_errors(records):
            keys, firsts = kernel.keys(records.frames, records.payload, self.name, self.descending)
        found = sorted((row, kind) for kind, row in enumerate(firsts) if kind != NONE and row >= 0)
        for row, kind in found:
            stats.see_kind(self.name, kind, records, row)
        stats.see_names([self.name], [self.name] if found else [], records)
        if firsts[NONE] >= 0:
            location = records.location(firsts[NONE])
            stats.deferred_warnings[self.label] = (
                f"{location}: no value for {self.name!r}; all such records count as one key"
            )
        return chunk.replace(keys=keys)


class HashByFeature(KeyByFeature):
    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        keys = super().apply(chunk, stats).keys
        assert keys is not None
        return chunk.replace(keys=kernel.fingerprint(keys))


def content_hashes(chunk: Chunk) -> Rows:
    """Equal for elements with the same features, however they are encoded and whichever file they are in."""
    rows = kernel.canonical(chunk.frames, Payload.RAW if chunk.payload == Payload.RAW else Payload.LIKELY_EXAMPLE)
    for level in reversed(chunk.groups):
        import numpy as np

        # Each member is framed, and so is each inner group, which keeps different groupings apart.
        rows = kernel.frame(Rows(rows.data, np.asarray(rows.offsets)[level]))
    return kernel.fingerprint(rows)


class KeyByContent(Stage):
    reads = None

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        return chunk.replace(keys=content_hashes(chunk))


class KeyAtRandom(Stage):
    """Eight bytes drawn from each element's identity."""

    label = "at random"

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        return chunk.replace(keys=kernel.scramble(chunk.element_origins(), self.settings.salt))


def key_values(key: bytes) -> list[int | float | bytes]:
    """The values that an ascending key of `kernel.keys` stands for."""
    values: list[int | float | bytes] = []
    at = 0
    while (kind := key[at]) in (BYTES, FLOAT, INT64):
        end = key.index(b"\0\0", at + 1) + 2 if kind == BYTES else at + (5 if kind == FLOAT else 9)
        body, at = key[at + 1 : end], end
        if kind == BYTES:
            values.append(body[:-2].replace(b"\0\1", b"\0"))
        elif kind == INT64:
            values.append(int.from_bytes(body) - 2**63)
        else:
            bits = int.from_bytes(body)
            values.append(struct.unpack(">f", (bits ^ (1 << 31 if bits >> 31 else 0xFFFFFFFF)).to_bytes(4))[0])
    return values
