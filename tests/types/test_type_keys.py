"""The keys of a schema file state every field of every type."""

import json
import random

from tfrtool.types.feature_type import DTYPES, NUMBER_DTYPES, FeatureType
from tfrtool.types.schema.file import formatted, types_from_json, types_to_json

_DTYPES_AND_AXES = {
    None: ([dtype for dtype in DTYPES if "complex" not in dtype], [0, 1, 2, 3]),
    "raw": (NUMBER_DTYPES, [0, 1, 2, 3]),
    "zlib": (NUMBER_DTYPES, [0, 1, 2, 3]),
    "tensor": (DTYPES, [0, 1, 2, 3]),
    "image": (["uint8", "uint16", "float32"], [2, 3]),
    "audio": (["int16", "int64", "float32"], [1, 2]),
}


def random_type(rng):
    encoding = rng.choice([None, None, *_DTYPES_AND_AXES])
    dtype, axes = map(rng.choice, _DTYPES_AND_AXES[encoding])
    item = [rng.choice([0, 1, 3, 224, None, "height", "width"]) for _ in range(axes)]
    has_names = "height" in item or "width" in item
    while (has_names or not encoding) and item.count(None) > 1:
        item[item.index(None)] = 2
    sequence_axes = 0 if has_names and not encoding else rng.choice([0, 0, 1, 1, 2, 3])
    sequence = [rng.choice([None, None, 0, 5]) for _ in range(sequence_axes)]
    is_label = not encoding and dtype in ("int64", "uint8")
    classes = tuple(rng.choice(["cat", "", "é\n", None]) for _ in range(rng.randrange(4))) if is_label else ()
    return FeatureType(
        dtype,
        encoding=encoding,
        classes=classes,
        sequence_axes=len(sequence),
        is_feature_list=bool(sequence) and rng.random() < 0.3,
        is_optional=rng.random() < 0.5,
        class_count=rng.choice([None, len(classes), 9]) if is_label else None,
        file_format=rng.choice([None, "png", "wav"]) if encoding in ("image", "audio") else None,
        sample_rate=rng.choice([None, None, 0, 16000]),
        box_format=rng.choice([None, None, "REL_YXYX"]),
        is_tfds_audio=encoding == "audio" and rng.random() < 0.5,
        dataset=rng.choice([None, "steps", ""]) if sequence else None,
        hugging_face=rng.choice([None, None, json.dumps(["objects", {"dtype": "int64", "_type": "Value"}])]),
    ).with_shape([*sequence, *item])


def test_every_type_is_read_back_equal():
    rng, seen = random.Random(0), set()
    for _ in range(500):
        types = {f"f{at}": random_type(rng) for at in range(rng.randrange(5))}
        assert types_from_json(json.loads(formatted(types_to_json(types)))) == types
        seen.update(field for type_ in types.values() for field in type_._fields if getattr(type_, field))
    assert seen == set(FeatureType._fields)  # A new field must be added to `random_type`.


def test_the_keys_are_those_that_users_write():
    features = {
        "action": {"required": True, "dtype": "float32", "shape": [7], "repeated": True, "dataset": "steps"},
        "words": {"required": False, "dtype": "text", "shape": [], "repeated": [2, None]},
        "pixels": {"required": True, "dtype": "uint8", "shape": ["h", "w", 3], "encoding": "raw"},
    }
    types = {
        "action": FeatureType("float32", (None, 7), sequence_axes=1, dataset="steps"),
        "words": FeatureType("text", (2, None), sequence_axes=2, is_optional=True),
        "pixels": FeatureType("uint8", (None, None, 3), "raw", size_features=("h", "w", None)),
    }
    assert types_to_json(types) == {"version": 2, "type": "example", "features": features}
