"""`to-tfds` refuses to describe features as less than their types say."""

import json

import pytest
from support import needs_module

import tfrtool


@pytest.mark.parametrize(
    ("rule", "value", "message"),
    [
        ({"length": [1, 1], "classes": ["crane", "crane"]}, 1, "a different line of text for each class"),
        ({"shape": [1, 2], "classes": ["a", "b"]}, [0, 1], "only for numbers and lists of numbers"),
    ],
)
def test_class_names_are_never_dropped(work, rule, value, message):
    schema = work.put("s.json", json.dumps({"version": 2, "features": {"x": {"kind": "int64"} | rule}}))
    with pytest.raises(tfrtool.Error, match=message):
        tfrtool.to_tfds({"train": tfrtool.read(work.write("in", [{"x": value}]), schema=schema)}, work / "out")
    assert not (work / "out").exists()


def test_steps_never_stop_being_a_dataset(work):
    reward = {"pythonClassName": "Tensor", "tensor": {"dtype": "float32", "shape": {}}}
    step = {"pythonClassName": "FeaturesDict", "featuresDict": {"features": {"reward": reward}}}
    steps = {"pythonClassName": "Dataset", "sequence": {"feature": step, "length": "-1"}}
    root = {"pythonClassName": "FeaturesDict", "featuresDict": {"features": {"steps": steps}}}
    work.put("in/features.json", json.dumps(root))
    data = tfrtool.read(work.write("in/data.tfrecord", [{"steps/reward": [0.0, 1.0], "steps/total": 1.0}]))
    with pytest.raises(tfrtool.Error, match=r"one item for each step.*--rename"):
        tfrtool.to_tfds({"train": data}, work / "out")
    tfrtool.to_tfds({"train": data.rename({"steps/total": "total"})}, work / "out")
    assert "dataset_feature.Dataset" in (work / "out/features.json").read_text()


def steps_types(folder):
    types = tfrtool.read(f"{folder}:train").types()
    return {name: (type_.shape, type_.dataset) for name, type_ in types.items() if name.startswith("steps")}


EPISODES = [
    {"task": "lift", "steps/action": [0.5] * 6, "steps/seen/pose": [1.0] * 9, "steps/reward": [0.0] * 3},
    {"task": "drop", "steps/action": [0.5] * 2, "steps/seen/pose": [1.0] * 3, "steps/reward": [0.0]},
]
STEPS = {
    "steps/action": ((None, 2), "steps"),
    "steps/seen/pose": ((None, 3), "steps"),
    "steps/reward": ((None,), "steps"),
}


def test_episodes_makes_a_dataset_that_survives_copies_and_merges(work):
    work.run("to-tfds --episodes steps -o a/1.0.0", f"train={work.write('in', EPISODES)}")
    assert steps_types(work / "a") == STEPS
    tfrtool.read(f"{work / 'a'}:train").shuffle().write(work / "copy")
    tfrtool.to_tfds({"train": tfrtool.read(work / "copy")}, work / "b/1.0.0")
    work.run("to-tfds a b -o both/1.0.0")
    assert steps_types(work / "both") == STEPS
    tfrtool.to_tfds({"train": tfrtool.read(work / "copy")}, work / "flat", stored=True)
    assert steps_types(work / "flat") == dict.fromkeys(STEPS, ((None,), None))


def test_episodes_looks_past_the_flat_lists_of_a_schema_file(work):
    path = work.write("in", EPISODES)
    work.run("schema in -o s.json")
    tfrtool.to_tfds({"train": tfrtool.read(path, schema=work / "s.json")}, work / "out", episodes="steps")
    assert steps_types(work / "out") == STEPS


@pytest.mark.parametrize(
    ("more", "episodes", "message"),
    [
        (
            {"steps/action": [0.5] * 4, "steps/seen/pose": [1.0] * 2, "steps/reward": [0.0] * 2},
            "steps",
            "one item for each step",
        ),
        ({"steps/action": [0.5] * 2, "steps/reward": [0.0]}, "steps", "one item for each step"),
        (EPISODES[0], "step", "no feature has a name that starts with 'step/'.*'steps'"),
        (EPISODES[0] | {"steps": 1}, "steps", "both a feature and an RLDS Dataset"),
    ],
)
def test_episodes_that_have_no_steps_are_refused(work, more, episodes, message):
    data = tfrtool.concat(tfrtool.from_iterable(EPISODES), tfrtool.from_iterable([more]))
    with pytest.raises(tfrtool.Error, match=message):
        tfrtool.to_tfds({"train": data}, work / "out", episodes=episodes)
    assert not (work / "out").exists()


@pytest.mark.parametrize(
    ("name", "container", "message"),
    [
        ("a/" * 600 + "b", "tfrecord", "nested too deeply"),
        pytest.param(
            "a/ragged_flat_values",
            "array-record",
            "named like a part of a list of lists",
            marks=needs_module("array_record"),
        ),
    ],
    ids=["deep", "ragged"],
)
def test_names_that_tfds_would_fail_on_are_refused(work, name, container, message):
    with pytest.raises(tfrtool.Error, match=f"{message}.*--rename"):
        tfrtool.to_tfds({"train": tfrtool.from_iterable([{name: 1}])}, work / "out", container=container)
    assert not (work / "out").exists()
