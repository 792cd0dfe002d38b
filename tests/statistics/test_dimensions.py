import json
import pickle
import zlib

import numpy as np
import pytest
from support import CORPUS, field, needs_corpus, varint

import tfrtool
from tfrtool.engine.runner import running
from tfrtool.run.reducing import _measured
from tfrtool.statistics import dimensions, features
from tfrtool.statistics.measuring import Measuring
from tfrtool.types.feature_type import TENSORFLOW_NUMBERS

RANDOM = np.random.default_rng(0)


def typed(work, records, **types):
    work.write("in", records)
    (work / "types.json").write_text(json.dumps({"version": 2, "features": types}))
    return tfrtool.read(work / "in", schema=str(work / "types.json"))


def serialized(array):
    """The bytes of a TensorProto: its dtype, its shape and its content."""
    shape = b"".join(field(2, b"\x08" + varint(size)) for size in array.shape)
    return bytes([8, TENSORFLOW_NUMBERS[array.dtype.name]]) + field(2, shape) + field(4, array.tobytes())


def by_numpy(rows):
    rows = np.asarray(rows, np.float64)
    figures = {name: getattr(np, name)(rows, axis=0) for name in ("min", "max", "mean", "std")}
    figures |= {"q01": np.quantile(rows, 0.01, axis=0), "q99": np.quantile(rows, 0.99, axis=0)}
    return {name: pytest.approx(values.tolist(), rel=1e-7, abs=1e-12) for name, values in figures.items()}


@needs_corpus
def test_bridge_agrees_with_numpy():
    data = tfrtool.read(f"{CORPUS}/octo:train")
    found = data.stats()["features"]
    for name in ("steps/action", "steps/observation/state"):
        assert found[name]["dimensions"] == by_numpy(np.concatenate([record[name] for record in data]).reshape(-1, 7))
    assert [name for name in found if "dimensions" in found[name]] == ["steps/action", "steps/observation/state"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "uint8", "bool"])
@pytest.mark.parametrize("encoding", [None, "raw", "zlib", "tensor"])
def test_every_encoding_agrees_with_numpy(work, dtype, encoding):
    episodes = [(RANDOM.integers(0, 400, (n % 5, 3)) / 2).astype(dtype) for n in range(150)]
    store = {
        None: lambda array: array.astype(float if "float" in dtype else int).ravel().tolist(),
        "raw": lambda array: [array.tobytes()],
        "zlib": lambda array: [zlib.compress(array.tobytes())],
        "tensor": lambda array: [serialized(array)],
    }[encoding]
    type_ = {"dtype": dtype, "shape": [None, 3]} | ({"encoding": encoding} if encoding else {})
    data = typed(work, [{"x": store(array)} if len(array) or encoding else {} for array in episodes], x=type_)
    assert data.stats()["features"]["x"]["dimensions"] == by_numpy(np.concatenate(episodes))


def test_dimensions_follow_a_map(work):
    data = typed(work, [{"x": [1, 2]}, {"x": [3, 6]}], x={"dtype": "int64", "shape": [2]})
    doubled = data.map(lambda record: {"x": [2 * value for value in record["x"]]})
    assert doubled.stats()["features"]["x"]["dimensions"]["mean"] == [4, 8]
    assert list(doubled.aggregate(mean=["x"])) == [{"mean_x": [4, 8]}]


def test_values_that_are_not_finite_are_left_out(work):
    rows = [[1.0, np.nan, np.inf], [3.0, np.nan, 5.0]]
    data = typed(work, [{"x": row} for row in rows], x={"dtype": "float32", "shape": [3]})
    assert data.stats()["features"]["x"]["dimensions"]["mean"] == [2, None, 5]
    assert data.stats(format="text").split("\n")[-3].split() == ["[1]", *"------"]


def test_encoded_single_numbers_are_one_dimension(work):
    values = 1.7e9 + RANDOM.normal(size=200)
    type_ = {"dtype": "float64", "shape": [], "encoding": "raw"}
    data = typed(work, [{"x": value.tobytes()} for value in values], x=type_)
    assert data.stats()["features"]["x"]["dimensions"] == by_numpy(values[:, None])


def test_sketched_quantiles_are_close_and_the_same_for_any_threads(work, monkeypatch):
    monkeypatch.setattr(dimensions, "EXACT_ROWS", 9000)
    monkeypatch.setattr(features, "PIECE_BYTES", 30_000)
    rows = RANDOM.normal(size=(100_000, 2)).astype(np.float32)
    records = [{"x": part.ravel().tolist()} for part in np.split(rows, 200)]
    data = typed(work, records, x={"dtype": "float32", "shape": [None, 2]})
    found = data.options(jobs=1).stats()["features"]["x"]
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "5000")
    assert data.options(jobs=3).stats()["features"]["x"] == found
    assert "dimensions" in found["approximate"]
    for name, share in (("q01", 0.01), ("q99", 0.99)):
        assert (rows < found["dimensions"][name]).mean(axis=0) == pytest.approx([share] * 2, abs=0.0005)
    for name in ("min", "max", "mean", "std"):
        assert found["dimensions"][name] == by_numpy(rows)[name]


def test_wide_features_are_cut_short_or_left_out(work):
    types = {name: {"dtype": "float32", "shape": [size]} for name, size in (("a", 256), ("b", 257))}
    data = typed(work, [{"a": [0.5] * 256, "b": [0.5] * 257}], **types)
    found, text = data.stats()["features"], data.stats(format="text")
    assert (len(found["a"]["dimensions"]["q99"]), "dimensions" in found["b"]) == (256, False)
    assert ("[31]" in text, "[32]" in text, "224 more dimensions" in text) == (True, False, True)


def test_a_contradiction_gives_a_warning_and_no_figures(work):
    records = [{"x": zlib.compress(bytes(size)), "y": [1] * size} for size in (2, 3)]
    typed(work, records, x={"dtype": "uint8", "shape": [2], "encoding": "zlib"}, y={"dtype": "int64", "shape": [2]})
    result = work.run("stats in --schema types.json --json")
    assert ("dimensions" in result.out, result.err.count("'x'"), result.err.count("'y'")) == (False, 1, 1)


def test_types_change_no_baseline_and_give_away_no_id(work):
    records = [{"user_id": [n, n + 1000], "x": [n / 7, 1.0]} for n in range(200)]
    data = typed(work, records, user_id={"dtype": "int64", "shape": [2]}, x={"dtype": "float32", "shape": [2]})
    found = data.stats()
    assert [name for name, facts in found["features"].items() if "dimensions" in facts] == ["x"]
    assert found["baseline"] == tfrtool.read(work / "in").stats()["baseline"]


def test_the_parts_of_a_cluster_add_up(work):
    rows = RANDOM.normal(size=(300, 2)).astype(np.float32)
    data = typed(work, [{"x": row} for row in rows.tolist()], x={"dtype": "float32", "shape": [2]})
    total = features.Statistics()
    for part in (data.take(100), data.skip(100)):
        with running(part.plan.then(Measuring(typed=True))) as execution:
            total.absorb(pickle.loads(pickle.dumps(_measured(execution))))
    assert total.finish().as_json()["features"]["x"]["dimensions"] == by_numpy(rows)
