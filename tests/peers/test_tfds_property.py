"""Whatever `to-tfds` writes, TFDS loads: random types, after random stages and files, decode to what NumPy computes.

`TFDS_SEEDS=1000 pytest tests/peers/test_tfds_property.py` tries more seeds.
"""

import os

import numpy as np
import pytest
from random_stages import STEPS, as_written
from random_types import pick, random_data
from support import needs_module

import tfrtool

pytestmark = [
    needs_module("tensorflow_datasets"),
    pytest.mark.xdist_group("tensorflow"),
    pytest.mark.filterwarnings("ignore:.*described as a Dataset:tfrtool.DataWarning"),
]


def plain(value):
    """A value of the model, or one that TFDS decoded, as dicts, lists and Python's own scalars."""
    import tensorflow as tf

    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    value = value.numpy() if isinstance(value, tf.Tensor) else value
    if isinstance(value, np.ndarray) and value.dtype == object:  # It holds bytes, or arrays of differing shapes.
        return plain(value.tolist())
    if isinstance(value, np.ndarray | np.generic):
        return (value.astype(float) if value.dtype.name == "bfloat16" else value).tolist()
    return (
        value if value is None or isinstance(value, bytes | int | float | complex) else [plain(item) for item in value]
    )


def value_at(value, keys):
    """One feature of a decoded record. In a list of dicts, such as a Dataset's steps, it is taken from each."""
    if not keys:
        return value
    return [value_at(item, keys) for item in value] if isinstance(value, list) else value_at(value[keys[0]], keys[1:])


def leaves(feature, name=""):
    """Each of TFDS's features that holds values, by its flat name."""
    from tensorflow_datasets import features

    if isinstance(feature, features.Sequence):
        return leaves(feature.feature, name)
    if not isinstance(feature, features.FeaturesDict):
        return {name.lstrip("/"): feature}
    return {found: leaf for key, child in feature.items() for found, leaf in leaves(child, f"{name}/{key}").items()}


def check_folder(folder, container, model):
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(folder)
    described = leaves(builder.info.features)
    assert described.keys() == model.kinds.keys()
    if model.has_steps:
        assert isinstance(builder.info.features["steps"], tfds.features.Dataset)
    for name, kind in model.kinds.items():
        if dtype := as_written(kind).dtype:
            assert np.dtype(described[name].np_dtype).name == {"text": "object", "bytes": "object"}.get(dtype, dtype), (
                name
            )
        if kind.classes:
            assert tuple(described[name].names) == kind.classes, name
        if kind.encoding == "image" and kind.dtype == "uint8" and kind.item_shape[2] != 2:
            assert isinstance(described[name], tfds.features.Image), name
    loaded = builder.as_dataset(split="train") if container == "tfrecord" else builder.as_data_source("train")
    found = [{name: value_at(record, name.split("/")) for name in model.kinds} for record in plain(loaded)]
    found, expected = (sorted(r, key=lambda x: (x["id"], str(x["steps/t"]))) for r in (found, plain(model.records)))
    for ours, theirs in zip(expected, found, strict=True):
        for name in model.kinds:
            assert theirs[name] == ours[name], name


@pytest.mark.parametrize("seed", range(int(os.environ.get("TFDS_SEEDS", "24"))))
def test_tfds_decodes_what_numpy_computes(work, seed):
    rng = np.random.default_rng(seed)
    model, path, schema = random_data(rng, work)
    data = tfrtool.read(path, schema=schema)
    print(*model.kinds.items(), sep="\n")
    for number in range(rng.integers(7)):
        step = pick(rng, STEPS)
        print(step.__name__)
        data, model = step(rng, data, model, work / f"new{number}") or (data, model)
    print(data.plan.label)
    for container in ("tfrecord", "array-record"):
        print(container)
        try:
            tfrtool.to_tfds({"train": data}, work / container, container=container)
        except tfrtool.Error as error:  # TFDS's reader of ArrayRecord files has no form for some such features.
            if container == "tfrecord" or "several sizes that may vary" not in str(error):
                raise
            name = str(error).split("'")[1]
            assert model.kinds[name].item_shape.count(None) > 1 and model.kinds[name].lists
            assert not (work / container).exists()
            continue
        check_folder(work / container, container, model)
