"""Helper stages that give each element a key: a byte string by which a later step sorts, groups or splits them.

Each stage stores the keys in the chunk's `keys`, leaves the elements unchanged, and holds one chunk at a time.
"""

import struct
from collections.abc import Sequence
from typing import Any, Self

from tfrtool import kernel
from tfrtool.arguments import FeatureKey, feature_key
from tfrtool.chunks.chunk import PART_SHIFT, Chunk
from tfrtool.engine.stage import Stage, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.features.columns import frames_of
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.kernel.values import BYTES, FLOAT, INT64, NONE, Payload, Rows, uint8s
from tfrtool.stages.stacking import require_flat, stacked
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.types.unsigned import is_uint64, raw_key_dtype
from tfrtool.wording import abbreviated, listed

MISSING = b"\xff"  # The key of an element that has no value for the feature. It sorts last.
_UINT64, _FLOAT64 = 4, 5  # In a key, these take the place of the kind INT64 before each value of such a dtype.


def joined_keys(parts: Sequence[Rows]) -> Rows:
    """Join several keys for each element into one, which sorts by the first, then by the second, and so on."""
    if len(parts) == 1:
        return parts[0]
    import numpy as np

    rows, part_numbers = np.arange(len(parts[0])), np.arange(len(parts))
    pieces = kernel.gather(parts, (part_numbers << PART_SHIFT | rows[:, None]).ravel())  # Each row's parts in turn.
    return Rows(pieces.data, np.asarray(pieces.offsets)[:: len(parts)].copy())


def keys_of(records: Chunk, name: str, stats: StageStats, descending: bool = False) -> tuple[Rows, int]:
    """Return each record's key for one feature, and the first row that has no value for it, or else -1."""
    with kernel_errors(records):
        keys, firsts = kernel.keys(records.frames, records.payload, name, descending)
    found = sorted((row, kind) for kind, row in enumerate(firsts) if kind != NONE and row >= 0)
    for row, kind in found:
        stats.see_kind(name, kind, records, row)
    stats.see_names([name], [name] if found else [], records)
    return keys, firsts[NONE]


def has_value(keys: Rows) -> Any:
    """Return a NumPy mask of the keys that are not MISSING."""
    import numpy as np

    return np.diff(keys.offsets) > len(MISSING)


def is_complete(parts: Sequence[Rows]) -> Any:
    """Return a NumPy mask of the records that have a value for every part of a key, given each part's keys.

    Any other record matches no record at all, in `join`, `--unique-by` and the checks of `verify` alike.
    """
    import numpy as np

    return np.logical_and.reduce([has_value(keys) for keys in parts])


def _marked(keys: Rows, kind: int, descending: bool) -> Rows:
    """Convert keys of int64 values to keys that sort and decode as `_UINT64` or `_FLOAT64`."""
    import numpy as np

    from tfrtool.features.ragged import offsets_of, ranks_in

    data, offsets = uint8s(keys.data).copy(), np.asarray(keys.offsets)
    counts = np.diff(offsets) // 9  # A value is its kind and 8 bytes, and one more byte ends the key.
    starts = np.repeat(offsets[:-1], counts) + 9 * ranks_in(offsets_of(counts))
    data[starts] = kind ^ 0xFF if descending else kind
    if kind == _UINT64:
        data[starts + 1] ^= 0x80  # Undo the flip of the sign bit, which makes negative numbers sort first.
    return Rows(data, offsets)


class KeyByFeature(Stage):
    """Gives each element a key made from the values of one feature, or of several. The keys sort as the values do.

    A window or batch gets its key from the values of all its records. All elements without a value share the key
    MISSING, and the user is warned about them. A uint64 or a raw number sorts by its value if `settings.types` has its
    type.
    """

    def __init__(self, key: str | FeatureKey, descending: bool = False) -> None:
        self.key, self.descending = feature_key(key), descending
        self.label, self.reads, self.needs = f"by {self.key}", frozenset(self.key.names), self.key.names

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        require_flat(before, self.label)
        return before

    def for_fields(self) -> Self | None:
        return self if self.key.names else None

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        if not self.key.names:
            return chunk.replace(keys=Rows(MISSING * len(chunk), 1))
        records = stacked(chunk)
        if len(self.key.names) == 1:
            return chunk.replace(keys=self._keys(self.key.names[0], records, stats))
        return chunk.replace(keys=self._keys_of_several(records, stats))

    def _keys(self, name: str, records: Chunk, stats: StageStats) -> Rows:
        """Return each record's key for one feature, and note a warning if some record has no value."""
        dtype = "uint64" if is_uint64(self.settings.types, name) else None
        if raw_dtype := raw_key_dtype(self.settings.types, name):
            from tfrtool.stages.raw_numbers import as_numbers

            dtype, columns = raw_dtype, [as_numbers(one, raw_dtype, records) for one in stats.columns(records, name)]
            records = records.with_frames(frames_of(columns, len(records)), payload=Payload.LIKELY_EXAMPLE)
        keys, first_missing = keys_of(records, name, stats, self.descending)
        if dtype in ("uint64", "float64") and stats.kinds.get(name, (NONE,))[0] == INT64:
            keys = _marked(keys, _UINT64 if dtype == "uint64" else _FLOAT64, self.descending)
        if first_missing >= 0:
            location = records.location(first_missing)
            stats.deferred_warnings[f"by {name}"] = (
                f"{location}: no value for {name!r}; all such records count as one key"
            )
        return keys

    def _keys_of_several(self, records: Chunk, stats: StageStats) -> Rows:
        """Return each record's key for several features, which is MISSING if it has none of them."""
        import numpy as np

        parts = [self._keys(name, records, stats) for name in self.key.names]
        picks = np.where(self._has_key(parts), np.arange(len(records)), 1 << PART_SHIFT)
        return kernel.gather([joined_keys(parts), Rows.of([MISSING])], picks)

    def _has_key(self, parts: Sequence[Rows]) -> Any:
        """Return a mask of the records that get a key other than MISSING: those with a value for some part."""
        import numpy as np

        return np.logical_or.reduce([has_value(keys) for keys in parts])


class KeyToMatch(KeyByFeature):
    """Gives each element a key by which to find its equals. It is MISSING if the element lacks any part of the key.

    Such an element matches no other, so the caller must set it aside, with `has_value`.
    """

    def _keys(self, name: str, records: Chunk, stats: StageStats) -> Rows:
        return keys_of(records, name, stats)[0]

    def _has_key(self, parts: Sequence[Rows]) -> Any:
        return is_complete(parts)


class HashByFeature(KeyByFeature):
    """Gives each element a 16-byte key that is a hash of the values of one feature, or of several."""

    def for_fields(self) -> Self:
        """A hash is of the stored values, so that a message goes to the same part as its flattened record."""
        return self.replace(settings=self.settings._replace(types={}))

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        keys = super().apply(chunk, stats).keys
        assert keys is not None
        return chunk.replace(keys=kernel.fingerprint(keys))


def content_hashes(chunk: Chunk) -> Rows:
    """Return a 16-byte hash of each element's content.

    Elements with the same features and values have the same hash, however they are encoded and whichever file they are
    in.
    """
    rows = kernel.canonical(chunk.frames, Payload.RAW if chunk.payload == Payload.RAW else Payload.LIKELY_EXAMPLE)
    for level in reversed(chunk.groups):
        import numpy as np

        # Framing each group adds its length, so the same records grouped in another way get another hash.
        rows = kernel.frame(Rows(rows.data, np.asarray(rows.offsets)[level]))
    return kernel.fingerprint(rows)


class KeyByContent(Stage):
    """Gives each element a 16-byte key that is a hash of its whole content, so duplicates get the same key."""

    reads = None

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        return chunk.replace(keys=content_hashes(chunk))


class KeyAtRandom(Stage):
    """Gives each element a pseudo-random 8-byte key, by hashing its ID with a salt that comes from the seed."""

    label = "at random"

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        return chunk.replace(keys=kernel.scramble(chunk.element_origins(), self.settings.salt))


class HashAndDraw(HashByFeature):
    """Gives each element a 24-byte key: the hash of `HashByFeature`, and then the draw of `KeyAtRandom`.

    Sorting by these keys brings equal values together, and shuffles the elements of each value.
    """

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        hashes = super().apply(chunk, stats).keys
        assert hashes is not None
        draws = kernel.scramble(chunk.element_origins(), self.settings.salt)
        return chunk.replace(keys=Rows(joined_keys([hashes, draws]).joined, 24))


def _decoded(key: bytes, at: int) -> tuple[list[int | float | bytes], int]:
    """Decode one feature's part of a key, which starts at `at`. Return its values, and where the next part starts."""
    values: list[int | float | bytes] = []
    while at < len(key) and (kind := key[at]) in (BYTES, FLOAT, INT64, _UINT64, _FLOAT64):
        start = at + 1
        if kind == BYTES:
            end = key.index(b"\0\0", start)
            values.append(key[start:end].replace(b"\0\1", b"\0"))
            at = end + 2
        elif kind == _FLOAT64:
            import numpy as np

            from tfrtool.stages.raw_numbers import from_numbers

            at = start + 8
            values.extend(from_numbers(np.array([int.from_bytes(key[start:at]) - 2**63]), "float64"))
        elif kind in (INT64, _UINT64):
            at = start + 8
            values.append(int.from_bytes(key[start:at]) - (2**63 if kind == INT64 else 0))
        else:
            at = start + 4
            bits = int.from_bytes(key[start:at])
            values.append(struct.unpack(">f", (bits ^ (1 << 31 if bits >> 31 else 0xFFFFFFFF)).to_bytes(4))[0])
    return values, at + 1


def key_values(key: bytes) -> list[int | float | bytes]:
    """Decode a key that `KeyByFeature` made in ascending order from one feature, back into the feature's values.

    A float64 is a NumPy scalar, and a float32 is a plain float.
    """
    return _decoded(key, 0)[0]


def _texts(value: int | float | bytes, name: str, types: Types) -> list[str]:
    """A stored value as a message shows it. Raw bytes may hold several numbers."""
    if not isinstance(value, bytes):
        return [str(value % 2**64 if is_uint64(types, name) else value)]
    if dtype := raw_key_dtype(types, name):
        import numpy as np

        from tfrtool.types.codecs import numpy_dtype

        if len(value) % numpy_dtype(dtype).itemsize == 0:
            return list(map(str, np.frombuffer(value, numpy_dtype(dtype))))
    return [repr(abbreviated(value.decode(errors="replace"), 60))]


def key_text(key: bytes, names: Sequence[str], types: Types = NO_TYPES) -> str:
    """Describe a key of these features' stored values for a message, as in `user = 'u07', day = 3`."""
    shown, at = [], 0
    for name in names:
        values, at = _decoded(key, at)
        texts = [text for value in values for text in _texts(value, name, types)]
        shown.append(f"{name} = {listed(texts) or 'nothing'}")
    return ", ".join(shown)
