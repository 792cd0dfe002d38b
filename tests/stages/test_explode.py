"""`explode` gives a record for each item of a list."""

import json

import pytest
from support import example, frame, ids, sequence

import tfrtool


def read(tmp_path, *payloads, **options):
    (tmp_path / "in").write_bytes(b"".join(map(frame, payloads)))
    return tfrtool.read(tmp_path / "in").options(**options)


def test_features_under_the_prefix_are_split_and_the_others_repeated(tmp_path, jobs):
    data = read(
        tmp_path,
        example({"id": 0, "box/x": [0.5, 1.5], "box/a/name": ["p", "q"], "boxes": [7, 8, 9]}),
        example({"id": 1, "box/x": float}),
        example({"id": 2}),
        example({"id": 3, "box": [-1, 300]}),
        jobs=jobs,
    )
    assert list(data.explode("box")) == [
        {"id": [0], "box/x": [0.5], "box/a/name": [b"p"], "boxes": [7, 8, 9]},
        {"id": [0], "box/x": [1.5], "box/a/name": [b"q"], "boxes": [7, 8, 9]},
        {"id": [3], "box": [-1]},
        {"id": [3], "box": [300]},
    ]


def test_the_steps_of_feature_lists_become_features(work):
    (work / "in").write_bytes(frame(sequence({"s/n": [5, 6]}, {"s/x": [[1, 2], None], "t": [[3]]})))
    assert work.lines("cat in --explode s") == [
        {"context": {"s/n": [5], "s/x": [1, 2]}, "feature_lists": {"t": [[3]]}},
        {"context": {"s/n": [6]}, "feature_lists": {"t": [[3]]}},
    ]
    assert work.lines("cat in --drop t --explode s/") == [{"s/n": [5], "s/x": [1, 2]}, {"s/n": [6]}]


def test_lists_of_different_lengths_are_an_error_that_can_be_skipped(tmp_path):
    data = read(tmp_path, *(example({"id": n, "s/a": [1, 2], "s/b": [0] * size}) for n, size in enumerate([2, 3, 2])))
    with pytest.raises(tfrtool.DataError, match=r"record 1\b.*2 in 's/a' but 3 in 's/b'.*--schema"):
        data.explode("s").count()
    with pytest.warns(tfrtool.DataWarning, match="skipped 1 bad record"):
        assert ids(data.options(skip_errors=True).explode("s")) == [0, 0, 2, 2]


def test_a_misspelt_prefix_is_an_error(tmp_path):
    with pytest.raises(tfrtool.Error, match=r"no record has a feature 'step'.*nearest: 'steps'"):
        read(tmp_path, example({"steps/reward": [1]})).explode("step").count()


def test_a_list_of_lists_without_a_type_is_refused(tmp_path):
    data = read(tmp_path, example({"s/ragged_flat_values": [4, 5], "s/ragged_row_lengths_0": [0, 2]}))
    with pytest.raises(tfrtool.DataError, match="list of lists"):
        data.explode("s").count()


def test_a_large_result_comes_in_order_and_its_records_are_sampled_separately(tmp_path):
    items = read(tmp_path, example({"id": list(range(400)), "repeated": [b"x" * 10_000]})).explode("id").select("id")
    assert ids(items) == list(range(400))
    assert items.sample(0.5).count() == pytest.approx(200, abs=40)


def tensor(dtype, *shape, encoding="none"):
    settings = {"dtype": dtype, "shape": {"dimensions": shape}, "encoding": encoding}
    return {"pythonClassName": "Tensor", "tensor": settings}


def list_of(feature, length=-1):
    return {"pythonClassName": "Sequence", "sequence": {"feature": feature, "length": length}}


def typed(tmp_path, features, record):
    """One record, with types stated as in the features.json of TFDS."""
    schema = tmp_path / "features.json"
    schema.write_text(json.dumps({"pythonClassName": "FeaturesDict", "featuresDict": {"features": features}}))
    return read(tmp_path, example(record), schema=schema)


def test_an_item_is_one_position_of_a_types_first_axis(tmp_path):
    features = {"s/xy": list_of(tensor("int32", 2)), "s/any": list_of(tensor("uint8", -1, -1, encoding="bytes"))}
    record = {"s/xy": [1, 2, 3, 4], "s/any/value": ["ab", "cde"], "s/any/shape": [1, 2, 3, 1], "s/untyped": [8, 9]}
    items = typed(tmp_path, features, record).explode("s")
    assert list(items) == [
        {"s/xy": [1, 2], "s/any/value": [b"ab"], "s/any/shape": [1, 2], "s/untyped": [8]},
        {"s/xy": [3, 4], "s/any/value": [b"cde"], "s/any/shape": [3, 1], "s/untyped": [9]},
    ]
    assert {name: type_.shape for name, type_ in items.types().items()} == {"s/xy": (2,), "s/any": (None, None)}


def test_nested_lists_lose_one_level_each_time(tmp_path):
    # [[[(1, 2)], []], [], [[(3, 4), (5, 6)]]]
    record = {"s/ragged_flat_values": [1, 2, 3, 4, 5, 6], "s/ragged_row_lengths_0": [2, 0, 1]}
    record["s/ragged_row_lengths_1"] = [1, 0, 2]
    once = typed(tmp_path, {"s": list_of(list_of(list_of(tensor("int64", 2))))}, record).explode("s")
    assert list(once) == [
        {"s/ragged_flat_values": [1, 2], "s/ragged_row_lengths_0": [1, 0]},
        {"s/ragged_flat_values": [], "s/ragged_row_lengths_0": []},
        {"s/ragged_flat_values": [3, 4, 5, 6], "s/ragged_row_lengths_0": [2]},
    ]
    assert list(once.explode("s")) == [{"s": [1, 2]}, {"s": []}, {"s": [3, 4, 5, 6]}]
    assert list(once.explode("s").explode("s")) == [{"s": [1, 2]}, {"s": [3, 4]}, {"s": [5, 6]}]


@pytest.mark.parametrize(
    ("feature", "record", "message"),
    [
        (tensor("int64"), {"s": 1}, "is a single value"),
        (tensor("uint8", 2, encoding="bytes"), {"s": "ab"}, "one encoded value"),
        (list_of(tensor("int64", 2)), {"s": [1, 2, 3]}, "record 0.*has length 3, but its type has 2"),
        (list_of(tensor("int64"), 2), {"s": [1, 2, 3]}, "record 0.*doesn't fit its int64 list of length 3"),
        (list_of(tensor("int64")), {"s": [0.5]}, "record 0.*doesn't fit its float list"),
        (
            list_of(list_of(tensor("int64"))),
            {"s/ragged_flat_values": [1], "s/ragged_row_lengths_0": [2, -1]},
            "record 0.*row lengths",
        ),
    ],
)
def test_what_has_no_items_or_contradicts_its_type_is_an_error(tmp_path, feature, record, message):
    with pytest.raises(tfrtool.Error, match=message):
        typed(tmp_path, {"s": feature}, record).explode("s").count()
