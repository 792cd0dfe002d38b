"""Features of fixed shapes are decoded together, with the results and errors that `Decoder` gives for each."""

import math
import random
from unittest.mock import patch

import numpy as np
import pytest
from support import sequence

import tfrtool
from tfrtool import DataError, Feature, UsageError
from tfrtool.types.arrays import Parser
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.fixed_shapes import FixedShapes

VALUES = {
    "int64": [0, -1, 300, 2**63 - 1, -(2**63)], "uint64": [0, 2**63 - 1], "int32": [-(2**31), 2**31 - 1],
    "uint32": [0, 2**32 - 1], "int16": [-32768, 32767], "uint16": [0, 65535], "int8": [-128, 127], "uint8": [0, 255],
    "bool": [0, 1], "float": [0.5, -0.0, math.nan], "float16": [0.5], "bytes": [b"", b"a\0"], "S1": [b"", b"a"],
    "S8": [b"", b"\0a", b"12345678"], "S130": [b"abcd", b"\xff" * 130],
}  # fmt: skip


def random_reading(rng):
    """How to read a feature, and a function that makes stored values that fit it."""
    kind, shape = rng.choice(list(VALUES)), rng.choice([(), (), (1,), (3,), (4, 5), (None,)])
    count = 1 if None in shape else math.prod(shape)
    default = rng.choices(VALUES[kind], k=count) if rng.random() < 0.7 else None
    if (form := rng.random()) < 0.1:
        labels = FeatureType(rng.choice(["int64", "uint8"]), shape, class_count=3, is_optional=default is not None)
        return labels, lambda: rng.choices([0, 2], k=count)
    if form < 0.2:
        return Feature("int16", shape, default and [7] * count, encoding="raw"), lambda: [rng.randbytes(2 * count)]
    return Feature(kind, shape, default), lambda: rng.choices(VALUES[kind], k=count)


def spoilt(rng, values):
    """Values that may not fit, because one is just past a bound, or because of their number or kind."""
    at = rng.randrange(len(values))
    steps = [b"\0", b"x"] if isinstance(values[at], bytes) else [1, -1]
    nudged = [*values[:at], values[at] + rng.choice(steps), *values[at + 1 :]]
    return rng.choice([nudged] * 6 + [values[1:] or type(values[0]), values * 2, [b"x"], [1.5], None])


def random_records(rng, makers):
    records = [{name: makers[name]() for name in rng.sample(list(makers), len(makers))} for _ in range(36)]
    for _ in range(rng.randrange(3)):
        record, name = rng.choice(records), rng.choice(list(makers))
        if rng.random() < 0.5:
            record.pop(name, None)
        else:
            record[name] = spoilt(rng, makers[name]())
    if rng.random() < 0.15:
        records[20] = rng.choice([sequence(records[20], {rng.choice("az"): [[1]]}), b"\xff\xff"])
    return records


def exactly(value):
    if isinstance(value, tfrtool.Ragged):
        return [exactly(part) for part in value]
    if not isinstance(value, np.ndarray):
        return type(value), repr(value)
    content = [exactly(item) for item in value.flat] if value.dtype == object else value.tobytes()
    return value.dtype, value.shape, content


def outcome(parser, chunk):
    try:
        return [[(name, exactly(value)) for name, value in element.items()] for element in parser(chunk)]
    except DataError as error:
        return str(error)


def test_the_results_and_errors_are_those_of_the_general_decoder(work):
    rng, taken, errors = random.Random(0), 0, 0
    for _ in range(250):
        chosen = {name: random_reading(rng) for name in "abc"[: rng.randint(1, 3)]}
        parser = Parser({name: reading for name, (reading, _) in chosen.items()})
        path = work.write("in", random_records(rng, {name: maker for name, (_, maker) in chosen.items()}))
        records = tfrtool.open(path)._shards.take(np.arange(36))
        batches = records.grouped(np.array([0, 18, 36]))
        chunk = rng.choice([records.slice(15, 22), batches, batches, batches.grouped(np.array([0, 2]))])
        with patch.object(FixedShapes, "__call__", return_value=None):
            general = outcome(parser, chunk)
        assert outcome(parser, chunk) == general, chosen
        taken += bool(parser.arrays(chunk.frames, chunk.payload))
        errors += isinstance(general, str)
    assert taken > 80 and errors > 40


@pytest.mark.parametrize(
    "hold", [lambda array: array, lambda array: array[1:].T, lambda array: memoryview(array), np.from_dlpack]
)
def test_a_batch_that_is_held_is_never_overwritten(work, hold):
    path = work.write("in", [{"a": [number] * 600} for number in range(40)])
    spec, held = {"a": Feature("int64", [600])}, []
    source = tfrtool.open(path, spec=spec)
    for batches in (tfrtool.Loader(tfrtool.read(path), 2, spec), map(source.batch, np.arange(40).reshape(20, 2))):
        for number, batch in enumerate(batches):
            if number % 3 == 0:  # The memory of the others is free to be used again.
                held.append((hold(batch["a"]), np.array(hold(batch["a"]))))
            else:
                batch["a"].fill(-1)
    assert len(held) == 14
    assert all(np.array_equal(kept, copy) and copy.min() >= 0 for kept, copy in held)


def test_a_wrong_shape_costs_no_memory(work):
    with pytest.raises(DataError, match="don't fill the shape"):
        tfrtool.open(work.write("in", [{"a": 1}]), spec={"a": Feature("int64", [10**8])}).batch([0] * 10**4)


STRINGS = {
    "one": Feature("S3", default="é"),
    "pair": Feature(np.dtype("S2"), [2]),
    "padded": Feature("S2", [None], default=b"-"),
    "ragged": Feature("S2", None),
    "steps": Feature("S2", sequence=True),
}


def test_strings_of_a_fixed_width_are_written_and_read(work):
    with tfrtool.Writer(work / "out", spec=STRINGS) as writer:
        writer.write({"one": "a\0c", "pair": np.array([b"a", b""]), "padded": ["x", "yz"], "steps": ["s"]})
        writer.write({"pair": ["cd", "e"], "padded": ["w"], "ragged": ["r"], "steps": ["t", "uv"]})
    data, source = tfrtool.read(work / "out"), tfrtool.open(work / "out", spec=STRINGS)
    for batch in [*data.batch(2).numpy(STRINGS), *tfrtool.Loader(data, 2, STRINGS), source.batch([0, 1])]:
        assert {name: values.tolist() for name, values in batch.items()} == {
            "one": [b"a\0c", "é".encode()],
            "pair": [[b"a", b""], [b"cd", b"e"]],
            "padded": [[b"x", b"yz"], [b"w", b"-"]],
            "ragged": [[], [b"r"]],
            "steps": [[b"s", b""], [b"t", b"uv"]],
        }
        assert [getattr(values, "values", values).dtype for values in batch.values()] == ["S3"] + ["S2"] * 4
    assert source[0]["one"] == b"a\0c"


def test_a_transform_keeps_the_width_of_strings(work):
    data = tfrtool.read(work.write("in", [{"a": "x"}, {"a": "yz"}]))
    (batch,) = tfrtool.Loader(data, 2, {"a": "S8"}, transform=lambda example, _: example)
    assert batch["a"].dtype == "S8" and batch["a"].tolist() == [b"x", b"yz"]


@pytest.mark.parametrize(
    ("value", "problem"), [(b"abcd", "of 4 bytes, which doesn't fit S3"), (b"a\0", "that ends in a zero byte")]
)
def test_a_string_is_never_cut(work, value, problem):
    path = work.write("in", [{"a": b"ok"}, {"a": value}])
    for shape in ((), [None], None):
        spec = {"a": Feature("S3", shape)}
        with pytest.raises(DataError, match=f"record 1.*'a' has a value {problem}"):
            list(tfrtool.read(path).numpy(spec))
        with pytest.raises(DataError, match=f"record 1.*'a' has a value {problem}"):
            tfrtool.open(path, spec=spec)[1]
        with pytest.raises(DataError, match=problem), tfrtool.Writer(work / "out", spec=spec) as writer:
            writer.write({"a": [value]})
    with pytest.raises(UsageError, match=f"the default of 'a' has a value {problem}"):
        tfrtool.open(path, spec={"a": Feature("S3", default=value)})


@pytest.mark.parametrize(
    "arguments", [{"kind": "S"}, {"kind": "S0"}, {"kind": "U8"}, {"kind": "S8", "encoding": "tensor"}]
)
def test_other_kinds_of_strings_are_refused(arguments):
    with pytest.raises(UsageError, match="S8"):
        Feature(**arguments)
