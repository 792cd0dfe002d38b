"""Expressions follow NumPy on typed features, and `--set` states a type that its result fits."""

import json
import random
import zlib

import numpy as np
import pytest
from support import example, sequence

import tfrtool
from tfrtool.types import tensors
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.schema.file import types_from_json, types_to_json

STEPS = {"sequence_axes": 1, "dataset": "steps"}
CLASSES = {"classes": ("cat", "dog", "bird"), "class_count": 3}
TYPES = {
    "steps/action": FeatureType("float32", (None, 3), **STEPS),
    "steps/pose": FeatureType("float64", (None, 3), "raw", **STEPS),
    "steps/depth": FeatureType("uint8", (None, 2, 3), "zlib", **STEPS),
    "steps/reward": FeatureType("float32", (None,), **STEPS),
    "steps/done": FeatureType("bool", (None,), **STEPS),
    "frames": FeatureType("int16", (None, 3), sequence_axes=1, is_feature_list=True),
    "grid": FeatureType("int32", (2, 3), "tensor"),
    "pixels": FeatureType("uint8", (None, 3), "raw"),
    "count": FeatureType("int8", (), "raw"),
    "label": FeatureType("int64", **CLASSES),
}
ENCODERS = {"raw": np.ndarray.tobytes, "zlib": lambda item: zlib.compress(item.tobytes()), "tensor": tensors.serialize}


def stored(array, type_):
    if not array.size and type_.sequence_axes:
        return {"bytes": bytes, "float": float, "int64": int}[type_.kind]
    if type_.encoding:
        return [ENCODERS[type_.encoding](np.asarray(item)) for item in (array if type_.sequence_axes else [array])]
    return array.astype(float if type_.kind == "float" else int).ravel().tolist()


def typed(work, arrays, types=TYPES, **options):
    """Write records of NumPy arrays, and read them with these types."""
    records = []
    for record in arrays:
        lists = {name: array.tolist() for name, array in record.items() if types[name].is_feature_list}
        context = {name: stored(array, types[name]) for name, array in record.items() if name not in lists}
        records.append(sequence(context, lists) if lists else example(context))
    schema = work.put("types.json", json.dumps(types_to_json(types)))
    return tfrtool.read(work.write("in", records), schema=schema, **options)


def random_records(seed=0, lengths=(2, 4, 1, 3, 3)):
    """Small whole numbers and quarters, so that every dtype computes with them exactly."""
    generator, records = np.random.default_rng(seed), []
    for length in lengths:
        record = {}
        for name, type_ in TYPES.items():
            shape = [length if size is None else size for size in type_.shape]
            low, high = {"uint8": (0, 256), "bool": (0, 2)}.get(type_.dtype, (0, 3) if type_.classes else (-9, 10))
            numbers = generator.integers(low, high, shape)
            record[name] = np.asarray(numbers / 4 if "float" in type_.dtype else numbers).astype(type_.dtype)
        records.append(record)
    return records


def random_expression(rng, depth):
    """Return an expression, and the same computation in NumPy as Python source."""
    if not depth:
        name = rng.choice([*TYPES, *TYPES, "2", "-3", "0.5", "[1, 2, 3]", "[0.5, -1.0, 2.0]"])
        return (f"`{name}`", f"x[{name!r}]") if name in TYPES else (name, f"np.array({name})")
    (a, np_a), (b, np_b), (c, np_c) = (random_expression(rng, rng.randrange(depth)) for _ in range(3))
    operator, function = rng.choice(["+", "-", "*"]), rng.choice(["sum", "mean", "min", "max", "any", "all"])
    order, axis = rng.choice(["<", ">=", "==", "!="]), rng.choice([0, 1, -1, (0, 1), (0, -1)])
    parts = [":", ":", "0", "-1", "1", "1:", ":2", "::-1", "::2", "None"]
    index = ", ".join(rng.choice([[], [], ["..."]]) + rng.choices(parts, k=rng.randint(1, 2)))
    return rng.choice(
        [
            (f"({a} {operator} {b})", f"({np_a} {operator} {np_b})"),
            (f"({a} {operator} {b})", f"({np_a} {operator} {np_b})"),
            (f"({a} / 4)", f"({np_a} / 4)"),
            (f"({a} // 3 + {b} % 5)", f"({np_a} // 3 + {np_b} % 5)"),
            (f"({a} {order} {b})", f"({np_a} {order} {np_b}).astype(int)"),
            (f"({a} > 0 and {b} < 1)", f"(({np_a} > 0) & ({np_b} < 1)).astype(int)"),
            (f"({a} > 0 or not {b})", f"(({np_a} > 0) | ({np_b} == 0)).astype(int)"),
            (f"({a} if {c} > 0 else {b})", f"where({np_c} > 0, {np_a}, {np_b})"),
            (f"({a})[{index}]", f"np.asarray(axes({np_a})[{index}])"),
            (f"({a})[{index}]", f"np.asarray(axes({np_a})[{index}])"),
            (f"{function}({a}, axis={axis})", f"(1 * np.{function}(axes({np_a}), axis={axis}))"),
            (f"{function}({a})", f"(1 * np.{function}({np_a}))"),
            (f"len({a})", f"np.array(len(axes({np_a})))"),
            (f"abs(-{a})", f"np.abs({np_a})"),
            (f"max({a}, {b})", f"np.maximum({np_a}, {np_b})"),
            (f"clip({a}, [-1, 0, 1], 2)", f"np.clip({np_a}, [-1, 0, 1], 2)"),
            (f"concat({a}, {a})", f"np.concatenate([axes({np_a})] * 2)"),
        ]
    )


def axes(array):
    if not np.ndim(array) or not np.size(array):
        raise ValueError("the language has rules of its own for single values and empty lists")
    return array


def where(test, body, orelse):
    if not np.ndim(test) and np.ndim(body) == np.ndim(orelse) and np.shape(body) != np.shape(orelse):
        raise ValueError("one answer chooses a whole array, which NumPy would broadcast")
    return np.where(test, body, orelse)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
def test_random_expressions_equal_numpy(work, jobs):
    rng, records, tested = random.Random(25), random_records(), 0
    data = typed(work, records, jobs=jobs)
    wide = [{name: x.astype(float if x.dtype.kind == "f" else int) for name, x in record.items()} for record in records]
    while tested < 120:
        text, source = random_expression(rng, rng.randint(1, 3))
        try:
            expected = [eval(source, {"np": np, "axes": axes, "where": where, "x": record}) for record in wide]
        except (ValueError, IndexError):
            continue
        if "`" not in text or not all(map(np.size, expected)):
            continue
        name, tested = rng.choice(["new", "steps/new", *TYPES]), tested + 1
        result = data.set(name, text)
        types = result.types()
        assert types_from_json(types_to_json(types))[name] == types[name], text
        for record, wanted in zip(result.numpy(), expected, strict=True):
            assert np.shape(record[name]) == np.shape(wanted), f"{name} = {text}"
            np.testing.assert_allclose(np.asarray(record[name], float), wanted, 1e-5, 1e-5, err_msg=f"{name} = {text}")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("steps/action", "clip(`steps/action`, -1.0, 1.0)"),
        ("steps/action", "(`steps/action` - [1, 2, 3]) / [2, 2, 4]"),
        ("steps/action", "`steps/action` * `steps/reward`[:, None] if label == 1 else 0.0"),
        ("steps/pose", "`steps/pose` / 3"),
        ("steps/depth", "255 - `steps/depth`"),
        ("steps/done", "`steps/reward` > 0"),
        ("pixels", "clip(pixels * 2, 0, 255)"),
        ("frames", "frames // 2"),
        ("grid", "grid[::-1]"),
        ("label", "0 if label == 2 else label"),
        ("label", "(label + 1) % 3"),
        ("label", "1"),
    ],
)
def test_a_result_that_fits_keeps_the_type(work, name, text):
    assert typed(work, random_records()).set(name, text).types() == TYPES


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("pixels", "pixels * 2", FeatureType("int64", (None, 3), "raw")),
        ("label", "label + 1", FeatureType("int64")),
        ("label", "label == 1", FeatureType("bool")),
        ("label", "label / 2", FeatureType("float32")),
        ("steps/x", "`steps/pose`[:, 0]", FeatureType("float64", (None,), "raw", **STEPS)),
        ("x", "`steps/action` > 0", FeatureType("bool", (None, 3), sequence_axes=1)),
        ("steps/action", "`steps/action`[1:]", FeatureType("float32", (None, 3), sequence_axes=1)),
        ("x", "grid[2:]", FeatureType("int32", (None, 3))),
        ("x", "mean(`steps/action`, axis=0)", FeatureType("float32", (3,), is_optional=True)),
    ],
)
def test_any_other_result_gets_a_type_that_holds_it(work, name, text, expected):
    assert typed(work, random_records()).set(name, text).types()[name] == expected


def test_float64_loses_no_digits(work):
    data = typed(work, [{"t": np.array(1e9 + 0.1)}], {"t": FeatureType("float64", (), "raw")})
    assert next(data.set("u", "t + 0.25").numpy())["u"] == 1e9 + 0.1 + 0.25
    assert next(iter(data.set("u", "str(t)")))["u"] == [b"1000000000.1"]
    assert [data.where(f"t == {number}").count() for number in (1e9 + 0.1, 1e9)] == [1, 0]


def test_an_episode_without_steps_stays_empty(work, jobs):
    data = typed(work, random_records(lengths=(0, 2, 0)), jobs=jobs)
    data = data.set("steps/done", "`steps/reward` != 7").set("steps/pose", "`steps/pose` - mean(`steps/pose`, axis=0)")
    shapes = [(record["steps/done"].shape, record["steps/pose"].shape) for record in data.numpy()]
    assert shapes == [((0,), (0, 3)), ((2,), (2, 3)), ((0,), (0, 3))]


@pytest.mark.parametrize("encoding", [None, "raw"])
def test_steps_of_any_length_keep_their_type(work, jobs, encoding):
    types = {"x": FeatureType("int16", (None, None), encoding, sequence_axes=1, is_feature_list=True)}
    steps = [np.array(step, np.int16) for step in ([2, 4], [6])]
    records = [sequence({}, {"x": [step.tobytes() if encoding else step.tolist() for step in steps]}), sequence({}, {})]
    schema = work.put("types.json", json.dumps(types_to_json(types)))
    data = tfrtool.read(work.write("in", records), schema=schema, jobs=jobs).set("x", "x // 2")
    assert data.types() == types
    assert [list(map(list, record["x"])) for record in data.numpy()] == [[[1, 2], [3]], []]


def test_a_typed_text_stays_one(work):
    types = {"text": FeatureType("text")}
    schema = work.put("types.json", json.dumps(types_to_json(types)))
    data = tfrtool.read(work.write("in", [{"text": "café au lait"}]), schema=schema).set("text", "text[:4]")
    assert data.types() == types
    assert list(data) == [{"text": ["café".encode()]}]


def test_a_test_of_a_missing_list_goes_with_every_item(work, jobs):
    types = {"x": FeatureType("int64", (2, 2))}
    schema = work.put("types.json", json.dumps(types_to_json(types)))
    records = [{"x": [0, 1, 0, 0], "y": [0, 1]}, {"x": [0, 1, 0, 0]}]
    data = tfrtool.read(work.write("in", records), schema=schema, jobs=jobs).set("z", "x or not y")
    assert [record["z"] for record in data] == [[1, 1, 1, 0], [1, 1, 1, 1]]


def test_a_slice_may_differ_in_each_record(work):
    records = random_records()
    results = typed(work, records).set("frames", "frames[:, : label + 1]").numpy()
    for record, result in zip(records, results, strict=True):
        assert list(map(list, result["frames"])) == record["frames"][:, : record["label"] + 1].tolist()


def test_filtering_part_of_a_dataset_takes_it_out_of_that(work):
    data = typed(work, random_records())
    assert data.keep_items("steps", "`steps/done`").types() == TYPES
    assert data.keep_items("steps/reward", "`steps/done`").types()["steps/reward"].dataset is None


def test_sizes_that_other_features_hold_are_kept(work):
    image = np.arange(12, dtype=np.uint8).reshape(2, 3, 2)
    types = {"h": FeatureType("int64"), "w": FeatureType("int64")}
    types["image"] = FeatureType("uint8", encoding="raw").with_shape(["h", "w", 2])
    data = typed(work, [{"h": np.array(2), "w": np.array(3), "image": image}], types)
    assert data.set("image", "255 - image").types() == types
    assert next(data.set("image", "image[:, 1:]").numpy())["image"].tolist() == image[:, 1:].tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("`steps/action` * [1, 2]", r"shape \(2,\), which can't be broadcast to \(2, 3\)"),
        ("`steps/action`[0, 0, 0]", "has 2 axes, but the index has 3"),
        ("sum(`steps/action`, axis=2)", "has no axis 2"),
        ("sum(`steps/action`, axis=label)", "an axis is a whole number"),
    ],
)
def test_a_shape_that_does_not_fit_is_an_error(work, text, cause):
    with pytest.raises(tfrtool.Error, match=cause):
        list(typed(work, random_records()).set("x", text))


@pytest.mark.parametrize(
    ("text", "test"),
    [
        ("any(`steps/action` > 1)", lambda step: (step["action"] > 1).any()),
        ("any(`steps/action` > 1, axis=1)", lambda step: (step["action"] > 1).any()),
        ("`steps/pose`[2] > 0", lambda step: step["pose"][2] > 0),
        ("`steps/pose`[:, 2] > 0", lambda step: step["pose"][2] > 0),
        ("mean(`steps/depth`) > 128 or `steps/done`", lambda step: step["depth"].mean() > 128 or step["done"]),
        ("sum(`steps/action` * `steps/reward`) > 0", lambda step: (step["action"] * step["reward"]).sum() > 0),
        ("0.5 not in `steps/action`", lambda step: 0.5 not in step["action"]),
    ],
)
def test_keep_items_tests_each_step(work, jobs, text, test):
    records = random_records()
    for record, result in zip(records, typed(work, records, jobs=jobs).keep_items("steps", text).numpy(), strict=True):
        lists = {name.removeprefix("steps/"): x for name, x in record.items() if name.startswith("steps/")}
        kept = [bool(test({name: x[at] for name, x in lists.items()})) for at in range(len(lists["done"]))]
        assert result["steps/pose"].tolist() == record["steps/pose"][kept].tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rgb * 2", [[[2, 4], [6, 8]], [[10, 12]], []]),
        ("rgb + [10, 20]", [[[11, 22], [13, 24]], [[15, 26]], []]),
        ("rgb if rgb > 2 else 0", [[[0, 0], [3, 4]], [[5, 6]], []]),
        ("sum(rgb, axis=1)", [[[3], [7]], [[11]], []]),
        ("rgb[:, 1]", [[[2], [4]], [[6]], []]),
    ],
)
def test_a_feature_list_without_a_type_keeps_its_steps(work, jobs, text, expected):
    records = [sequence({}, {"rgb": steps}) for steps in ([[1, 2], [3, 4]], [[5, 6]], [])]
    data = tfrtool.read(work.write("in", records), jobs=jobs).set("rgb", text)
    assert [record["feature_lists"].get("rgb") for record in data] == expected
