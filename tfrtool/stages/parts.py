"""Ways to divide a stream into named parts, such as train and test, that are written to separate files."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from itertools import accumulate

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, UsageError
from tfrtool.job import salt_of
from tfrtool.kernel.values import Buffer, Rows, ints
from tfrtool.stages.keys import MISSING, HashByFeature, KeyAtRandom, KeyByFeature, key_values
from tfrtool.storage.names import MAX_FILES, is_sidecar

MAX_NAME_BYTES = 100


class Parts:
    """The interface for assigning each element to a named part of the output. An instance serves one job.

    First `stage` runs in the pipeline, and gives each element a key. Then `codes` turns a chunk's keys into indexes
    into `names`. A call of `codes` may append new parts to `names`.
    """

    stage: Stage
    names: list[str]

    def codes(self, chunk: Chunk) -> Buffer:
        """Return, for each element of the chunk, the index of its part in `names`."""
        raise NotImplementedError


class _HashedFeature(HashByFeature):
    """Gives each element an 8-byte key that is a hash of the seed and of the values of the key's features.

    Users rely on a value going to the same part in every run and every release, so this hash must never change.
    """

    def __init__(self, key: FeatureKey, seed: int) -> None:
        super().__init__(key)
        self.label, self.fixed_salt = f"split by {key}", salt_of(seed, "split-by")

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        keys = super().apply(chunk, stats).keys
        assert keys is not None
        return chunk.replace(keys=kernel.scramble(keys, self.fixed_salt))


class Fractions(Parts):
    """Divides the elements among named parts, each of which gets about its fraction of them.

    Each element is assigned at random or, with `by`, by a hash of that key, so that equal values go to the same
    part.
    """

    def __init__(self, fractions: Mapping[str, float], by: FeatureKey | None, seed: int) -> None:
        for name, fraction in fractions.items():
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise UsageError(f"{name!r} can't name a part: use letters, digits, '_', '-' and '.'")
            if not 0 <= fraction <= 1:
                raise UsageError(f"the fraction of {name} must be from 0 to 1, not {fraction:g}")
        if len({name.lower() for name in fractions}) < len(fractions):
            raise UsageError("two parts have the same name")
        if not math.isclose(total := sum(fractions.values()), 1, abs_tol=1e-6):
            raise UsageError(f"the fractions add up to {total:g}, not 1")
        self.names = list(fractions)
        at_random = KeyAtRandom().replace(label="split at random", random_name="split")
        self.stage = at_random if by is None else _HashedFeature(by, seed)
        self._bounds = [min(int(share * 2**64), 2**64 - 1) for share in accumulate(fractions.values())][:-1]

    def codes(self, chunk: Chunk) -> Buffer:
        assert chunk.keys is not None
        return kernel.bucket(chunk.keys.joined, self._bounds)


class StratifiedFractions(Fractions):
    """Divides each class of `key` among named parts in their shares. Equal values of `by` stay in one part."""

    def __init__(self, fractions: Mapping[str, float], by: FeatureKey | None, key: FeatureKey, seed: int) -> None:
        from tfrtool.stages.stratify import Stratify
        from tfrtool.stages.stratify_keys import StratifyKeys

        super().__init__(fractions, by, seed)
        by_keys = StratifyKeys(self.stage, key, dict(fractions), self._bounds)
        self.stage = Stratify(key, list(fractions.values()), by_keys) if by is None else by_keys

    def codes(self, chunk: Chunk) -> Buffer:
        assert chunk.keys is not None
        return chunk.keys.joined.cast("q")


def file_safe(value: bytes) -> str:
    """Turn a bytes value into text that is safe in a file name.

    Letters, digits, '_', '-' and '.' are kept. Other bytes, and a final '.', become %XX. A name that is too long is cut
    short and ends in a hash of the whole value. An empty value becomes `__empty__`.
    """
    text = value.decode(errors="surrogateescape")
    name = re.sub(
        r"[^\w.-]|\.\Z", lambda m: "".join(f"%{byte:02X}" for byte in m[0].encode(errors="surrogateescape")), text
    )
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"{name.encode()[: MAX_NAME_BYTES - 17].decode(errors='ignore')}~{salt_of(value.hex()):016x}"
    return name or "__empty__"


class DistinctNames:
    """Hands out file names that differ even on file systems that ignore letter case and Unicode normalisation."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, name: str, suffix: str = "") -> str:
        """Return `name + suffix`. If an earlier name clashes with it, put `~2`, `~3` and so on before the suffix."""
        from unicodedata import normalize

        folded = normalize("NFKD", name + suffix).casefold()
        uses = self._uses[folded] = self._uses.get(folded, 0) + 1
        return name + suffix if uses == 1 else f"{name}~{uses}{suffix}"


def value_name(value: int | float | bytes) -> str:
    """Return a feature's value as text for use in a file name."""
    if isinstance(value, float):
        import numpy as np

        return str(value if isinstance(value, np.float64) else np.float32(value))
    return file_safe(value) if isinstance(value, bytes) else str(value)


class ByValue(Parts):
    """Makes one part for each value of the feature `name`, named after the value.

    Elements without a value go to the part `__missing__`. Every value that has been seen is held in memory.
    """

    def __init__(self, name: str) -> None:
        self.feature, self.names = name, []
        self.stage = KeyByFeature(name).replace(label=f"partition by {name}", wants_types=True)
        self._codes: dict[bytes, int] = {}
        self._distinct = DistinctNames()

    def codes(self, chunk: Chunk) -> Buffer:
        assert chunk.keys is not None
        local, firsts = kernel.distinct(chunk.keys)
        table = ints(self._code(chunk, chunk.keys[row], row) for row in firsts)
        return kernel.gather([Rows(table, 8)], local).data

    def _code(self, chunk: Chunk, key: bytes, row: int) -> int:
        """Return the index of a key's part, and add the part if the key is new. `row` locates any error."""
        if key not in self._codes:
            values = key_values(key)
            if len(values) > 1:
                message = f"{self.feature!r} has {len(values)} values, but naming an output file needs a single value"
                raise chunk.error(row, message)
            if len(self.names) == MAX_FILES:
                raise Error(f"{self.feature!r} has more different values than the limit of {MAX_FILES:,} files")
            self._codes[key] = len(self.names)
            name = "__missing__" if key == MISSING else value_name(values[0])
            # A file such as `part-a.json` is skipped as metadata when its folder is read, so escape the dots.
            self.names.append(self._distinct.claim(name.replace(".", "%2E") if is_sidecar(f"-{name}") else name))
        return self._codes[key]


def parts_of(
    fractions: Mapping[str, float] | None,
    by: FeatureKey | None,
    stratify: FeatureKey | None,
    partition_by: str | None,
    seed: int,
) -> Parts | None:
    """The parts that these options of `split` ask for, or None if they ask for none."""
    if fractions and partition_by is not None:
        raise UsageError("give either --fractions or --partition-by")
    if by is not None and not fractions:
        raise UsageError("--by needs --fractions; for a file for each value, use --partition-by")
    if stratify is not None and not fractions:
        raise UsageError("--stratify needs --fractions")
    if by is not None and stratify is not None and set(by.names) <= set(stratify.names):
        raise UsageError(f"--by keeps each value of {by} in one part, so --stratify can't divide it")
    if not fractions:
        return None if partition_by is None else ByValue(partition_by)
    return Fractions(fractions, by, seed) if stratify is None else StratifiedFractions(fractions, by, stratify, seed)
