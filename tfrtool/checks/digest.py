"""A fingerprint of content. People store these, so version 1 must never change: docs/checks.md has the method."""

from hashlib import blake2b

from tfrtool.kernel.values import Rows


class Digest:
    """Takes each record's 16-byte hash, in order."""

    def __init__(self, ignore_order: bool) -> None:
        self.ignore_order, self.records = ignore_order, 0
        self._chain, self._sum = blake2b(digest_size=16), 0

    def merge(self, hashes: Rows) -> None:
        self.records += len(hashes)
        if self.ignore_order:
            import numpy as np

            limbs = np.frombuffer(hashes.joined, "<u4").reshape(-1, 4).sum(0, dtype=np.uint64)
            self._sum += sum(limb << 32 * place for place, limb in enumerate(limbs.tolist()))
        else:
            self._chain.update(hashes.joined)

    def __str__(self) -> str:
        if not self.ignore_order:
            return f"v1:{self._chain.hexdigest()}"
        state = self.records.to_bytes(8, "little") + (self._sum % 2**128).to_bytes(16, "little")
        return f"v1-unordered:{blake2b(state, digest_size=16).hexdigest()}"
