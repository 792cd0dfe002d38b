"""Which constraints of a TensorFlow Metadata schema become rules, and how the others are reported."""

import re

import pytest
from support import CORPUS, needs_corpus

from tfrtool.features.schema import ANY_RECORD, Rule, file
from tfrtool.features.schema.metadata import from_pbtxt, to_pbtxt


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ("type: INT presence { min_fraction: 0.9 min_count: 1 }", Rule("int64", min_fraction=0.9)),
        ("type: INT presence { min_count: 1 }", Rule("int64", min_fraction=ANY_RECORD)),
        ("type: INT presence { min_fraction: 0 min_count: 0 }", Rule("int64")),
        ("type: INT domain: 'digit'", Rule("int64", min=0, max=9)),
        ("type: BYTES bool_domain { true_value: 'y' false_value: 'n' }", Rule("bytes", values=(b"y", b"n"))),
        ("type: FLOAT float_domain { max: 1.5 disallow_nan: true }", Rule("float", max=1.5, no_nan=True)),
    ],
)
def test_a_constraint_is_read_and_written_back(fields, rule):
    features = "".join(f"feature {{ name: '{name}' {fields} }}" for name in "ab")
    schema = from_pbtxt(features + "int_domain { name: 'digit' min: 0 max: 9 }")
    assert schema == (False, {("a", False): rule, ("b", False): rule}, ())
    assert from_pbtxt(to_pbtxt(schema)) == schema


def test_a_bool_domain_is_checked(work):
    work.put("s.pbtxt", "feature { name: 'x' type: INT bool_domain {} }")
    work.write("in", [{"x": 0}, {"x": 1}, {"x": 2}])
    (problem,) = work.lines("verify in --schema s.pbtxt --json", code=1)[0]["files"][0]["problems"]
    assert (problem["record"], problem["count"]) == (2, 1)


@pytest.mark.parametrize(("domain", "count"), [("int_domain", 2), ("float_domain", 5)])
def test_a_domain_of_numbers_on_bytes_becomes_a_pattern(domain, count):
    schema = from_pbtxt(f"feature {{ name: 'x' type: BYTES {domain} {{}} }}")
    texts = ["-12", "007", "1.5E-3", ".5", "NaN", "1,5", "", "x1"]
    assert [text for text in texts if re.fullmatch(schema.rules["x", False].pattern, text)] == texts[:count]
    assert not schema.unchecked


def test_each_feature_gets_one_phrase_for_its_unchecked_constraints():
    schema = from_pbtxt("""
        feature { name: "price" type: FLOAT in_environment: "TRAINING" drift_comparator {} }
        feature { name: "label" type: INT not_in_environment: "SERVING" presence { min_fraction: 0.5 } }
        feature { name: "fine" type: INT presence { min_fraction: 1 min_count: 1 } }
        feature { name: "many" type: INT presence { min_count: 10 } }
        feature { name: "code" type: BYTES int_domain { min: 0 } }
        feature { name: "lost" type: BYTES domain: "nowhere" }
        feature { name: "city" type: BYTES domain: "city" distribution_constraints { min_domain_mass: 0.9 } }
        feature { name: "untyped" presence { min_fraction: 1 } }
        feature { name: "##SEQUENCE##" type: STRUCT presence { min_fraction: 1 } value_count { min: 1 max: 1 }
                  struct_domain { feature { name: "step" type: INT unique_constraints { max: 3 } } } }
        string_domain { name: "city" value: "Oslo" }
        dataset_constraints { min_examples_count: 5 }
        generate_legacy_feature_spec: false
    """)
    assert schema.unchecked == (
        "drift_comparator and in_environment of 'price'",
        "not_in_environment and presence of 'label'",
        "presence.min_count of 'many'",
        "int_domain.min of 'code'",
        "domain of 'lost'",
        "distribution_constraints.min_domain_mass of 'city'",
        "presence of 'untyped'",
        "unique_constraints of 'step'",
        "dataset_constraints",
    )
    assert schema.rules["label", False] == Rule("int64")


@needs_corpus
@pytest.mark.parametrize("folder", ["tfx/taxi", "tfx/penguin", "tensorflow-recorder"])
def test_real_schemas_leave_nothing_unchecked(folder):
    assert file.read(str(CORPUS / folder / "schema.pbtxt")).unchecked == ()
