"""A fingerprint of content. People store these, so version 1 must never change: docs/checks.md has the method."""

from hashlib import blake2b

from tfrtool.kernel.values import Rows


class Digest:
    """Takes each record's 16-byte hash, in order."""

    def __init__(self, ignore_order: bool, is_part: bool = False) -> None:
        """A part can't continue the chain, so it keeps its hashes for the whole."""
        self.ignore_order, self.records = ignore_order, 0
        self._chain, self._sum, self._kept = None if is_part else blake2b(digest_size=16), 0, bytearray()

    def merge(self, hashes: Rows) -> None:
        self.records += len(hashes)
        if self.ignore_order:
            import numpy as np

            limbs = np.frombuffer(hashes.joined, "<u4").reshape(-1, 4).sum(0, dtype=np.uint64)
            self._sum += sum(limb << 32 * place for place, limb in enumerate(limbs.tolist()))
        elif self._chain:
            self._chain.update(hashes.joined)
        else:
            self._kept += hashes.joined

    def part(self) -> "Digest":
        return Digest(self.ignore_order, is_part=True)

    def absorb(self, part: "Digest") -> None:
        assert self._chain
        self.records, self._sum = self.records + part.records, self._sum + part._sum
        self._chain.update(part._kept)

    def __str__(self) -> str:
        assert self._chain
        if not self.ignore_order:
            return f"v1:{self._chain.hexdigest()}"
        state = self.records.to_bytes(8, "little") + (self._sum % 2**128).to_bytes(16, "little")
        return f"v1-unordered:{blake2b(state, digest_size=16).hexdigest()}"
