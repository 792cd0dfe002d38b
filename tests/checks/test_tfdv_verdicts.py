"""`verify` gives the verdicts of TensorFlow Data Validation (TFDV), and reads its thresholds and binary schemas."""

import json

import pytest
from support import CORPUS, needs_corpus
from tfdv_cases import CASES, DISTANCES, DIVERGENCE, NORM, NOT_SERVED, counted, limited, verdict, write_data

import tfrtool

# `feature { name: "n" type: INT int_domain { max: 1 } }`, in the binary form.
BINARY = bytes.fromhex("0a09 0a016e 3002 4a022001")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_data(folder := tmp_path_factory.mktemp("tfdv"))
    return folder


@pytest.fixture
def schema(tmp_path):
    def write(content):
        (path := tmp_path / "schema").write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def failed(path, **options):
    return [(row.name, row.feature) for row in tfrtool.verify(path, **options).checks if not row.ok]


def baseline_of(path, folder):
    (saved := folder / "baseline.json").write_text(json.dumps(tfrtool.read(path).stats()))
    return saved


@pytest.mark.parametrize("case", CASES)
def test_the_verdict_is_that_of_tfdv(data, schema, case):
    failing, _ = verdict(schema(case.schema), data / case.data, case.environment, case.against and data / case.against)
    assert failing == ({"x"} - case.failing if case.differs else case.failing)


@pytest.mark.parametrize(("type_", "measure", "new", "old", "distance"), DISTANCES)
def test_the_distance_is_that_of_tfdv(data, schema, type_, measure, new, old, distance):
    for threshold, failing in ((distance - 0.001, {"x"}), (distance + 0.001, set())):
        found = verdict(schema(limited(type_, measure, threshold)), data / new, against=data / old)
        assert found == (failing, [pytest.approx(distance, abs=0.001)])


@pytest.mark.parametrize(
    ("type_", "measure", "new", "old", "threshold", "distance"),
    [
        ("BYTES", DIVERGENCE, "abd", "abc", 0.2, 0.15098),
        ("FLOAT", DIVERGENCE, "floats", "squares", 0.2, 0.106546),
        ("BYTES", NORM, "words", "words", 0.1, 0),  # The rare words, which a baseline lacks, can't reach the threshold.
        ("BYTES", DIVERGENCE, "words", "words", 0.1, None),  # Here they can.
        ("BYTES", NORM, "lists", "other lists", 0.9, None),
    ],
)
def test_a_baseline_gives_the_distance_or_fails(data, schema, tmp_path, type_, measure, new, old, threshold, distance):
    found = verdict(schema(limited(type_, measure, threshold)), data / new, against=baseline_of(data / old, tmp_path))
    assert found == (({"x"}, [None]) if distance is None else (set(), [pytest.approx(distance, abs=0.001)]))


def test_a_feature_has_its_own_limit(work):
    work.write("old", [{"a": i % 2, "b=c": i % 2, "id": i} for i in range(1000)])
    work.write("new", [{"a": int(i < 200), "b=c": int(i < 200), "id": i + 1000} for i in range(1000)])
    (report,) = work.lines("verify new --against old --max-drift b=c=10% --max-drift 0.4 --json", code=1)
    rows = {row["feature"]: (row["value"], row["limit"], row["ok"]) for row in report["checks"] if row["feature"]}
    assert rows == {"a": (0.3, 0.4, True), "b=c": (0.3, 0.1, False)}
    new, old = work / "new", work / "old"
    assert failed(new, against=old, max_drift={"a": 0.4, "*": 0.1}) == [("drift", "b=c")]
    assert failed(new, against=old, max_drift={"a": 0.4}) == []
    assert failed(new, against=old, max_drift={"id": 0.4, "*": 0.4}) == [("drift", "id")]
    assert failed(new, against=old, max_drift={"a": 0.1, "*": 0.4}, drift_features="b*") == [("drift", "a")]
    for limits, cause in (({"idd": 0.1}, "nearest: 'id'"), ({"a": 5}, "under 1")):
        with pytest.raises(tfrtool.UsageError, match=cause):
            failed(new, against=old, max_drift=limits)


def test_the_command_line_wins_over_the_schema(data, schema):
    new, options = data / "abd", {"against": data / "abc", "schema": schema(limited("BYTES", NORM, 0.1))}
    assert failed(new, **options, max_drift={"n": 0.9}) == [("drift_comparator.infinity_norm", "x")]
    assert failed(new, **options, max_drift={"n": 0.9}, skip_check="drift_comparator") == []
    assert failed(data / "ab", **options | {"against": data / "mostly"}, max_drift={"x": 0.9}) == []
    schema(limited("BYTES", NORM, 0.9))
    assert failed(new, **options, max_drift=0.1) == [("drift", "x")]
    schema(counted("min_fraction_threshold: 1"))
    assert failed(new, **options, max_count_change=0.5) == []


def test_a_feature_of_another_environment_has_not_drifted(data, schema):
    options = {"schema": schema(NOT_SERVED), "against": data / "training", "max_drift": 0.5}
    assert failed(data / "serving", **options, environment="SERVING") == []
    assert ("drift", "label") in failed(data / "serving", **options, environment="TRAINING")


def test_repair_follows_the_environment_and_needs_no_older_data(data, schema, tmp_path):
    path = schema(NOT_SERVED.replace("INT", "INT skew_comparator { infinity_norm { threshold: 0 } }"))
    inputs = [data / "training", data / "serving"]
    done = tfrtool.repair(inputs, tmp_path / "out", rejects=tmp_path / "bad", schema=path, environment="SERVING")
    assert (done.kept, tfrtool.read(tmp_path / "out").count()) == (2, 2)
    assert not any("label" in record for record in tfrtool.read(tmp_path / "out"))


def test_a_binary_schema_is_read(data, schema):
    assert failed(data / "serving", schema=schema(BINARY)) == [("schema", "n")]
    assert len(list(tfrtool.read(data / "serving").numpy(schema(BINARY)))) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"# Nothing.\n", "it describes no feature"),
        (BINARY[:-2], "cut short"),
        (BINARY + b"\xf8\x07\x01", "some other protobuf message"),
        (bytes.fromhex("0a0c 0a0a 0a016e 1205 1a03 0a0101"), "some other protobuf message"),  # An Example.
        (BINARY.replace(b"n", b"\xff"), "some other protobuf message"),
    ],
)
def test_a_file_that_is_no_schema_is_named(data, schema, content, cause):
    with pytest.raises(tfrtool.UsageError, match=f"can't use the schema .*schema: .*{cause}"):
        tfrtool.verify(data / "serving", schema=schema(content))


@needs_corpus
def test_a_binary_schema_that_tfdv_wrote():
    folder = CORPUS / "spotify-tensorflow"  # It has one shard of the three that the schema describes.
    failing, _ = verdict(folder / "_inferred_schema.pb", folder / "part-00000-of-00003.tfrecords")
    assert len(failing) == 7
