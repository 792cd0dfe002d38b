"""A check that was asked for and not made fails, in `verify` and in `repair`."""

import json
import sys
from xml.etree import ElementTree

import pytest
from support import TESTDATA, image, numbered, sequence

import tfrtool
from tfrtool.types.codecs import image_libraries

PNG = image("PNG")
DRIFTING = 'feature { name: "id" type: INT drift_comparator { infinity_norm { threshold: 0.1 } } }'
TYPED_IMAGE = {"kind": "bytes", "dtype": "uint8", "shape": [None, None, 3], "encoding": "image"}
PETS = 'item { id: 1 name: "cat" }'


@pytest.fixture
def work(work, monkeypatch):
    monkeypatch.chdir(work.path)
    work.write("in", [{"id": n, "blank": int, "tokens": [n, n]} for n in range(3)])
    work.write("ids", numbered(3, 10))
    work.put("empty", b"")
    work.put("drifting.pbtxt", DRIFTING)
    work.put("grouped.pbtxt", 'feature { name: "id" type: INT group_presence { required: true } }')
    work.put("pets.pbtxt", PETS)
    work.put("other.json", json.dumps({"version": 1, "features": {"x": {"kind": "int64"}}}))
    return work


def failures(data, **options):
    report = tfrtool.verify(data, **options)
    failed = [check for check in report.checks if not check.ok]
    assert bool(report) == report.ok == (not failed)
    return failed


OF_RECORDS = [
    ({"images": True}, "found no image"),
    ({"assertions": "all(blank > 0)"}, "no record has a value of 'blank'"),
    ({"assertions": "not has(token) or token > 0"}, "nearest: 'tokens'"),
    ({"schema": "grouped.pbtxt", "allow_extra": True}, "--skip-check group_presence"),
    ({"schema": "pets.pbtxt"}, "none of the data's features"),
    ({"schema": "other.json", "allow_extra": True}, "none of the data's features"),
]
OF_SETS = [
    ({"expect_unique": "blank"}, "blank"),
    ({"expect_unique": ["id", "blank"]}, "blank"),
    ({"disjoint_from": "in", "disjoint_by": "blank"}, "blank"),
    ({"disjoint_from": "empty"}, "the other data set has no records"),
    ({"disjoint_from": "empty", "disjoint_by": "id"}, "the other data set has no records"),
    ({"disjoint_from": "ids"}, "--disjoint-by"),
]


@pytest.mark.parametrize(("options", "cause"), OF_RECORDS + OF_SETS)
def test_verify_fails_a_check_that_has_nothing_to_look_at(work, options, cause):
    (failed,) = failures("in", **options)
    assert failed.value is None and cause in failed.details


@pytest.mark.parametrize(("options", "cause"), OF_RECORDS)
def test_repair_writes_nothing_then(work, options, cause):
    before = work.files()
    with pytest.raises(tfrtool.Error, match=cause):
        tfrtool.repair("in", "good", rejects="bad", **options)
    assert work.files() == before


def test_drift_fails_if_no_feature_is_compared(work):
    work.write("many", numbered(200))
    (failed,) = failures("many", against="many", max_drift=0.1)
    assert "no feature was compared" in failed.details


@pytest.mark.parametrize(
    "options",
    [
        {"parse": True}, {"images": True}, {"schema": "other.json"}, {"assertions": "id > 0"}, {"expect_unique": "id"},
        {"disjoint_from": "in"},
    ],
)  # fmt: skip
def test_no_records_fail_any_check_on_them_unless_none_are_expected(work, options):
    failed = failures("empty", **options)
    assert failed and all("--expect-records 0" in check.details for check in failed)
    assert not failures("empty", expect_records=0, **options)


def test_no_row_passes_on_records_of_which_none_parses(work):
    work.write("raw", [b"\xff"] * 2)
    assert [(check.name, check.value) for check in failures("raw", expect_unique="id")] == [
        ("parse", 2),
        ("unique", None),
    ]


def test_a_saved_schema_leaves_out_no_type_that_was_asked_for(work):
    work.write("d-train.tfrecord-00000-of-00001", [{"x": [1, 2, 3, 4]}])
    tensor = {"shape": {"dimensions": [2, -1]}, "dtype": "int32", "encoding": "none"}
    classes = "tensorflow_datasets.core.features."
    features = {"x": {"pythonClassName": classes + "tensor_feature.Tensor", "tensor": tensor}}
    root = {"pythonClassName": classes + "features_dict.FeaturesDict", "featuresDict": {"features": features}}
    work.put("features.json", json.dumps(root))
    work.run("schema d-train.tfrecord-00000-of-00001 --typed -o s.json")
    work.run("verify d-train.tfrecord-00000-of-00001 --schema s.json")


def test_repair_has_nothing_to_check_in_an_empty_file(work):
    with pytest.raises(tfrtool.Error, match="no records to check"):
        tfrtool.repair("empty", "good", rejects="bad", parse=True)


@pytest.mark.parametrize(
    "text", ['"id > 5"', "1", "2 > 1", 'has(id) and "id" != "5"', "id == 1 or 2", 'all("id")', 'id if "x" else 0']
)
def test_a_test_that_reads_no_feature_is_refused(work, text):
    with pytest.raises(tfrtool.UsageError, match="reads no feature"):
        tfrtool.verify("in", assertions=text)


@pytest.mark.parametrize(
    "text", ["not has(email)", "len(blank) == 0", "all(tokens >= 0)", "id >= 0 if has(id) else True", "_bytes > 0"]
)
def test_assertions_about_absence_and_with_constant_branches_are_made(work, text):
    assert not failures("in", assertions=text)


@pytest.mark.parametrize(
    "text",
    [
        "score != 0.75",
        "score not in [0.75]",
        "score + 1 != 0",
        "0.75 not in score",
        "not (score == 5)",
        "not score > 2",
        "not 1 < score < 2",
        "not (score in [1] or score > 2)",
        "not 2 in score",
        "not not score < 2",
        "not score - 0.5",
        "not contains(str(score), 'x')",
    ],
)
def test_a_missing_value_fails_a_negative_assertion(work, text):
    work.write("scores", [{"score": 0.5}, {"id": 1}])
    assert [check.value for check in failures("scores", assertions=text)] == [1]


@pytest.mark.parametrize("text", ["not has(err) or err > 0", "not (has(err) and err < 1)"])
def test_a_guarded_name_needs_no_value(work, text):
    work.write("some", [{"ok": 1}, {"ok": 0, "err": 1}])
    assert tfrtool.repair("some", "good", rejects="bad", assertions=["ok == 1", text]).kept == 1
    assert tfrtool.verify("good", assertions=text)


@pytest.mark.parametrize("name", ["jpg", "photo", "steps/observation/image", "wrist_image", "typed"])
@pytest.mark.parametrize("value", [b"<html>404</html>", b""])
def test_a_failed_download_is_no_image(work, name, value):
    work.write("photos", [{name: PNG, "image/caption": ""}, {name: value}])
    work.put("t.json", json.dumps({"version": 2, "features": {"typed": TYPED_IMAGE}}))
    options = {"schema": "t.json", "allow_extra": True} if name == "typed" else {}
    assert ("images", 1) in [(check.name, check.value) for check in failures("photos", images=True, **options)]


@pytest.mark.parametrize("record", [{"image/encoded": b"\xff\x0a" * 9}, {"image": PNG, "objects/bbox": b"box"}])
def test_repair_rejects_no_record_for_a_check_that_was_not_made(work, record):
    work.write("photos", [{"image": PNG}, record])
    with pytest.raises(tfrtool.Error, match="not checked"):
        tfrtool.repair("photos", "good", rejects="bad", images=True)
    assert not (work / "good").exists()


def test_repair_blames_no_image_for_a_decoder_that_does_not_load(work, monkeypatch):
    def png_decode(data):
        raise ImportError("no libpng")

    monkeypatch.setattr("imagecodecs.png_decode", png_decode)
    work.write("photos", [{"image": PNG}])
    for data, check in (("photos", "images"), (f"{TESTDATA}/robot:train", "parse")):
        with pytest.raises(tfrtool.Error, match="no libpng"):
            tfrtool.repair(data, "good", rejects="bad", **{check: True})


def test_every_format_shows_a_check_that_was_not_made(work):
    job = "verify in --schema drifting.pbtxt --allow-extra"
    assert "drift_comparator: 'id': its thresholds need" in work.run(job, "--junit", "v.xml", code=1).out
    case = ElementTree.parse(work / "v.xml").find("testsuite/testcase[@name='drift_comparator id']")
    assert case.find("failure") is not None
    assert "| drift_comparator | `id` | - | 0 | **FAILED** |" in work.run(job, "--format", "markdown", code=1).out
    assert "left out: drift_comparator" in work.run(job, "--skip-check", "drift_comparator").out


@pytest.mark.parametrize("option", [{"max_count_change": 20, "against": "in"}, {"min_records": -1}])
def test_python_refuses_the_limits_that_the_command_does(work, option):
    with pytest.raises(tfrtool.UsageError, match=r"20%|0 or more"):
        tfrtool.verify("in", **option)
    assert tfrtool.verify("in", against="ids", max_count_change="200%")


def test_only_a_check_that_exists_can_be_skipped(work):
    with pytest.raises(tfrtool.UsageError, match="tensorflow"):
        tfrtool.verify("in", skip_check="tensorflw")


def test_typed_images_fail_without_the_package_that_decodes_them(monkeypatch):
    image_libraries.cache_clear()  # An earlier test may have loaded them.
    for package in ("imagecodecs", "PIL", "PIL.Image"):
        monkeypatch.setitem(sys.modules, package, None)
    report = tfrtool.verify(f"{TESTDATA}/robot:train", parse=True)
    assert not report.ok and "pip install" in report.files[0].problems[0].message


def test_a_feature_of_two_kinds_fails(work):
    work.write("mixed", [{"a": 1}] * 50 + [{"a": 1.5}])
    (failed,) = failures("mixed", parse=True)
    assert "it is int64 in mixed: record 0 at byte 0 and float in mixed: record 50" in failed.details


def detection(labels, names, **more):
    return {"image/encoded": PNG, "image/object/class/label": labels, "image/object/class/text": names, **more}


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (detection([2, 1], ["dog", "bird"]), "label 1 is 'cat' in a: record 1 at byte"),
        (detection(3, "dog"), "'dog' is label 2 in a: record 1"),
        (
            sequence(
                {"image/encoded": PNG}, {"image/object/class/label": [2, 1], "image/object/class/text": ["dog", "x"]}
            ),
            "and 'x' in b: record 1",
        ),
    ],
    ids=["two names", "two labels", "feature lists"],
)
def test_joined_detection_sets_must_agree_on_their_classes(work, second, cause):
    work.write("a", [detection([7], bytes), detection([1, 2, 1], ["cat", "dog", "cat"])])
    work.write("b", [{"image/encoded": PNG}, second])
    assert not failures("a", images=True) and not failures("b", images=True)
    (failed,) = failures(["a", "b"], images=True)
    assert (failed.name, failed.value) == ("class-names", 1) and cause in failed.details
    with pytest.raises(tfrtool.Error, match=cause):
        tfrtool.repair(["a", "b"], "good", rejects="bad", images=True)
    assert tfrtool.repair(["a", "b"], "good", rejects="bad", images=True, skip_check="class-names").kept == 4


def test_repair_holds_the_kept_records_to_a_min_fraction(work):
    work.write("few", [{"id": 1, "x": 1}, {"id": 2, "x": 1}, {"id": 3}])
    work.put("s.pbtxt", "feature { name: 'x' type: INT presence { min_fraction: 0.6 } }")
    options = {"schema": "s.pbtxt", "allow_extra": True, "rejects": "bad"}
    assert tfrtool.repair("few", "good", **options).kept == 3
    with pytest.raises(tfrtool.Error, match="1 of 2 records have it"):
        tfrtool.repair("few", "good", assertions="id > 1", **options)


def test_a_full_temporary_folder_is_not_blamed_on_the_data(work):
    work.write("many", numbered(20_000))
    job = "verify many --expect-unique id --memory 20kB -j 1"
    done = work.run(job, code=1, limit=("RLIMIT_FSIZE", 4096), env={"TFRTOOL_CHUNK_BYTES": "8192"})
    assert not done.out and "temporary" in done.err and "File too large" in done.err


@pytest.mark.filterwarnings("ignore::tfrtool.DataWarning")
def test_what_an_anti_join_keeps_is_disjoint(work):
    work.write("left", [{"a": 1, "b": 1}, {"a": 1}, {"a": 2, "b": 2}])
    work.write("right", [{"a": 1, "b": 1}, {"a": 1}])
    work.run("join left right --anti --on a,b -o kept")
    assert len(work.payloads("kept")) == 2
    assert not failures("kept", disjoint_from="right", disjoint_by=["a", "b"])
    assert [check.value for check in failures("left", disjoint_from="right", disjoint_by=["a", "b"])] == [1]


def test_markdown_fits_a_pull_request_comment(work):
    work.write("wide", [{f"feature_{n}": 1 for n in range(1500)}])
    work.run("schema wide -o wide.json")
    text = work.run("verify wide --schema wide.json --format markdown").out
    assert len(text) < 65_536 and "1,302 more checks" in text
