"""Whatever types a chain of stages states, its records can be decoded by them, and the types can be saved."""

import io
import json
import random

import numpy as np
import pytest
from PIL import Image
from support import example, framed

import tfrtool
from tfrtool.engine.runner import results
from tfrtool.types.decoding import decode_features
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.schema.file import types_from_json, types_to_json

STEPS = {"sequence_axes": 1, "dataset": "steps"}
TYPES = {
    "id": FeatureType("int64"),
    "label": FeatureType("uint8", classes=("a", "b", "c"), class_count=3),
    "name": FeatureType("text"),
    "score": FeatureType("float16", is_optional=True),
    "grid": FeatureType("bool", (2, 3)),
    "tokens": FeatureType("int16", (None,)),
    "points": FeatureType("float32", (None, 2)),
    "height": FeatureType("int64"),
    "width": FeatureType("int64"),
    "pixels": FeatureType("uint8", encoding="raw").with_shape(("height", "width")),
    "steps/action": FeatureType("float32", (None, 3), **STEPS),
    "steps/pose": FeatureType("float64", (None, 2), "raw", **STEPS),
    "steps/image": FeatureType("uint8", (None, 2, 2, 3), "image", file_format="png", **STEPS),
    "steps/words": FeatureType("int32", (None, None), sequence_axes=2, dataset="steps"),
}


def png(shade):
    Image.new("RGB", (2, 2), (shade, 0, 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def episode(number):
    steps, height, width = 1 + number % 3, 1 + number % 2, 2 + number % 3
    lengths = [1 + (number + step) % 2 for step in range(steps)]
    features = {"id": [number], "label": [number % 3], "name": [b"n%d" % number], "grid": [1, 0, 0, 1, 1, 0]}
    features |= {"tokens": list(range(1 + number % 4)), "points": [0.5] * (2 + 2 * (number % 3))}
    features |= {"height": [height], "width": [width], "pixels": [bytes(height * width)]}
    features |= {"steps/action": [1.5] * (3 * steps), "steps/pose": [np.ones(2).tobytes()] * steps}
    features |= {"steps/image": [png(step) for step in range(steps)]}
    features |= {"steps/words/ragged_flat_values": [7] * sum(lengths), "steps/words/ragged_row_lengths_0": lengths}
    return example(features | ({"score": [0.5]} if number % 2 else {}))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typed")
    (folder / "data.tfrecord").write_bytes(framed([episode(number) for number in range(7)]))
    (folder / "types.json").write_text(json.dumps(types_to_json(TYPES)))
    return tfrtool.read(folder / "data.tfrecord", schema=folder / "types.json")


def random_stage(rng, data, source):
    names = sorted(data.plan.types()) or ["id"]
    name, other = rng.choice(names), rng.choice(names)
    length, value = rng.choice([1, 2, 6, 12]), rng.choice([None, -1, 1, 300, 1e10])
    some = rng.sample(names, min(3, len(names)))
    return rng.choice([
        lambda: data.select(*some, "id", "steps/words/*"),
        lambda: data.drop(name),
        lambda: data.rename({name: "new"}),
        lambda: data.rename({name: other, other: name}),
        lambda: data.pad(name, length, value),
        lambda: data.padded_batch(3, value=value),
        lambda: data.padded_batch(3, 24, value=value),
        lambda: data.padded_batch(3, rng.choice([None, 12]), value=value, features=some[:1]),
        lambda: data.bucket_by_length(name, [3, 25], [2, 2, 2], pad_to_boundary=rng.random() < 0.5, value=value),
        lambda: data.batch(2),
        lambda: data.window(3, 1).join(flat=rng.random() < 0.5, context=some[: rng.randrange(3)]),
        lambda: data.group_by("label").join(),
        lambda: data.unbatch(),
        lambda: data.explode(rng.choice(["steps", name])),
        lambda: data.explode(rng.choice(["steps", name]), history=1, future=2),
        lambda: data.pack({name: 16}),
        lambda: data.freq(name),
        lambda: data.sort_by("id", descending=True).unique(name),
        lambda: data.shuffle(seed=1).repeat(2).sample(0.8),
        lambda: data.drop(name).merge(source.skip(2).select("id", name), "id", how=rng.choice(["left", "inner"])),
        lambda: tfrtool.zip(data, source, prefixes=["", "b/"], shortest=True),
        lambda: tfrtool.concat(data, source),
        lambda: tfrtool.mix([source.drop(name), data]),
    ])()  # fmt: skip


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_every_stage_states_types_that_its_records_fit(data):
    checked = 0
    for seed in range(150):
        rng, chain = random.Random(seed), data
        for _ in range(3):
            try:
                longer = random_stage(rng, chain, data)
                types, chunks = longer.types(), list(results(longer.plan))
            except tfrtool.Error:  # The stage doesn't apply to these records.
                continue
            chain, checked = longer, checked + 1
            try:
                assert types_from_json(types_to_json(types)) == types
                for chunk in chunks:
                    decode_features(chunk, types)
            except (tfrtool.Error, AssertionError) as error:
                pytest.fail(f"seed {seed}, {chain.plan.label}: {error}")
    assert checked > 300


def changes(data):
    types = data.types()
    return {name: types.get(name) for name in {*types, *TYPES} if types.get(name) != TYPES.get(name)}


def test_stages_that_only_choose_records_keep_every_type(data):
    chosen = data.sort_by("name").unique("id").shuffle().sample(0.9).repeat(2).skip(1).batch(2).unbatch()
    assert changes(tfrtool.mix([chosen, data.interleave(2)])) == {}


def test_a_feature_that_one_side_lacks_is_optional(data):
    optional = {"grid": FeatureType("bool", (2, 3), is_optional=True)}
    assert changes(tfrtool.concat(data, data.drop("grid"))) == optional
    assert changes(data.drop("grid").merge(data.select("id", "grid"), "id", how="left")) == optional
    assert changes(tfrtool.concat(data, data.map_feature("grid", lambda _: [9]))) == {"grid": None}


def test_a_shape_follows_the_features_that_it_names(data):
    assert data.rename({"height": "h"}).types()["pixels"].named_shape == ("h", "width")
    assert data.drop("height").types()["pixels"].named_shape == (None, "width")
    assert "pixels" not in data.drop("height", "width").types()
    zipped = tfrtool.zip(data, data, prefixes=["", "b/"]).types()
    assert zipped["b/pixels"].named_shape == ("b/height", "b/width")
    assert zipped["b/steps/action"].dataset == "b/steps"


def test_a_dataset_follows_its_prefix(data):
    assert data.rename({"steps/action": "steps/move"}).types()["steps/move"].dataset == "steps"
    assert data.rename({"steps/action": "path/action"}).types()["path/action"].dataset == "path"
    assert data.rename({"steps/action": "action"}).types()["action"].dataset is None


def test_padding_keeps_whole_rows(data):
    assert changes(data.pad("points", 6)) == {"points": FeatureType("float32", (3, 2))}
    assert changes(data.pad("points", 5)) == {"points": None}
    assert data.select("points", "grid").padded_batch(2).types() == {name: TYPES[name] for name in ("grid", "points")}


def test_arrays_keep_their_dtypes_and_shapes():
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    batch = next(tfrtool.from_arrays({"pixels": pixels, "done": np.array([True, False])}).batch(2).numpy())
    np.testing.assert_array_equal(batch["pixels"], pixels, strict=True)
    np.testing.assert_array_equal(batch["done"], np.array([True, False]), strict=True)
