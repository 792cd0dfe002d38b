"""Ways to divide a stream into named parts. A stage gives each element a key, and the key its part."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from itertools import accumulate

from tfrtool import kernel
from tfrtool.errors import Error, UsageError
from tfrtool.job import salt_of
from tfrtool.kernel.values import Buffer, Rows, ints
from tfrtool.records.chunk import Chunk
from tfrtool.records.names import MAX_FILES, is_sidecar
from tfrtool.stages.base import Stage
from tfrtool.stages.keys import MISSING, HashByFeature, KeyAtRandom, KeyByFeature, key_values
from tfrtool.stages.stats import StageStats

LONGEST_NAME = 100


class Parts:
    """For one job. `names` may grow with each call of `codes`, which gives each element's index in it."""

    stage: Stage
    names: list[str]
    pattern: str  # Matches every name that it could give.

    def codes(self, chunk: Chunk) -> Buffer:
        raise NotImplementedError


class _HashedFeature(HashByFeature):
    """Users rely on a key staying in its part for good, so this must never change."""

    def __init__(self, name: str, seed: int) -> None:
        super().__init__(name)
        self.label, self.fixed_salt = f"split by {name}", salt_of(seed, "split-by")

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        keys = super().apply(chunk, stats).keys
        assert keys is not None
        return chunk.replace(keys=kernel.scramble(keys, self.fixed_salt))


class Fractions(Parts):
    def __init__(self, fractions: Mapping[str, float], by: str | None, seed: int) -> None:
        for name, fraction in fractions.items():
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise UsageError(f"{name!r} can't name a part: use letters, digits, '_', '-' and '.'")
            if not 0 <= fraction <= 1:
                raise UsageError(f"the fraction of {name} must be from 0 to 1, not {fraction:g}")
        if len({name.lower() for name in fractions}) < len(fractions):
            raise UsageError("two parts have the same name")
        if not math.isclose(total := sum(fractions.values()), 1, abs_tol=1e-6):
            raise UsageError(f"the fractions add up to {total:g}, not 1")
        self.names, self.pattern = list(fractions), "|".join(map(re.escape, fractions))
        at_random = KeyAtRandom().replace(label="split at random", random_name="split")
        self.stage = at_random if by is None else _HashedFeature(by, seed)
        self._bounds = [min(int(share * 2**64), 2**64 - 1) for share in accumulate(fractions.values())][:-1]

    def codes(self, chunk: Chunk) -> Buffer:
        assert chunk.keys is not None
        return kernel.bucket(chunk.keys.joined, self._bounds)


def file_safe(value: bytes) -> str:
    """Letters, digits, '_', '-' and '.' stay; other bytes become %XX. A long name ends in a hash of the whole."""
    text = value.decode(errors="surrogateescape")
    name = re.sub(
        r"[^\w.-]|\.\Z", lambda m: "".join(f"%{byte:02X}" for byte in m[0].encode(errors="surrogateescape")), text
    )
    if len(name.encode()) > LONGEST_NAME:
        return f"{name.encode()[: LONGEST_NAME - 17].decode(errors='ignore')}~{salt_of(value.hex()):016x}"
    return name or "__empty__"


class DistinctNames:
    """Keeps names apart on file systems that ignore letter case and Unicode form."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, name: str, suffix: str = "") -> str:
        from unicodedata import normalize

        folded = normalize("NFKD", name + suffix).casefold()
        uses = self._uses[folded] = self._uses.get(folded, 0) + 1
        return name + suffix if uses == 1 else f"{name}~{uses}{suffix}"


def value_name(value: int | float | bytes) -> str:
    if isinstance(value, float):
        import numpy as np

        return str(np.float32(value))
    return file_safe(value) if isinstance(value, bytes) else str(value)


class ByValue(Parts):
    pattern = r"[\w.%~+-]+"

    def __init__(self, name: str) -> None:
        self.feature, self.stage, self.names = name, KeyByFeature(name).replace(label=f"partition by {name}"), []
        self._codes: dict[bytes, int] = {}
        self._distinct = DistinctNames()

    def codes(self, chunk: Chunk) -> Buffer:
        assert chunk.keys is not None
        local, firsts = kernel.distinct(chunk.keys)
        table = ints(self._code(chunk, chunk.keys[row], row) for row in firsts)
        return kernel.gather([Rows(table, 8)], local).data

    def _code(self, chunk: Chunk, key: bytes, row: int) -> int:
        if key not in self._codes:
            values = key_values(key)
            if len(values) > 1:
                raise chunk.error(row, f"{self.feature!r} has {len(values)} values, and a file is named by one")
            if len(self.names) == MAX_FILES:
                raise Error(f"{self.feature!r} has more different values than the limit of {MAX_FILES:,} files")
            self._codes[key] = len(self.names)
            name = "__missing__" if key == MISSING else value_name(values[0])
            # `part-a.json` would be left out when its folder is read.
            self.names.append(self._distinct.claim(name.replace(".", "%2E") if is_sidecar(f"-{name}") else name))
        return self._codes[key]
