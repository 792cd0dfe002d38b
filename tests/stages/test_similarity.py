"""What counts as a word, and how well MinHash agrees with the exact Jaccard similarity."""

import numpy as np
import pytest

import tfrtool
from tfrtool.kernel.values import Rows
from tfrtool.stages.similarity import MinHash, ngram_hashes

pytestmark = pytest.mark.filterwarnings("ignore:dedup by text near")


def hashes(text, n=1):
    return ngram_hashes(Rows.of([text.encode(errors="surrogateescape")]), n)[1].tolist()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  Well-known,\tFACTS!\n42", "well known facts 42"),
        ("Don't don\N{RIGHT SINGLE QUOTATION MARK}t", "dont dont"),
        ("«ÉTÉ»—e\u0301te\u0301\u00a0Straße…", "ete ete strasse"),
        ("ΟΔΌΣ Οδός ПРИВЕТ", "οδοσ οδοσ привет"),
        ("\ufeffof\N{LATIN SMALL LIGATURE FI}ce hy\u00adphen \uff21\uff22", "office hyphen ab"),
        ("我爱Python。カメラです", "我 爱 python カ メ ラ で す"),
        ("มาหาดูดี", "มา หา ดู ดี"),
        ("good👍\ufe0fjob", "good 👍 job"),
        ("नमस्ते दुनिया। 안녕 세상", "नमस्ते दुनिया 안녕 세상"),
        ("CAF\udce9, caf\udce8", "caf\udce9 caf\udce8"),
    ],
)
def test_words_ignore_case_accents_punctuation_and_spacing(text, words):
    assert [[value] for value in hashes(text)] == list(map(hashes, words.split()))
    assert len(set(hashes(text))) == len(set(words.split()))


def test_an_ngram_is_its_words_in_order_and_a_short_text_is_one():
    rows, values = ngram_hashes(Rows.of([b"a b c d", b"b c d", b"d c b", b"b c", b"bc", b"", b"?", b"!", b"?"]), 3)
    assert rows.tolist() == [0, 0, 1, 2, 3, 4, 5, 6, 7, 8]
    assert [values.tolist().index(value) for value in values] == [0, 1, 1, 3, 4, 5, 6, 7, 8, 7]
    assert hashes("a b", 10**30) == hashes("a b", 2)


def jaccard(first, second):
    a, b = ({tuple(words[at : at + 5]) for at in range(max(1, len(words) - 4))} for words in (first, second))
    return len(a & b) / len(a | b)


def planted(count, least, most, lengths):
    """Yield pairs of texts whose exact similarity is just above `least` or, if that is 0, just below `most`."""
    random = np.random.default_rng(0)
    while count:
        words = [f"w{number}" for number in random.integers(50_000, size=random.integers(*lengths))]
        # Replacing k of g n-grams gives a similarity of (g - k) / (g + k).
        aim, ngrams = least or most, max(1, len(words) - 4)
        changed = int(ngrams * (1 - aim) / (1 + aim)) + (not least)
        other = words[: len(words) - changed] + [f"x{number}" for number in random.integers(50_000, size=changed)]
        if least <= jaccard(words, other) < most:
            count -= 1
            yield " ".join(words), " ".join(other).upper()


def count_kept(texts, threshold=0.8):
    return tfrtool.from_iterable({"text": text} for text in texts).dedup("text", near=threshold).count()


def share_removed(pairs, threshold):
    texts = [text for side in zip(*pairs, strict=True) for text in side]
    return (len(texts) - count_kept(texts, threshold)) / (len(texts) / 2)


@pytest.mark.parametrize(
    ("threshold", "alike", "unlike", "lengths"),
    [(0.8, 0.9, 0.6, (60, 160)), (0.8, 0.9, 0.6, (2, 30)), (0.5, 0.65, 0.3, (20, 60)), (0.9, 0.97, 0.75, (80, 100))],
)
@pytest.mark.slow_after(2)
def test_similar_texts_are_removed_and_others_stay(threshold, alike, unlike, lengths):
    assert share_removed(planted(500, alike, 2, lengths), threshold) >= 0.98
    assert share_removed(planted(2000, 0, unlike, lengths), threshold) < 0.001


def test_a_shared_template_neither_makes_duplicates_nor_hides_them():
    template = [f"t{at}" for at in range(78)]
    pages = [[*template, *(f"p{page}w{at}" for at in range(26))] for page in range(3000)]
    copies = [[*page[:-5], *"abcde"] for page in pages[-500:]]
    assert 0.58 < jaccard(pages[0], pages[1]) < 0.6 and 0.9 < jaccard(pages[-1], copies[-1]) < 0.91
    assert count_kept(map(" ".join, pages)) > 3000 * 0.999
    assert count_kept(map(" ".join, pages + copies)) <= 3000 + 500 * 0.02


@pytest.mark.slow
def test_a_cluster_of_100_000_takes_linear_work(monkeypatch):
    compared, confirms = [], MinHash.confirms

    def counting(self, sketches, others):
        compared.append(len(sketches))
        return confirms(self, sketches, others)

    monkeypatch.setattr(MinHash, "confirms", counting)
    text = " ".join(f"w{at}" for at in range(60))
    assert count_kept(f"{text} {number}" if number % 2 else text for number in range(100_000)) == 1
    assert 100_000 <= sum(compared) < 100_000 * 20
