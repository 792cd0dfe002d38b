import json
import statistics
import zlib
from fractions import Fraction

import numpy as np
import pytest
from support import CORPUS, needs_corpus

import tfrtool
from tfrtool.stages import exact_sums

MEASURES = ("sum", "mean", "std", "min", "max", "median")


def typed(work, records, **types):
    work.write("in", records)
    (work / "types.json").write_text(json.dumps({"version": 2, "features": types}))
    return tfrtool.read(work / "in", schema=str(work / "types.json"))


@pytest.mark.parametrize("shape", [[3], [2, 3], [None, 3], [None, 2, 2]])
@pytest.mark.parametrize(
    ("dtype", "encoding"), [("float32", None), ("int16", None), ("float64", "raw"), ("uint8", "zlib"), ("bool", "raw")]
)
def test_measures_agree_with_numpy_and_fit_their_types(work, monkeypatch, shape, dtype, encoding):
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "700")
    random, kept = np.random.default_rng(1), tuple(size for size in shape if size)
    sizes = [[size or 1 + n % 4 for size in shape] for n in range(60)]
    arrays = [(random.integers(0 if dtype[0] in "ub" else -9, 9, size) * 1.1).astype(dtype) for size in sizes]
    store = {None: lambda a: a.ravel().tolist(), "raw": np.ndarray.tobytes, "zlib": zlib.compress}[encoding]
    type_ = {"dtype": dtype, "shape": shape} | ({"encoding": encoding} if encoding else {})
    data = typed(work, [{"k": n % 3, "x": store(array)} for n, array in enumerate(arrays)], x=type_)
    results = list(data.aggregate("k", **{measure: ["x"] for measure in MEASURES}).numpy())
    assert len(results) == 3
    for key, result in enumerate(results):
        rows = np.concatenate([array.reshape(-1, *kept) for array in arrays[key::3]]).astype(np.float64)
        for measure in MEASURES:
            assert result[f"{measure}_x"].shape == kept
            assert result[f"{measure}_x"] == pytest.approx(getattr(np, measure)(rows, axis=0), rel=1e-6, abs=1e-12)


@needs_corpus
def test_bridge_actions_agree_with_numpy(work):
    actions = np.concatenate([record["steps/action"] for record in tfrtool.read(f"{CORPUS}/octo:train")]).reshape(-1, 7)
    (found,) = work.lines(f"group {CORPUS}/octo:train --mean steps/action --std steps/action")
    assert found["mean_steps/action"] == pytest.approx(actions.mean(axis=0), rel=1e-6)
    assert found["std_steps/action"] == pytest.approx(actions.std(axis=0), rel=1e-6)


@pytest.mark.parametrize(
    "values",
    [
        np.array([1e-45, -3e38, 3e38, 0.1], np.float32),
        np.array([1e-45, 3e-45], np.float32),
        np.array([0.1] * 7, np.float32),
        np.array([1700000000.001, 1700000000.002, 1700000000.004]),
        np.array([2**63 - 1, 2**63 - 3, 2**63 - 8]),
        np.array([-(2**63), -(2**63) + 5]),
        np.array([2**64 - 1, 2**64 - 2], np.uint64),
        np.array([-5]),
    ],
)
def test_deviations_lose_no_digits(values):
    codes = np.zeros(len(values), np.int64)
    totals = exact_sums.sums_of(values, codes, 1), exact_sums.squares_of(values, codes, 1)
    expected = statistics.pstdev(map(Fraction, values.tolist()))
    assert exact_sums.deviations(np.array([len(values)]), *totals) == pytest.approx([expected], rel=1e-12, abs=0)


def test_std_without_types_takes_all_values(work):
    work.write("in", [{"k": 0, "x": [1.0, 3.0]}, {"k": 1, "x": [1.0, float("inf")]}, {"k": 2}])
    first, second, third = work.lines("group in --by k --std x")
    assert (first["std_x"], str(second["std_x"]).lower().count("nan"), third) == ([1], 1, {"k": [2]})


def test_text_shows_float64_exactly_and_shapes_on_request(work):
    records = [{"t": np.float64(1700000000.25 + n).tobytes(), "m": [n, 1, 2, 3]} for n in range(2)]
    typed(work, records, t={"dtype": "float64", "shape": [], "encoding": "raw"}, m={"dtype": "int64", "shape": [2, 2]})
    assert work.lines("group in --schema types.json --max t --median t --mean m --typed") == [
        {"max_t": [1700000001.25], "median_t": [1700000000.75], "mean_m": [[0.5, 1], [2, 3]]}
    ]
    assert "--float32 max_t" in work.fails("group in --schema types.json --max t -o out.tfrecord")


def test_a_key_without_arrays_has_no_result(work):
    data = typed(work, [{"k": 0}, {"k": 1, "x": [1, 2, 3, 6]}], x={"dtype": "int64", "shape": [None, 2]})
    assert list(data.aggregate("k", median=["x"], distinct=["x"])) == [
        {"k": [0], "distinct_x": [0]},
        {"k": [1], "distinct_x": [4], "median_x": [2, 4]},
    ]


def test_refusals(work):
    records = [{"x": [1, 2, 3], "big": [0], "f": np.float64(1e300).tobytes()}]
    types = {"x": {"dtype": "int64", "shape": [2]}, "big": {"dtype": "int64", "shape": [300, 300]}}
    data = typed(work, records, f={"dtype": "float64", "shape": [], "encoding": "raw"}, **types)
    for name, cause in (("x", "don't fill the shape"), ("big", "limit is 65,536"), ("f", r"1e\+300")):
        with pytest.raises(tfrtool.Error, match=cause):
            list(data.aggregate(mean=[name]))
