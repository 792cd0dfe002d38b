"""`--keep-items` filters parallel lists together."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import sequence

import tfrtool
from tfrtool.expressions.syntax import split_assignment

BOXES = [
    {"id": 0, "box/name": ["bird", "cat", "dog"], "box/x": [0.5, 0.25, 1.0], "box/view": bytes, "boxes": [1, 2]},
    {"id": 1, "box/name": ["bird"], "box/x": [0.75]},
    {"id": 2},
    {"id": 3, "box/x": [0.125, 0.0], "box/name": ["cat", "cat"]},
]


def test_a_class_is_removed_from_every_list_and_other_records_are_copied(work, jobs):
    work.write("in", BOXES)
    done = work.run(f"cat in -j {jobs} -o out --keep-items box", '`box/name` != "bird"')
    assert "warning" not in done.err
    assert work.lines("cat out -n 2") == [
        {"id": [0], "box/name": ["cat", "dog"], "box/x": [0.25, 1.0], "box/view": [], "boxes": [1, 2]},
        {"id": [1], "box/name": [], "box/x": []},
    ]
    assert work.payloads("out")[2:] == work.payloads("in")[2:]


@given(st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1, max_size=4), min_size=1))
@pytest.mark.slow
def test_the_kept_items_are_those_that_python_keeps(images):
    records = [{"n": len(items), "o/h": [h for h, _ in items], "o/w": [w for _, w in items]} for items in images]
    kept = tfrtool.from_iterable(records).keep_items("o/", "n == 3 or `o/h` != 0 and `o/w` // `o/h` > 1")
    assert [list(zip(r["o/h"], r["o/w"], strict=True)) for r in kept] == [
        [(h, w) for h, w in items if len(items) == 3 or (h != 0 and w // h > 1)] for items in images
    ]


def test_one_list_and_the_steps_of_feature_lists_are_filtered(work):
    assert list(tfrtool.from_iterable([{"t": [4, 0, 5]}]).keep_items("t", "t != 0")) == [{"t": [4, 5]}]
    steps = sequence({}, {"s/reward": [[0], [1], [2]], "s/action": [[1, 2], [3], [5, 6]]})
    (record,) = tfrtool.read(work.write("in", [steps])).keep_items("s", "`s/reward` != 1")
    assert record["feature_lists"] == {"s/reward": [[0], [2]], "s/action": [[1, 2], [5, 6]]}


def test_an_item_of_several_values_follows_its_type(work):
    types = work.put("schema.json", '{"version": 1, "features": {"o/box": {"kind": "int64", "shape": [null, 2]}}}')
    work.write("in", [{"o/box": [1, 2, 3, 4, 5, 6], "o/id": [7, 8, 9]}])
    (record,) = tfrtool.read(work / "in").options(schema=types).keep_items("o", "`o/id` != 8")
    assert record == {"o/box": [1, 2, 5, 6], "o/id": [7, 9]}


@pytest.mark.parametrize(
    ("prefix", "expression", "cause"),
    [
        ("bx", "id > 0", "no record has a feature 'bx'.*nearest: 'box'"),
        ("box", "`box/nme` == 'cat'", "no record has a feature 'box/nme'"),
        ("box", "boxes > 1", "record 0 .* gives 2 answers, but the number of items is 3"),
    ],
)
def test_mistakes_are_errors(work, jobs, prefix, expression, cause):
    with pytest.raises(tfrtool.Error, match=cause):
        tfrtool.read(work.write("in", BOXES), jobs=jobs).keep_items(prefix, expression).count()


def test_lists_of_different_lengths_are_an_error(work):
    work.write("in", [BOXES[1], {"box/name": ["a", "b"], "box/x": [0.5, 0.5, 0.5]}])
    message = work.fails("cat in -o out --keep-items box", "`box/x` > 0")
    assert "record 1" in message
    assert "2 in 'box/name' but 3 in 'box/x'" in message


def _episodes(work, records, dataset):
    """The records, with types that make their features the steps of an RLDS Dataset, or of none."""
    work.write("in", records)
    tfrtool.to_tfds({"train": tfrtool.read(work / "in")}, work / "rlds", episodes=dataset)
    return tfrtool.read(work / "rlds")


EPISODES = [
    {"steps/reward": [0, 1, 2, 0], "steps/is_first": [1, 0, 0, 0], "steps/is_last": [0, 0, 0, 1]},
    {"steps/reward": [0, 0], "steps/is_first": [1, 0], "steps/is_last": [0, 1]},
    {"steps/reward": [0, 3, 0], "steps/is_first": [1, 0, 0], "steps/is_last": [0, 0, 1]},
    {"steps/reward": [4, 5, 0], "steps/is_first": [1, 0, 0], "steps/is_last": [0, 0, 0]},  # It was cut short.
]


def test_the_marks_of_an_episodes_ends_move_to_the_steps_that_stay(work):
    assert list(_episodes(work, EPISODES, "steps").keep_items("steps", "`steps/reward` > 0")) == [
        {"steps/reward": [1, 2], "steps/is_first": [1, 0], "steps/is_last": [0, 1]},
        {"steps/reward": [], "steps/is_first": [], "steps/is_last": []},
        {"steps/reward": [3], "steps/is_first": [1], "steps/is_last": [1]},
        {"steps/reward": [4, 5], "steps/is_first": [1, 0], "steps/is_last": [0, 0]},
    ]


def test_lists_that_are_no_rlds_steps_keep_their_values(work):
    first, *_ = _episodes(work, EPISODES, None).keep_items("steps", "`steps/reward` > 0")
    assert first == {"steps/reward": [1, 2], "steps/is_first": [0, 0], "steps/is_last": [0, 0]}


def test_slips_in_editing_steps_are_answered_with_what_to_type(work):
    episodes = _episodes(work, EPISODES, "steps")
    with pytest.raises(tfrtool.Error, match=r"to drop the features under it, write 'steps/\*'"):
        list(episodes.drop("steps"))
    with pytest.raises(tfrtool.Error, match="at once with `--keep-items steps`"):
        tfrtool.to_tfds({"train": episodes.keep_items("steps/reward", "`steps/reward` > 0")}, work / "out")
    for text in ("`steps/action`[:, 6] = 1", "action[6]=1"):
        with pytest.raises(tfrtool.UsageError, match="sets part of a feature"):
            split_assignment(text)
    assert split_assignment("`action[6]` = x[0] == 1") == ("action[6]", "x[0] == 1")
