"""`split` with both `by` and `stratify`, and with list labels. The shares are counted here, from the written files."""

import itertools
import random
import warnings
from collections import Counter

import pytest

import tfrtool
from tfrtool.stages import stratify, stratify_keys

FRACTIONS = {"train": 0.7, "val": 0.2, "test": 0.1}


@pytest.fixture
def split(tmp_path):
    """Split (key, labels) pairs. Return each pair's part, and the warnings."""

    def run(pairs, fractions=FRACTIONS, by="key", **options):
        records = [{"id": n, "key": key, "label": labels or None} for n, (key, labels) in enumerate(pairs)]
        tfrtool.from_iterable(records).write(tmp_path / "in", force=True)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            data = tfrtool.read(tmp_path / "in").options(**options)
            files = data.split(tmp_path / "out", fractions, by=by, stratify="label", force=True)
        found = sorted((record["id"][0], file.part) for file in files for record in tfrtool.read(file.path))
        assert [n for n, _ in found] == list(range(len(pairs)))
        parts = [part for _, part in found]
        if by:
            assert len({(key, part) for (key, _), part in zip(pairs, parts, strict=True)}) == len(dict(pairs))
        return parts, " ".join(str(warning.message) for warning in caught)

    return run


def missed(pairs, parts, fractions=FRACTIONS):
    """The classes of which some part has a share that is more than 2 points from its fraction."""
    counts = Counter((label, part) for (_, labels), part in zip(pairs, parts, strict=True) for label in labels)
    totals = Counter(label for _, labels in pairs for label in labels)
    cells = itertools.product(totals, fractions)
    return {c for c, part in cells if abs(counts[c, part] / totals[c] - fractions[part]) > 0.020001}


def patients(seed, count=120, classes=(0, 1, 2, 3), most_labels=1):
    rng, pairs = random.Random(seed), []
    for key in range(count):
        weights = [rng.random() ** 3 / (rank + 1) for rank in range(len(classes))]
        pairs += [(key, rng.choices(classes, weights, k=rng.randint(1, most_labels))) for _ in range(rng.randint(1, 9))]
    rng.shuffle(pairs)
    return pairs


@pytest.mark.parametrize("classes", [(0, -1, 256, 2**40), (0.5, -1.0, 0.0, 3.0), (b"", b"\0", b"a\0\0b", b"\xff")])
@pytest.mark.parametrize(("most_labels", "by"), [(1, "key"), (6, "key"), (6, None)])
def test_each_class_gets_its_shares(split, classes, most_labels, by):
    pairs = patients(most_labels, 120, classes, most_labels)
    parts, warned = split(pairs, by=by)
    assert not missed(pairs, parts)
    assert not missed([(0, [0])] * len(pairs), parts)
    assert not warned


@pytest.mark.parametrize("seed", range(25))
def test_a_few_keys_get_their_shares_whenever_some_assignment_gives_them(split, seed):
    rng, halves = random.Random(seed), {"a": 0.5, "b": 0.5}
    pairs = [(key, [label] * rng.randint(1, 12)) for key in range(rng.randint(2, 7)) for label in (2, 3)]
    assignments = itertools.product(halves, repeat=len(pairs) // 2)
    is_possible = any(not missed(pairs, [each[key] for key, _ in pairs], halves) for each in assignments)
    parts, warned = split(pairs, halves, seed=seed)
    assert set(parts) == set(halves)
    assert is_possible == (not missed(pairs, parts, halves))
    assert {label for label in (2, 3) if f"label = {label} " in warned} == missed(pairs, parts, halves)


def test_only_the_seed_changes_the_result_when_few_keys_may_move(split, monkeypatch):
    monkeypatch.setattr(stratify_keys, "_ENTRIES", 0)
    monkeypatch.setattr(stratify_keys, "_ENTRIES_PER_CLASS", 200)
    pairs = patients(0, 500, most_labels=2)
    parts, _ = split(pairs)
    assert not missed(pairs, parts)
    assert parts != split(pairs, seed=1)[0]
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "2000")
    assert parts == split(pairs[::-1], jobs=1, memory="20kB")[0][::-1]


def test_a_huge_key_and_a_rare_class_are_named_and_spoil_no_other_class(split):
    pairs = (
        [(-1, ["huge"])] * 2000 + [(-2, ["rare"])] + patients(0, 60, ("a", "b")) + [(n, []) for n in range(100, 150)]
    )
    parts, warned = split(pairs, FRACTIONS | {"none": 0})
    assert missed([(key, labels or [None]) for key, labels in pairs], parts) == {"huge", "rare"}
    assert "label = 'huge' (2,000 of 2,000 in train, not 70%), label = 'rare'" in warned
    assert "none" not in parts


def test_values_that_all_differ_still_fill_the_parts(split):
    parts, warned = split([(n, [n / 7]) for n in range(300)])
    assert not missed([(0, [0])] * 300, parts)
    assert "300 of 300 classes" in warned


def test_no_part_is_empty_if_there_is_a_key_for_each(split):
    fractions = {"a": 0.96, "b": 0.01, "c": 0.01, "d": 0.01, "e": 0.01}
    assert set(split([(n % 5, [0]) for n in range(50)], fractions)[0]) == set(fractions)


def test_each_position_of_a_one_hot_label_is_a_class(split):
    pairs = patients(1)
    one_hot = [(key, [int(n == label) for n in range(4)]) for key, (label,) in pairs]
    assert not missed(pairs, split(one_hot)[0])


def test_lists_that_are_balanced_as_whole_values_keep_their_parts(split):
    numbers = [(n, [n % 3]) for n in range(300)]
    lists = [(n, [label, 7]) for n, (label,) in numbers]
    assert split(lists, by=None) == split(numbers, by=None)


@pytest.mark.parametrize("by", ["key", None])
def test_images_with_a_class_are_balanced_as_well_as_its_boxes(split, by):
    rng = random.Random(0)
    pairs = [(n, [n % 4] * rng.choice([1, 1, 2, 30]) + [9] * rng.randrange(20) if n % 7 else []) for n in range(400)]
    parts, warned = split(pairs, by=by)
    assert not missed(pairs, parts)
    assert not missed([(key, set(labels) or [None]) for key, labels in pairs], parts)
    assert not warned


def test_lists_may_have_any_number_of_combinations(split, monkeypatch):
    monkeypatch.setattr(stratify, "MAX_VALUES", 10)
    pairs = patients(2, most_labels=5)
    assert not missed(pairs, split(pairs, by=None)[0])


def test_too_many_classes_are_refused(split):
    with pytest.raises(tfrtool.Error, match="more than 10,000 classes"):
        split([(0, list(range(10_001)))])
