"""`schema --bounds` passes its own data, nearly always passes more from the same source, and catches wrong data."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import example, frame, sequence

from tfrtool.checks.conformance import violations
from tfrtool.checks.parsed import Parsed
from tfrtool.chunks.chunk import Chunk, ContiguousOrigin
from tfrtool.features.arrow import from_scalars, to_column
from tfrtool.features.columns import frames_of
from tfrtool.kernel.values import Payload, Rows
from tfrtool.statistics.bounds import infer_with_bounds
from tfrtool.statistics.features import Statistics, counted, decoded
from tfrtool.types.schema import file, metadata


def chunk_of(frames):
    return Chunk(frames, ContiguousOrigin(0, 0), ["in"], Payload.LIKELY_EXAMPLE)


def bounded(chunk):
    statistics = Statistics()
    statistics.merge(counted([decoded(chunk)]))
    return infer_with_bounds(statistics.finish())


def sample(random, size, day):
    """Records with twenty features of different distributions. The ids and times move on with the day."""

    def text(numbers):
        return pa.array(numbers).cast(pa.large_string()).cast(pa.large_binary())

    def lists(lengths):
        return pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), random.integers(0, 500, lengths.sum()))

    floats = {
        "normal": random.normal(50, 10, size),
        "uniform": random.random(size),
        "beta": random.beta(2, 5, size),
        "exponential": random.exponential(3, size),
        "lognormal": random.lognormal(3, 1, size),
        "pareto": random.pareto(2, size),
        "student": random.standard_t(3, size),
        "mostly_zero": random.exponential(9, size) * (random.random(size) < 0.1),
    }
    scalars = {name: pa.array(values.astype(np.float32)) for name, values in floats.items()} | {
        "label": pa.array(random.integers(0, 2, size)),
        "poisson": pa.array(random.poisson(2, size)),
        "geometric": pa.array(random.geometric(0.6, size)),
        "age": pa.array(random.integers(18, 90, size)),
        "optional": pa.array(random.integers(0, 5, size), mask=random.random(size) < 0.3),
        "colour": text(random.choice(4, size, p=[0.5, 0.3, 0.15, 0.05])),
        "zipf": text(np.minimum(random.zipf(2, size), 40)),
        "serial": pa.array(day * size + np.arange(size)),
        "session_id": pa.array(day * size + random.integers(0, 20, size)),
        "seen": pa.array(1_700_000_000 + 86_400 * day + random.integers(0, 24, size) * 3600),
    }
    columns = [from_scalars(name, array) for name, array in scalars.items()]
    columns.append(to_column("tags", lists(random.poisson(3, size))))
    columns.append(to_column("tokens", lists(random.lognormal(1, 0.8, size).astype(np.int64) + 1)))
    return chunk_of(frames_of(columns, size))


def broken_features(seed, size):
    """The features of a second sample that break the schema of a first one."""
    random = np.random.default_rng(seed)
    schema, later = bounded(sample(random, size, 0)), sample(random, size, 9)
    broken = {found.feature for found in violations(Parsed(later), schema, False)}
    present = decoded(later).schema_stats.column(("optional", False)).records
    return broken | ({"optional"} if present < size * schema.rules["optional", False].min_fraction else set())


@pytest.mark.parametrize("size", [100, 2000])
def test_another_sample_nearly_always_passes(size):
    assert sum(bool(broken_features(seed, size)) for seed in range(40)) <= 4


values = {
    "i": st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 3),
    "f": st.floats(width=32) | st.floats(0, 1, width=32),
    "b": st.binary(max_size=2) | st.sampled_from(['"é\\', "x" * 90]),
}
features = st.fixed_dictionaries({}, optional={n: st.lists(v, min_size=1, max_size=3) for n, v in values.items()})


@given(st.lists(features, min_size=1, max_size=4), st.sampled_from([1, 19, 60]), st.booleans())
def test_the_schema_passes_its_own_data_in_either_format(records, copies, as_lists):
    payloads = [sequence({}, record) if as_lists else example(record) for record in records]
    chunk = chunk_of(Rows.of(list(map(frame, payloads)) * copies))
    schema = bounded(chunk)
    text = metadata.to_pbtxt(schema)  # Without any feature it is empty, and no schema.
    for again in (file.from_json(json.loads(file.to_json(schema))), metadata.from_pbtxt(text) if text else schema):
        assert not again.unchecked
        assert violations(Parsed(chunk), again, False) == []


def day(changes=()):
    return [
        {"price": 10.0 + n % 90, "label": n % 2, "city": "AB"[n % 2], "note": n % 4 or None, "eventId": n // 50}
        | {"taken": f"2024-05-0{1 + n % 2}", "batch": "night", "at": 1_700_000_000 + n // 3}
        | dict(changes)
        for n in range(400)
    ]


@pytest.mark.parametrize("name", ["s.json", "s.pbtxt"])
def test_wrong_values_are_caught_and_new_ids_and_times_are_not(work, name):
    work.write("old", day())
    work.write("new", day({"eventId": 999, "taken": "2025-01-01", "batch": "noon", "at": 1_800_000_000}))
    work.write("bad", day({"price": -1.0, "label": 2, "city": "C"}))
    work.run(f"schema old --bounds -o {name}")
    work.run(f"verify old new --schema {name} --strict")
    problems = work.lines(f"verify bad --schema {name} --json", code=1)[0]["files"][0]["problems"]
    assert {problem["feature"] for problem in problems} == {"price", "label", "city"}
    rules = file.read(str(work / name)).rules
    assert 99 < rules["price", False].max < 200
    assert 0.5 < rules["note", False].min_fraction < 0.7


def test_formats_and_too_few_records(work):
    work.write("in", day()[:10])
    done = work.run("schema in --bounds")
    assert "at least 50 records" in done.err
    assert json.loads(done.out)["features"]["price"] == {"kind": "float", "required": True, "length": [1, 1]}
    assert "json and pbtxt" in work.fails("schema in --bounds -o spec.py", code=2)


if __name__ == "__main__":  # Measures the rates that the docstring of `bounds` gives.
    for records in (100, 1000, 10_000):
        failures = [found for seed in range(500) if (found := broken_features(seed, records))]
        print(f"{records:,} records: {len(failures)} of 500 failed:", *sorted(set().union(*failures)))
