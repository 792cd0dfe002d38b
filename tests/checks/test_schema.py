import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CORPUS, corpus, example, frame, needs_corpus, sequence

import tfrtool
from tfrtool.checks.conformance import violations
from tfrtool.checks.parsed import Parsed
from tfrtool.chunks.chunk import Chunk, ContiguousOrigin
from tfrtool.kernel.values import Payload, Rows
from tfrtool.types.schema import file, infer, metadata
from tfrtool.types.schema_stats import SchemaStats


def problems(work, features, records, options=""):
    work.put("schema.json", json.dumps({"version": 1, "type": "example", "features": features}))
    work.write("in", records)
    found = work.lines(f"verify in --schema schema.json --json {options}", code=1)[0]["files"][0]["problems"]
    assert {problem["kind"] for problem in found} == {"schema"}
    return [(problem["feature"], problem["record"], problem["count"]) for problem in found]


def test_the_file_is_as_documented(work):
    work.write("in", [{"label": 1, "t": ["a", "b"], "none": None}, {"label": 0, "t": None}])
    work.run("schema in -o schema.json")
    assert json.loads((work / "schema.json").read_text()) == {
        "version": 2,
        "type": "example",
        "features": {
            "label": {"kind": "int64", "required": True, "length": [1, 1]},
            "t": {"kind": "bytes", "required": False, "length": [2, 2]},
        },
    }
    assert "is an input" in work.fails("schema in -o in", code=2)


def test_the_table_shows_contents_and_a_record_of_each_kind(work):
    work.write("in", [{"a": 1, "image": b"\xff\xd8\xff\xe0"}, {"a": "x"}])
    rows = [line.split() for line in work.run("schema in").out.splitlines()[3:]]
    assert [row[:4] for row in rows] == [
        ["a", "int64", "50.0%", "1"],
        ["a", "bytes", "50.0%", "1"],
        ["image", "bytes", "50.0%", "1"],
    ]
    assert (rows[0][-3], rows[1][-3], rows[2][-1]) == ("0", "1", "JPEG")
    assert "record 0 of in" in work.fails("schema in --json")


NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("rule", "values", "first", "count"),
    [
        ({"kind": "int64", "required": True}, [1, None, int, None], 1, 2),
        ({"kind": "int64"}, [1, 0.5, float, None], 1, 2),
        ({"kind": "int64", "length": [1, None]}, [[1, 2], int, 3], 1, 1),
        ({"kind": "int64", "shape": [None, 2]}, [[1, 2], int, 3], 2, 1),
        ({"kind": "int64", "min": 0}, [0, [-1, -2], [1, -1]], 1, 2),
        ({"kind": "float", "max": 0.1}, [0.1, 0.2], 1, 1),
        ({"kind": "float", "finite": True}, [0.1, NAN, NAN], 1, 2),
        ({"kind": "float", "finite": True}, [0.1, 0.2, -INF], 2, 1),
        ({"kind": "bytes", "values": ["é", "b"]}, ["é", "b", ["b", "c"]], 2, 1),
        ({"kind": "int64", "values": [0, 1]}, [0, 2, 1], 1, 1),
    ],
)
def test_each_constraint(work, jobs, rule, values, first, count):
    assert problems(work, {"x": rule}, [{"x": value} for value in values], f"-j {jobs}") == [("x", first, count)]


def test_an_unexpected_feature(work):
    assert problems(work, {"y": {"kind": "int64"}}, [{"none": None}, {"x": 1, "y": 1}]) == [("x", 1, 1)]
    work.run("verify in --schema schema.json --allow-extra")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            '{"version": 1, "features": {"a": {"kind": "int64", "requird": true}}}',
            "unknown key 'requird'; nearest: 'required'",
        ),
        ('{"version": 1, "featurs": {}}', "unknown key 'featurs'"),
        ('{"version": 3}', "reads versions 1 and 2"),
        ('{"version": 1, "features": {"a": {"kind": "int64", "length": 1}}}', "[least, most]"),
        ('{"version": 1, "features": {"a": {"kind": "int64", "values": ["1"]}}}', "must be int64"),
        ('{"version": 1, "features": {"a": {"kind": "int64"}, "a": {"kind": "float"}}}', "'a' twice"),
        ('{"version": 1,}', "line 1"),
        ("model { id: 1 }", "not a TensorFlow Metadata schema"),
        ("feature { name: 'a'", "can't use the schema"),
        ("feature { name: 'a' presense {} }", 'no field named "presense"'),
        pytest.param("feature { struct_domain {" * 500, "nested too deeply", id="deep"),
    ],
)
def test_a_mistake_in_the_file_is_named(work, text, cause):
    work.put("schema", text)
    assert cause in work.fails("verify --schema schema", code=2)


def test_a_schema_saved_by_windows(work):
    work.write("in", [{"é": 1}])
    for encoding in ("utf-8-sig", "utf-16"):
        work.put("s.json", work.run("schema in --json").out.replace("\n", "\r\n").encode(encoding))
        work.run("verify in --schema s.json")


kinds = {"i": st.integers(0, 9), 'f"\\é': st.floats(width=32), "b": st.binary(max_size=2)}
empties = {"i": int, 'f"\\é': float, "b": bytes}
values = {
    name: st.none() | st.just(empties[name]) | st.lists(kind, min_size=1, max_size=3) for name, kind in kinds.items()
}
contexts = st.fixed_dictionaries({}, optional=values)
lists = st.fixed_dictionaries({}, optional={name: st.lists(steps, max_size=3) for name, steps in values.items()})


@given(st.lists(contexts.map(example) | st.builds(sequence, contexts, lists), min_size=1, max_size=5))
def test_an_inferred_schema_passes_on_its_data_in_either_format(payloads):
    chunk = Chunk(Rows.of(map(frame, payloads)), ContiguousOrigin(0, 0), ["in"], Payload.LIKELY_EXAMPLE)
    schema = infer(SchemaStats(chunk))
    text = metadata.to_pbtxt(schema)  # Without any feature it is empty, and no schema.
    for again in (file.from_json(json.loads(file.to_json(schema))), metadata.from_pbtxt(text) if text else schema):
        assert not again.unchecked
        assert [found for piece in [chunk, *chunk.pieces(1)] for found in violations(Parsed(piece), again, False)] == []


PBTXT = """
feature { name: "n" type: INT presence { min_fraction: 1 } int_domain { min: 0 max: 5 } group_presence {} }
feature { name: "c" type: BYTES domain: "colours" value_count { min: 1 max: 1 } presence { min_fraction: 0.5 } }
feature { name: "old" deprecated: true type: FLOAT presence { min_fraction: 1 } }
string_domain { name: "colours" value: ["red", "blue"] }  # A comment.
"""


def test_tensorflow_metadata(work):
    work.put("schema.pbtxt", PBTXT)
    work.write("in", [{"n": 5, "c": "red", "old": 1}, {"n": 6}, {"c": "green"}])
    done = work.run("verify in --schema schema.pbtxt --json", code=1)
    assert "can't check the schema's group_presence" in done.out
    assert [(p["feature"], p["record"]) for p in json.loads(done.out)["files"][0]["problems"]] == [
        ("n", 1),
        ("c", 2),
        ("n", 2),
    ]


@needs_corpus
@pytest.mark.parametrize("path", sorted(CORPUS.glob("**/schema.pbtxt")), ids=lambda path: path.parent.name)
def test_real_schemas_know_their_datas_features(work, path):
    entry = next(e for e in corpus() if str(path.relative_to(CORPUS)) in e.get("sidecars", ()))
    inferred = json.loads(work.run("schema --json", CORPUS / entry["file"]).out)
    rules = {name: rule for (name, _), rule in file.read(str(path)).rules.items()}
    for section in ("features", "context", "feature_lists"):
        assert all(rules[name].kind == found["kind"] for name, found in inferred.get(section, {}).items())


def test_the_python_api_takes_the_file_as_its_spec(work):
    work.write("in", [{"a": 1, "v": [0.5] * 4, "t": [1, 2], "o": 5}, {"a": 2, "v": [1.5] * 4, "t": 3}])
    schema = json.loads(work.run("schema in --json").out)
    schema["features"]["v"]["shape"], schema["features"]["o"]["default"] = [2, 2], -1
    (batch,) = tfrtool.read(work / "in").batch(2).numpy(work.put("schema.json", json.dumps(schema)))
    assert [batch[name].tolist() for name in "ato"] == [[1, 2], [[1, 2], [3]], [5, -1]]
    assert batch["v"].shape == (2, 2, 2)
