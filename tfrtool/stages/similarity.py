"""What `dedup` computes from a text: the hashes of its word n-grams, and their MinHash signature.

Two texts' Jaccard similarity is the share of their distinct n-grams that both have. It is also the chance that a hash
function has its least value at the same n-gram in both, so the share of equal values in two signatures estimates it.
"""

import unicodedata
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrtool import kernel
from tfrtool.errors import UsageError
from tfrtool.kernel.values import MAX_RECORD, MINHASHES, Rows, int64s

NEAR_WORDS = 5  # The length of the n-grams that MinHash compares.
SKETCH_BYTES = MINHASHES // 2
_EQUAL_BY_CHANCE = 1 / 16  # A sketch keeps four bits of each value.
_LEAST_CANDIDATES = 0.9  # The share of the pairs right at the threshold that must have a band in common.

# How the names of characters begin, in scripts that put no spaces between words.
_SYLLABLES = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "BOPOMOFO", "YI ")
_UNSPACED_LETTERS = ("THAI", "LAO", "KHMER", "MYANMAR", "TAI ", "NEW TAI", "JAVANESE", "BALINESE")


def ngram_hashes(texts: Rows, n: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the row of the text, and a hash, for each `n` consecutive words. A shorter text is one n-gram."""
    ngrams = _word_ngrams(texts, n)
    return np.arange(len(texts)).repeat(np.diff(int64s(ngrams.offsets)) // 8), ngrams.array(np.uint64)


class MinHash:
    """Finds the pairs of texts whose word 5-grams have a Jaccard similarity of `threshold` or more.

    A signature is cut into bands. Texts that agree in a whole band are candidates, which their sketches then confirm.
    """

    def __init__(self, threshold: float) -> None:
        if not 0 < threshold <= 1:
            raise UsageError(f"--near takes a similarity above 0 and up to 1, such as 0.8, not {threshold}")
        self.threshold = threshold
        # Each band is a row to sort, so take the fewest that will do.
        self.bands = 1
        while self.bands < MINHASHES and self._chance_of_candidate() < _LEAST_CANDIDATES:
            self.bands += 1

    def _chance_of_candidate(self) -> float:
        band_agrees = self.threshold ** (MINHASHES // self.bands)
        return 1 - (1 - band_agrees) ** self.bands

    def sign(self, texts: Rows) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return a row of band keys and a sketch for each text. The keys of different bands differ."""
        keys, sketches = kernel.minhash(_word_ngrams(texts, NEAR_WORDS), self.bands)
        return keys.array(np.uint64).reshape(-1, self.bands), sketches.array(np.uint8).reshape(-1, SKETCH_BYTES)

    def confirms(self, sketches: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
        return similarity(sketches, others) >= self.threshold


def similarity(sketches: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """Estimate the Jaccard similarity of each pair of texts from their sketches."""
    differences = sketches ^ others
    unequal = (differences > 15).view(np.uint8) + (differences & 15 > 0)
    estimates: NDArray[Any] = 1 - unequal.sum(axis=-1, dtype=np.uint8) / (MINHASHES * (1 - _EQUAL_BY_CHANCE))
    return estimates


def _word_ngrams(texts: Rows, n: int) -> Rows:
    code_points = kernel.characters(texts)
    return kernel.word_ngrams(texts, min(n, MAX_RECORD), code_points, Rows.of(map(_simplified, code_points)))


@cache
def _simplified(code_point: int) -> bytes:
    """Return a character as it counts in a word: without case or accents, and with a space wherever a word ends."""
    character = chr(code_point)
    if character in "\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}\N{MODIFIER LETTER APOSTROPHE}":
        return b"'"
    parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(map(_simplified_part, parts)).encode()


def _simplified_part(character: str) -> str:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category == "So":  # Such as an emoji.
        return f" {character} "
    if category[0] in "PSZ" or category == "Cc" or character == "\N{ZERO WIDTH SPACE}":
        return " "
    if name.startswith(_UNSPACED_LETTERS) and (" VOWEL " in name or " SARA " in name):
        return f"{character} "  # Only a dictionary could tell these words apart. This gives about a syllable.
    if unicodedata.combining(character) or category == "Cf" or name.startswith("VARIATION SELECTOR"):
        return ""
    return f" {character} " if name.startswith(_SYLLABLES) else character
