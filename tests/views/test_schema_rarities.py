"""The `schema` table names the records that lack a feature, or give it a rare length."""

import pickle
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import example, frame, sequence

from tfrtool.chunks.chunk import Chunk, ContiguousOrigin
from tfrtool.kernel.values import Payload, Rows
from tfrtool.types.schema_stats import SchemaStats
from tfrtool.views import rarities


def notes(out):
    return {line.split()[0]: line.split("  ")[-1].strip() for line in out.splitlines()[3:]}


@pytest.mark.parametrize(("jobs", "chunk_bytes"), [(1, "1000000"), (2, "300")])
def test_the_table_gives_the_count_and_the_first_record(work, jobs, chunk_bytes):
    records = [{"a": 1, "b": [1, 2, 3], "c": [0] * (1 + n % 3), "d": n % 2 or None, "e": 1} for n in range(200)]
    del records[70]["a"], records[0]["e"]
    records[150]["a"], records[101]["b"], records[120]["b"] = None, [1] * 9, int
    work.write("x", records[:100])
    work.write("y", records[100:])
    assert notes(work.run(f"schema x y -j {jobs}", env={"TFRTOOL_CHUNK_BYTES": chunk_bytes}).out) == {
        "a": "missing in 2 records: see record 70 of x",
        "b": "length is not 3 in 2 records: see record 1 of y",
        "c": "1-3",
        "d": "1",
        "e": "missing in 1 record: see record 0 of x",
    }


def test_feature_lists(work):
    lists = [{"s": [1, 2], "v": [[1, 2]] * (1 + n % 3)} for n in range(40)]
    lists[5]["s"], lists[8]["v"] = [1], [[1, 2], [3], [4]]
    work.put("in", b"".join(frame(sequence({}, one)) for one in lists))
    assert notes(work.run("schema in").out) == {
        "s": "not 2 steps in 1 record: see record 5 of in",
        "v": "length is not 2 in 2 steps: see record 8 of in",
    }


@given(
    st.dictionaries(st.integers(0, 99), st.sampled_from([None, 0, 1, 3]), max_size=7),
    st.lists(st.integers(0, 100), max_size=4),
    st.integers(1, 2000),
)
def test_no_division_into_chunks_or_tasks_changes_the_result(odd, cuts, chunk_bytes):
    lengths = [odd.get(row, 2) for row in range(100)]
    frames = Rows.of(frame(example({} if n is None else {"x": [1] * n or int})) for n in lengths)
    chunk = Chunk(frames, ContiguousOrigin(0, 0), ["in"], Payload.LIKELY_EXAMPLE)
    total, cuts = rarities.Rarities(), [0, *sorted(cuts), 100]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rarities, "MAX_RARE_LENGTHS", 3)
        for start, stop in pairwise(cuts):
            part = total.part()
            for piece in chunk.slice(start, stop).pieces(chunk_bytes):
                part.merge((SchemaStats(piece), piece, {}))
            total.absorb(pickle.loads(pickle.dumps(part)))
    rows = {row: "absence" if length is None else "length" for row, length in sorted(odd.items())}
    expected = {
        what: (number, min(row for row in rows if rows[row] == what))
        for what, number in Counter(rows.values()).items()
        if number <= {"absence": 5, "length": 3}[what]
    }
    assert {found.what: (found.number, found.first.record) for found in total.of(("x", False))} == expected
