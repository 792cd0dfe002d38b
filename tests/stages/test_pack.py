import random
import re
import warnings

import numpy as np
import pytest
from support import TESTDATA, sequence

import tfrtool
from tfrtool import DataError, DataWarning, UsageError

pytestmark = pytest.mark.filterwarnings("ignore::tfrtool.DataWarning")


def packed(data):
    """The records, and the messages for the user."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        return list(data), [str(warning.message) for warning in caught]


def by_the_specification(records, lengths):
    rows = []
    for record in records:
        for row in rows[-128:]:
            if all(sum(len(r[name]) for r in [*row, record]) <= length for name, length in lengths.items()):
                row.append(record)
                break
        else:
            rows.append([record])
    for row in rows:
        expected = {}
        for name, length in lengths.items():
            cells = [(value, n, at) for n, record in enumerate(row, 1) for at, value in enumerate(record[name])]
            cells += [(0, 0, 0)] * (length - len(cells))
            for suffix, values in zip(("", "_segment_ids", "_positions"), zip(*cells, strict=True), strict=True):
                expected[name + suffix] = list(values)
        yield expected


def test_a_later_sequence_fills_the_first_gap_that_it_fits(work):
    work.write("in.tfrecord", [{"t": t} for t in ([1, 2, 3], [4, 5, 6, 7], [8], [9, 10], [11])])
    done = work.run("cat in.tfrecord --pack t=5")
    assert done.out.splitlines() == [
        '{"t":[1,2,3,8,11],"t_positions":[0,1,2,0,0],"t_segment_ids":[1,1,1,2,3]}',
        '{"t":[4,5,6,7,0],"t_positions":[0,1,2,3,0],"t_segment_ids":[1,1,1,1,0]}',
        '{"t":[9,10,0,0,0],"t_positions":[0,1,0,0,0],"t_segment_ids":[1,1,0,0,0]}',
    ]
    assert done.err == "tfrtool: note: packed 5 records into 3: t 73.3% full\n"


def test_several_features_are_packed_as_specified(work, jobs):
    rng = random.Random(0)
    records = [{"a": [n] * rng.randint(1, 9), "b": [n / 2] * rng.randint(0, 5)} for n in range(1, 500)]
    path = work.write("in.tfrecord", [record | {"b": record["b"] or float} for record in records])
    expected = list(by_the_specification(records, {"a": 10, "b": 6}))
    assert len(expected) > 256
    assert list(tfrtool.read(path, jobs=jobs).pack({"a": 10, "b": 6})) == expected


@pytest.mark.parametrize(("full_rows", "first_row"), [(127, [1, 3]), (128, [1, 0])])
def test_exactly_128_rows_are_open(full_rows, first_row):
    data = tfrtool.from_iterable([{"t": [1]}, *[{"t": [2, 2]}] * full_rows, {"t": [3]}])
    assert next(iter(data.pack({"t": 2})))["t"] == first_row


def test_short_sequences_fill_the_rows_and_none_is_lost():
    lengths = np.random.default_rng(0).integers(1, 512, 1500)
    data = tfrtool.from_iterable([{"t": np.full(length, n)} for n, length in enumerate(lengths, 1)])
    rows, (note,) = packed(data.pack({"t": 2048}).numpy())
    counts = np.bincount(np.concatenate([row["t"] for row in rows]))
    assert counts[1:].tolist() == lengths.tolist()
    share = 1 - counts[0] / counts.sum()
    assert share >= 0.95
    assert note == f"packed 1,500 records into {len(rows)}: t {share:.1%} full"


def test_a_longer_sequence_is_refused_skipped_or_cut(work):
    path = work.write("in.tfrecord", [{"t": [1]}, {"t": [2, 3, 4]}])
    with pytest.raises(DataError, match=r"record 1 .*'t' has 3 values, more than the 2 .*--pack-cut"):
        list(tfrtool.read(path).pack({"t": 2}))
    rows, messages = packed(tfrtool.read(path, skip_errors=True).pack({"t": 2}))
    assert [row["t"] for row in rows] == [[1, 0]]
    assert "skipped 1 bad record" in messages[-1]
    done = work.run("cat in.tfrecord --pack t=2 --pack-cut --select t")
    assert done.out.split() == ['{"t":[1,0]}', '{"t":[2,3]}']
    assert "cut 1 record to fit" in done.err


def test_what_is_left_out_is_reported(work):
    data = tfrtool.read(path := work.write("in.tfrecord", [{"t": int}, {"t": [1], "id": 7}])).pack({"t": 2})
    rows, messages = packed(data)
    assert rows == [{"t": [1, 0], "t_positions": [0, 0], "t_segment_ids": [1, 0]}]
    assert "not packed: 'id'" in messages[0]
    assert messages[-1] == "pack: left out 1 record with no values"
    with pytest.raises(tfrtool.Error, match="is an input"):
        data.write(path, force=True)


def test_an_endless_stream_is_packed_and_reported(work):
    rows, messages = packed(
        tfrtool.read(work.write("in", [{"t": [1] * 500, "id": 7}])).repeat().pack({"t": 1000}).take(2)
    )
    assert [row["t"] for row in rows] == [[1] * 1000] * 2
    assert "not packed: 'id'" in messages[0]
    assert "t 100.0% full" in messages[1]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"tt": [1]}, "there is no 't' to pack; nearest: 'tt'"),
        ({"t": b"x"}, "'t' holds bytes"),
        ({"t": 1.5}, "'t' is float here but int64"),
        (sequence({}, {"t": [[1]]}), "'t' is a feature list"),
    ],
)
def test_a_record_that_cannot_be_packed_is_named(work, second, message):
    with pytest.raises(DataError, match=f"record 1 .*{re.escape(message)}"):
        list(tfrtool.read(work.write("in.tfrecord", [{"t": [1]}, second])).pack({"t": 4}))


def test_skipping_errors_does_not_hide_a_misspelt_name(work):
    with pytest.raises(tfrtool.Error, match="no record has a feature 'tokns'"):
        list(tfrtool.read(work.write("in.tfrecord", [{"tokens": [1]}]), skip_errors=True).pack({"tokns": 4}))


@pytest.mark.parametrize("lengths", [{}, "t", {"t": 0}, {"t": 1.5}, {"t": 1 << 30}, {"t": 2, "t_positions": 2}])
def test_bad_lengths_are_refused(lengths):
    with pytest.raises(UsageError):
        tfrtool.range(1).pack(lengths)


def test_types_follow_the_packing():
    robot = tfrtool.read(f"{TESTDATA}/robot/1.0.0:train")
    data = robot.pack({"steps/reward": 64})
    assert {name: str(type_) for name, type_ in data.types().items()} == {
        "steps/reward": "float32 (64,)",
        "steps/reward_segment_ids": "int64 (64,)",
        "steps/reward_positions": "int64 (64,)",
    }
    assert next(data.batch(1).numpy())["steps/reward"].shape == (1, 64)
    with pytest.raises(UsageError, match="only a list of numbers"):
        robot.pack({"steps/action": 64}).count()


def split_by_the_specification(records, names, length):
    cells = [(number, [r[name][at] for name in names]) for number, r in enumerate(records) for at in range(len(r["a"]))]
    for start in range(0, len(cells), length):
        numbers, values = zip(*cells[start : start + length], strict=True)
        padding, expected = [0] * (length - len(numbers)), {}
        for index, name in enumerate(names):
            expected[name] = [value[index] for value in values] + padding
            expected[f"{name}_segment_ids"] = [sorted(set(numbers)).index(n) + 1 for n in numbers] + padding
            expected[f"{name}_positions"] = [at - numbers.index(n) for at, n in enumerate(numbers)] + padding
        yield expected


@pytest.mark.parametrize("length", [1, 7, 64])
@pytest.mark.parametrize("chunk_bytes", ["200", "1000000"])
def test_split_carries_sequences_on_as_the_specification_says(work, monkeypatch, length, chunk_bytes):
    rng = random.Random(length)
    sizes = [rng.choice([1, 2, 7, 14, rng.randrange(1, 200)]) for _ in range(150)]
    records = [{"a": [rng.randrange(1, 99) for _ in range(n)], "b": [rng.randrange(4) / 2] * n} for n in sizes]
    path = work.write("in.tfrecord", records)
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", chunk_bytes)
    rows, messages = packed(tfrtool.read(path).pack({"a": length, "b": length}, split=True))
    assert rows == list(split_by_the_specification(records, "ab", length))
    assert f"packed 150 records into {len(rows):,}:" in messages[0]


def test_the_rows_of_one_split_sequence_are_sampled_one_by_one(work):
    rows = tfrtool.read(work.write("in.tfrecord", [{"a": list(range(2000))}])).pack({"a": 2}, split=True)
    assert 400 < rows.sample(0.5).count() < 600


def test_split_refuses_features_that_could_not_stay_side_by_side(work):
    data = tfrtool.read(work.write("in.tfrecord", [{"a": [1, 2], "b": [1, 2]}, {"a": [1, 2, 3], "b": [1]}]))
    with pytest.raises(DataError, match=r"record 1.*'a' has 3, 'b' has 1"):
        list(data.pack({"a": 4, "b": 4}, split=True))
    with pytest.raises(UsageError, match="the same length"):
        data.pack({"a": 4, "b": 2}, split=True)
    with pytest.raises(UsageError, match="not both"):
        data.pack({"a": 4}, cut=True, split=True)
