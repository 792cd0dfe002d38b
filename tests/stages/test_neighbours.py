"""`_item`, and explode's `history` and `future`."""

import json

import numpy as np
import pytest
from support import example, framed, sequence

import tfrtool
from tfrtool.engine.runner import results
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.schema.file import types_to_json

LENGTHS = [3, 1, 0, 9]


def actions(number):
    return np.arange(2 * LENGTHS[number], dtype=np.float32).reshape(-1, 2) + 100 * number


def words(number):
    return [[step] * ((step + 1) % 3) for step in range(LENGTHS[number])]


@pytest.fixture(params=[100, 1 << 20], ids=["small chunks", "one chunk"])
def data(tmp_path, monkeypatch, request):
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", str(request.param))
    records = [
        {
            "id": [number],
            "steps/action": actions(number).ravel().tolist(),
            "steps/words/ragged_flat_values": [word for step in words(number) for word in step],
            "steps/words/ragged_row_lengths_0": list(map(len, words(number))),
        }
        for number in range(len(LENGTHS))
    ]
    types = {
        "id": FeatureType("int64"),
        "steps/action": FeatureType("float32", (None, 2), sequence_axes=1, dataset="steps"),
        "steps/words": FeatureType("int64", (None, None), sequence_axes=2, dataset="steps"),
    }
    (tmp_path / "data.tfrecord").write_bytes(framed([example({n: v for n, v in r.items() if v}) for r in records]))
    (tmp_path / "types.json").write_text(json.dumps(types_to_json(types)))
    return tfrtool.read(tmp_path / "data.tfrecord", schema=tmp_path / "types.json")


@pytest.mark.parametrize(("history", "future"), [(2, 4), (0, 1), (1, None), (0, 0)])
def test_each_step_gets_its_neighbours_within_the_episode(data, history, future):
    found = data.explode("steps", history=history, future=future).numpy()
    for number, length in enumerate(LENGTHS):
        for step in range(length):
            record, wanted = next(found), range(step - history, step + (future or 0) + 1)
            nearest = [min(max(at, 0), length - 1) for at in wanted]
            assert record["id"] == number
            np.testing.assert_array_equal(record["steps/action"], actions(number)[nearest], strict=True)
            np.testing.assert_array_equal(record["steps/mask"], [0 <= at < length for at in wanted], strict=True)
            assert record["steps/words"] == [words(number)[at] for at in nearest]
    assert next(found, None) is None


def test_a_feature_list_stays_one(tmp_path):
    (tmp_path / "s.tfrecord").write_bytes(framed([sequence({"id": [7]}, {"x": [[1, 2], [3]], "y": [[5]]})]))
    first, second = tfrtool.read(tmp_path / "s.tfrecord").explode("x", history=1)
    assert first == {"context": {"id": [7], "x/mask": [0, 1]}, "feature_lists": {"x": [[1, 2], [1, 2]], "y": [[5]]}}
    assert second["feature_lists"]["x"] == [[1, 2], [3]]


def test_neighbours_come_in_small_chunks():
    steps = tfrtool.from_iterable([{"frames": [bytes(50_000)] * 60}]).explode("frames", history=9)
    sizes = [chunk.size for chunk in results(steps.plan)]
    assert sum(sizes) > 30e6
    assert max(sizes) < 3e6


def test_item_is_the_position_in_the_record(data):
    steps, positions = data.explode("steps"), [step for length in LENGTHS for step in range(length)]
    assert list(steps.select("id").set("t", "_item").drop("id")) == [{"t": [step]} for step in positions]
    assert list(steps.shuffle().where("_item == 2").sort_by("id")) == [list(steps)[at] for at in (2, 6)]
    assert [record["_item"][0] for record in steps.select("_item")] == positions
    assert next(iter(steps.aggregate("_item", count=True))) == {"_item": [0], "count": [3]}
    assert data.explode("steps", future=2).where("_item == 0").count() == 3
    with pytest.raises(tfrtool.Error, match="_item"):
        data.where("_item == 0").count()


def test_the_options_need_an_explode_and_sane_numbers(data, work):
    lines = work.run("cat", "data.tfrecord", "--select", "id", "--explode", "id", "--history", "1", "--future", "1").out
    assert json.loads(lines.splitlines()[0]) == {"id": [0, 0, 0], "id/mask": [0, 1, 0]}
    for count in (-1, 10**9):
        with pytest.raises(tfrtool.UsageError, match="history"):
            data.explode("steps", history=count)
    with pytest.raises(tfrtool.DataError, match="x/mask"):
        tfrtool.from_iterable([{"x": [1]}]).set("x/mask", "1").explode("x", future=1).count()
