"""Hashes the word n-grams of texts, and makes MinHash signatures of them. `stages/similarity.py` uses these."""

import re
import struct
from collections.abc import Iterable

from tfrtool.kernel.reference.rows import mix_bits
from tfrtool.kernel.values import MINHASHES, Buffer, Rows, ints

_MASK = (1 << 64) - 1
_ODD = 0x9E3779B97F4A7C15
_WORD = re.compile(rb"[0-9a-z\x80-\xff]+")


def characters(texts: Rows) -> memoryview:
    """Return the code points above 127 that the texts have, in ascending order. What is not UTF-8 is passed over."""
    found = {character for text in texts for character in set(text.decode(errors="ignore"))}
    return ints(sorted(code for code in map(ord, found) if code > 127))


def word_ngrams(texts: Rows, n: int, code_points: Buffer, replacements: Rows) -> Rows:
    """Return a row for each text, with a uint64 hash of each `n` consecutive words.

    First each of the `code_points`, which are above 127, gives way to its replacement. Then ASCII letters are put in
    lower case, and apostrophes are dropped. A word is a run of letters, digits and bytes above 127.
    A text of fewer than `n` words has one hash, of all its words. A text with no word has the hash of its bytes.
    """
    codes = memoryview(bytes(code_points)).cast("q")
    table = {code: new.decode(errors="surrogateescape") for code, new in zip(codes, replacements, strict=True)}
    rows = []
    for text in texts:
        replaced = text.decode(errors="surrogateescape").translate(table).encode(errors="surrogateescape")
        words = list(map(_hash_bytes, _WORD.findall(replaced.lower().replace(b"'", b"")) or [text]))
        hashes = [_hash_sequence(words[start : start + n]) for start in range(max(1, len(words) - n + 1))]
        rows.append(struct.pack(f"<{len(hashes)}Q", *hashes))
    return Rows.of(rows)


def minhash(ngrams: Rows, bands: int) -> tuple[Rows, Rows]:
    """Return the band keys and the sketch of each row of `word_ngrams`.

    A signature holds the least value that each of `MINHASHES` hash functions gives for the row's n-grams. It is cut
    into `bands` equal parts, and each part is hashed with its number to a uint64 key. The sketch has four bits of a
    hash of each value in the signature.
    """
    import numpy as np

    factors = np.array([mix_bits(number + 1) >> 32 | 1 for number in range(MINHASHES)], np.uint32)
    size, keys, sketches = MINHASHES // bands, bytearray(), bytearray()
    for row in ngrams:
        low, high = np.frombuffer(row, "<u4", len(row) // 8 * 2).reshape(-1, 2).T
        signature = [int((factor * low + high).min(initial=0xFFFFFFFF)) for factor in factors]
        for band in range(bands):
            keys += struct.pack("<Q", _hash_sequence([band, *signature[band * size : (band + 1) * size]]))
        bits = [(value * _ODD & _MASK) >> 60 for value in signature]
        sketches += bytes(first | second << 4 for first, second in zip(bits[::2], bits[1::2], strict=True))
    return Rows(keys, 8 * bands), Rows(sketches, MINHASHES // 2)


def _hash_bytes(data: bytes) -> int:
    state = _ODD
    for byte in data:
        state = (state ^ byte) * _ODD & _MASK
    return mix_bits(state)


def _hash_sequence(numbers: Iterable[int]) -> int:
    state = 0
    for number in numbers:
        state = (state * _ODD + number) & _MASK
    return mix_bits(state)
