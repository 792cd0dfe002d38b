"""The types of a map's results, with and without `typed`."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from support import example, framed

import tfrtool
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.schema.file import types_to_json

STEPS = {"sequence_axes": 1, "dataset": "steps"}
TYPES = {
    "id": FeatureType("int64"),
    "label": FeatureType("int64", classes=("cat", "dog"), class_count=2),
    "steps/action": FeatureType("float32", (None, 3), **STEPS),
    "steps/image": FeatureType("uint8", (None, 4, 4, 3), "image", file_format="jpeg", **STEPS),
    "steps/pose": FeatureType("float64", (None, 2), "raw", **STEPS),
    "words": FeatureType("text", (None, None), sequence_axes=2),
}
COUNT = 12


def picture(shade, size=4, format_="JPEG"):
    Image.new("RGB", (size, size), (shade, 9, 0)).save(file := io.BytesIO(), format_)
    return file.getvalue()


def actions(number):
    return np.arange(3 * (2 + number % 2), dtype=np.float32).reshape(-1, 3) + number


def episode(number):
    steps = len(actions(number))
    features = {"id": [number], "label": [number % 2], "untyped": [1, 2]}
    features |= {"steps/action": actions(number).ravel().tolist(), "steps/pose": [np.full(2, 0.1).tobytes()] * steps}
    features |= {"steps/image": [picture(50 * step) for step in range(steps)]}
    return example(features | {"words/ragged_flat_values": [b"a", b"b", b"c"], "words/ragged_row_lengths_0": [1, 2]})


@pytest.fixture(params=[300, 1 << 20], ids=["small chunks", "one chunk"])
def data(tmp_path, monkeypatch, request):
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", str(request.param))
    (tmp_path / "data.tfrecord").write_bytes(framed([episode(number) for number in range(COUNT)]))
    (tmp_path / "types.json").write_text(json.dumps(types_to_json(TYPES)))
    return tfrtool.read(tmp_path / "data.tfrecord", schema=tmp_path / "types.json")


def changes(data):
    types = data.types()
    return {name: types.get(name) for name in {*types, *TYPES} if types.get(name) != TYPES.get(name)}


def in_last(changed):
    """A function that changes only the last record."""
    return lambda record: record | changed if record["id"] == [COUNT - 1] else record


@pytest.mark.parametrize("typed", [False, True])
def test_an_identity_keeps_records_and_types(data, tmp_path, typed):
    mapped = data.map(lambda record: record, typed=typed)
    assert list(mapped) == list(data)
    mapped.write(tmp_path / "out.tfrecord")
    assert tfrtool.read(tmp_path / "out.tfrecord").types() == TYPES
    np.testing.assert_array_equal(next(mapped.numpy())["steps/action"], actions(0), strict=True)
    assert mapped.map(lambda record: record).where('label == "dog"').explode("steps").count() == 3 * COUNT // 2


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({"steps/action": [1.0] * 10}, {"steps/action": None}),
        ({"steps/action": [1.0] * 3}, {"steps/action": TYPES["steps/action"]._replace(dataset=None)}),
        ({"label": [2]}, {"label": None}),
        ({"label": None}, {"label": TYPES["label"]._replace(is_optional=True)}),
        ({"steps/image": [picture(0, size=5)] * 3}, {"steps/image": None}),
        ({"steps/image": [picture(0, 4, "PNG")] * 3}, {"steps/image": TYPES["steps/image"]._replace(file_format=None)}),
        ({"words/ragged_flat_values": [b"a", b"b", b"\xff"]}, {"words": None}),
    ],
)
@pytest.mark.slow_after(4)
def test_one_late_result_changes_only_its_own_type(data, tmp_path, changed, expected):
    mapped = data.map(in_last(changed))
    assert changes(mapped) == expected
    mapped.write(tmp_path / "out.tfrecord")
    assert changes(tfrtool.read(tmp_path / "out.tfrecord")) == expected
    assert len(list(mapped.numpy())) == COUNT
    assert changes(mapped.take(COUNT - 1)) == {}


def test_a_removed_feature_has_no_type(data):
    assert data.map(lambda record: {"id": record["id"]}).types() == {"id": TYPES["id"]}
    assert changes(data.map_feature("label", lambda _: None)) == {"label": None}
    assert changes(data.map_feature("label", lambda values: [1 - values[0]])) == {}


def test_the_function_runs_once_for_each_record_that_is_needed(data):
    seen = []
    mapped = data.map(lambda record: seen.append(record["id"][0]) or record)
    assert len(list(mapped.explode("steps").numpy())) == 30
    assert seen == list(range(COUNT))
    seen.clear()
    assert len(list(mapped.take(2).numpy())) == 2
    assert seen == [0, 1]


def test_a_stream_refuses_a_result_that_contradicts_types_in_use(data, monkeypatch):
    monkeypatch.setattr("tfrtool.stages.learning.SAMPLE_RECORDS", 4)
    mapped, got = data.map(in_last({"steps/action": [1.0]})), []
    with pytest.raises(tfrtool.DataError, match=r"record 11.*'steps/action' no longer fits .* first 4 results"):
        got.extend(mapped.numpy())
    assert len(got) == COUNT - 1
    assert len(list(mapped.where('label == "dog"'))) == COUNT // 2


def test_returned_arrays_get_their_types(data):
    def edit(record):
        action = record["steps/action"]
        action *= 2
        new = {"steps/action": action[:, :2], "steps/speed": action.sum(axis=1), "mean": action.mean(0, np.float64)}
        new |= {"steps/image": record["steps/image"][:, ::2], "label": 5, "counts": np.ones(len(action), np.uint8)}
        return record | new | {"name": "é"}

    mapped = data.map(edit, typed=True)
    assert changes(mapped) == {
        "steps/action": FeatureType("float32", (None, 2), **STEPS),
        "steps/speed": FeatureType("float32", (None,), **STEPS),
        "steps/image": FeatureType("uint8", (None, 2, 4, 3), "image", file_format="png", **STEPS),
        "mean": FeatureType("float64", (3,), "raw"),
        "counts": FeatureType("uint8", (None,)),
        "label": FeatureType("int64"),
        "name": FeatureType("text"),
    }
    for number, (before, after) in enumerate(zip(data.numpy(), mapped.numpy(), strict=True)):
        np.testing.assert_array_equal(after["steps/action"], 2 * actions(number)[:, :2], strict=True)
        np.testing.assert_array_equal(after["mean"], 2 * actions(number).mean(0, np.float64), strict=True)
        np.testing.assert_array_equal(after["steps/image"], before["steps/image"][:, ::2], strict=True)


def test_steps_that_are_cut_keep_their_image_files(data):
    def shorten(record):
        return {name: value[1:] if name.startswith("steps/") else value for name, value in record.items()}

    mapped = data.map(shorten, typed=True)
    assert changes(mapped) == {}
    assert next(iter(mapped))["steps/image"] == [picture(50)]


@pytest.mark.parametrize(
    "combine",
    [
        lambda a, b: tfrtool.concat(a, b),
        lambda a, b: tfrtool.mix([a.repeat(), b.repeat()]).take(30),
        lambda a, b: tfrtool.zip(a.drop("x"), b.select("x")),
        lambda a, b: a.drop("x").merge(b.select("id", "x"), "id"),
        lambda a, b: tfrtool.concat(tfrtool.concat(a, b), a).map(lambda record: record),
    ],
    ids=["concat", "mix", "zip", "merge", "nested"],
)
@pytest.mark.slow_after(3)
def test_combined_datasets_keep_the_types_of_their_maps(data, tmp_path, combine):
    seen = []

    def add(record):
        seen.append(record["id"])
        return record | {"x": np.full((2, 2), 0.1)}

    combined = combine(data.map(add, typed=True), data.map(add, typed=True))
    combined.write(tmp_path / "out.tfrecord")
    assert changes(tfrtool.read(tmp_path / "out.tfrecord")) == {"x": FeatureType("float64", (2, 2), "raw")}
    seen.clear()
    steps = list(combined.options(jobs=1).explode("steps").numpy())  # Threads would read a varying amount ahead.
    assert {(step["x"][1, 1], step["steps/action"].shape) for step in steps} == {(0.1, (3,))}
    assert len(seen) <= 4 * COUNT


def test_one_step_of_an_episode_gets_the_type_of_a_step(data):
    def steps(record):
        return [{"steps/action": action, "steps/image": record["steps/image"][0]} for action in record["steps/action"]]

    mapped = data.map(steps, typed=True)
    types = mapped.types()
    assert (types["steps/action"].shape, types["steps/action"].dataset) == ((3,), None)
    assert types["steps/image"] == FeatureType("uint8", (4, 4, 3), "image", file_format="jpeg")
    assert next(iter(mapped))["steps/image"] == [picture(0)]


def test_an_array_whose_shape_is_lost_gives_a_warning(data):
    with pytest.warns(tfrtool.DataWarning, match="'x' is stored flat"):
        types = data.map(lambda record: {"x": np.ones([2 + record["id"]] * 2, bool)}, typed=True).types()
    assert types == {"x": FeatureType("bool", (None,))}


def test_empty_lists_keep_their_kinds_and_rows(data):
    def emptied(record):
        return {"words": [[], []], "steps/image": record["steps/image"][:0]}

    mapped = data.map(emptied, typed=True)
    assert next(mapped.numpy())["words"] == [[], []]
    assert mapped.types() == {name: TYPES[name] for name in ("steps/image", "words")}
    assert mapped.explode("words").count() == 2 * COUNT


def test_an_array_that_no_feature_can_hold_is_an_error(data):
    with pytest.raises(tfrtool.DataError, match="can't be a record: 'x' has lists of different lengths"):
        data.map(lambda _: {"x": [[1], [2, 3]]}, typed=True).count()


@pytest.mark.slow_after(1)
def test_workers_give_the_same_types(data, work):
    (work.path / "f.py").write_text("def half(record):\n    return {'x': record['steps/action'][:, :2] / 2}\n")
    work.run(
        "cat", "data.tfrecord", "--schema", "types.json", "--map-typed", "f.py:half", "-o", "x.tfrecord", "-j", "2"
    )
    assert tfrtool.read(work.path / "x.tfrecord").types() == {"x": FeatureType("float32", (None, 2))}


def test_an_array_of_another_shape_is_not_read_in_the_old_one(data):
    array = np.arange(6, dtype=np.float32).reshape(3, 2)
    assert changes(data.map(in_last({"steps/action": array}))) == {"steps/action": None}
    assert changes(data.map_feature("steps/action", lambda values: np.reshape(values, (-1, 3)))) == {}
    turned = data.select("steps/action").map(lambda record: {"steps/action": array}, typed=True)
    assert next(turned.numpy())["steps/action"].tolist() == array.tolist()
