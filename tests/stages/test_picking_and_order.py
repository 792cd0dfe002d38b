import random
import re

import pytest
from support import example, framed, ids, numbered, sequence

import tfrtool
from tfrtool.stages.duplicates import unique


def numbers(count, **options):
    return tfrtool.range(count, name="id").options(**options)


@pytest.mark.slow_after(1)
def test_sample_is_fixed_by_the_seed_and_stages_are_independent(jobs):
    half = numbers(4000, jobs=jobs).sample(0.5)
    assert ids(half) == ids(half.options(seed=0)) != ids(half.options(seed=1))
    assert half.count() == pytest.approx(2000, abs=120)
    assert half.sample(0.5).count() == pytest.approx(1000, abs=100)


@pytest.mark.slow_after(1)
def test_sample_n_keeps_that_many_in_order(jobs):
    kept = ids(numbers(3000, jobs=jobs).sample_n(100))
    assert (len(kept), kept) == (100, sorted(set(kept)))
    assert kept == ids(numbers(3000, memory="8kB").sample_n(100))
    assert 1200 < sum(kept) / 100 < 1800
    assert ids(numbers(3).sample_n(9)) == [0, 1, 2]


def test_unique_ignores_key_order_and_keeps_frames(work):
    payloads = [example(b=1, a=2), b"raw", example(a=2, b=1), example(a=2), b"raw"]
    tfrtool.read(work.write("in", payloads)).unique().write(work / "out")
    assert work.payloads("out") == [payloads[0], b"raw", payloads[3]]


@pytest.mark.parametrize("memory", ["1GB", "10kB"])
@pytest.mark.slow_after(1)
def test_unique_by_and_sort_by_within_memory(work, jobs, memory):
    rng = random.Random(0)
    keys = [rng.randrange(-40, 40) for _ in range(1000)]
    data = tfrtool.read(work.write("in", [{"id": n, "k": k} for n, k in enumerate(keys)]), jobs=jobs, memory=memory)
    assert ids(data.unique("k")) == sorted(map(keys.index, set(keys)))
    assert ids(data.sort_by("k")) == sorted(range(1000), key=keys.__getitem__)
    assert ids(data.sort_by("k", descending=True)) == sorted(range(1000), key=keys.__getitem__, reverse=True)


@pytest.mark.parametrize("source", ["in", "-"])
@pytest.mark.parametrize("memory", ["1GB", "10kB"])
def test_unique_by_keeps_the_right_records_when_bad_ones_are_skipped(work, source, memory):
    keys = ["k" * (n * 7 % 30) + "\0" * (n % 4) for n in range(400)]  # Short and long ones, which differ by little.
    data = framed(record for n, k in enumerate(keys) for record in ({"id": n, "k": k}, b"\xff not an Example"))
    work.put("in", data)
    found = work.lines(f"cat {source} --unique-by k --skip-errors --memory {memory}", stdin=data)
    assert ids(found) == sorted(map(keys.index, set(keys)))


def test_unique_fails_if_its_second_pass_finds_fewer_records(work, monkeypatch):
    path, first_of_each = work.write("in", numbered(1000)), unique.first_of_each

    def then_shorten(*arguments):
        yield from first_of_each(*arguments)
        work.write("in", numbered(500))

    monkeypatch.setattr(unique, "first_of_each", then_shorten)
    with pytest.raises(tfrtool.Error, match=r"shrank|changed"):
        tfrtool.read(path, memory="10kB").unique("id").count()


@pytest.mark.parametrize("values", [[-2.5, -0.5, 0.0, 1e-9, 3.0], ["", "a", "a\0", "ab", "é"], [[1], [1, 0], [2]]])
def test_values_sort_as_python_sorts_them_and_missing_ones_last(work, values):
    work.write("in", [{"id": -1}, *({"id": n, "k": value} for n, value in reversed(list(enumerate(values))))])
    assert ids(work.lines("cat in --sort-by k")) == [*range(len(values)), -1]
    assert ids(work.lines("cat in --sort-by k:desc")) == [*reversed(range(len(values))), -1]


def test_a_shuffle_buffer_moves_nothing_further_forward_than_its_size(jobs, monkeypatch):
    order = ids(numbers(500, jobs=jobs).shuffle(20))
    assert sorted(order) == list(range(500)) != order
    assert max(number - position for position, number in enumerate(order)) == 19
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "3000")
    assert ids(numbers(500).shuffle(20)) == order


def test_each_round_is_shuffled_anew_unless_told_not_to(work):
    data = framed(numbered(20))
    anew = ids(work.lines("cat --shuffle-buffer 50 --repeat 2", stdin=data))
    same = ids(work.lines("cat --shuffle-buffer 50 --repeat 2 --no-reshuffle", stdin=data))
    assert anew[:20] == same[:20] == same[20:] != anew[20:]
    assert sorted(anew[20:]) == list(range(20))


@pytest.mark.parametrize(
    "train",
    [
        lambda data: data.shuffle(seed=1).skip(20),
        lambda data: data.shuffle(50).take(80).select("id"),
        lambda data: tfrtool.concat([data.shuffle(seed=1).skip(20)]),
    ],
)
def test_a_repeat_never_gives_records_that_were_held_out_after_a_shuffle(train):
    data = train(numbers(100))
    with pytest.raises(tfrtool.UsageError, match=r"would shuffle again before `(skip 20|take 80)`"):
        next(iter(data.repeat(3)))
    assert ids(data.repeat(3, reshuffle=False)) == ids(data) * 3
    batches = tfrtool.Loader(data.repeat(3), 40, {"id": "int64"}, shuffle=True)
    assert sorted(number for batch in batches for number in batch["id"]) == sorted(ids(data) * 3)


def test_a_repeat_may_follow_a_limit_that_holds_nothing_out():
    assert numbers(10).shuffle().repeat().take(15).repeat(2).count() == 30
    assert numbers(10).skip(2).shuffle().repeat(2).count() == 16


def test_copies_of_a_record_are_sampled_apart():
    for copies in (
        numbers(1).repeat(400),
        numbers(1).map(lambda r: [r] * 400),
        numbers(400).window(400, 1).unbatch().where("id == 399"),
    ):
        assert 150 < copies.sample(0.5).count() < 250


def test_an_endless_plan_ends_with_take_or_an_empty_round():
    assert ids(numbers(2).repeat().prefetch(2).take(5)) == [0, 1, 0, 1, 0]
    assert ids(numbers(2).where("id > 5").repeat()) == []


def test_files_are_shuffled_whole(work):
    for number in range(8):
        work.write(f"d/{number}", numbered(2, 2 * number))
    order = ids(work.lines("cat d --shuffle-files --seed 1"))
    assert sorted(order) == list(range(16)) != order
    assert [number + 1 for number in order[::2]] == order[1::2]


def test_groups_are_elements_to_later_stages(jobs):
    batches = ids(numbers(30, jobs=jobs, memory="1kB").batch(3).repeat(2).unique().shuffle().skip(1))
    assert len(batches) == 9
    assert all(batch == list(range(batch[0], batch[0] + 3)) for batch in batches)


def test_unbatch_gives_a_sequences_steps(work, jobs):
    work.write("in", [sequence({"u": "a"}, {"x": [1, 2], "y": [None, 0.5]}), sequence({}, {"x": []})])
    assert work.lines(f"cat in --unbatch --unwrap -j {jobs}") == [{"u": "a", "x": 1}, {"u": "a", "x": 2, "y": 0.5}]


def test_pad_clips_or_pads_lists_and_feature_lists(work, jobs):
    work.write("in", [{"id": 0}, {"t": [1, 2, 3]}, {"t": 1}])
    assert [r["t"] for r in work.lines(f"cat in --pad t=2:-1 -j {jobs}")] == [[-1, -1], [1, 2], [1, -1]]
    assert "can't be padded with 'x'" in work.fails("cat in --pad t=2:x")
    assert "nearest: 't'" in work.fails("cat in --pad tt=2")
    work.write("in", [sequence({}, {"v": [[0.5, 1.5]]})])
    assert work.lines("cat in --pad v=2")[0]["feature_lists"] == {"v": [[0.5, 1.5], [0.0, 0.0]]}


def test_rename(work):
    work.write("in", [{"a": 1, "b": 2}])
    assert work.lines("cat in --rename a=b,b=a --unwrap") == [{"a": 2, "b": 1}]
    assert "two features would be named 'b'" in work.fails("cat in --rename a=b")
    assert "no record has a feature 'c'" in work.fails("cat in --rename c=d -o out")


def test_a_whole_file_without_the_key_gets_the_warning(work):
    assert (
        "no value for 'id'"
        in work.run("count --sort-by id", work.write("a", numbered(2)), work.write("b", [{"x": 1}] * 2)).err
    )


def test_examples_stay_examples_among_sequences(work):
    work.write("a", [sequence({"id": 1}, {"x": [1]})])
    work.write("b", numbered(1))
    assert work.lines("cat a b --sort-by id")[0] == {"id": [0]}
    assert work.lines("group a --by id --count") == [{"count": [1], "id": [1]}]


def test_nested_repeats_shuffle_each_round_anew():
    order = ids(numbers(20).shuffle(20).repeat(2).repeat(2))
    assert len({tuple(order[at : at + 20]) for at in range(0, 80, 20)}) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--repeat", "forever", "--where", "b == 1"], "no record has a feature 'b'"),
        (["--batch", "2", "--batch", "2"], "record 3 .* 'a' is float here"),
        (["--take", "1", "--where", "1 in a[0]"], "needs a list or a text"),
    ],
)
def test_mistakes_end_in_a_message(work, options, cause):
    work.write("in", [{"a": 1}] * 3 + [{"a": 1.5}])
    assert re.search(cause, work.fails("cat in", *options))
